//! The plan for a container engine, which supplies the root, /proc and /dev from an image.

use std::env::var_os;
use std::path::Path;

use outboard_wire::launch::{Ids, Plan, What};
use outboard_wire::scan::Area;

use super::host::Host;
use super::image::{DEFAULT_PATH, DOWNLOADS};
use super::plan::View;
use super::{LaunchError, Root, Spec, dotfiles, environment, grants, memory};

/// The host's variables that mean something in an image. Its locale may not be installed there.
const ABOUT_THE_USER: [&str; 5] = ["HOME", "USER", "TZ", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"];

/// The home is a spare one, so that it hides none of the image's tools.
pub fn make(spec: &Spec, inside: Ids, image_env: &[(String, String)]) -> Result<Plan, LaunchError> {
    let host =
        Host::new(ABOUT_THE_USER.map(|name| (name.into(), var_os(name).unwrap_or_default())));
    let mut view = View::new(spec);
    for scratch in ["/tmp", "/var/tmp", "/dev/shm"] {
        view.add(scratch, What::Scratch { mode: 0o1777 });
    }
    view.add(view.home.clone(), What::Scratch { mode: 0o700 });
    view.add(Area::Workspace.mount_point(), What::Workspace);
    view.add(Area::Session.mount_point(), What::Session);
    dotfiles::add_users(&mut view, &host, inside);
    dotfiles::add(&mut view, &host);
    // Or else the engine copies the host's.
    view.file("/etc/resolv.conf", String::new());
    for (source, target) in &spec.mounts.shared {
        view.add(target, What::Shared(source.into()));
    }
    let granted_env = grants::add(&mut view, &host, spec)?;
    memory::add(&mut view, &host, &spec.grants.memory);
    let project = spec.project.canonicalize().unwrap_or_else(|_| spec.project.clone());
    view.cover_private(&[&project]);

    let mut system = vec![("PATH".into(), DEFAULT_PATH.into())];
    system.extend(host.var("TZ").map(|zone| ("TZ".into(), zone.into())));
    // The image's places for downloads are read-only, and without them tools use the home. But
    // what `setup` installs there must be found, unless a cache is to take cargo's place.
    let is_moved = |name: &str| match spec.root {
        Root::Base => DOWNLOADS.contains(&name),
        _ => name == "CARGO_HOME" && spec.grants.cargo_cache.is_some(),
    };
    let kept = image_env.iter().filter(|(name, _)| !is_moved(name));
    system.extend(kept.map(|(name, value)| (name.into(), value.into())));
    let env =
        environment::make(&host, &view, inside, system, &[granted_env, spec.env.clone()].concat())?;
    let mut mounts = view.mounts;
    mounts.sort_by(|a, b| Path::new(&a.target).cmp(Path::new(&b.target)));
    Ok(Plan {
        image: None,
        borrowed: 0,
        read_only_workspace: spec.grants.read_only_workspace,
        inside,
        outside: inside,
        stand_in: None,
        dir: spec.mounts.dir.clone().into(),
        lower: None,
        mounts,
        env,
        ports: Vec::new(),
        max_watches: None,
        bounds: spec.grants.bounds(),
    })
}
