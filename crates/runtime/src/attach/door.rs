//! The owner's side: lets each person in through the seat, and sees them out again.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;

use outboard_config::SandboxConfig;
use outboard_config::backend::SHELL;
use outboard_core::{EventId, SessionId};
use tokio::io::AsyncReadExt;
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::ear::{Ear, Said};
use super::protocol::{Answer, Ask, VERSION, receive, send};
use super::socket::{self, Bound};
use super::{Left, Purpose, SENT_OUT, Word, ports, screen, shell};
use crate::guest::GuestSandbox;
use crate::lock;
use crate::seat::{Entered, Knock};

/// Of all attachments together. More wait, so that the session keeps descriptors for itself.
const MAX_CONNECTIONS: usize = 384;
/// The pause after running out of descriptors or memory.
const RETRY_AFTER: Duration = Duration::from_millis(50);

pub struct Door {
    /// `None` once the door is shut.
    open: Option<(Bound, DropGuard)>,
    serving: JoinHandle<()>,
    hall: Weak<Hall>,
}

struct Hall {
    sandbox: Arc<GuestSandbox>,
    knocks: mpsc::Sender<Knock>,
    shut: CancellationToken,
    /// Where the streams of each attachment go.
    attached: Mutex<HashMap<EventId, mpsc::UnboundedSender<Opening>>>,
    words: OnceLock<mpsc::Sender<Said>>,
}

/// A stream that waits for its [`Answer`].
pub struct Opening {
    pub stream: UnixStream,
    pub port: u16,
    pub place: OwnedSemaphorePermit,
}

/// What serving one attachment takes.
pub struct Stay {
    pub sandbox: Arc<GuestSandbox>,
    pub openings: mpsc::UnboundedReceiver<Opening>,
    /// The person has left, or must.
    pub over: CancellationToken,
}

impl Door {
    pub fn open(
        dir: &Path,
        session: SessionId,
        sandbox: Arc<GuestSandbox>,
        knocks: mpsc::Sender<Knock>,
    ) -> io::Result<Door> {
        let ((listener, bound), shut) = (socket::bind(dir, session)?, CancellationToken::new());
        let open = Some((bound, shut.clone().drop_guard()));
        let (attached, words) = Default::default();
        let hall = Arc::new(Hall { sandbox, knocks, shut, attached, words });
        Ok(Door { open, hall: Arc::downgrade(&hall), serving: tokio::spawn(hall.serve(listener)) })
    }

    /// There is only one.
    pub fn ear(&self) -> Option<Ear> {
        let (sender, receiver) = mpsc::channel(1);
        self.hall.upgrade()?.words.set(sender).ok().map(|()| Ear(receiver))
    }

    /// Lets nobody else in, and has everybody leave. The seat must go on answering until they have.
    pub fn shut(&mut self) {
        self.open = None;
    }

    /// Returns once each has been told why.
    pub async fn emptied(mut self) {
        self.shut();
        let _ = (&mut self.serving).await;
    }
}

impl Hall {
    async fn serve(self: Arc<Hall>, listener: UnixListener) {
        let (places, mut tasks) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), JoinSet::new());
        let accept = || async {
            let place = Arc::clone(&places).acquire_owned().await.map_err(io::Error::other)?;
            Ok::<_, io::Error>((listener.accept().await?.0, place))
        };
        while let Some(accepted) = self.shut.run_until_cancelled(accept()).await {
            while tasks.try_join_next().is_some() {}
            match accepted {
                Ok((stream, place)) if socket::is_ours(&stream) => {
                    tasks.spawn(Arc::clone(&self).greet(stream, place));
                }
                Ok(_) => {}
                Err(_) => tokio::time::sleep(RETRY_AFTER).await,
            }
        }
        drop(listener);
        while tasks.join_next().await.is_some() {}
    }

    /// An error is the client's going away.
    async fn greet(
        self: Arc<Hall>,
        mut stream: UnixStream,
        place: OwnedSemaphorePermit,
    ) -> io::Result<()> {
        let asking = async {
            match receive(&mut stream).await? {
                VERSION => receive::<Ask>(&mut stream).await.map(Some),
                _ => Ok(None),
            }
        };
        let Some(ask) = self.shut.run_until_cancelled(asking).await.transpose()? else {
            return Ok(());
        };
        let SandboxConfig { backend, desktop, .. } = self.sandbox.site().config.sandbox;
        let refusal = match ask {
            None => "another release of Outboard runs the session; attach with that one".to_owned(),
            Some(Ask::Tell(word)) => {
                let heard = self.shut.run_until_cancelled(self.pass_on(word)).await.flatten();
                let deaf = || Err("it takes no input from elsewhere; end it first".to_owned());
                return send(&mut stream, &heard.unwrap_or_else(deaf)).await;
            }
            Some(_) if !backend.supports(SHELL) => format!(
                "a sandbox of type {} has no shell, ports or desktop to attach to",
                backend.name()
            ),
            Some(Ask::Enter { purpose: Purpose::Desktop { .. }, .. }) if desktop.is_none() => {
                "this sandbox has no desktop; set sandbox.desktop in outboard.yaml".to_owned()
            }
            Some(Ask::Enter { by, purpose }) => return self.host(stream, by, purpose).await,
            Some(Ask::Open { attachment, port }) => match self.attached().get(&attachment) {
                Some(openings) => {
                    drop(openings.send(Opening { stream, port, place }));
                    return Ok(());
                }
                None => "the attachment has ended".to_owned(),
            },
        };
        send(&mut stream, &Answer::<()>::Err(refusal)).await
    }

    async fn pass_on(&self, word: Word) -> Option<Answer<()>> {
        let (reply, answer) = oneshot::channel();
        self.words.get()?.send((word, reply)).await.ok()?;
        answer.await.ok()
    }

    /// Whoever gets no answer tries again, and may find the session free.
    async fn host(&self, control: UnixStream, by: String, purpose: Purpose) -> io::Result<()> {
        let (mut from_person, mut to_person) = control.into_split();
        let way = purpose.way();
        let entered = match self.knock(|reply| Knock::Enter { by, way, reply }).await {
            Some(Ok(entered)) => entered,
            Some(Err(refusal)) => return send(&mut to_person, &Answer::<()>::Err(refusal)).await,
            None => return Ok(()),
        };
        let ((sender, openings), over) = (mpsc::unbounded_channel(), self.shut.child_token());
        self.attached().insert(entered.id(), sender);
        let stay = Stay { sandbox: Arc::clone(&self.sandbox), openings, over: over.clone() };
        let leaving = async {
            let _ = from_person.read_u8().await;
            over.cancel();
            std::future::pending().await
        };
        let left = tokio::select! {
            left = self.carry_out(purpose, &entered, stay, &mut to_person) => left,
            left = leaving => left,
        };

        self.attached().remove(&entered.id());
        let exit_code = left.as_ref().and_then(|left| left.exit_code);
        // Asked now, since the owner shuts the door as soon as the last person has left.
        let was_sent_out = self.shut.is_cancelled() && exit_code.is_none();
        let remarks = self.knock(|reply| Knock::Leave { entered, exit_code, reply }).await;
        let Some(mut left) = left else { return Ok(()) };
        if was_sent_out {
            left.cause.get_or_insert_with(|| SENT_OUT.into());
        }
        match remarks {
            Some(remarks) => left.remarks.extend(remarks),
            None => {
                left.cause = Some("the session's owner could not save the sandbox's files".into())
            }
        }
        send(&mut to_person, &left).await
    }

    /// `None` if the person never got in.
    async fn carry_out(
        &self,
        purpose: Purpose,
        entered: &Entered,
        stay: Stay,
        to_person: &mut OwnedWriteHalf,
    ) -> Option<Left> {
        if stay.over.is_cancelled() {
            return None;
        }
        let welcome = Answer::Ok(entered.id());
        Some(match purpose {
            Purpose::Shell { argv, terminal } => {
                send(to_person, &welcome).await.ok()?;
                shell::serve(stay, argv, terminal, entered.cwd()).await
            }
            Purpose::Forward { ports } => {
                send(to_person, &welcome).await.ok()?;
                ports::serve(stay, &ports).await
            }
            Purpose::Desktop { view_only } => {
                let server = stay.over.run_until_cancelled(screen::start(&stay.sandbox)).await?;
                send(to_person, &server.as_ref().map(|_| entered.id())).await.ok()?;
                screen::serve(stay, server.ok()?, view_only).await
            }
        })
    }

    async fn knock<T>(&self, knock: impl FnOnce(oneshot::Sender<T>) -> Knock) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.knocks.send(knock(reply)).await.ok()?;
        answer.await.ok()
    }

    fn attached(&self) -> MutexGuard<'_, HashMap<EventId, mpsc::UnboundedSender<Opening>>> {
        lock(&self.attached)
    }
}

impl Stay {
    /// The next stream, or `None` when it is time to leave.
    pub async fn next(&mut self) -> Option<Opening> {
        self.over.run_until_cancelled(self.openings.recv()).await?
    }
}
