//! A server's upkeep. Each command calls the server's routes: over the network with `--server`, and
//! otherwise in this process, on this machine's database.

pub mod backup;
pub mod login;
pub mod org;
pub mod secret;
pub mod token;
pub mod user;

use std::io::{IsTerminal, Read};

use outboard_client::Client;
use outboard_server::{FIRST_ORGANIZATION, Server, Settings};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use serde_json::Value;

use crate::app::App;
use crate::exit::{Failure, Status};
use crate::signals::Signals;
use crate::term::{self, Line};
use crate::{Result, credentials};

#[derive(clap::Args)]
pub struct Place {
    /// At the server's own machine: the organisation [default: local]
    #[arg(long, value_name = "NAME", global = true)]
    organization: Option<String>,
}

enum Team {
    Here(Server, String),
    There(Client),
}

impl Place {
    async fn open(self, app: &App) -> Result<Team> {
        let Some(url) = &app.server else {
            let settings = Settings { log: term::warn, ..Settings::default() };
            let server = Server::open(app.home.clone(), app.flags.clone(), settings).await?;
            return Ok(Team::Here(
                server,
                self.organization.unwrap_or(FIRST_ORGANIZATION.to_owned()),
            ));
        };
        if self.organization.is_some() {
            return Err(Failure::usage(
                "a key belongs to one organisation; leave out --organization",
            ));
        }
        Ok(Team::There(Client::new(url, credentials::key_for(&app.home, url)?.as_deref())?))
    }
}

impl Team {
    /// `path` is below `/v1/outboard/`. A null is no body.
    async fn call(&self, method: &str, path: &str, body: Value) -> Result<Value> {
        let target = format!("/v1/outboard/{path}");
        Ok(match self {
            Team::Here(server, organization) => {
                server.administer(organization, method, &target, &body).await?
            }
            Team::There(client) => client.call(method, &target, &body).await?,
        })
    }

    /// Each column is a title, and a JSON pointer into an item.
    async fn list(&self, app: &App, path: &str, columns: &[(&str, &str)]) -> Result {
        let (mut items, mut page) = (Vec::new(), Some(String::new()));
        while let Some(place) = page {
            let answer =
                self.call("GET", &format!("{path}?limit=1000&page={place}"), Value::Null).await?;
            items.extend(answer["data"].as_array().into_iter().flatten().cloned());
            page = answer["next_page"].as_str().map(str::to_owned);
        }
        items.reverse();
        let titles = Vec::from_iter(columns.iter().map(|(title, _)| *title));
        let row = |item: &Value| {
            let cell = |(_, place): &(&str, &str)| item.pointer(place).map(shown);
            columns.iter().map(|column| Line::plain(cell(column).unwrap_or_default())).collect()
        };
        app.print_list(&items, Value::clone, &titles, row, &format!("There are no {path}."))
    }
}

fn shown(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(shown).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// As one part of a path or a query, whatever it holds.
fn encoded(name: &str) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"_-.".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    name.bytes().map(encode).collect()
}

/// A user's name has only small letters, however their address is written.
fn user_name(typed: &str) -> std::result::Result<String, std::convert::Infallible> {
    Ok(typed.trim().to_ascii_lowercase())
}

/// What is cut off here is far over what any route takes, so nothing is stored in part.
fn read_stdin() -> Result<String> {
    let (mut stdin, mut bytes) =
        (std::io::stdin().take(outboard_config::MAX_FILE_BYTES), Vec::new());
    stdin.read_to_end(&mut bytes).map_err(Failure::io("read", "stdin".as_ref()))?;
    Ok(outboard_config::decode_text(&bytes))
}

/// From stdin, and unseen if that is a terminal. An argument would be in the shell's history.
async fn read_secret(what: &str) -> Result<String> {
    let (stdin, failed) = (std::io::stdin(), Failure::io("read", "stdin".as_ref()));
    if !stdin.is_terminal() {
        return Ok(read_stdin()?.trim().to_owned());
    }
    let (signals, before) = (Signals::listen()?, tcgetattr(&stdin).ok());
    let set = |modes: &_| _ = tcsetattr(&stdin, OptionalActions::Now, modes);
    if let Some(mut unseen) = before.clone() {
        unseen.local_modes.remove(LocalModes::ECHO);
        set(&unseen);
    }
    term::err([Line::plain(format!("Paste {what}, which will not show, and press Enter."))]);
    let typed = tokio::task::spawn_blocking(|| std::io::stdin().lines().next());
    let typed = signals.token().run_until_cancelled(typed).await;
    before.iter().for_each(set);
    let Some(Ok(line)) = typed else { signals.stopped().unwrap_or(Status::FAILED).exit() };
    Ok(line.transpose().map_err(failed)?.unwrap_or_default().trim().to_owned())
}
