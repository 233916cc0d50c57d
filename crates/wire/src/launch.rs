//! What the host and the native launcher say to each other on their control socket.
//!
//! The host sends one byte that carries the workspace's lock, then a [`Plan`], then [`Order`]s,
//! each behind its length. A plan that borrows and an order to lend are each followed by a byte
//! that carries one end of a socket. When the host's end closes, the sandbox is killed.
//!
//! If the plan has ports, the link begins with a byte for each listening socket, which carries it,
//! and a byte that carries nothing.

use std::ffi::OsString;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The argument that makes the guest executable a launcher.
pub const LAUNCH: &str = "launch";
/// The first step that a refusal of user namespaces can fail.
pub const CREATE_NAMESPACES: &str = "create namespaces";
/// The largest message on the control socket.
pub const MAX_CONTROL: usize = 8 << 20;
/// The sandbox's host name.
pub const HOSTNAME: &str = "outboard";

/// Everything about a sandbox, decided before any of it exists.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// Who processes are inside.
    pub inside: Ids,
    /// Whose files are theirs on the host.
    pub outside: Ids,
    /// Who they are on the host, if not the launcher's own user. Only root can ask for this.
    pub stand_in: Option<Ids>,
    /// Holds `workspace/`, `session/` and `work/`.
    pub dir: OsString,
    /// If set, the workspace is an overlay of `dir/workspace` over this.
    pub lower: Option<OsString>,
    /// How many mounts another sandbox lends. If any, the first two are the workspace and the
    /// session's files, and `dir` and `lower` are not used.
    pub borrowed: usize,
    pub read_only_workspace: bool,
    /// What the root holds before the mounts. Without one, it is empty.
    pub image: Option<Image>,
    /// Applied in order to the root, which is then made read-only.
    pub mounts: Vec<Mount>,
    pub env: Vec<(OsString, OsString)>,
    /// Loopback ports on which the host is to accept connections itself.
    pub ports: Vec<u16>,
    /// Behave as if the kernel had only this many inotify watches.
    pub max_watches: Option<u32>,
    pub bounds: crate::limits::Bounds,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// Overlayfs's lower directories, the top one first.
    pub layers: Vec<OsString>,
    /// If set, the root stays writable, and what changes goes to `upper` in this directory.
    pub changes: Option<OsString>,
}

impl Plan {
    pub fn has_writable_root(&self) -> bool {
        self.image.as_ref().is_some_and(|image| image.changes.is_some())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ids {
    pub uid: u32,
    pub gid: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// An absolute path inside. No symlink is followed in it.
    pub target: OsString,
    pub what: What,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum What {
    /// A host file or directory, read-only.
    ReadOnly(OsString),
    /// The same, and readable even by a stand-in, who takes the owner's place.
    Shared(OsString),
    /// A file or directory of the user's. A stand-in takes the owner's place in it.
    Volume {
        source: OsString,
        writable: bool,
    },
    /// A writable directory of Outboard's own.
    Cache(OsString),
    /// Writable, and showing the host's `lower` unchanged. Writes go to `kept`, or else to memory.
    Layer {
        lower: Option<OsString>,
        kept: Option<OsString>,
    },
    /// One of the mounts that another sandbox lends.
    Borrowed(usize),
    /// A device of the host's.
    Device(OsString),
    Workspace,
    /// The workspace once more, if the target exists or can be made.
    WorkspaceAlias,
    Session,
    /// An empty, writable directory in memory.
    Scratch {
        mode: u32,
    },
    /// The same for shared memory, or else the lent mount with this index. The guest can write to
    /// its own even where commands cannot.
    Memory {
        read_only: bool,
        lent: Option<usize>,
    },
    /// The image's own directory, writable. What changes is in memory.
    Writable,
    /// The mount at this path once more. Aliases are made last.
    Alias(OsString),
    Proc,
    Terminals,
    File {
        content: String,
        mode: u32,
    },
    /// Added to the end of the image's own file.
    Line(String),
    Symlink(OsString),
    /// Hides what is there, if anything: a directory behind an empty one, a file behind this text.
    Cover(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    Freeze,
    Thaw,
    /// Send a copy of the mount at each of these paths into the socket.
    Lend(Vec<OsString>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// The guest's process id on the host. It may still fail to set itself up.
    Started(u32),
    Failed(Failure),
    /// The last order was carried out.
    Done,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub stage: Stage,
    /// What was being done, to follow "could not".
    pub step: String,
    pub error: crate::message::OsError,
}

/// The parts of a launch whose failures have different cures.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// Creating the namespaces, and the first use of the privileges they give.
    Namespaces,
    /// Handing root's directories to a stand-in.
    StandIn,
    Overlay,
    Proc,
    Landlock,
    Other,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "could not {}: {}", self.step, self.error.message)
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} (", self.target.display())?;
        match &self.what {
            What::ReadOnly(source) => write!(f, "read-only from {}", source.display()),
            What::Shared(source) => write!(f, "shared from {}", source.display()),
            What::Volume { source, .. } => write!(f, "volume from {}", source.display()),
            What::Cache(source) => write!(f, "cache in {}", source.display()),
            What::Layer { .. } => f.write_str("a writable layer"),
            What::Borrowed(_) => f.write_str("borrowed"),
            What::Device(_) => f.write_str("device"),
            What::Workspace | What::WorkspaceAlias => f.write_str("the workspace"),
            What::Session => f.write_str("the session's files"),
            What::Scratch { .. } => f.write_str("scratch"),
            What::Memory { .. } => f.write_str("shared memory"),
            What::Alias(of) => write!(f, "the same as {}", of.display()),
            What::Proc => f.write_str("proc"),
            What::Terminals => f.write_str("terminals"),
            What::Writable => f.write_str("writable"),
            What::File { .. } | What::Line(_) => f.write_str("generated"),
            What::Symlink(to) => write!(f, "link to {}", to.display()),
            What::Cover(_) => f.write_str("covered"),
        }?;
        f.write_str(")")
    }
}

/// Shows variables by name only: their values may be private.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let outside = self.stand_in.unwrap_or(self.outside);
        writeln!(f, "uid {} (on the host, {})", self.inside.uid, outside.uid)?;
        self.mounts.iter().try_for_each(|mount| writeln!(f, "mount {mount}"))?;
        self.env.iter().try_for_each(|(name, _)| writeln!(f, "env {}", name.display()))
    }
}
