//! Git's configuration: read as git-config(1) describes, and written again from an allow-list, so
//! that no credential and no command of the user's reaches a sandbox.

use std::iter::Peekable;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::condition::Facts;
use super::read_file;
use crate::scan::path::as_path;

pub const MAX_CONFIG_BYTES: u64 = 16 << 20;
/// The most files that one configuration may include, however they nest.
const MAX_INCLUDES: usize = 32;

/// The keys that a sandbox may see, by section.
const ALLOWED: [(&str, &str); 12] = [
    ("branch", "merge rebase remote"),
    ("core", "abbrev autocrlf commentchar eol filemode ignorecase precomposeunicode quotepath"),
    ("core", "repositoryformatversion safecrlf sparsecheckout sparsecheckoutcone symlinks"),
    ("diff", "ignoresubmodules"),
    ("extensions", "objectformat partialclone"),
    ("index", "sparse"),
    ("init", "defaultbranch"),
    ("merge", "conflictstyle"),
    ("remote", "fetch partialclonefilter promisor url"),
    ("status", "showuntrackedfiles"),
    ("submodule", "active branch ignore url"),
    ("user", "email name"),
];

/// What a git directory also needs when it is used as it lies, rather than rebuilt.
pub const LAYOUT: &[(&str, &str)] = &[("core", "worktree"), ("extensions", "refstorage")];

/// Git's own upkeep would copy shared objects into every checkpoint.
const ALWAYS: &str = "[core]\n\tbare = false\n[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n";

#[derive(Debug, Clone, Default)]
pub struct Config(Vec<Setting>);

#[derive(Debug, Clone, Default)]
struct Setting {
    /// In lower case, like `key`.
    section: String,
    subsection: Option<Vec<u8>>,
    key: String,
    value: Vec<u8>,
    /// For an `includeIf`: the directory of the file that has it.
    waits_in: Option<PathBuf>,
}

impl Config {
    /// Adds a file's settings, if it exists, and those of the files it includes unconditionally.
    pub fn read(&mut self, file: &Path, home: Option<&Path>) {
        self.include(file, home, &mut { MAX_INCLUDES });
    }

    fn include(&mut self, file: &Path, home: Option<&Path>, allowance: &mut usize) {
        let Some(left) = allowance.checked_sub(1) else { return };
        *allowance = left;
        let dir = file.parent().unwrap_or(file);
        for setting in Config::parse(&read_file(file, MAX_CONFIG_BYTES).unwrap_or_default()).0 {
            match (&*setting.section, &*setting.key) {
                ("include", "path") => {
                    self.include(&expand(&setting.value, dir, home), home, allowance)
                }
                ("includeif", "path") => {
                    self.0.push(Setting { waits_in: Some(dir.to_owned()), ..setting })
                }
                _ => self.0.push(setting),
            }
        }
    }

    /// Replaces each `includeIf` that a repository meets by the settings that it names.
    pub fn include_where_met(&mut self, facts: &Facts, home: Option<&Path>) {
        let mut pending: Vec<Setting> = self.0.drain(..).rev().collect();
        let mut allowance = MAX_INCLUDES;
        while let Some(setting) = pending.pop() {
            match (&setting.waits_in, &setting.subsection) {
                (Some(dir), Some(condition)) if facts.meet(condition, dir, home) => {
                    let mut included = Config::default();
                    included.include(&expand(&setting.value, dir, home), home, &mut allowance);
                    pending.extend(included.0.into_iter().rev());
                }
                _ => self.0.push(setting),
            }
        }
    }

    /// Lines that make no sense are passed over.
    pub fn parse(text: &[u8]) -> Config {
        let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text).replace("\r\n", "\n");
        let mut text = text.into_iter().peekable();
        let (mut settings, mut header) = (Vec::new(), Setting::default());
        while let Some(&first) = text.peek() {
            if first == b'[' {
                header = section(&mut text);
            } else if first.is_ascii_alphabetic() {
                let key = word(&mut text);
                while text.next_if(|byte| b" \t".contains(byte)).is_some() {}
                let value = text.next_if_eq(&b'=').map_or(b"true".to_vec(), |_| value(&mut text));
                settings.push(Setting { key, value, ..header.clone() });
            } else if first.is_ascii_whitespace() {
                text.next();
            } else {
                text.find(|&byte| byte == b'\n');
            }
        }
        Config(settings)
    }

    pub fn all<'a>(&'a self, section: &'a str, key: &'a str) -> impl Iterator<Item = &'a [u8]> {
        let matching = self.0.iter().filter(move |it| it.section == section && it.key == key);
        matching.map(|setting| setting.value.as_slice())
    }

    pub fn get<'a>(&'a self, section: &'a str, key: &'a str) -> Option<&'a [u8]> {
        self.all(section, key).last()
    }

    /// The address of the remote called `origin`, or else of the first one.
    pub fn origin(&self) -> Option<&[u8]> {
        let mut urls = self.0.iter().filter(|it| it.section == "remote" && it.key == "url");
        let origin = urls.clone().find(|it| it.subsection.as_deref() == Some(b"origin"));
        origin.or_else(|| urls.next()).map(|setting| setting.value.as_slice())
    }

    /// The allowed settings, and those that `also` names by section and key, as a file.
    pub fn clean(&self, also: &[(&str, &str)]) -> Vec<u8> {
        let mut out = Vec::new();
        let mut open = None;
        for Setting { section, subsection, key, value, .. } in &self.0 {
            let mut allowed = ALLOWED.iter().chain(also).filter(|(name, _)| name == section);
            if !allowed.any(|(_, keys)| keys.split(' ').any(|name| name == key))
                // A remote can be named by its URL.
                || subsection.as_ref().is_some_and(|name| name.contains_str("://"))
            {
                continue;
            }
            let is_url = matches!(key.as_str(), "url" | "remote" | "partialclone");
            let value = if is_url { without_credentials(value) } else { Some(value.clone()) };
            let Some(value) = value else { continue };
            if open.replace((section, subsection)) != Some((section, subsection)) {
                let name = subsection.as_ref().map(|name| [b" ".to_vec(), quote(name)].concat());
                out.extend([b"[", section.as_bytes(), &name.unwrap_or_default(), b"]\n"].concat());
            }
            out.extend([b"\t", key.as_bytes(), b" = ", &quote(&value), b"\n"].concat());
        }
        out.extend(ALWAYS.as_bytes());
        out
    }
}

/// A path as git reads it from a setting.
pub fn expand(value: &[u8], base: &Path, home: Option<&Path>) -> PathBuf {
    match (value.strip_prefix(b"~/"), home) {
        (Some(rest), Some(home)) => home.join(as_path(rest)),
        _ => base.join(as_path(value)),
    }
}

/// Drops the user, the password and the query. A helper's address (`ext::…`) may be a command.
fn without_credentials(url: &[u8]) -> Option<Vec<u8>> {
    let Some((scheme, rest)) = url.split_once_str("://") else {
        return (!url.contains_str("::")).then(|| url.to_vec());
    };
    // The last `@`, even past a slash: people paste passwords without escaping them.
    let rest = rest.rsplit_once_str("@").map_or(rest, |(_, host)| host);
    let rest = &rest[..rest.find_byteset(b"?#").unwrap_or(rest.len())];
    (!scheme.contains_str("::")).then(|| [scheme, b"://", rest].concat())
}

fn quote(text: &[u8]) -> Vec<u8> {
    let text = text.replace("\\", "\\\\").replace("\"", "\\\"").replace("\n", "\\n");
    [b"\"", text.as_slice(), b"\""].concat()
}

type Text = Peekable<std::vec::IntoIter<u8>>;

fn word(text: &mut Text) -> String {
    std::iter::from_fn(|| text.next_if(|byte| byte.is_ascii_alphanumeric() || *byte == b'-'))
        .map(|byte| char::from(byte.to_ascii_lowercase()))
        .collect()
}

/// `[name]`, `[name "subsection"]` or the older `[name.subsection]`.
fn section(text: &mut Text) -> Setting {
    text.next();
    let mut header = Setting { section: word(text), ..Setting::default() };
    let mut quoted = false;
    while let Some(byte) = text.next_if(|&byte| byte != b'\n') {
        match byte {
            b'"' => quoted = !quoted,
            b']' if !quoted => break,
            b' ' | b'\t' if !quoted => {}
            b'.' if !quoted && header.subsection.is_none() => header.subsection = Some(Vec::new()),
            b'\\' => header.subsection.get_or_insert_default().extend(text.next()),
            _ => header.subsection.get_or_insert_default().push(byte),
        }
    }
    header
}

fn value(text: &mut Text) -> Vec<u8> {
    let (mut value, mut length, mut quoted) = (Vec::new(), 0, false);
    while let Some(byte) = text.next_if(|&byte| byte != b'\n') {
        match byte {
            b'"' => quoted = !quoted,
            b'#' | b';' if !quoted => while text.next_if(|&byte| byte != b'\n').is_some() {},
            b' ' | b'\t' if !quoted => value.extend((length > 0).then_some(byte)),
            _ => {
                value.extend(match (byte, text.next_if(|_| byte == b'\\')) {
                    (_, Some(b'\n')) => None,
                    (_, Some(b'n')) => Some(b'\n'),
                    (_, Some(b't')) => Some(b'\t'),
                    (byte, escaped) => escaped.or(Some(byte)),
                });
                length = value.len();
            }
        }
    }
    value.truncate(length);
    value
}
