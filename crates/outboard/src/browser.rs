//! Opening a link on this machine.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::app::variable;

/// The caller prints the link too, so a machine with no browser is no error.
pub fn open(link: &str) {
    let named = variable("BROWSER").filter(|name| !name.is_empty());
    let mut opener = Command::new(named.unwrap_or("xdg-open".to_owned()));
    // In a group of its own, so that Ctrl-C does not close the browser.
    opener.arg(link).process_group(0);
    _ = opener.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
}
