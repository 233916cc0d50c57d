//! What is said to the first process of a pod before it becomes a [steward](crate::remote).
//!
//! The node keeps a log of what a container prints, so none of this uses its stdout. The guest
//! takes one connection on the pod's loopback, from a bridge that runs in another container.
//!
//! The guest sends its image's variables, as pairs. Then it follows [`Order`]s.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::container::Setup;

/// The argument that makes the guest executable the first process of a pod.
pub const POD: &str = "pod";
/// The argument that makes it join its stdin and stdout to that one.
pub const BRIDGE: &str = "bridge";
/// Where the pod's volume is, whole. Parts of it are also mounted where commands expect them.
pub const VOLUME: &str = "/.outboard";
/// In that volume: the files that the steward places.
pub const PLACED: &str = "files";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Answered by the first of these that takes a connection, if any does.
    Probe(Vec<SocketAddr>),
    /// Not answered. The steward's protocol follows.
    Begin(Box<Terms>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// Of which the variables, the entries, the doors and the scratch directories count.
    pub setup: Setup,
    /// For `TZ`, if the image does not know the zone that it names.
    pub zone_rule: Option<String>,
    /// False if inotify may miss what is written through another mount, as under gVisor.
    pub can_watch: bool,
}
