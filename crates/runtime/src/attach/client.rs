//! The person's side of an attachment.

use std::io;
use std::path::{Path, PathBuf};

use outboard_core::{EventId, SessionId};
use outboard_wire::terminal::MAX_KEYS;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::WriteHalf;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use super::protocol::{Answer, Ask, Input, Output, VERSION, receive, send};
use super::{Console, Left, Purpose, Size, Word, socket};
use crate::{Error, Result};

const OWNER_GONE: &str = "the process that ran the session has ended, and the sandbox with it";

pub struct Visit {
    dir: PathBuf,
    session: SessionId,
    attachment: EventId,
    control: Mutex<UnixStream>,
}

impl Visit {
    /// The outer error says that no owner answered.
    pub async fn begin(
        dir: &Path,
        session: SessionId,
        by: String,
        purpose: Purpose,
    ) -> io::Result<Result<Visit>> {
        let (control, answer) = ask(dir, session, &Ask::Enter { by, purpose }).await?;
        let visit = |attachment| Visit {
            dir: dir.to_owned(),
            session,
            attachment,
            control: control.into(),
        };
        Ok(answer.map(visit).map_err(Error::Failed))
    }

    pub async fn open(&self, port: u16) -> Result<UnixStream> {
        match ask(&self.dir, self.session, &Ask::Open { attachment: self.attachment, port }).await {
            Ok((stream, answer)) => answer.map(|()| stream).map_err(Error::Failed),
            Err(error) => Err(Error::Failed(format!("cannot reach the session's owner: {error}"))),
        }
    }

    pub async fn stay(&self, console: Option<Console>, leave: &CancellationToken) -> Result<Left> {
        let mut control = self.control.lock().await;
        let (mut from_owner, mut to_owner) = control.split();
        let farewell = receive::<Left>(&mut from_owner);
        let (left, shown) = match console {
            // All the output comes before the end, though it travels apart.
            Some(console) => {
                let shown = leave.run_until_cancelled(self.converse(console)).await;
                let _ = to_owner.shutdown().await;
                (farewell.await, shown.unwrap_or(Ok(())))
            }
            None => {
                let leaving = async {
                    leave.cancelled().await;
                    let _ = to_owner.shutdown().await;
                    std::future::pending().await
                };
                (tokio::select! { left = farewell => left, left = leaving => left }, Ok(()))
            }
        };
        let mut left = left.unwrap_or_else(|_| Left::because(OWNER_GONE));
        match shown {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                left.exit_code = Some(crate::guest::BROKEN_PIPE);
            }
            Err(error) => _ = left.cause.get_or_insert_with(|| error.to_string()),
            Ok(()) => {}
        }
        Ok(left)
    }

    /// Carries a shell's streams until the owner closes them.
    async fn converse(&self, Console { mut stdio, sizes }: Console) -> io::Result<()> {
        let mut stream = self.open(0).await.map_err(io::Error::other)?;
        let (mut from_owner, to_owner) = stream.split();
        let output = async {
            while let Ok(output) = receive(&mut from_owner).await {
                let (to, bytes) = match output {
                    Output::Stdout(bytes) => (&mut stdio.stdout, bytes),
                    Output::Stderr(bytes) => (&mut stdio.stderr, bytes),
                };
                let written = async { to.write_all(&bytes).await.and(to.flush().await) };
                let named = |error: io::Error| {
                    io::Error::new(error.kind(), format!("cannot write the output: {error}"))
                };
                written.await.map_err(named)?;
            }
            Ok(())
        };
        let input = async {
            // The output ends too when the owner stops reading.
            let _ = feed(stdio.stdin, sizes, to_owner).await;
            std::future::pending().await
        };
        tokio::select! { shown = output => shown, never = input => never }
    }
}

/// The outer error says that no owner answered.
pub async fn tell(dir: &Path, session: SessionId, word: Word) -> io::Result<Answer<()>> {
    Ok(ask(dir, session, &Ask::Tell(word)).await?.1)
}

async fn feed(
    mut stdin: impl AsyncRead + Unpin,
    mut sizes: Option<watch::Receiver<Size>>,
    mut to_owner: WriteHalf<'_>,
) -> io::Result<()> {
    loop {
        let mut bytes = Vec::with_capacity(MAX_KEYS);
        let resized = async {
            let sizes = sizes.as_mut()?;
            sizes.changed().await.ok()?;
            Some(*sizes.borrow_and_update())
        };
        let input = tokio::select! {
            biased;
            Some(size) = resized => Input::Resize(size),
            read = stdin.read_buf(&mut bytes) => match read {
                Ok(1..) => Input::Bytes(bytes),
                _ => return send(&mut to_owner, &Input::End).await,
            },
        };
        send(&mut to_owner, &input).await?;
    }
}

async fn ask<T: DeserializeOwned>(
    dir: &Path,
    session: SessionId,
    ask: &Ask,
) -> io::Result<(UnixStream, Answer<T>)> {
    let mut stream = socket::connect(dir, session).await?;
    send(&mut stream, &VERSION).await?;
    // An owner of another version may have answered and gone by now.
    let sent = send(&mut stream, ask).await;
    let answer = receive(&mut stream).await.map_err(|error| sent.err().unwrap_or(error))?;
    Ok((stream, answer))
}
