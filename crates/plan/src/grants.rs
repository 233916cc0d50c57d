//! What a sandbox is given beyond the workspace and the host's tools.

use std::path::{Path, PathBuf};

use outboard_wire::launch::What;
use outboard_wire::limits::{Bounds, Instruction, Limits};
use outboard_wire::scan::Area;

use super::host::{self, Host};
use super::plan::View;
use super::{Cause, LaunchError, Root, Spec};

/// No volume may be in or over these. Checkpoints would take one in an area for the agent's work.
const NO_VOLUMES: [&str; 6] = [
    Area::Workspace.mount_point(),
    Area::Session.mount_point(),
    "/proc",
    "/sys",
    "/dev",
    "/etc/outboard",
];
/// The parts of cargo's home to which it downloads.
const CARGO_DOWNLOADS: [&str; 2] = ["registry", "git"];

/// Where a sandbox's programs come from.
#[derive(Debug, Clone, Default)]
pub enum System {
    #[default]
    Host,
    Image(crate::Image),
    /// Only these of the host's files, each at its path inside.
    Bare(Vec<(PathBuf, PathBuf)>),
}

impl System {
    pub fn image(&self) -> Option<&crate::Image> {
        match self {
            System::Image(image) => Some(image),
            System::Host | System::Bare(_) => None,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Grants {
    /// Absolute paths inside, and their read-only contents.
    pub files: Vec<(String, String)>,
    pub volumes: Vec<Volume>,
    /// Files of the host that a command names. Each is shown like a toolchain, with its package.
    pub programs: Vec<PathBuf>,
    pub system: System,
    /// Host paths that the session's other sandboxes may write to.
    pub writable_elsewhere: Vec<PathBuf>,
    /// Writable directories of Outboard's own, and their paths inside.
    pub caches: Vec<(PathBuf, String)>,
    /// Devices of the host's, and their paths inside.
    pub devices: Vec<(PathBuf, String)>,
    /// Keeps what cargo downloads, for one sandbox at a time. Without it, that is thrown away.
    pub cargo_cache: Option<PathBuf>,
    pub read_only_workspace: bool,
    /// The user is `user`, whose home is the workspace. Only the native backend heeds it.
    pub has_account: bool,
    pub memory: Vec<super::MemoryDir>,
    /// Loopback ports that lead out. A launcher on this machine may hand over their sockets.
    pub ports: Vec<u16>,
    pub timezone: Option<String>,
    pub limits: Limits,
    /// How much of the workspace does not count against `disk`. By default, all that it holds.
    pub disk_baseline: Option<u64>,
    pub seccomp: Filter,
}

impl Grants {
    pub(super) fn bounds(&self) -> Bounds {
        let (warden, scratch) = (self.limits != Limits::default(), self.limits.scratch());
        Bounds { warden, scratch, filter: self.seccomp.program.clone() }
    }
}

/// A compiled seccomp profile.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Filter {
    pub program: Vec<Instruction>,
    /// Names in a list of forbidden calls that this architecture lacks. If misspelt, they are holes.
    pub unknown: Vec<String>,
}

/// A file or directory of the user's.
#[derive(Debug, Clone)]
pub struct Volume {
    pub host: PathBuf,
    pub inside: String,
    pub writable: bool,
}

/// Returns the variables that go with the grants.
pub fn add(
    view: &mut View,
    host: &Host,
    spec: &Spec,
) -> Result<Vec<(String, String)>, LaunchError> {
    let grants = &spec.grants;
    for (path, content) in &grants.files {
        view.file(path, content.clone());
    }
    for (dir, inside) in &grants.caches {
        view.add(inside, What::Cache(dir.into()));
    }
    for (node, inside) in &grants.devices {
        view.add(inside, What::Device(node.into()));
    }
    let cargo_home = match &grants.system {
        System::Image(image) => image.place("CARGO_HOME"),
        System::Host | System::Bare(_) => host.path("CARGO_HOME"),
    };
    // A cache would hide what `setup` downloads into an image.
    if matches!(spec.root, Root::Base) || grants.system.image().is_none() {
        layer_cargo(view, cargo_home, grants.cargo_cache.as_deref())?;
    }
    if let Some(zone) = &grants.timezone {
        view.replace("/etc/localtime", What::Symlink(format!("/usr/share/zoneinfo/{zone}").into()));
        view.replace("/etc/timezone", What::File { content: format!("{zone}\n"), mode: 0o644 });
    }
    for volume in &grants.volumes {
        let (target, source) = check(volume, view, spec).map_err(|problem| {
            let Volume { host, inside, .. } = volume;
            let detail = format!("the volume {}:{inside} {problem}", host.display());
            LaunchError::new(Cause::Other, detail)
        })?;
        view.replace(target, What::Volume { source: source.into(), writable: volume.writable });
    }
    Ok(grants.timezone.iter().map(|zone| ("TZ".to_owned(), zone.clone())).collect())
}

/// Cargo has one place for what it has and what it fetches, so the host's cannot just be read-only.
fn layer_cargo(
    view: &mut View,
    home: Option<PathBuf>,
    cache: Option<&Path>,
) -> Result<(), LaunchError> {
    let home = home.unwrap_or_else(|| view.home.join(".cargo"));
    for part in CARGO_DOWNLOADS {
        let path = home.join(part);
        let lower = path.canonicalize().ok().filter(|real| real.is_dir() && view.shows(real));
        // With nothing below it, a layer is still what a second sandbox shares.
        let is_wanted = match view.holder(&path).map(|mount| &mount.what) {
            Some(What::Scratch { .. }) => cache.is_some() || home.is_dir(),
            Some(What::Writable) => cache.is_some(),
            _ => false,
        };
        if lower.is_none() && !is_wanted {
            continue;
        }
        let kept = cache.map(|cache| cache.join(part));
        (kept.iter().try_for_each(std::fs::create_dir_all))
            .map_err(|error| LaunchError::io("make cargo's cache", error))?;
        let target = lower.clone().unwrap_or(path);
        view.replace(
            target,
            What::Layer { lower: lower.map(Into::into), kept: kept.map(Into::into) },
        );
    }
    Ok(())
}

/// The volume's path inside and its real one outside, or what is wrong with it.
fn check(volume: &Volume, view: &View, spec: &Spec) -> Result<(PathBuf, PathBuf), String> {
    let source = volume.host.canonicalize().map_err(|error| {
        format!("cannot be opened: {error}. Create it, or remove it from sandbox.volumes")
    })?;
    if !source.is_dir() && !source.is_file() {
        return Err("is neither a file nor a directory".into());
    }
    let target = host::tidy(Path::new(&volume.inside)).ok_or("needs an absolute path inside")?;
    let overlaps = |path: &&str| target.starts_with(path) || Path::new(path).starts_with(&target);
    let project = view.alias.as_deref().filter(|_| view.in_project(&target));
    if let Some(taken) = NO_VOLUMES.into_iter().find(overlaps).map(Path::new).or(project) {
        let taken = taken.display();
        return Err(format!("collides with {taken}. Give it a path of its own, such as /data"));
    }
    if view.is_private(&source) {
        return Err("is in Outboard's own directory, which no sandbox may see".into());
    }
    // A cover would not do: the directories above it could be renamed, and a config planted.
    if volume.writable
        && let Some(private) = spec.private.iter().find(|dir| resolve(dir).starts_with(&source))
    {
        let private = private.display();
        return Err(format!("holds Outboard's own {private}. Make it read-only, or narrower"));
    }
    // An agent could point such a link at anything, for the next sandbox to mount.
    let writable = spec.grants.volumes.iter().filter(|other| other.writable);
    let writable = writable.map(|other| &other.host).chain(&spec.grants.writable_elsewhere);
    let writable: Vec<_> = writable.map(|path| resolve(path)).collect();
    let is_exposed = |link: &&Path| {
        let dir = link.parent().map(resolve).unwrap_or_default();
        link.is_symlink() && writable.iter().any(|root| dir.starts_with(root))
    };
    match volume.host.ancestors().find(is_exposed) {
        Some(link) => Err(format!(
            "leads through {}, a symlink in a writable volume. Name the real path",
            link.display()
        )),
        None => Ok((target, source)),
    }
}

/// The real path of something that may not exist yet.
fn resolve(path: &Path) -> PathBuf {
    let through =
        |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(through).unwrap_or_else(|| path.to_owned())
}
