//! Paths as the model writes and reads them.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::guard::Guard;
use crate::{Error, Result};

/// How many of a directory's names are compared with a missing one.
const MAX_CANDIDATES: usize = 10_000;
/// How alike two names must be, from 0 to 1, for one to be suggested.
const MIN_SIMILARITY: f64 = 0.6;

pub fn resolve(given: &str, cwd: &Path) -> Result<PathBuf> {
    if given.is_empty() {
        return Err(Error::EmptyPath);
    }
    let path = match given.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            let mut home =
                std::env::var_os("HOME").filter(|h| !h.is_empty()).ok_or(Error::NoHome)?;
            home.push(rest);
            cwd.join(home)
        }
        _ if given == "." => cwd.to_owned(),
        _ => cwd.join(given),
    };
    // Escapes count only where they lead to something that the name as written does not.
    if given.contains("\\x") {
        let unescaped = unescape(&path);
        let missing = |path: &Path| path.ancestors().take_while(|path| !path.exists()).count();
        if missing(&unescaped) < missing(&path) {
            return Ok(unescaped);
        }
    }
    Ok(path)
}

/// The path on one line, relative to `cwd` if it is below it, in a form that [`resolve`] accepts:
/// control characters and bytes that are not UTF-8 become `\xNN`.
pub fn display(path: &Path, cwd: &Path) -> String {
    let path = path.strip_prefix(cwd).unwrap_or(path);
    let mut shown = String::from(if path.starts_with("~") { "./" } else { "" });
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            if c.is_ascii_control() {
                shown += &format!("\\x{:02X}", c as u8);
            } else {
                shown.push(c);
            }
        }
        shown.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02X}")));
    }
    shown
}

fn unescape(path: &Path) -> PathBuf {
    let hex = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    let (mut bytes, mut rest) = (Vec::new(), path.as_os_str().as_bytes());
    while let [first, tail @ ..] = rest {
        if let [b'\\', b'x', high, low, after @ ..] = rest
            && let (Some(high), Some(low)) = (hex(*high), hex(*low))
            && let byte @ (..0x20 | 0x7F..) = high << 4 | low
        {
            bytes.push(byte);
            rest = after;
        } else {
            bytes.push(*first);
            rest = tail;
        }
    }
    OsString::from_vec(bytes).into()
}

/// What to add to "no such file".
pub fn hint(given: &str, path: &Path, cwd: &Path, guard: &Guard) -> String {
    if let Ok(target) = fs::read_link(path) {
        return format!(" It is a symlink to {}, which is missing.", target.display());
    }
    match near_path(path).filter(|near| !guard.forbids(near)) {
        Some(near) => format!(" Did you mean {}?", display(&near, cwd)),
        None if given.starts_with(['/', '~']) => " Look for it with Glob.".into(),
        None => format!(" The working directory is {}.", cwd.display()),
    }
}

/// The path with each missing component replaced by the most similar name that exists.
fn near_path(path: &Path) -> Option<PathBuf> {
    let mut near = PathBuf::new();
    for component in path {
        let name = if near.join(component).exists() {
            component.to_owned()
        } else {
            let names = fs::read_dir(&near).ok()?.flatten().map(|entry| entry.file_name());
            nearest(names, &component.to_string_lossy().to_lowercase())?
        };
        near.push(name);
    }
    (near != path).then_some(near)
}

/// The name most like `wanted`, which is in lower case, if any is near.
pub fn nearest(names: impl Iterator<Item = OsString>, wanted: &str) -> Option<OsString> {
    let score = |name: &OsString| {
        let name = name.to_string_lossy().to_lowercase();
        let same_stem = Path::new(&name).file_stem() == Path::new(wanted).file_stem();
        let floor = if same_stem { MIN_SIMILARITY } else { 0.0 };
        strsim::normalized_damerau_levenshtein(&name, wanted).max(floor)
    };
    names
        .take(MAX_CANDIDATES)
        .map(|name| (score(&name), name))
        .filter(|(score, _)| *score >= MIN_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0).then_with(|| b.1.cmp(&a.1)))
        .map(|(_, name)| name)
}
