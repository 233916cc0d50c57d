//! The first process of a pod, which is its steward, its warden and its guest.
//!
//! A restricted pod can make no namespaces, so commands could signal any other process in it. These
//! three are therefore threads of the one that the kernel shields.

pub mod bridge;
mod orders;

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use outboard_wire::frame;
use outboard_wire::launch::MAX_CONTROL;
use outboard_wire::pod::{Order, PLACED, Terms, VOLUME};

use super::home::Run;
use super::line::{self, Input};
use crate::container::complain;
use crate::launch::seccomp;
use crate::sys;

/// A filter drops packets without a word, so only waiting shows it. More than one try is made, lest
/// a packet that is merely lost be taken for it.
const PROBE: (usize, Duration) = (3, Duration::from_millis(200));
const ZONES: &str = "/usr/share/zoneinfo";

pub fn run() -> ExitCode {
    begin().map_or_else(complain, |(run, terms)| {
        super::serve(false, |links, queue| orders::follow(&run, terms, links, queue))
    })
}

/// All that must be done while there is one thread.
fn begin() -> io::Result<(Run, Terms)> {
    // It ends its commands by signalling everybody.
    if !rustix::process::getpid().is_init() {
        return Err(io::Error::other("the pod's containers share their processes"));
    }
    rustix::thread::set_no_new_privs(true)?;
    sys::install_seccomp(&seccomp::filter())?;
    sys::child_signals()?;

    let mut socket = bridge::accept()?;
    line::replace(socket.try_clone()?.into());
    socket.write_all(&frame::prefixed(&Vec::from_iter(std::env::vars_os())))?;
    let mut terms = loop {
        match frame::read(&mut Input { ends_in_silence: true }, MAX_CONTROL) {
            Ok(Order::Probe(targets)) => socket.write_all(&frame::prefixed(&probe(&targets)))?,
            Ok(Order::Begin(terms)) => break *terms,
            // Outboard has gone, which is no failure of the pod's.
            Err(_) => std::process::exit(0),
        }
    };
    for (name, value) in &mut terms.setup.env {
        if name == "HOME" {
            sys::set_home(value);
        } else if name == "TZ" && !Path::new(ZONES).join(&value).is_file() {
            terms.zone_rule.iter().for_each(|rule| *value = rule.into());
        }
    }
    Ok((Run::alone(VOLUME.as_ref(), PLACED)?, terms))
}

fn probe(targets: &[SocketAddr]) -> Option<SocketAddr> {
    let mut tries = targets.iter().copied().cycle().take(PROBE.0 * targets.len());
    tries.find(|target| TcpStream::connect_timeout(target, PROBE.1).is_ok())
}
