mod connections;
mod fetch;
mod git;
mod policy;
mod rig;
mod secrets;
mod upstream;

use std::io::{Read, Write};
use std::net::TcpStream;

use outboard_policy::net::RefusalKind;
use rig::Rig;

impl Rig {
    /// What curl prints: the body or the error, and then the status.
    fn curl(&self, args: &[&str]) -> String {
        let args = [&["-sS", "--max-time", "60", "-w", " [%{http_code}]"], args].concat();
        self.run("curl", &args).1
    }

    fn connect(&self, first: &str) -> TcpStream {
        send(self.port, first)
    }

    /// Everything that the proxy answers to one request.
    fn ask(&self, line: &str, headers: &str) -> String {
        let request = format!("{line} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n");
        rest(&mut self.connect(&request))
    }

    fn tunnel(&self, to: &str) -> TcpStream {
        let mut stream = self.connect(&format!("CONNECT {to} HTTP/1.1\r\n\r\n"));
        assert_has(&read_until(&mut stream, "\r\n\r\n"), "HTTP/1.1 200");
        stream
    }

    /// The proxy's own refusals, made after a connection was admitted.
    fn refused(&self) -> Vec<RefusalKind> {
        self.gate.refused.lock().unwrap().clone()
    }
}

fn send(port: u16, first: &str) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(rig::PATIENCE)).unwrap();
    stream.write_all(first.as_bytes()).unwrap();
    stream
}

fn read_until(stream: &mut impl Read, end: &str) -> String {
    let mut seen = Vec::new();
    while !seen.ends_with(end.as_bytes()) {
        let mut byte = [0];
        let read = stream.read_exact(&mut byte);
        assert!(read.is_ok(), "no {end:?} in {:?}", String::from_utf8_lossy(&seen));
        seen.push(byte[0]);
    }
    String::from_utf8_lossy(&seen).into_owned()
}

fn rest(stream: &mut impl Read) -> String {
    let mut seen = Vec::new();
    stream.read_to_end(&mut seen).unwrap();
    String::from_utf8_lossy(&seen).into_owned()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
