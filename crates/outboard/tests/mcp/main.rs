//! MCP against real peers: the reference servers, and the official Python SDK as a client.
//!
//! `.ci/suites/mcp` installs them, and names their directory in MCP_PEERS.

#[path = "../it/support.rs"]
pub mod support;

mod example;
mod faults;
mod reference;

use std::path::Path;

/// A path among the installed peers.
fn peer(path: &str) -> String {
    let peers = std::env::var("MCP_PEERS").expect("MCP_PEERS is not set; run .ci/suites/mcp");
    let path = Path::new(&peers).join(path);
    assert!(path.exists(), "{} is missing; run .ci/suites/mcp", path.display());
    path.to_str().unwrap().to_owned()
}

fn python() -> String {
    peer("venv/bin/python")
}

fn own(script: &str) -> String {
    format!("{}/tests/mcp/peers/{script}", env!("CARGO_MANIFEST_DIR"))
}
