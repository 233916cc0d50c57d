//! WebSockets: the handshake, and carrying a stream of bytes over one.

use std::time::Duration;

use axum::http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};

use crate::call::{Call, Reply};
use crate::{Error, Result, lock};

const PROTOCOL: &str = "outboard";
/// A page can set no header but this list, and a URL ends up in logs.
const KEY_PROTOCOL: &str = "outboard.key.";
const MAX_MESSAGE_BYTES: usize = 1 << 20;
const MAX_REASON_BYTES: usize = 123;
pub const PIECE_BYTES: usize = 64 << 10;
const PING_EVERY: Duration = Duration::from_secs(20);
/// A peer that answers no ping for this long has gone.
const SILENCE: Duration = Duration::from_secs(90);
const FAREWELL: Duration = Duration::from_secs(2);

pub struct Socket(WebSocketStream<TokioIo<Upgraded>>);

fn protocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lists = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|it| it.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim)
}

pub fn key(headers: &HeaderMap) -> Option<String> {
    let encoded = protocols(headers).find_map(|it| it.strip_prefix(KEY_PROTOCOL))?;
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
}

pub fn is_asked_for(call: &Call) -> bool {
    call.header("upgrade").is_some_and(|it| it.eq_ignore_ascii_case("websocket"))
}

/// The answer to the handshake, and the socket that comes once the client has that.
pub fn accept(call: &Call) -> Result<(Reply, impl Future<Output = Option<Socket>> + use<>)> {
    let is_current = call.header("sec-websocket-version") == Some("13");
    let nonce = call.header("sec-websocket-key").filter(|_| is_current);
    let Some((nonce, upgrade)) = nonce.zip(lock(&call.upgrade).take()) else {
        return Err(Error::invalid("this is no handshake of a WebSocket of version 13"));
    };
    let headers = [
        (CONNECTION, "upgrade".to_owned()),
        (UPGRADE, "websocket".to_owned()),
        (SEC_WEBSOCKET_ACCEPT, derive_accept_key(nonce.as_bytes())),
    ];
    let is_offered = protocols(&call.headers).any(|it| it == PROTOCOL);
    let chosen = is_offered.then_some([(SEC_WEBSOCKET_PROTOCOL, PROTOCOL)]);
    let response = (StatusCode::SWITCHING_PROTOCOLS, headers, chosen, ()).into_response();
    let socket = async move {
        let most = Some(MAX_MESSAGE_BYTES);
        let config = WebSocketConfig::default().max_message_size(most).max_frame_size(most);
        let stream = TokioIo::new(upgrade.await.ok()?);
        Some(Socket(WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await))
    };
    Ok((Reply::Other(response), socket))
}

impl Socket {
    /// A peer that has gone shows at the next read.
    pub async fn say(&mut self, message: Value) {
        _ = self.0.send(Message::text(message.to_string())).await;
    }

    /// Joins the binary messages to `inner` until either ends. `hear` gets the texts.
    pub async fn carry(&mut self, inner: DuplexStream, hear: impl Fn(&str)) {
        let (mut to_peer, mut from_peer) = (&mut self.0).split();
        let (mut from_inside, mut to_inside) = tokio::io::split(inner);
        let inwards = async {
            while let Ok(Some(Ok(message))) = timeout(SILENCE, from_peer.next()).await {
                match message {
                    // What has ended inside may still have output to give.
                    Message::Binary(bytes) => _ = to_inside.write_all(&bytes).await,
                    Message::Text(text) => hear(&text),
                    Message::Close(_) => break,
                    _ => {}
                }
            }
        };
        let outwards = async {
            let mut pings = tokio::time::interval(PING_EVERY);
            pings.reset();
            loop {
                let mut bytes = Vec::with_capacity(PIECE_BYTES);
                let message = tokio::select! {
                    read = from_inside.read_buf(&mut bytes) => match read {
                        Ok(1..) => Message::binary(bytes),
                        _ => break,
                    },
                    _ = pings.tick() => Message::Ping(Default::default()),
                };
                if to_peer.send(message).await.is_err() {
                    break;
                }
            }
        };
        tokio::select! { () = inwards => {}, () = outwards => {} }
    }

    pub async fn close(mut self, failure: Option<&str>) {
        let (code, reason) = failure.map_or((CloseCode::Normal, ""), |why| (CloseCode::Error, why));
        let reason = reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].to_owned().into();
        let farewell = async {
            _ = self.0.close(Some(CloseFrame { code, reason })).await;
            // Hanging up on unread bytes would reset the connection, and lose the reason.
            while let Some(Ok(_)) = self.0.next().await {}
        };
        _ = timeout(FAREWELL, farewell).await;
    }
}
