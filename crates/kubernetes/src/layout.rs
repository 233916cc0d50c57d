//! From a plan's mounts to a pod's, and to what the guest makes for itself.
//!
//! A pod's mounts are fixed before it has any content. So each is an empty part of one of two
//! volumes, and the guest fills it through the volume's own mount.

use std::path::{Path, PathBuf};

use outboard_remote::{Failure, lasting};
use outboard_sandbox::{Plan, Spec};
use outboard_wire::container::Setup;
use outboard_wire::launch::{Mount, What};
use outboard_wire::pod::{PLACED, VOLUME};

/// Holds only generated files, so one mount does for all of them.
const SETTINGS: &str = "/etc/outboard";
/// The kubelet writes these.
const NETWORK_FILES: [&str; 3] = ["/etc/hosts", "/etc/hostname", "/etc/resolv.conf"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Dir,
    File,
    /// A directory in memory.
    Scratch,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Part {
    pub kind: Kind,
    /// Within its volume.
    pub path: String,
    pub target: PathBuf,
    pub read_only: bool,
}

#[derive(Default)]
pub struct Layout {
    pub parts: Vec<Part>,
    pub setup: Setup,
}

impl Layout {
    pub fn of(spec: &Spec, plan: Plan) -> Result<Layout, Failure> {
        let mut layout = Layout::default();
        layout.setup.env = plan.env;
        layout.part(Kind::Dir, "settings".into(), SETTINGS.as_ref(), true);
        for mount in plan.mounts {
            layout.add(spec, mount)?;
        }
        Ok(layout)
    }

    fn add(&mut self, spec: &Spec, Mount { target, what }: Mount) -> Result<(), Failure> {
        let (at, index) = (Path::new(&target), self.parts.len());
        let in_scratch = |it: &Part| it.kind == Kind::Scratch && at.starts_with(&it.target);
        match what {
            What::Scratch { .. } => {
                self.part(Kind::Scratch, index.to_string(), at, false);
                // They are one file system, which must be counted once.
                self.setup.scratch = vec![target];
            }
            What::Workspace => _ = self.part(Kind::Dir, format!("{PLACED}/workspace"), at, false),
            What::Session => _ = self.part(Kind::Dir, format!("{PLACED}/session"), at, false),
            What::Shared(source) => {
                let named = outboard_remote::shared(&spec.mounts).find(|(dir, _)| **dir == *source);
                let (_, name) =
                    named.expect("the plan has only the shared directories of the spec");
                self.part(Kind::Dir, format!("{PLACED}/{name}"), at, true);
            }
            What::Memory { read_only, .. } => {
                let door = self.part(Kind::Dir, format!("{PLACED}/mirror/{index}"), at, read_only);
                self.setup.doors.extend(read_only.then(|| (target, door.into())));
            }
            What::Alias(of) => self.setup.entries.push(Mount { target, what: What::Symlink(of) }),
            What::File { .. } if NETWORK_FILES.iter().any(|it| at == Path::new(it)) => {}
            What::File { .. } => {
                let place = match at.strip_prefix(SETTINGS) {
                    Ok(name) => Path::new(VOLUME).join("settings").join(name),
                    Err(_) if self.parts.iter().any(in_scratch) => at.to_owned(),
                    Err(_) => self.part(Kind::File, format!("file-{index}"), at, true),
                };
                self.setup.entries.push(Mount { target: place.into(), what });
            }
            // Nothing of the host's is there to cover or to lay over, and TZ stands in for the link.
            What::Cover(_) | What::Layer { .. } | What::Symlink(_) => {}
            _ => return Err(lasting(format!("a pod cannot mount {}", at.display()))),
        }
        Ok(())
    }

    /// Returns where the guest can write to it, unless it is in memory.
    fn part(&mut self, kind: Kind, path: String, target: &Path, read_only: bool) -> PathBuf {
        let door = Path::new(VOLUME).join(&path);
        self.parts.push(Part { kind, path, target: target.to_owned(), read_only });
        door
    }
}

/// The rule with which a zone's file ends, such as `JST-9`. Any C library takes it for `TZ`.
pub fn zone_rule(zone: &str) -> Option<String> {
    let database = std::env::var_os("TZDIR").unwrap_or("/usr/share/zoneinfo".into());
    let bytes = std::fs::read(Path::new(&database).join(zone)).ok()?;
    let rule = bytes.strip_prefix(b"TZif")?.rsplit(|byte| *byte == b'\n').nth(1)?;
    String::from_utf8(rule.to_vec()).ok().filter(|rule| !rule.is_empty())
}
