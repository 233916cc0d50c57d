//! Web servers on loopback, plain or with TLS from their own CA. They run on threads, need no
//! async runtime, record what they are asked, and stop when dropped.

mod ca;
mod git;
mod http;
mod registry;
mod server;

pub use ca::Ca;
pub use git::GitHost;
pub use http::{Connection, Reply, Request};
pub use registry::{cargo_registry, npm_registry, pip_registry};
pub use server::Server;

/// Answers with the request as it arrived: its line, headers and body. `/bytes/N` is a download
/// of N bytes instead.
pub fn echo(request: &Request) -> Reply {
    if let Some(size) = request.path().strip_prefix("/bytes/").and_then(|n| n.parse().ok()) {
        return download(size);
    }
    let mut text = format!("{} {}\n", request.method, request.target);
    for (name, value) in &request.headers {
        text += &format!("{name}: {value}\n");
    }
    let body = [text.as_bytes(), b"\n", &request.body].concat();
    Reply::ok("text/plain", body).header("X-Echo", request.header("authorization").unwrap_or("-"))
}

/// `size` bytes of noise, in constant memory.
pub fn download(size: u64) -> Reply {
    Reply::raw(move |connection| {
        let mut random = fastrand::Rng::with_seed(1);
        let mut block = vec![0; size.min(256 * 1024) as usize];
        random.fill(&mut block);
        connection
            .write_all(format!("HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n").as_bytes())?;
        let mut left = size;
        while left > 0 {
            let count = left.min(block.len() as u64);
            connection.write_all(&block[..count as usize])?;
            left -= count;
        }
        Ok(())
    })
}
