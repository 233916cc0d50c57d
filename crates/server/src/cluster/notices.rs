//! Wake-ups between nodes. Each only says where to look, and a poll finds the same a little later.

use std::sync::Arc;

use outboard_core::SessionId;
use outboard_runtime::hosted::cluster::{Node, Notice as Heard};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Cluster, NOTICES};
use crate::{App, work};

/// One that a newer release sends, and this one cannot read, counts as lost.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Notice {
    /// For a session's home: its queue has a message, an interrupt or an answer.
    Input { node: i64, organization: String, session: SessionId },
    /// A policy, a key or a right has changed.
    Rights,
}

impl Cluster {
    pub async fn tell(&self, notice: Notice) {
        if let Some(database) = &self.database {
            _ = database.notify(json!(notice).to_string()).await;
        }
    }
}

/// It hears all that is sent after this call, and never returns.
pub(super) fn listen(app: &Arc<App>, node: &Node) -> impl Future<Output = ()> + use<> {
    let (app, own, mut notices) = (Arc::clone(app), node.id(), node.notices());
    async move {
        loop {
            let (cluster, heard) = (&app.cluster, notices.recv().await);
            let Ok(Heard::Said(text)) = heard else {
                cluster.look_for_work.notify_one();
                cluster.look_for_sandboxes.notify_one();
                cluster.look_at_rights.notify_one();
                continue;
            };
            match serde_json::from_str(&text) {
                Ok(Notice::Input { node, organization, session }) if node == own => {
                    work::ring(&app, &organization, session);
                }
                Ok(Notice::Rights) => cluster.look_at_rights.notify_one(),
                _ => continue,
            }
            app.telemetry.metrics.count(NOTICES, &[], 1);
        }
    }
}
