//! Which of this machine's users is at the other end of a connection.

use std::net::{IpAddr, SocketAddr};

/// In other states, a socket may have no owner left, and is then listed as root's.
const ESTABLISHED: &str = "01";

#[derive(Clone, Copy)]
pub struct Ends {
    pub here: SocketAddr,
    pub there: SocketAddr,
}

impl Ends {
    /// Whether the kernel lists the other end as a socket of this process's user. Blocks.
    pub fn are_of_one_user(self) -> bool {
        let user = rustix::process::geteuid().as_raw().to_string();
        let is = |text: &str, end: SocketAddr| {
            address(text) == Some((end.ip().to_canonical(), end.port()))
        };
        let is_ours = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
            [_, local, remote, ESTABLISHED, _, _, _, owner, ..] => {
                owner == user && is(local, self.there) && is(remote, self.here)
            }
            _ => false,
        };
        let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter();
        tables.flat_map(std::fs::read_to_string).any(|table| table.lines().any(is_ours))
    }
}

/// An address is in hex, as words of 32 bits in the machine's byte order.
fn address(text: &str) -> Option<(IpAddr, u16)> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for at in (0..words.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(words.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some((ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}
