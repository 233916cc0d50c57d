//! Reaching a session through its owner's door, whichever process on this machine that is.

use outboard_core::SessionId;

use super::Member;
use crate::attach::{self, Attachment, Purpose, Word};
use crate::local::{attach::join, machine};
use crate::{Error, Result};

impl Member {
    /// Who has the session, if that is another process.
    pub async fn other_owner(&self, id: SessionId) -> Result<Option<String>> {
        let own = format!("@{} (pid {})", machine(), std::process::id());
        Ok(self.database.session(id).await?.owner.filter(|owner| !owner.contains(&own)))
    }

    /// `None` if no owner answers, as when one is just starting or ending.
    pub async fn visit(
        &self,
        id: SessionId,
        by: &str,
        purpose: Purpose,
    ) -> Option<Result<Box<dyn Attachment>>> {
        join(&self.local, id, by.to_owned(), purpose).await.ok()
    }

    pub async fn tell(&self, id: SessionId, word: Word) -> Option<Result<()>> {
        let answer = attach::tell(&self.local.doors(), id, word).await.ok()?;
        Some(answer.map_err(Error::Failed))
    }
}
