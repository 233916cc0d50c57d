//! What a person elsewhere on this machine, such as in `outboard ui`, says to a session's owner.

use outboard_core::approval::ApprovalId;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::protocol::Answer;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Word {
    Answer {
        approval: ApprovalId,
        approved: bool,
        message: Option<String>,
    },
    Interrupt,
    /// Asks whether the owner will give the session up when its turn ends.
    Next,
}

pub(super) type Said = (Word, oneshot::Sender<Answer<()>>);

/// Once it is dropped, every word is refused.
pub struct Ear(pub(super) mpsc::Receiver<Said>);

impl Ear {
    /// Lasts until `heed` gives a value. Its error is told to whoever spoke. Cancelling loses no word.
    pub async fn until<T>(&mut self, heed: impl Fn(Word) -> Result<Option<T>, &'static str>) -> T {
        while let Some((word, reply)) = self.0.recv().await {
            let heeded = heed(word);
            _ = reply.send(heeded.as_ref().map(drop).map_err(|why| (*why).to_owned()));
            if let Ok(Some(value)) = heeded {
                return value;
            }
        }
        std::future::pending().await
    }
}
