use std::collections::HashMap;
use std::io::{self, BufReader};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{Ca, Connection, Reply, Request};

pub struct Server {
    port: u16,
    shared: Arc<Shared>,
}

struct Shared {
    handler: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    tls: Option<Arc<ServerConfig>>,
    requests: Mutex<Vec<Request>>,
    accepted: AtomicUsize,
    open: Mutex<HashMap<usize, TcpStream>>,
    stopped: AtomicBool,
}

impl Server {
    pub fn plain(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::start(None, Box::new(handler))
    }

    /// With a certificate for `names`, which may be host names or addresses.
    pub fn tls(
        ca: &Ca,
        names: &[&str],
        handler: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        Self::start(Some(ca.server_config(names)), Box::new(handler))
    }

    fn start(
        tls: Option<Arc<ServerConfig>>,
        handler: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    ) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared = Arc::new(Shared {
            handler,
            tls,
            requests: Mutex::default(),
            accepted: AtomicUsize::new(0),
            open: Mutex::default(),
            stopped: AtomicBool::new(false),
        });
        let accepting = shared.clone();
        thread::spawn(move || accepting.accept(listener));
        Server { port, shared }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// `host:port`, as a policy lists it.
    pub fn at(&self, host: &str) -> String {
        format!("{host}:{}", self.port)
    }

    /// `path` on this server, when it is called `host`.
    pub fn url(&self, host: &str, path: &str) -> String {
        let scheme = if self.shared.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}{path}", self.at(host))
    }

    /// Each is recorded before it is answered.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// How many were ever accepted.
    pub fn connections(&self) -> usize {
        self.shared.accepted.load(SeqCst)
    }

    /// Closes the connections that are open, as servers do with idle ones.
    pub fn hang_up(&self) {
        for socket in self.shared.open.lock().unwrap().values() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stopped.store(true, SeqCst);
        // Wakes the thread that is accepting.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
        self.hang_up();
    }
}

impl Shared {
    fn accept(self: Arc<Self>, listener: TcpListener) {
        for socket in listener.incoming().flatten().take_while(|_| !self.stopped.load(SeqCst)) {
            let number = self.accepted.fetch_add(1, SeqCst);
            self.open.lock().unwrap().insert(number, socket.try_clone().unwrap());
            let shared = self.clone();
            thread::spawn(move || {
                let _ = shared.serve(socket);
                shared.open.lock().unwrap().remove(&number);
            });
        }
    }

    fn serve(&self, socket: TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let Some(config) = &self.tls else { return self.answer(socket) };
        let session = ServerConnection::new(config.clone()).map_err(io::Error::other)?;
        self.answer(StreamOwned::new(session, socket))
    }

    fn answer(&self, connection: impl Connection) -> io::Result<()> {
        let mut reader = BufReader::new(connection);
        loop {
            let request = Request::read(&mut reader)?;
            self.requests.lock().unwrap().push(request.clone());
            (self.handler)(&request).send(&request, reader.get_mut())?;
            if request.header("connection").is_some_and(|value| value.eq_ignore_ascii_case("close"))
            {
                return Ok(());
            }
        }
    }
}
