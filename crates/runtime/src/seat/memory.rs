//! Keeping the sandbox's memory files in step, around calls and at its release.

use outboard_wire::memory::{Finding, Occasion};

use super::{Phase, Seat};
use crate::memory::Ending;
use crate::ports::Lost;
use crate::{Journal, Result};

/// Enough collections to fill a store.
const MAX_LAST_COLLECTIONS: u32 = 12;

impl Seat {
    /// Before calls. Returns remarks for their results.
    pub(crate) async fn refresh_memory(
        &mut self,
        journal: &Journal,
    ) -> Result<Result<Vec<String>, Lost>> {
        self.mirror.refresh(journal, &*self.sandbox).await
    }

    /// Logs `ending` with what commands did to memory. Returns whether more is waiting.
    pub(crate) async fn collect_memory(
        &mut self,
        journal: &mut Journal,
        occasion: Occasion,
        ending: Ending,
    ) -> Result<Result<bool, Lost>> {
        let found = match self.mirror.is_in_sandbox() {
            true => self.sandbox.collect_memory(occasion).await,
            false => Ok(Vec::new()),
        };
        let found = match found {
            Ok(found) => found,
            Err(lost) => return Ok(Err(lost)),
        };
        let more = found.iter().any(|found| matches!(found.what, Finding::Left(_)));
        self.mirror.store(journal, found, ending).await.map(|()| Ok(more))
    }

    /// Stores what a background task wrote, before the model hears that it has ended.
    pub(crate) async fn collect_from_tasks(&mut self, journal: &mut Journal) -> Result<()> {
        self.thaw(journal).await?;
        if self.phase == Phase::Running
            && let Err(lost) = self.collect_memory(journal, Occasion::Now, Ending::Aside).await?
        {
            self.bury(journal, lost).await?;
        }
        Ok(())
    }

    pub(super) async fn collect_the_rest(
        &mut self,
        journal: &mut Journal,
    ) -> Result<Result<(), Lost>> {
        for _ in 0..MAX_LAST_COLLECTIONS {
            match self.collect_memory(journal, Occasion::Last, Ending::Aside).await? {
                Ok(true) => {}
                ended => return Ok(ended.map(drop)),
            }
        }
        Ok(Ok(()))
    }
}
