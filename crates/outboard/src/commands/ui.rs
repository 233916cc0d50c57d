//! `ui`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use outboard_runtime::hosted::Own;
use outboard_server::{CONSOLE_PATH, Console, Private, Server, Settings};
use outboard_workspace::Project;
use serde_json::json;

use super::serve;
use crate::app::App;
use crate::exit::{Failure, Status};
use crate::signals::Signals;
use crate::term::{self, Line, Style};
use crate::{Result, browser};

#[derive(clap::Args)]
pub struct Args {
    /// A port, or an address on loopback; by default any free port
    #[arg(long, value_name = "ADDR", default_value = "0", hide_default_value = true, value_parser = serve::address)]
    listen: SocketAddr,
    /// Print the address, and open no browser
    #[arg(long)]
    no_open: bool,
    /// Serve the console from this directory of built pages
    #[arg(long, value_name = "DIR")]
    console: Option<PathBuf>,
}

/// The pages in `dir`, or else this build's own.
pub fn console(dir: Option<PathBuf>) -> Result<Console> {
    Ok(match (dir, outboard_console::FILES) {
        (Some(dir), _) => Console::directory(dir)?,
        (None, Ok(files)) => Console::embedded(files),
        (None, Err(why)) => Console::Missing(why),
    })
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        if let Some(server) = &app.server {
            let link = format!("{server}{CONSOLE_PATH}");
            self.open(&link);
            let line = Line::plain("The server's console is at ").and(Style::Bold, &link);
            return app.print(&json!({ "type": "console", "console": link }), [line]);
        }
        if !self.listen.ip().is_loopback() {
            return Err(Failure::usage(
                "`ui` listens only on loopback; from another machine, use an SSH tunnel or \
                 `outboard serve`",
            ));
        }
        let console = console(self.console.clone())?;
        if let Some(advice) = console.advice() {
            return Err(Failure::failed(advice));
        }
        // Anywhere else, such as in the home directory, it only shows and continues sessions.
        let own = Own { project: Project::discover(&app.dir()?).ok(), settings: "{}".to_owned() };
        own.load(&app.home, &app.flags)?.warnings.iter().for_each(|warning| term::warn(warning));

        let (signals, (private, ticket)) = (Signals::listen()?, Private::for_laptop(own));
        let settings = Settings {
            private: Some(private),
            console,
            // A session that is kept open would be refused to every command.
            linger: Duration::ZERO,
            drain: Duration::from_secs(5),
            log: |warning| term::warn(warning),
            ..Settings::default()
        };
        let (listener, address) = serve::listen_on(self.listen)?;
        let server = Server::open(app.home.clone(), app.flags.clone(), settings).await?;
        let (url, key) = (format!("http://{address}"), server.first_key(None).await?);
        let link = format!("{url}{CONSOLE_PATH}#key={}", key.as_deref().unwrap_or_default());
        let lines = [
            Line::plain("The console is at ").and(Style::Bold, &link),
            Line::of(Style::Dim, "Whoever has this link can act as you. Ctrl-C ends it."),
        ];
        app.print(&json!({ "type": "listening", "url": url, "key": key, "console": link }), lines)?;
        // Other users can read a browser's arguments, so those hold a ticket that is good once, and
        // only for this user.
        self.open(&format!("{url}{CONSOLE_PATH}?ticket={ticket}"));
        server.serve(listener, None, signals.token()).await?;
        Ok(Status::DONE)
    }

    fn open(&self, link: &str) {
        if !self.no_open {
            browser::open(link);
        }
    }
}
