//! How the proxy asks the gate, of which it knows nothing else.

use std::sync::Arc;

use async_trait::async_trait;
use outboard_policy::net::{Endpoint, NetworkPolicy, Refusal};

#[async_trait]
pub trait Admit: Send + Sync {
    /// Asked before any lookup or dial, with the policy's own verdict, which the gate may overrule
    /// either way. A private address that is not listed stays out of reach regardless.
    async fn admit(&self, to: &Endpoint, verdict: Result<(), Refusal>) -> Result<Ticket, Refusal>;

    /// Asked for each request after the first that is seen on an admitted connection.
    async fn request(&self, to: &Endpoint) -> Result<(), Refusal>;

    /// Told of each refusal that did not come from the two methods above.
    fn refused(&self, refusal: &Refusal);
}

/// Dropped when the connection that it admitted has closed.
pub struct Ticket(pub Box<dyn Send + Sync>);

/// One sandbox's or profile's rights.
#[derive(Clone)]
pub struct Access {
    pub policy: Arc<NetworkPolicy>,
    pub admit: Arc<dyn Admit>,
}

impl Access {
    /// Tells the gate of a refusal that is the proxy's own.
    pub(crate) fn refuse(&self, refusal: Refusal) -> Refusal {
        self.admit.refused(&refusal);
        refusal
    }
}
