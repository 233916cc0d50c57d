//! A WebSocket, opened as a page opens it.

use std::net::TcpStream;
use std::time::Duration;

use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, HandshakeError, Message, WebSocket};

use crate::support::*;

pub struct Socket {
    inner: WebSocket<TcpStream>,
    /// Of binary messages.
    unread: Vec<u8>,
    texts: Vec<Value>,
    /// The reason, once the server has closed it.
    end: Option<String>,
}

fn url_safe_base64(bytes: &[u8]) -> String {
    let digits = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    let spell = |group: &[u8]| {
        let bits = (0..3).fold(0, |bits, at| bits << 8 | usize::from(*group.get(at).unwrap_or(&0)));
        (0..=group.len()).map(move |at| char::from(digits[bits >> (18 - 6 * at) & 63]))
    };
    bytes.chunks(3).flat_map(spell).collect()
}

impl Socket {
    /// The error is the status of a refused handshake.
    pub fn open(client: &Client, target: &str) -> Result<Socket, u16> {
        let own = format!("127.0.0.1:{}", client.port);
        let mut request = format!("ws://{own}{target}").into_client_request().unwrap();
        let protocols =
            format!("outboard, outboard.key.{}", url_safe_base64(client.key.as_bytes()));
        request.headers_mut().insert("sec-websocket-protocol", protocols.parse().unwrap());
        request.headers_mut().insert("origin", format!("http://{own}").parse().unwrap());
        let stream = TcpStream::connect(own).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        match tungstenite::client(request, stream) {
            Ok((inner, answer)) => {
                assert_eq!(answer.headers()["sec-websocket-protocol"], "outboard");
                Ok(Socket { inner, unread: Vec::new(), texts: Vec::new(), end: None })
            }
            Err(HandshakeError::Failure(tungstenite::Error::Http(answer))) => {
                Err(answer.status().as_u16())
            }
            Err(error) => panic!("{error}"),
        }
    }

    pub fn send(&mut self, message: impl Into<Message>) {
        self.inner.send(message.into()).unwrap();
    }

    /// Reads until `find` finds something.
    #[track_caller]
    fn until<T>(&mut self, find: impl Fn(&Socket) -> Option<T>) -> T {
        let began = std::time::Instant::now();
        loop {
            if let Some(found) = find(self) {
                return found;
            }
            let Socket { unread, texts, end, .. } = &*self;
            let is_over = end.is_some() || began.elapsed() > Duration::from_secs(120);
            assert!(!is_over, "it never came: {end:?} {texts:?} {}", unread.escape_ascii());
            match self.inner.read() {
                Ok(Message::Binary(bytes)) => self.unread.extend(bytes),
                Ok(Message::Text(text)) => self.texts.push(serde_json::from_str(&text).unwrap()),
                Ok(Message::Close(frame)) => {
                    self.end = Some(frame.map(|it| it.reason.to_string()).unwrap_or_default());
                }
                Ok(_) => {}
                Err(error) => self.end = Some(format!("no closing frame: {error}")),
            }
        }
    }

    /// All up to and including these bytes.
    #[track_caller]
    pub fn expect(&mut self, bytes: impl AsRef<[u8]>) -> Vec<u8> {
        let bytes = bytes.as_ref();
        let at = self.until(|it| it.unread.windows(bytes.len()).position(|part| part == bytes));
        self.unread.drain(..at + bytes.len()).collect()
    }

    /// Waits for the server to close it. Returns the text messages, and the reason.
    #[track_caller]
    pub fn ended(mut self) -> (Value, String) {
        let reason = self.until(|it| it.end.clone());
        (self.texts.into(), reason)
    }
}
