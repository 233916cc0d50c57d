//! A pod that a session has taken.

use std::sync::Arc;

use async_trait::async_trait;
use outboard_config::kubernetes::OPEN_NETWORK;
use outboard_remote::Remote;
use outboard_sandbox::{Gauge, Guest, Instance, Lost};

use crate::start::Claim;

pub struct Running {
    pub remote: Remote,
    pub claim: Claim,
    pub is_cut_off: bool,
}

#[async_trait]
impl Instance for Running {
    fn guest(&self) -> &Guest {
        self.remote.guest()
    }

    fn notes(&self) -> Vec<String> {
        let open = format!(
            "Nothing has shown that the pod is cut off from the cluster's network \
             (sandbox.kubernetes.accept: {OPEN_NETWORK})."
        );
        self.remote.notes().into_iter().chain((!self.is_cut_off).then_some(open)).collect()
    }

    fn gauge(&self) -> Option<Arc<dyn Gauge>> {
        self.remote.gauge()
    }

    async fn bring_back(&self) -> Result<(), Lost> {
        self.remote.bring_back().await
    }

    async fn stop(self: Box<Self>) {
        let Running { remote, claim, .. } = *self;
        Box::new(remote).stop().await;
        claim.release().await;
    }
}
