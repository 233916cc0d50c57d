//! A network in front of the shared S3 server that counts requests, and can hold uploads back.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, RwLock};

use super::{S3, Site};

#[derive(Default)]
pub struct Relay {
    requests: AtomicUsize,
    /// Uploads wait while someone has it for writing.
    pub gate: RwLock<()>,
}

impl Relay {
    /// It ends with the test's process.
    pub fn before(site: &Site) -> (Site, Arc<Relay>) {
        let (listener, relay) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Relay>::default());
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let shared = relay.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(("127.0.0.1", S3::shared().port())).unwrap();
                let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
                std::thread::spawn(move || {
                    let _ = io::copy(&mut from, &mut to);
                    to.shutdown(Shutdown::Both)
                });
                let relay = shared.clone();
                std::thread::spawn(move || relay.forward(client, server));
            }
        });
        (site.with("AWS_ENDPOINT_URL", &endpoint), relay)
    }

    fn forward(&self, mut client: TcpStream, mut server: TcpStream) -> io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = client.read(&mut buffer)?;
            // A request waits for the answer to the last, so it begins a read.
            match &buffer[..length] {
                [] => return server.shutdown(Shutdown::Both),
                sent if sent.starts_with(b"PUT /") => {
                    self.requests.fetch_add(1, Ordering::SeqCst);
                    drop(self.gate.read());
                }
                sent if sent.starts_with(b"GET /") => {
                    self.requests.fetch_add(1, Ordering::SeqCst);
                }
                _ => {}
            }
            server.write_all(&buffer[..length])?;
        }
    }

    /// Since this was last asked.
    pub fn requests(&self) -> usize {
        self.requests.swap(0, Ordering::SeqCst)
    }
}
