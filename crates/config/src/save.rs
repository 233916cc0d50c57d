//! Adds a host to a file by a small edit, so that its comments and layout stay.

use std::path::{Path, PathBuf};

use outboard_policy::net::{HostPattern, ParseError};

use crate::home::process_env;
use crate::layer::{Context, Draft};
use crate::source::{FILE_NAME, Source};
use crate::trust::{self, Standing};
use crate::yaml::{Node, Value};
use crate::{Error, Home, load, text};

const KEYS: [&str; 3] = ["sandbox", "network", "allowed_hosts"];

/// Allows `host` from now on, and returns the file that says so.
///
/// That is the project's file, which stays trusted. It is the user's file where the project's is
/// not trusted, or where the list in force is the user's.
pub fn save_allowed_host(home: &Home, project_root: &Path, host: &str) -> Result<PathBuf, Error> {
    let wrong = |error: ParseError| Error::Flag { flag: "host", message: error.to_string() };
    let host: HostPattern = host.parse().map_err(wrong)?;
    let project_root =
        &std::path::absolute(project_root).map_err(Error::io("find", project_root))?;
    let context = Context { home, project_root, env: &process_env };
    let (below, user) = load::start(context)?;
    let inherits = !below.config.sandbox.network.allowed_hosts.is_empty();
    let project = Source::find(project_root)?;
    let in_project = match &project {
        None => !inherits,
        Some(project) => match trust::examine(project, &below, context)? {
            Standing::Trusted(_) => !inherits || list_of(project).is_some(),
            _ if list_of(project).is_some()
                && !user.as_ref().is_some_and(|user| user.is(project)) =>
            {
                let message = format!(
                    "it lists allowed_hosts but is not trusted; add {host} there, read it, then \
                     run `outboard trust`"
                );
                return Err(Error::File { path: project.path.clone(), message });
            }
            _ => false,
        },
    };
    let (source, dir) = if in_project { (project, project_root) } else { (user, &home.config_dir) };
    let source = source.map_or_else(|| Source::new(dir.join(FILE_NAME), b""), Ok)?;
    let read = |source: &Source| {
        let mut draft = Draft::default();
        source.lay_over(&mut draft, context, true)?;
        Ok::<_, Error>(draft.config)
    };
    let mut expected = read(&source)?;
    let hosts = &mut expected.sandbox.network.allowed_hosts;
    if hosts.contains(&host.clone().into()) {
        return Ok(source.path);
    }
    hosts.insert(0, host.clone().into());

    let bytes = source.text.encode(&with_host(&source.text.content, &source.root, &host));
    let edited = Source::new(source.path.clone(), &bytes).ok();
    let is_right = |edited: &Source| read(edited).is_ok_and(|config| config == expected);
    let edited = edited.filter(is_right).ok_or_else(|| Error::File {
        path: source.path.clone(),
        message: format!("its layout cannot be kept; add {host} to {} by hand", KEYS.join(".")),
    })?;
    text::replace(&edited.path, &bytes)?;
    if in_project {
        trust::accept(&edited, &below, context)?;
    }
    Ok(edited.path)
}

fn list_of(source: &Source) -> Option<&Node> {
    KEYS.iter().try_fold(&source.root, |node, key| node.get(key))
}

fn with_host(text: &str, root: &Node, host: &HostPattern) -> String {
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let (range, addition) = edit(text, root, &format!("\"{host}\""));
    let mut text = text.to_owned();
    text.replace_range(range, &addition.replace('\n', newline));
    text
}

/// What to replace, and with what, so that `item` is first in the list.
fn edit(text: &str, root: &Node, item: &str) -> (std::ops::Range<usize>, String) {
    let line_start = |at: usize| text[..at].rfind('\n').map_or(0, |end| end + 1);
    let flow = |keys: &[&str]| {
        keys.iter().rev().fold(format!("[{item}]"), |value, key| format!("{{ {key}: {value} }}"))
    };
    let block = |keys: &[&str], column: usize| {
        let line = |(depth, key)| format!("{:1$}{key}:", "", column + 2 * depth);
        format!("{} [{item}]\n", keys.iter().enumerate().map(line).collect::<Vec<_>>().join("\n"))
    };
    let (mut node, mut keys, mut key_at) = (root, &KEYS[..], None);
    while let Some(entry) = keys.first().and_then(|key| node.entry(key)) {
        (node, keys, key_at) = (&entry.node, &keys[1..], Some(entry.offset));
    }
    let at = node.offset;
    let is_flow = text[at..].starts_with(['[', '{']);
    let comma = |is_empty: bool| if is_empty { "" } else { "," };
    match (&node.value, key_at) {
        (Value::List(items), _) if is_flow => {
            let space =
                if items.is_empty() || text[at + 1..].starts_with(['\r', '\n']) { "" } else { " " };
            (at + 1..at + 1, format!("{item}{}{space}", comma(items.is_empty())))
        }
        (Value::List(items), _) => {
            let first = items.first().map_or(at, |first| first.offset);
            let start = line_start(first);
            (start..start, format!("{}{item}\n", &text[start..first]))
        }
        (Value::Map(entries), _) if is_flow => {
            let (key, rest) = keys.split_first().unwrap_or((&"", &[]));
            (at + 1..at + 1, format!(" {key}: {}{}", flow(rest), comma(entries.is_empty())))
        }
        (_, None) => {
            let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
            (text.len()..text.len(), format!("{gap}{}", block(keys, 0)))
        }
        (Value::Map(entries), Some(key_at)) => {
            let first = entries.first().map_or(at, |first| first.offset);
            let next_line = text[key_at..].find('\n').map_or(text.len(), |end| key_at + end + 1);
            (next_line..next_line, block(keys, first - line_start(first)))
        }
        (Value::Null, Some(key_at)) => {
            let after = text[key_at..].find(':').map_or(text.len(), |colon| key_at + colon + 1);
            (after..after, format!(" {}", flow(keys)))
        }
        (Value::Text(old), Some(_)) => {
            let quotes = if text[at..].starts_with(['"', '\'']) { 2 } else { 0 };
            let end = text.floor_char_boundary(at + old.len() + quotes);
            (at..end, format!("[{item}, {old:?}]"))
        }
    }
}
