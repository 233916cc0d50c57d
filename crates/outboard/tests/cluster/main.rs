//! Several real `outboard serve` nodes on one real PostgreSQL database.

mod cable;
mod failures;
#[path = "../sandboxes/handle.rs"]
pub mod handle;
mod proof;
#[path = "../server/puppet.rs"]
pub mod puppet;
mod quotas;
mod rig;
mod routing;
#[path = "../server/console/socket.rs"]
pub mod socket;
#[path = "../server/stage.rs"]
pub mod stage;
mod starting;
#[path = "../server/support.rs"]
pub mod support;
