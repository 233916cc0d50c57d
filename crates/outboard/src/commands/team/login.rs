//! `login` and `logout`.

use std::io;
use std::time::Duration;

use outboard_client::Client;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use super::{encoded, read_secret, shown, user_name};
use crate::Result;
use crate::app::{App, variable};
use crate::credentials::{self, Saved};
use crate::exit::Failure;
use crate::term::{self, Line};

const PATIENCE: Duration = Duration::from_mins(10);
const MAX_HEAD_BYTES: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct Login {
    /// Save the key on stdin, in place of signing in through a browser
    #[arg(long, conflicts_with_all = ["paste", "organization"])]
    with_key: bool,
    /// The browser is on another machine: paste the code that it shows
    #[arg(long)]
    paste: bool,
    /// The organisation, on a server that has several
    #[arg(long, value_name = "NAME", value_parser = user_name)]
    organization: Option<String>,
}

#[derive(clap::Args)]
pub struct Logout {}

fn server(app: &App) -> Result<&str> {
    app.server
        .as_deref()
        .ok_or_else(|| Failure::usage("name the server with --server or OUTBOARD_URL"))
}

impl Login {
    pub async fn run(self, app: &App) -> Result {
        let url = server(app)?;
        let key =
            if self.with_key { read_secret("your key").await? } else { self.sign_in(url).await? };
        let me = Client::new(url, Some(&key))?.call("GET", "/v1/outboard/me", &Value::Null).await?;
        credentials::save(&app.home, url, Saved { key, is_own: !self.with_key })?;
        if variable("OUTBOARD_API_KEY").is_some_and(|key| !key.is_empty()) {
            term::warn("OUTBOARD_API_KEY is used in place of this sign-in until you unset it");
        }
        let [name, role, organization] =
            ["id", "role", "organization"].map(|field| shown(&me[field]));
        app.print(
            &me,
            [Line::plain(format!("Signed in to {url} as {name}, {role} of {organization}."))],
        )
    }

    async fn sign_in(&self, url: &str) -> Result<String> {
        let (client, (verifier, challenge)) =
            (Client::new(url, None)?, outboard_server::challenge());
        client.call("GET", "/v1/outboard/login", &Value::Null).await?;
        let mut link = format!("{url}/v1/outboard/login/begin?challenge={challenge}");
        link.extend(
            self.organization.iter().map(|name| format!("&organization={}", encoded(name))),
        );
        let code = if self.paste {
            invite(&link);
            read_secret("the code that it shows").await?
        } else {
            let late = |_| {
                Failure::failed("no browser came back; if yours is on another machine, add --paste")
            };
            tokio::time::timeout(PATIENCE, browse(link)).await.map_err(late)??
        };
        let claim = json!({ "code": code, "verifier": verifier });
        Ok(shown(&client.call("POST", "/v1/outboard/login", &claim).await?["key"]))
    }
}

fn invite(link: &str) {
    term::err([Line::plain("Sign in with your browser:"), Line::plain(link)]);
}

/// The code that the browser brings back to a port on loopback.
async fn browse(link: String) -> Result<String> {
    let failed =
        |error| Failure::failed(format!("cannot wait for the browser: {error}; add --paste"));
    let listener = TcpListener::bind("127.0.0.1:0").await.map_err(failed)?;
    // No other page can guess the path, and so none can end the wait.
    let path = format!("/{}", outboard_server::challenge().0);
    let back = format!("http://{}{path}", listener.local_addr().map_err(failed)?);
    let link = format!("{link}&return_to={}", encoded(&back));
    invite(&link);
    crate::browser::open(&link);

    // Browsers also open connections that they never use.
    let (sender, mut answers) = mpsc::unbounded_channel();
    loop {
        tokio::select! {
            Some(answer) = answers.recv() => return answer,
            accepted = listener.accept() => {
                let (socket, path, sender) = (accepted.map_err(failed)?.0, path.clone(), sender.clone());
                tokio::spawn(async move {
                    if let Ok(Some(answer)) = greet(socket, &path).await {
                        _ = sender.send(answer);
                    }
                });
            }
        }
    }
}

async fn greet(mut socket: TcpStream, path: &str) -> io::Result<Option<Result<String>>> {
    let mut lines = BufReader::new((&mut socket).take(MAX_HEAD_BYTES)).lines();
    let first = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    let query =
        first.split(' ').nth(1).and_then(|target| target.strip_prefix(path)?.strip_prefix('?'));
    let Some((name, value)) =
        query.and_then(|query| url::form_urlencoded::parse(query.as_bytes()).next())
    else {
        return socket
            .write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
            .await
            .map(|()| None);
    };
    let (page, answer) = match &*name {
        "code" => {
            ("You can close this page, and go back to your terminal.", Ok(value.into_owned()))
        }
        _ => ("You are not signed in. Your terminal says why.", Err(Failure::failed(value))),
    };
    let head =
        format!("Content-Type: text/plain\r\nContent-Length: {}\r\nConnection: close", page.len());
    _ = socket.write_all(format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n{page}").as_bytes()).await;
    Ok(Some(answer))
}

impl Logout {
    pub async fn run(self, app: &App) -> Result {
        let url = server(app)?;
        let done = |said: String| {
            app.print(&json!({ "type": "signed_out", "url": url }), [Line::plain(said)])
        };
        let Some(Saved { key, is_own }) = credentials::load(&app.home, url)? else {
            return done(format!("You were not signed in to {url}."));
        };
        credentials::forget(&app.home, url)?;
        let client = Client::new(url, Some(&key))?;
        if is_own && let Err(error) = client.call("POST", "/v1/outboard/logout", &Value::Null).await
        {
            term::warn(&format!(
                "the key is forgotten here, but the server did not revoke it: {error}"
            ));
        }
        done(format!("Signed out of {url}."))
    }
}
