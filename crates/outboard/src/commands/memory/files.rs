//! `memory ls`, `cat`, `put` and `rm`.

use std::io::{IsTerminal, Read};

use outboard_core::memory::MAX_FILE_BYTES;
use outboard_runtime::memories::{Amendment, File, Place, Version};
use serde_json::json;

use super::{Desk, view};
use crate::Result;
use crate::exit::{Failure, Status};
use crate::term::{self, Line, Style, units};
use crate::view::json::joined;

#[derive(clap::Args)]
pub struct List {
    /// A store, a directory or a file [default: every store]
    path: Option<String>,
}

#[derive(clap::Args)]
pub struct Cat {
    /// Paths, or numbers of versions
    #[arg(required = true, value_name = "PATH|VERSION")]
    targets: Vec<String>,
}

#[derive(clap::Args)]
pub struct Put {
    path: String,
    /// Make it executable [default: as it was]
    #[arg(short = 'x', long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    executable: Option<bool>,
    /// The version that you edited; what others wrote since is merged
    #[arg(long, value_name = "VERSION")]
    base: Option<u64>,
    /// Let empty input replace a file's text
    #[arg(long)]
    allow_empty: bool,
}

#[derive(clap::Args)]
pub struct Remove {
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<String>,
    /// Delete all the files below a directory
    #[arg(short, long)]
    recursive: bool,
}

impl List {
    pub(super) async fn run(self, desk: &Desk<'_>) -> Result {
        let mut files = Vec::new();
        for place in desk.places(self.path.as_deref())? {
            files.extend(desk.app.service.files(&place).await?);
            if files.is_empty() && !place.path.is_empty() {
                return Err(desk.missing(&place).await?);
            }
        }
        let titles = ["PATH", "SIZE", "VERSION", "UPDATED", "BY"];
        let row = |file: &Version| {
            vec![
                Line::plain(desk.path_of(file)),
                Line::plain(units::bytes(file.content().len() as u64)),
                Line::of(Style::Cyan, file.number.to_string()),
                Line::plain(units::ago(file.author.at)),
                Line::plain(view::author(&file.author)),
            ]
        };
        let hint = "No files yet. Agents write them, and so do `memory put` and `memory import`.";
        desk.app.print_list(&files, |file| desk.object(file), &titles, row, hint)
    }
}

impl Cat {
    pub(super) async fn run(self, desk: &Desk<'_>) -> Result {
        for typed in &self.targets {
            let version = desk.target(typed).await?;
            if version.file.is_none() {
                let (path, number, by) = (desk.path_of(&version), version.number, &version.author);
                return Err(Failure::failed(format!(
                    "version {number}, by {by}, deletes {path}; `outboard memory show {number}` \
                     prints what it held"
                )));
            }
            let content = || json!({ "content": view::content(&version) });
            match desk.app.json {
                true => term::json(&joined(desk.object(&version), content()))?,
                false => view::print_file(version.content())?,
            }
        }
        Ok(Status::DONE)
    }
}

impl Put {
    pub(super) async fn run(self, desk: &Desk<'_>) -> Result {
        let place = desk.file(&self.path)?;
        // Before the input, so that what is written while a pipeline runs is merged and not lost.
        let base = match self.base {
            Some(number) => Some(desk.numbered(number).await?),
            None => desk.app.service.head(&place).await?,
        };
        if std::io::stdin().is_terminal() {
            term::err([Line::of(Style::Dim, "Type the text. Ctrl-D ends it.")]);
        }
        let (path, mut content) = (desk.path(&place), Vec::new());
        let read = std::io::stdin().take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut content);
        read.map_err(Failure::io("read", "stdin".as_ref()))?;
        if content.len() > MAX_FILE_BYTES {
            let most = MAX_FILE_BYTES >> 20;
            return Err(Failure::failed(format!(
                "{path} was not saved: it is over {most} MiB; split it"
            )));
        }
        let old = base.as_ref().and_then(|base| base.file.as_ref());
        if content.is_empty() && !self.allow_empty && old.is_some_and(|old| !old.content.is_empty())
        {
            return Err(Failure::usage(format!(
                "stdin is empty, so {path} was left as it is; to empty it, add --allow-empty"
            )));
        }
        let executable = self.executable.unwrap_or(old.is_some_and(|old| old.executable));
        let (base, file) =
            (base.map(|base| base.number), Some(File { content: content.into(), executable }));
        desk.amend(vec![(path, Amendment::Write { place, base, file })]).await
    }
}

impl Remove {
    pub(super) async fn run(self, desk: &Desk<'_>) -> Result {
        let mut doomed = std::collections::BTreeMap::new();
        for typed in &self.paths {
            for place in desk.places(Some(typed))? {
                let files = desk.app.service.files(&place).await?;
                if files.is_empty() && !place.path.is_empty() {
                    return Err(desk.missing(&place).await?);
                }
                let is_dir = place.path.is_empty() || files.iter().any(|it| it.path != place.path);
                if is_dir && !self.recursive {
                    let message = format!("{typed} is a directory; -r deletes all its files");
                    return Err(Failure::usage(message));
                }
                doomed.extend(
                    files
                        .into_iter()
                        .map(|it| (Place { store: it.store, path: it.path }, it.number)),
                );
            }
        }
        let deletion = |(place, base)| {
            (desk.path(&place), Amendment::Write { place, base: Some(base), file: None })
        };
        desk.amend(doomed.into_iter().map(deletion).collect()).await
    }
}
