//! From a shape to a pod whose guest waits for a session.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use outboard_remote::{Failure, lasting};
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::line::Line;
use crate::manifest::Shape;
use crate::orphans;
use crate::progress::{Progress, helper_runs};

/// A pod that is ours. Dropping it deletes it without waiting.
pub struct Claim {
    pub name: String,
    cluster: Option<Arc<Cluster>>,
}

pub struct Started {
    pub claim: Claim,
    pub line: Line,
    /// The container's variables.
    pub env: Vec<(String, String)>,
}

impl Claim {
    /// A pod that stays has ended with its line, and the next sweep finds it.
    pub async fn release(mut self) {
        if let Some(cluster) = self.cluster.take() {
            let _ = cluster.delete(&self.name).await;
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some((cluster, runtime)) = self.cluster.take().zip(Handle::try_current().ok()) {
            let name = std::mem::take(&mut self.name);
            runtime.spawn(async move { cluster.delete(&name).await.is_ok() });
        }
    }
}

/// With its name, and the time after which it is an orphan if it has not started.
pub fn named(shape: &Shape) -> Pod {
    let mut pod = shape.manifest();
    pod.metadata.name = Some(format!("outboard-{:016x}", fastrand::u64(..)));
    orphans::set_deadline(&mut pod, shape.settings.start_timeout);
    pod
}

pub async fn start(cluster: &Arc<Cluster>, shape: &Shape) -> Result<Started, Failure> {
    let pod = named(shape);
    let name = pod.metadata.name.clone().unwrap_or_default();
    let claim = Claim { name, cluster: Some(Arc::clone(cluster)) };
    let admitted = cluster.create(&pod, false).await?;
    let (name, patience) = (&claim.name, shape.settings.start_timeout);
    let boot = async {
        check_admitted(&admitted)?;
        let mut progress = Progress::of(cluster, shape, &admitted);
        progress.until(helper_runs).await?;
        let mut line = Line::open(cluster, name).await?;
        let env = tokio::select! {
            env = line.send_guest() => env?,
            Err(failure) = progress.until(|_| false) => return Err(failure),
        };
        Ok((line, env))
    };
    let late = |_| {
        Err(lasting(format!(
            "its pod did not start within {patience:?}. See `kubectl events -n {} --for pod/{name}`, \
             or raise sandbox.kubernetes.start_timeout.",
            cluster.namespace
        )))
    };
    match timeout(patience, boot).await.unwrap_or_else(late) {
        Ok((line, env)) => Ok(Started { claim, line, env }),
        Err(failure) => {
            claim.release().await;
            Err(failure)
        }
    }
}

/// Webhooks for cloud identities add a token to any pod of an account that has one.
fn check_admitted(pod: &Pod) -> Result<(), Failure> {
    let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let found = volumes.find(|volume| {
        let mut sources = volume.projected.iter().flat_map(|it| it.sources.iter().flatten());
        sources.any(|source| source.service_account_token.is_some())
    });
    found.map_or(Ok(()), |volume| {
        Err(lasting(format!(
            "the cluster gave its pod a service-account token, in the volume {}. Exempt the \
             namespace from the webhook that adds it.",
            outboard_remote::quote(&volume.name)
        )))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_that_a_webhook_added_is_refused() {
        let is_taken = |source| {
            let volumes = json!([{ "name": "added", "projected": { "sources": [source] } }]);
            let pod = json!({ "spec": { "containers": [], "volumes": volumes } });
            check_admitted(&serde_json::from_value(pod).unwrap()).is_ok()
        };
        assert!(is_taken(json!({ "configMap": { "name": "authorities" } })));
        assert!(!is_taken(json!({ "serviceAccountToken": { "path": "token" } })));
    }
}
