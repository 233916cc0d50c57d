//! A shell in a session's sandbox.

use outboard_runtime::attach::{Attachment, Console, Left, Purpose, Size};
use outboard_runtime::service::Stdio;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::socket::{PIECE_BYTES, Socket};
use crate::Result;
use crate::call::{Call, Reply};

pub const SIZE: &[&str] = &["columns", "rows"];
const TERM: &str = "xterm-256color";

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Order {
    Resize { columns: u16, rows: u16 },
}

pub async fn open(call: &Call) -> Result<Reply> {
    let (columns, rows) = (call.parsed("columns")?, call.parsed("rows")?);
    let size = Size { columns: columns.unwrap_or(80), rows: rows.unwrap_or(24) };
    super::open(call, Purpose::Shell { argv: Vec::new(), terminal: Some((TERM.to_owned(), size)) })
        .await
}

pub async fn serve(
    socket: &mut Socket,
    attachment: &dyn Attachment,
    size: Size,
    leave: &CancellationToken,
) -> Result<Left> {
    let ((outer, inner), sizes) = (tokio::io::duplex(PIECE_BYTES), watch::Sender::new(size));
    let (stdin, stdout) = tokio::io::split(inner);
    // A terminal has one stream of output.
    let stderr = Box::new(tokio::io::sink());
    let stdio = Stdio { stdin: Box::new(stdin), stdout: Box::new(stdout), stderr };
    let console = Console { stdio, sizes: Some(sizes.subscribe()) };
    let hear = |text: &str| {
        if let Ok(Order::Resize { columns, rows }) = serde_json::from_str(text) {
            sizes.send_replace(Size { columns, rows });
        }
    };
    socket.say(json!({ "type": "ready" })).await;
    let carrying = async {
        leave.run_until_cancelled(socket.carry(outer, hear)).await;
        leave.cancel();
    };
    Ok(tokio::join!(attachment.stay(Some(console), leave), carrying).0?)
}
