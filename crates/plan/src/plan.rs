//! Decides what a sandbox sees. It reads the host and changes nothing.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use outboard_wire::launch::{Ids, Mount, Plan, What};
use outboard_wire::scan::Area;

use super::host::{self, Host};
use super::{
    Cause, LaunchError, Spec, System, account, dotfiles, environment, grants, system, toolchains,
};

/// The home of a user who has none that a sandbox can use.
const SPARE_HOME: &str = "/home/agent";
/// Makes a guest behave as if the kernel had only this many inotify watches.
const MAX_WATCHES: &str = "OUTBOARD_MAX_WATCHES";
/// Nothing of the host's is put in or over these.
const RESERVED: [&str; 5] =
    [Area::Workspace.mount_point(), Area::Session.mount_point(), "/proc", "/sys", "/etc"];

/// The sandbox's file system, while it is being decided.
pub struct View {
    pub home: PathBuf,
    /// Where the workspace appears beside /workspace.
    pub alias: Option<PathBuf>,
    pub has_account: bool,
    private: Vec<PathBuf>,
    pub mounts: Vec<Mount>,
}

pub fn make(host: &Host, spec: &Spec) -> Result<Plan, LaunchError> {
    let real = |path: &Path| {
        path.canonicalize()
            .map_err(|error| LaunchError::io(&format!("find {}", path.display()), error))
    };
    let (dir, lower) =
        (real(&spec.mounts.dir)?, spec.mounts.lower.as_deref().map(real).transpose()?);
    let image = spec.grants.system.image().map(|image| image.stack(&spec.root)).transpose();
    let image = image.map_err(|error| LaunchError::io("prepare the image", error))?;
    let (mut inside, stand_in) = host::identity(lower.as_deref())?;
    let outside = inside;
    // Package managers insist on it. It is still the same user outside, with no capabilities.
    if image.as_ref().is_some_and(|image| image.changes.is_some()) {
        inside = Ids { uid: 0, gid: 0 };
    } else if spec.grants.has_account && inside.uid == 0 {
        inside = account::IDS;
    }
    let mut view = View::new(spec);

    view.add(Area::Workspace.mount_point(), What::Workspace);
    view.add(Area::Session.mount_point(), What::Session);
    let project = spec.project.canonicalize().unwrap_or_else(|_| spec.project.clone());
    let system_env = match &spec.grants.system {
        System::Image(image) => image.add(&mut view, host, spec, inside),
        System::Host | System::Bare(_) => add_host(&mut view, host, spec, inside, &project),
    };
    let account_env = if view.has_account { account::add(&mut view) } else { Vec::new() };
    for (source, target) in &spec.mounts.shared {
        let invalid =
            || LaunchError::new(Cause::Other, format!("{target} is not an absolute path"));
        view.add(
            host::tidy(Path::new(target)).ok_or_else(invalid)?,
            What::Shared(real(source)?.into()),
        );
    }
    let granted_env = grants::add(&mut view, host, spec)?;
    super::memory::add(&mut view, host, &spec.grants.memory);
    view.cover_private(&[&project, lower.as_ref().unwrap_or(&project)]);

    let env = environment::make(
        host,
        &view,
        inside,
        system_env,
        &[account_env, granted_env, spec.env.clone()].concat(),
    )?;
    // Parents first. The sort is stable, so of two mounts on one path the later is on top.
    view.mounts.sort_by(|a, b| Path::new(&a.target).cmp(Path::new(&b.target)));
    let (dir, lower) = (dir.into(), lower.map(Into::into));
    Ok(Plan {
        image,
        borrowed: 0,
        read_only_workspace: spec.grants.read_only_workspace,
        inside,
        outside,
        stand_in,
        dir,
        lower,
        mounts: view.mounts,
        env,
        ports: spec.grants.ports.clone(),
        max_watches: host.var(MAX_WATCHES).and_then(|max| max.to_str()?.parse().ok()),
        bounds: spec.grants.bounds(),
    })
}

/// The host's own tools. Returns the variables that go with them.
fn add_host(
    view: &mut View,
    host: &Host,
    spec: &Spec,
    ids: Ids,
    project: &Path,
) -> Vec<(OsString, OsString)> {
    match &spec.grants.system {
        System::Bare(files) => system::add_only(view, files),
        _ => system::add(view),
    }
    if let Some(home) = host.path("HOME").filter(|home| view.can_be_home(home)) {
        view.home = home;
    }
    view.add(view.home.clone(), What::Scratch { mode: 0o700 });
    dotfiles::add_users(view, host, ids);
    dotfiles::add(view, host);
    view.alias = host::tidy(&spec.project).filter(|project| match view.shows(project) {
        true => !view.has_own_in(project) && !system::depends_on(project),
        false => is_free(project) && !view.has_mount_in(project),
    });
    let toolchain_env = match spec.grants.system {
        System::Bare(_) => Vec::new(),
        _ => toolchains::add(view, host, &spec.grants.programs),
    };
    for place in view.other_names_of(project).into_iter().chain(view.alias.clone()) {
        view.replace(place, What::WorkspaceAlias);
    }
    environment::of_host(host, view, toolchain_env)
}

/// Whether `path` keeps clear of the places that the sandbox needs for itself.
pub fn is_free(path: &Path) -> bool {
    let collides =
        |reserved: &&str| path.starts_with(reserved) || Path::new(reserved).starts_with(path);
    !RESERVED.iter().any(collides) && (!path.starts_with("/dev") || path.starts_with("/dev/shm"))
}

impl View {
    pub fn new(spec: &Spec) -> View {
        let private = spec.private.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let has_account = spec.grants.has_account;
        View { home: SPARE_HOME.into(), alias: None, has_account, private, mounts: Vec::new() }
    }

    /// The home that /etc/passwd names.
    pub fn login_home(&self) -> &Path {
        if self.has_account { Path::new(account::HOME) } else { &self.home }
    }

    pub fn add(&mut self, target: impl Into<PathBuf>, what: What) {
        self.mounts.push(Mount { target: target.into().into(), what });
    }

    /// Like `add`, in place of whatever is planned at that very path.
    pub fn replace(&mut self, target: impl Into<PathBuf>, what: What) {
        let target = target.into();
        self.mounts.retain(|mount| Path::new(&mount.target) != target);
        self.add(target, what);
    }

    pub fn file(&mut self, target: impl Into<PathBuf>, content: String) {
        self.add(target, What::File { content, mode: 0o644 });
    }

    /// The deepest mount so far that is at or above `path`.
    pub fn holder(&self, path: &Path) -> Option<&Mount> {
        let above = self.mounts.iter().filter(|mount| path.starts_with(&mount.target));
        above.max_by_key(|mount| mount.target.len())
    }

    /// Whether `path` leads to the host's own files already.
    pub fn shows(&self, path: &Path) -> bool {
        self.holder(path)
            .is_some_and(|mount| matches!(mount.what, What::ReadOnly(_) | What::Symlink(_)))
    }

    /// Whether something is planned at or below `path`, which a mount there would collide with.
    pub fn has_mount_in(&self, path: &Path) -> bool {
        self.mounts.iter().any(|mount| Path::new(&mount.target).starts_with(path))
    }

    /// Whether a mount of `path` would hide, or lay open, something that is not a host tool.
    pub fn has_own_in(&self, path: &Path) -> bool {
        let own = |mount: &&Mount| !matches!(mount.what, What::ReadOnly(_) | What::Cover(_));
        self.mounts.iter().filter(own).any(|mount| Path::new(&mount.target).starts_with(path))
    }

    pub fn in_project(&self, path: &Path) -> bool {
        self.alias.as_ref().is_some_and(|alias| path.starts_with(alias))
    }

    pub fn is_private(&self, path: &Path) -> bool {
        self.private.iter().any(|private| path.starts_with(private))
    }

    /// Shows a host file or directory at its own path, in place of any parts of it shown so far.
    pub fn show(&mut self, path: &Path) {
        self.mounts.retain(|mount| !Path::new(&mount.target).starts_with(path));
        self.add(path, What::ReadOnly(path.into()));
    }

    /// Where the host's own `dir`, hidden files and all, would show by way of a symlink on the host.
    fn other_names_of(&self, dir: &Path) -> Vec<PathBuf> {
        let places = self.mounts.iter().filter_map(|Mount { target, what }| {
            let What::ReadOnly(source) = what else { return None };
            let rest = dir.strip_prefix(source).ok()?;
            Some(Path::new(target).components().chain(rest.components()).collect::<PathBuf>())
        });
        places.filter(|place| place != dir && !self.has_own_in(place)).collect()
    }

    /// Service accounts have homes such as `/`, `/bin` and `/usr/nonexistent`.
    fn can_be_home(&self, path: &Path) -> bool {
        let mountable = !self.shows(path) || path.canonicalize().is_ok_and(|real| real == path);
        is_free(path) && !self.has_mount_in(path) && mountable
    }

    /// `origins` are the host directories whose files the workspace shows.
    pub fn cover_private(&mut self, origins: &[&PathBuf]) {
        let mut covers = Vec::new();
        for Mount { target, what } in &self.mounts {
            let sources = match what {
                What::ReadOnly(source)
                | What::Shared(source)
                | What::Volume { source, .. }
                | What::Layer { lower: Some(source), .. } => vec![Path::new(source)],
                What::Workspace | What::WorkspaceAlias => {
                    origins.iter().map(|origin| origin.as_path()).collect()
                }
                _ => continue,
            };
            for private in &self.private {
                let below = sources.iter().filter_map(|source| private.strip_prefix(source).ok());
                covers.extend(
                    below.map(|rest| {
                        Path::new(target).components().chain(rest.components()).collect()
                    }),
                );
            }
        }
        covers.sort();
        covers.dedup_by(|inner: &mut PathBuf, outer| inner.starts_with(outer));
        for target in covers {
            self.add(target, What::Cover(String::new()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_is_found_under_a_tree_that_is_a_link_on_the_host() {
        let (has_account, private, mounts) = Default::default();
        let mut view = View { home: SPARE_HOME.into(), alias: None, has_account, private, mounts };
        view.add("/opt", What::ReadOnly("/data/opt".into()));
        view.add("/usr", What::ReadOnly("/usr".into()));
        assert_eq!(view.other_names_of(Path::new("/data/opt/app")), [Path::new("/opt/app")]);
        assert!(view.other_names_of(Path::new("/usr/src/app")).is_empty());
    }
}
