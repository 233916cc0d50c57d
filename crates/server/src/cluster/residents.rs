//! A released sandbox leaves its ignored files, or its saved VM, on this node's disk. So the node
//! stays the session's home, and its next turn finds them.

use std::collections::VecDeque;
use std::sync::Mutex;

use outboard_core::SessionId;

use super::Claim;
use crate::lock;

/// Every other node reads their names in each sweep.
const MOST: usize = 1024;

/// The one that was released longest ago is first. `None` once the node stops.
pub struct Residents(Mutex<Option<VecDeque<(SessionId, Claim)>>>);

impl Default for Residents {
    fn default() -> Residents {
        Residents(Mutex::new(Some(VecDeque::new())))
    }
}

impl Residents {
    pub fn keep(&self, id: SessionId, home: &Claim) {
        if let Some(all) = &mut *lock(&self.0) {
            all.retain(|(other, _)| *other != id);
            if all.len() == MOST {
                all.pop_front();
            }
            all.push_back((id, home.clone()));
        }
    }

    pub fn forget(&self, id: SessionId) {
        lock(&self.0).iter_mut().for_each(|all| all.retain(|(other, _)| *other != id));
    }

    /// And keeps none from now on.
    pub fn leave_to_others(&self) {
        lock(&self.0).take();
    }
}
