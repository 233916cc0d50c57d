//! A corporate proxy that stands between this one and the internet.

use std::io;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use outboard_policy::net::{Endpoint, Host, HostPattern};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use url::Url;

use crate::error::Error;
use crate::limits::MAX_HEAD_BYTES;
use crate::stream::Stream;

pub const WANTS_CREDENTIALS: &str =
    "it wants a valid user and password (407); put them in its URL, as http://user:password@host";

pub struct Upstream {
    pub at: Endpoint,
    pub tls: bool,
    /// The value of `Proxy-Authorization`.
    pub authorization: Option<String>,
    bypass: Vec<Bypass>,
}

impl Upstream {
    /// No error repeats the URL, which may hold a password.
    pub fn parse(text: &str, no_upstream: &[String]) -> Result<Self, Error> {
        let scheme = if text.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{}", text.trim()))
            .map_err(|_| Error::Upstream("is not a URL"))?;
        let (tls, default_port) = match url.scheme() {
            "http" => (false, 80),
            "https" => (true, 443),
            _ => return Err(Error::Upstream("must speak HTTP or HTTPS")),
        };
        let host = url.host_str().and_then(|host| host.parse().ok());
        let host = host.ok_or(Error::Upstream("has no valid host"))?;
        let authorization = (!url.username().is_empty() || url.password().is_some()).then(|| {
            let pair = format!("{}:{}", url.username(), url.password().unwrap_or(""));
            let pair: Vec<u8> = percent_decode_str(&pair).collect();
            format!("Basic {}", BASE64_STANDARD.encode(pair))
        });
        let entries = no_upstream.iter().flat_map(|list| list.split([',', ' ']));
        Ok(Upstream {
            at: Endpoint { host, port: url.port().unwrap_or(default_port) },
            tls,
            authorization,
            bypass: entries.flat_map(Bypass::parse).collect(),
        })
    }

    pub fn carries(&self, to: &Endpoint) -> bool {
        !to.host.is_loopback() && !self.bypass.iter().any(|entry| entry.matches(to))
    }

    /// Turns a connection to the proxy into a tunnel to `to`.
    pub async fn tunnel(&self, stream: &mut Stream, to: &Endpoint) -> io::Result<()> {
        let mut request = format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n");
        if let Some(value) = &self.authorization {
            request += &format!("Proxy-Authorization: {value}\r\n");
        }
        stream.write_all((request + "\r\n").as_bytes()).await?;
        stream.flush().await?;

        // Byte by byte, since what follows the head belongs to the tunnel.
        let mut head = Vec::new();
        while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
            if head.len() == MAX_HEAD_BYTES {
                return Err(io::Error::other("its answer is too long"));
            }
            head.push(stream.read_u8().await?);
        }
        let head = String::from_utf8_lossy(&head);
        match head.split_whitespace().nth(1).and_then(|code| code.parse::<u16>().ok()) {
            Some(200..300) => Ok(()),
            Some(407) => Err(io::Error::other(WANTS_CREDENTIALS)),
            Some(code) => Err(io::Error::other(format!("it answered with status {code}"))),
            None => Err(io::Error::other("its answer is not HTTP")),
        }
    }
}

enum Bypass {
    Hosts(HostPattern),
    Block { network: IpAddr, bits: u32 },
}

impl Bypass {
    /// Reads an entry as tools read `NO_PROXY`: a name stands for itself and all below it, and
    /// what makes no sense matches nothing.
    fn parse(entry: &str) -> Vec<Bypass> {
        let (address, bits) = entry.split_once('/').unwrap_or((entry, "128"));
        if let (Ok(network), Ok(bits)) = (address.parse(), bits.parse()) {
            return vec![Bypass::Block { network, bits }];
        }
        let name = entry.trim_start_matches("*.").trim_start_matches('.');
        let patterns = [name.parse(), format!("*.{name}").parse()];
        patterns.into_iter().flatten().map(Bypass::Hosts).collect()
    }

    fn matches(&self, to: &Endpoint) -> bool {
        match (self, &to.host) {
            (Bypass::Hosts(pattern), _) => pattern.matches(to),
            (Bypass::Block { network: IpAddr::V4(network), bits }, Host::Ip(IpAddr::V4(ip))) => {
                (network.to_bits() ^ ip.to_bits()).leading_zeros() >= 32.min(*bits)
            }
            (Bypass::Block { network: IpAddr::V6(network), bits }, Host::Ip(IpAddr::V6(ip))) => {
                (network.to_bits() ^ ip.to_bits()).leading_zeros() >= 128.min(*bits)
            }
            (Bypass::Block { .. }, _) => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_upstream_reads_like_no_proxy() {
        let entries = ["corp.test, .lan.test,one.test:81", "10.0.0.0/8", "fd00::1", "<local>"];
        let upstream = Upstream::parse("proxy.test:3128", &entries.map(String::from)).unwrap();
        let carries = |to: &str| upstream.carries(&to.parse().unwrap());
        for to in ["corp.test:1", "a.corp.test:1", "a.lan.test:1", "one.test:81", "10.9.8.7:1"] {
            assert!(!carries(to), "{to}");
        }
        assert!(!carries("[fd00::1]:1") && !carries("localhost:1"));
        for to in ["notcorp.test:1", "one.test:82", "11.0.0.1:1", "[fd00::2]:1"] {
            assert!(carries(to), "{to}");
        }
    }
}
