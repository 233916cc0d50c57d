//! Versions and stored text, as lines and as JSON.

use std::io::Write;
use std::time::{Duration, Instant};

use outboard_core::memory::{Author, Kind, Version};
use serde_json::{Value, json};
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline, group_diff_ops};

use super::Desk;
use crate::Result;
use crate::exit::Failure;
use crate::term::{self, Line, Style, decode, units};

const CONTEXT_LINES: usize = 3;
/// After this, a diff is still right but may not be the shortest.
const DIFF_PATIENCE: Duration = Duration::from_secs(2);

/// Writes rows of stored text: byte for byte into a pipe, and escaped on a terminal.
pub fn print_rows(rows: impl IntoIterator<Item = (Style, Vec<u8>)>) -> Result<()> {
    let rows = rows.into_iter();
    if term::stdout().is_terminal {
        let shown = |row: &[u8]| decode(row.strip_suffix(b"\r").unwrap_or(row));
        return term::out(rows.map(|(style, row)| Line::of(style, shown(&row))));
    }
    send(&rows.flat_map(|(_, row)| row.into_iter().chain([b'\n'])).collect::<Vec<u8>>())
}

pub fn print_file(content: &[u8]) -> Result<()> {
    if !term::stdout().is_terminal {
        return send(content);
    }
    print_rows(lines(content).into_iter().map(|line| (Style::Plain, bare(line).to_vec())))
}

fn send(bytes: &[u8]) -> Result<()> {
    let written = term::stdout().write_all(bytes);
    term::stdout().unless_closed(written.map_err(Failure::io("write", "the output".as_ref())))
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

fn bare(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").unwrap_or(line)
}

/// What one version changes in another. Nothing is left out, since people accept what they see.
pub fn diff(old: Option<&Version>, new: Option<&Version>) -> Vec<(Style, Vec<u8>)> {
    let mut rows = Vec::new();
    let mode = |version: Option<&Version>| Some(version?.file.as_ref()?.executable);
    let remark = match (mode(old), mode(new)) {
        (Some(_), None) => "(deleted)",
        (None | Some(false), Some(true)) => "(made executable)",
        (Some(true), Some(false)) => "(no longer executable)",
        _ => "",
    };
    rows.extend((!remark.is_empty()).then(|| (Style::Yellow, remark.into())));
    let [old, new] = [old, new].map(|version| lines(version.map_or(&[], Version::content)));
    let deadline = Some(Instant::now() + DIFF_PATIENCE);
    let steps = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
    for hunk in group_diff_ops(steps, CONTEXT_LINES) {
        let start = hunk.first().map_or(0, |step| step.new_range().start);
        rows.push((Style::Cyan, format!("@ line {}", start + 1).into()));
        for (tag, gone, came) in hunk.iter().map(|step| step.as_tag_tuple()) {
            let sides = match tag {
                DiffTag::Equal => [(Style::Plain, b' ', &old[gone]), (Style::Plain, b' ', &[])],
                _ => [(Style::Red, b'-', &old[gone]), (Style::Green, b'+', &new[came])],
            };
            for (style, mark, lines) in sides {
                rows.extend(lines.iter().map(|line| (style, [&[mark], bare(line)].concat())));
            }
        }
    }
    rows
}

pub fn diff_text(rows: &[(Style, Vec<u8>)]) -> String {
    rows.iter().map(|(_, row)| decode(row) + "\n").collect()
}

pub fn author(Author { person, session, step, .. }: &Author) -> String {
    match (session, step) {
        (Some(session), Some(step)) => format!("{person}, session {} step {step}", session.short()),
        (Some(session), None) => format!("{person}, session {}", session.short()),
        (None, _) => person.clone(),
    }
}

/// What a version did, in a few words.
pub fn action(version: &Version) -> String {
    let kind = match (version.kind, version.source) {
        (Kind::Conflict, _) => "conflict",
        (Kind::Proposal, _) => "proposal",
        (Kind::Revert, Some(undone)) => return format!("revert of {undone}"),
        (_, Some(proposal)) => return format!("accepted {proposal}"),
        _ if version.file.is_none() => return "delete".to_owned(),
        (Kind::Merge, _) => return "merge".to_owned(),
        _ => return "write".to_owned(),
    };
    match &version.closed {
        None => format!("{kind}, open"),
        Some(closed) => {
            let how = json!(closed.how);
            format!("{kind}, {} by {}", how.as_str().unwrap_or_default(), closed.person)
        }
    }
}

/// Text for JSON, which cannot hold what is not UTF-8.
pub fn content(version: &Version) -> Value {
    json!(version.file.as_ref().and_then(|file| str::from_utf8(&file.content).ok()))
}

impl Desk<'_> {
    pub(super) fn heading(&self, version: &Version) -> Line {
        let (by, when) = (author(&version.author), units::ago(version.author.at));
        Line::of(Style::Cyan, format!("version {}", version.number))
            .and(Style::Bold, format!(" {}", self.path_of(version)))
            .and(Style::Plain, format!(" ({}) by {by}, {when}", action(version)))
    }

    pub(super) fn object(&self, version: &Version) -> Value {
        let Version { number, store, file, kind, base, previous, source, author, closed, .. } =
            version;
        let mut closed =
            closed.iter().map(|it| json!({ "how": it.how, "person": it.person, "at": it.at }));
        json!({
            "type": "memory_version",
            "version": number,
            "path": self.path_of(version),
            "store": store,
            "kind": kind,
            "deleted": file.is_none(),
            "bytes": version.content().len(),
            "executable": file.as_ref().is_some_and(|file| file.executable),
            "person": author.person,
            "session_id": author.session,
            "step": author.step,
            "at": author.at,
            "base": base,
            "previous": previous,
            "source": source,
            "closed": closed.next_back(),
        })
    }
}
