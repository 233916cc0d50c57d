//! What a command works with.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use outboard_client::{Client, Remote};
use outboard_config::Home;
use outboard_core::SessionId;
use outboard_core::event::Body;
use outboard_core::text::quote;
use outboard_runtime::service::{Flags, Options, Update};
use outboard_runtime::{Local, Service};
use outboard_workspace::Project;
use serde_json::Value;

use crate::Result;
use crate::cli::Common;
use crate::exit::{Failure, Status};
use crate::term::{self, Line};
use crate::{credentials, view};

pub struct App {
    pub service: Box<dyn Service>,
    pub home: Home,
    pub flags: Flags,
    pub json: bool,
    /// From `-C`, and absolute.
    pub given_dir: Option<PathBuf>,
    /// From `--server` or `OUTBOARD_URL`, with no slash at its end.
    pub server: Option<String>,
    /// How a command that is suggested begins, so that it reaches the same sessions.
    pub program: String,
    /// Whether a session keeps the flags that it began with, as one on a server does.
    keeps_flags: bool,
}

impl App {
    pub fn new(common: Common) -> Result<App> {
        let Common { dir, config, model, sandbox, allow_hosts, server, local_sandbox, json } =
            common;
        let given_dir = dir.as_deref().map(directory).transpose()?;
        let home = Home::locate(&variable)?;
        let flags = Flags { config, model, sandbox, allow_hosts };
        let mut app = App { given_dir, ..App::local(home.clone(), flags, json) };
        let typed = server.clone().or_else(|| variable("OUTBOARD_URL"));
        match typed.filter(|url| server.is_some() || !url.trim().is_empty()) {
            Some(typed) => {
                let url = Client::new(&typed, None)?.url().to_owned();
                let client = Client::new(&url, credentials::key_for(&home, &url)?.as_deref())?;
                app.service = Box::new(Remote::new(client, home, local_sandbox));
                app.program.extend(server.map(|_| format!(" --server {}", quote(&url))));
                (app.server, app.keeps_flags) = (Some(url), !local_sandbox);
            }
            None if local_sandbox => {
                let message = "--local-sandbox needs a server; give --server or set OUTBOARD_URL";
                return Err(Failure::usage(message));
            }
            None => {}
        }
        Ok(app)
    }

    pub fn local(home: Home, flags: Flags, json: bool) -> App {
        let (service, program) = (Box::new(Local::new(home.clone())), "outboard".to_owned());
        App {
            service,
            home,
            flags,
            json,
            given_dir: None,
            server: None,
            program,
            keeps_flags: false,
        }
    }

    pub fn dir(&self) -> Result<PathBuf> {
        self.given_dir.clone().map_or_else(|| directory(Path::new(".")), Ok)
    }

    /// The top of the repository, where its `outboard.yaml` is.
    pub fn project_root(&self) -> Result<PathBuf> {
        Ok(Project::discover(&self.dir()?).map_err(outboard_runtime::Error::from)?.root)
    }

    /// Whose config a command reads that needs no project, and so also works in the home directory.
    pub fn config_root(&self) -> Result<PathBuf> {
        self.project_root().or_else(|_| self.dir())
    }

    pub async fn resolve(&self, prefix: &str) -> Result<SessionId> {
        Ok(self.service.resolve(prefix).await?)
    }

    /// Removes a session that never began, unless a person was in it. Returns whether it is gone.
    pub async fn discard(&self, id: SessionId) -> Result<bool> {
        let entries = self.service.transcript(id, false).await?;
        if entries.iter().any(|entry| matches!(entry.event.body, Body::Attached { .. })) {
            return Ok(false);
        }
        self.service.remove(id).await?;
        Ok(true)
    }

    /// For work that shows nothing but its warnings, and why it waits.
    pub fn quiet_options(&self) -> Options {
        let observer = Arc::new(|update: Update<'_>| match update {
            Update::Warning(text) => term::warn(text),
            Update::Preparing(step) => term::err([view::live::preparing(step)]),
            Update::SettingUp(command) => term::err([view::live::setting_up(command)]),
            Update::Image(progress) => view::image::show(&progress, None),
            _ => {}
        });
        Options { flags: self.flags.clone(), check: None, observer, person: None }
    }

    /// Prints a command's result on stdout, in the form that was asked for.
    pub fn print(&self, json: &Value, lines: impl IntoIterator<Item = Line>) -> Result {
        if self.json { term::json(json) } else { term::out(lines) }?;
        Ok(Status::DONE)
    }

    /// Prints a JSON object or a table's row for each item. With no items, a person gets `hint`.
    pub fn print_list<T>(
        &self,
        items: &[T],
        object: impl Fn(&T) -> Value,
        titles: &[&str],
        row: impl Fn(&T) -> Vec<Line>,
        hint: &str,
    ) -> Result {
        if self.json {
            items.iter().try_for_each(|item| term::json(&object(item)))?;
        } else if items.is_empty() {
            term::err([Line::plain(hint)]);
        } else {
            let rows = [term::titles(titles)].into_iter().chain(items.iter().map(row));
            term::out(term::table(rows.collect()))?;
        }
        Ok(Status::DONE)
    }

    /// The command that goes on with a session. Most flags are not stored, so it repeats them.
    pub fn resume_command(&self, id: SessionId) -> String {
        let config = self.flags.config.iter().map(|path| ("config", path.to_string_lossy()));
        let sandbox = self.flags.sandbox.iter().map(|kind| ("sandbox", kind.into()));
        let hosts = self.flags.allow_hosts.iter().map(|host| ("allow-host", host.into()));
        let flags = config.chain(sandbox).chain(hosts).filter(|_| !self.keeps_flags);
        let flags = flags.map(|(name, value)| format!(" --{name} {}", quote(&value)));
        format!("{} resume {}{}", self.program, id.short(), flags.collect::<String>())
    }
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn directory(path: &Path) -> Result<PathBuf> {
    // Only a directory has a `.` in it.
    let found = path.join(".").metadata().and_then(|_| path.canonicalize());
    found.map_err(|cause| Failure::usage(format!("cannot work in {}: {cause}", path.display())))
}
