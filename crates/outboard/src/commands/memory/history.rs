//! `memory log`, `show`, `blame`, `revert` and `readers`.

use std::collections::HashMap;

use outboard_core::SessionId;
use outboard_core::memory::{self, Kind};
use outboard_runtime::memories::{Amendment, Query, Reader, Seen, Version};
use serde_json::json;

use super::{Desk, view};
use crate::Result;
use crate::exit::{Failure, Status};
use crate::term::{self, Line, Style, decode, escape, units};
use crate::view::json::{joined, object};

/// Versions come with their contents, so a history is read this many at a time.
const PAGE: usize = 100;

#[derive(clap::Args)]
pub struct Log {
    /// A store, a directory or a file [default: every store]
    path: Option<String>,
    /// Only what this session wrote
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// List only the newest N
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Print what each one changed
    #[arg(short, long)]
    patch: bool,
}

#[derive(clap::Args)]
pub struct Show {
    /// A version's number, or a path for its newest
    #[arg(value_name = "VERSION|PATH")]
    target: String,
}

#[derive(clap::Args)]
pub struct Blame {
    path: String,
}

#[derive(clap::Args)]
pub struct Revert {
    /// Numbers of versions, or paths for their newest
    #[arg(value_name = "VERSION|PATH", required_unless_present = "session")]
    targets: Vec<String>,
    /// Undo all that this session and its sub-agents wrote
    #[arg(long, value_name = "ID", conflicts_with = "targets")]
    session: Option<String>,
}

#[derive(clap::Args)]
pub struct Readers {
    /// A version's number, or a path for its newest
    #[arg(value_name = "VERSION|PATH")]
    target: String,
}

impl Desk<'_> {
    /// The next page of a query, which is moved on past it. It is empty at the end.
    pub(super) async fn page(&self, query: &mut Query) -> Result<Vec<Version>> {
        let size = query.limit.unwrap_or(PAGE).min(PAGE);
        let page = self.app.service.versions(Query { limit: Some(size), ..query.clone() }).await?;
        match page.last() {
            Some(last) if query.oldest_first => query.after = last.number,
            Some(last) => query.until = Some(last.number - 1),
            None => {}
        }
        query.limit = query.limit.map(|limit| limit - page.len());
        Ok(page)
    }

    pub(super) async fn if_any(&self, number: Option<u64>) -> Result<Option<Version>> {
        let Some(number) = number else { return Ok(None) };
        self.numbered(number).await.map(Some)
    }

    /// Prints a version with its change.
    pub(super) async fn show(&self, version: &Version) -> Result<()> {
        if version.kind == Kind::Conflict {
            return self.show_conflict(version).await;
        }
        let before = if version.kind.is_visible() { version.previous } else { version.base };
        let diff = view::diff(self.if_any(before).await?.as_ref(), Some(version));
        if self.app.json {
            let more = json!({ "diff": view::diff_text(&diff), "content": view::content(version) });
            return term::json(&joined(self.object(version), more));
        }
        term::out([self.heading(version)])?;
        view::print_rows(diff)?;
        let number = version.number;
        let next =
            format!("`outboard memory accept {number}`, or `outboard memory reject {number}`");
        term::out(version.is_open().then(|| Line::of(Style::Yellow, next)))
    }

    /// The session and its sub-agents. One that was removed is known by its versions.
    async fn family(&self, prefix: &str) -> Result<Vec<SessionId>> {
        let id = self.app.service.resolve_recorded(prefix).await?;
        let filter = outboard_runtime::service::Filter { parent: Some(id), ..Default::default() };
        let children = self.app.service.sessions(&filter).await?;
        Ok(std::iter::once(id).chain(children.iter().map(|row| row.id)).collect())
    }
}

impl Log {
    pub(super) async fn run(self, desk: &Desk<'_>) -> Result {
        let places = desk.places(self.path.as_deref())?;
        let mut query = Query { limit: self.limit, ..Query::default() };
        if let Some(prefix) = &self.session {
            query.session = Some(desk.app.service.resolve_recorded(prefix).await?);
        }
        // A session may have worked in another project.
        if self.path.is_some() || self.session.is_none() {
            query.stores = places.iter().map(|place| place.store.clone()).collect();
            query.path = places.into_iter().next().map(|place| place.path).unwrap_or_default();
        }
        let mut table = vec![term::titles(&["VERSION", "WHEN", "BY", "CHANGE", "PATH"])];
        let mut is_empty = true;
        while let page @ [_, ..] = &desk.page(&mut query).await?[..]
            && !term::stdout().is_closed()
        {
            is_empty = false;
            for version in page {
                match (self.patch, desk.app.json) {
                    (true, _) => desk.show(version).await?,
                    (false, true) => term::json(&desk.object(version))?,
                    (false, false) => table.push(vec![
                        Line::of(Style::Cyan, version.number.to_string()),
                        Line::plain(units::ago(version.author.at)),
                        Line::plain(view::author(&version.author)),
                        Line::plain(view::action(version)),
                        Line::plain(desk.path_of(version)),
                    ]),
                }
            }
        }
        if table.len() > 1 {
            term::out(term::table(table))?;
        } else if is_empty && !desk.app.json {
            term::err([Line::plain("No versions.")]);
        }
        Ok(Status::DONE)
    }
}

impl Show {
    pub(super) async fn run(self, desk: &Desk<'_>) -> Result {
        desk.show(&desk.target(&self.target).await?).await.map(|()| Status::DONE)
    }
}

impl Blame {
    pub(super) async fn run(self, desk: &Desk<'_>) -> Result {
        let head = desk.existing(&desk.file(&self.path)?).await?;
        let (stores, path, until) = (vec![head.store], head.path, Some(head.number));
        let mut query = Query { stores, path, until, oldest_first: true, ..Query::default() };
        let (mut blame, mut authors) = (memory::Blame::default(), HashMap::new());
        while let page @ [_, ..] = &desk.page(&mut query).await?[..] {
            // The path may once have been a directory.
            for version in page.iter().filter(|version| version.path == query.path) {
                blame.advance(version);
                // The lines of an accepted proposal are its proposer's.
                let proposal = version.source.filter(|_| version.kind != Kind::Revert);
                let author = proposal.and_then(|proposal| authors.get(&proposal));
                authors.insert(version.number, author.unwrap_or(&version.author).clone());
            }
        }
        let lines = blame.lines().map(|(number, text)| (number, &authors[&number], text)).zip(1..);
        if desk.app.json {
            for ((version, by, text), line) in lines {
                term::json(&json!({
                    "type": "memory_line",
                    "line": line,
                    "text": decode(text),
                    "version": version,
                    "person": by.person,
                    "session_id": by.session,
                    "step": by.step,
                    "at": by.at,
                }))?;
            }
            return Ok(Status::DONE);
        }
        let label = |number, by| escape(&format!("{number:>4}  {}", view::author(by))).into_owned();
        let lines: Vec<_> =
            lines.map(|((number, by, text), _)| (label(number, by), text)).collect();
        let width = lines.iter().map(|(label, _)| label.chars().count()).max().unwrap_or(0);
        let row = |(label, text): &(String, &[u8])| {
            (Style::Plain, [format!("{label:width$} │ ").as_bytes(), text].concat())
        };
        view::print_rows(lines.iter().map(row)).map(|()| Status::DONE)
    }
}

impl Revert {
    pub(super) async fn run(self, desk: &Desk<'_>) -> Result {
        let mut paths = std::collections::BTreeMap::new();
        for typed in &self.targets {
            let version = desk.target(typed).await?;
            paths.insert(version.number, desk.path_of(&version));
        }
        if let Some(prefix) = &self.session {
            for session in desk.family(prefix).await? {
                let kinds = vec![Kind::Write, Kind::Merge, Kind::Revert];
                let mut query = Query { session: Some(session), kinds, ..Query::default() };
                while let page @ [_, ..] = &desk.page(&mut query).await?[..] {
                    paths
                        .extend(page.iter().map(|version| (version.number, desk.path_of(version))));
                }
            }
            if paths.is_empty() {
                return Err(Failure::failed(format!("session {prefix} has changed no memory")));
            }
        }
        // The newest first, since it may build on the others.
        let reverts =
            paths.into_iter().rev().map(|(number, path)| (path, Amendment::Revert(number)));
        desk.amend(reverts.collect()).await
    }
}

impl Readers {
    pub(super) async fn run(self, desk: &Desk<'_>) -> Result {
        let version = desk.target(&self.target).await?;
        let readers = desk.app.service.readers(version.number).await?;
        let mut table = vec![term::titles(&["SESSION", "STEP", "PERSON", "WHEN", "HOW"])];
        for Reader { person, reading } in &readers {
            let (how, told) = match reading.seen {
                Seen::Version(_) => ("read", "was given the file"),
                Seen::StoreAt(_) => ("store", "had the store at hand, in a command or a search"),
            };
            if desk.app.json {
                let (step, at) = (reading.step, reading.at);
                let fields = json!({ "version": version.number, "person": person, "step": step, "at": at, "how": how });
                term::json(&object("memory_reader", reading.session, fields))?;
            }
            table.push(vec![
                Line::of(Style::Cyan, reading.session.short()),
                Line::plain(reading.step.to_string()),
                Line::plain(person),
                Line::plain(units::ago(reading.at)),
                Line::plain(told),
            ]);
        }
        if !desk.app.json {
            term::err([desk.heading(&version)]);
            match readers.is_empty() {
                true => term::err([Line::plain("No session was given it.")]),
                false => term::out(term::table(table))?,
            }
        }
        Ok(Status::DONE)
    }
}
