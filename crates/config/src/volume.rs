//! `HOST[:INSIDE][:ro|rw]`.

use std::path::{Component, Path, PathBuf};

use crate::error::shown;

/// Outboard's own mounts. Nothing goes in them or over them.
const RESERVED: [&str; 8] = [
    "/workspace",
    "/proc",
    "/sys",
    "/dev",
    "/mnt/session",
    "/mnt/memory",
    "/mnt/skills",
    "/mnt/functions",
];
/// The sandbox cannot work without these, though a volume may go inside one.
const NEEDED: [&str; 7] = ["/bin", "/etc", "/lib", "/lib64", "/sbin", "/tmp", "/usr"];

/// The host's path as written, the path inside if one is given, and whether it is writable.
pub fn split(text: &str) -> Result<(&str, Option<&str>, bool), String> {
    let mut parts: Vec<&str> = text.split(':').map(str::trim).collect();
    let mode = parts.pop_if(|last| ["ro", "rw"].iter().any(|mode| last.eq_ignore_ascii_case(mode)));
    let writable = mode.is_some_and(|mode| mode.eq_ignore_ascii_case("rw"));
    match parts[..] {
        [host] if !host.is_empty() => Ok((host, None, writable)),
        [host, inside] if !host.is_empty() => Ok((host, Some(inside), writable)),
        _ => {
            Err(format!("{} is not a volume; write HOST:INSIDE:ro or HOST:INSIDE:rw", shown(text)))
        }
    }
}

/// The normal form of a path inside the sandbox, if a volume may go there.
pub fn target(inside: &Path, project_root: &Path) -> Result<String, String> {
    let name = shown(&inside.to_string_lossy());
    if !inside.is_absolute() || inside.components().any(|part| part == Component::ParentDir) {
        return Err(format!("the path inside, {name}, must start with / and hold no `..`"));
    }
    let inside: PathBuf = inside.components().collect();
    let mut reserved = RESERVED.iter().map(Path::new).chain([project_root]);
    let taken = reserved
        .find(|taken| inside.starts_with(taken) || taken.starts_with(&inside))
        .or_else(|| NEEDED.iter().map(Path::new).find(|needed| inside == *needed));
    match taken {
        Some(taken) => Err(format!(
            "{name} collides with the sandbox's {}; choose another path inside, such as /data",
            taken.display()
        )),
        None => Ok(inside.to_string_lossy().into_owned()),
    }
}
