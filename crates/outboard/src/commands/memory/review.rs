//! Conflicts and proposals: the writes that wait for a person.

use outboard_core::memory::Kind;
use outboard_core::text::quote;
use outboard_runtime::memories::{Amendment, Place, Query, Version};
use serde_json::json;

use super::{Desk, view};
use crate::Result;
use crate::exit::Status;
use crate::term::{self, Line, Style};
use crate::view::json::joined;

#[derive(clap::Args)]
pub struct Open {
    /// A store, a directory or a file [default: every store]
    path: Option<String>,
    /// Include other projects' and teams' stores
    #[arg(short, long, conflicts_with = "path")]
    all: bool,
}

#[derive(clap::Args)]
pub struct Numbers {
    /// The proposals' numbers
    #[arg(required = true, value_name = "VERSION")]
    versions: Vec<u64>,
}

#[derive(clap::Args)]
pub struct Resolve {
    /// The conflict's number
    version: u64,
    /// Replace the file with the write that lost [default: keep the file as it is]
    #[arg(long)]
    take: bool,
}

impl Open {
    pub(super) async fn conflicts(self, desk: &Desk<'_>) -> Result {
        self.list(desk, Kind::Conflict, "No open conflicts.").await
    }

    pub(super) async fn proposals(self, desk: &Desk<'_>) -> Result {
        self.list(desk, Kind::Proposal, "No proposals wait for review.").await
    }

    async fn list(self, desk: &Desk<'_>, kind: Kind, none: &str) -> Result {
        let mut query =
            Query { kinds: vec![kind], open: true, oldest_first: true, ..Query::default() };
        for Place { store, path } in
            desk.places(self.path.as_deref())?.into_iter().filter(|_| !self.all)
        {
            query.stores.push(store);
            query.path = path;
        }
        let mut is_first = true;
        while let page @ [_, ..] = &desk.page(&mut query).await?[..] {
            for version in page {
                term::out((!is_first && !desk.app.json).then(Line::default))?;
                desk.show(version).await?;
                is_first = false;
            }
        }
        if is_first && !desk.app.json {
            term::err([Line::plain(none)]);
        }
        Ok(Status::DONE)
    }
}

impl Numbers {
    pub(super) async fn decide(mut self, desk: &Desk<'_>, verdict: fn(u64) -> Amendment) -> Result {
        self.versions.sort_unstable();
        self.versions.dedup();
        let mut changes = Vec::new();
        for number in self.versions {
            changes.push((desk.path_of(&desk.numbered(number).await?), verdict(number)));
        }
        desk.amend(changes).await
    }
}

impl Resolve {
    pub(super) async fn run(self, desk: &Desk<'_>) -> Result {
        let verdict = if self.take { Amendment::Take } else { Amendment::Resolve };
        Numbers { versions: vec![self.version] }.decide(desk, verdict).await
    }
}

impl Desk<'_> {
    /// Both sides as changes to the text that the losing writer started from.
    pub(super) async fn show_conflict(&self, lost: &Version) -> Result<()> {
        let place = Place { store: lost.store.clone(), path: lost.path.clone() };
        let (base, now) = (self.if_any(lost.base).await?, self.app.service.head(&place).await?);
        let [theirs, ours] = [now.as_ref(), Some(lost)].map(|side| view::diff(base.as_ref(), side));
        if self.app.json {
            let side = |version, diff| json!({ "diff": view::diff_text(diff), "content": view::content(version) });
            let current = now.as_ref().map(|now| joined(self.object(now), side(now, &theirs)));
            let whole = joined(self.object(lost), side(lost, &ours));
            return term::json(&joined(whole, json!({ "current": current })));
        }
        term::out([self.heading(lost), Line::of(Style::Bold, "This change was not made:")])?;
        view::print_rows(ours)?;
        if let Some(now) = &now {
            let (number, by) = (now.number, view::author(&now.author));
            term::out([Line::of(
                Style::Bold,
                format!("The file has this instead (version {number}, by {by}):"),
            )])?;
            view::print_rows(theirs)?;
        }
        let (number, path) = (lost.number, self.path(&place));
        let ways = [
            format!("Keep the file:    outboard memory resolve {number}"),
            format!("Take the change:  outboard memory resolve {number} --take"),
            format!("Write your own:   outboard memory put {}, then resolve it", quote(&path)),
        ];
        term::out(ways.iter().filter(|_| lost.is_open()).map(|way| Line::of(Style::Yellow, way)))
    }
}
