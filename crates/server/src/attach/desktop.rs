//! A session's desktop, as RFB (RFC 6143). The session's owner drops what a watcher may not send.

use std::io;

use outboard_runtime::attach::{Attachment, Left, Purpose};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_util::sync::CancellationToken;

use super::socket::{PIECE_BYTES, Socket};
use crate::Result;
use crate::call::{Call, Reply};

const VERSION: &[u8; 12] = b"RFB 003.008\n";
/// The key was checked before.
const NO_AUTHENTICATION: u8 = 1;

pub async fn open(call: &Call) -> Result<Reply> {
    let view_only = !call.parsed("control")?.unwrap_or(false);
    super::open(call, Purpose::Desktop { view_only }).await
}

pub async fn serve(
    socket: &mut Socket,
    attachment: &dyn Attachment,
    leave: &CancellationToken,
) -> Result<Left> {
    let (mut screen, (outer, mut inner)) =
        (attachment.screen().await?, tokio::io::duplex(PIECE_BYTES));
    let showing = async move {
        greet(&mut inner).await?;
        tokio::io::copy_bidirectional(&mut inner, &mut screen).await
    };
    let carrying = async {
        let both = async { tokio::join!(socket.carry(outer, |_| ()), showing) };
        leave.run_until_cancelled(both).await;
        leave.cancel();
    };
    Ok(tokio::join!(attachment.stay(None, leave), carrying).0?)
}

async fn greet(viewer: &mut DuplexStream) -> io::Result<()> {
    viewer.write_all(VERSION).await?;
    let mut version = [0; VERSION.len()];
    viewer.read_exact(&mut version).await?;
    viewer.write_all(&[1, NO_AUTHENTICATION]).await?;
    if version != *VERSION || viewer.read_u8().await? != NO_AUTHENTICATION {
        return Err(io::ErrorKind::InvalidData.into());
    }
    viewer.write_u32(0).await
}
