//! Removing the pods of owners that died.
//!
//! Nobody has to know who is alive. A guest ends when its line does, and its pod with it, so a pod
//! that runs has an owner. One that has not started says when its owner would have given up.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
use outboard_remote::Failure;

use crate::cluster::Cluster;
use crate::manifest::INSTALLATION;

/// In seconds since the Unix epoch.
const START_BY: &str = "outboard/start-by";
/// How far the clocks of two machines may differ.
const SKEW: Duration = Duration::from_mins(2);

pub fn set_deadline(pod: &mut Pod, patience: Duration) {
    let deadline = now().saturating_add(patience).as_secs();
    pod.annotations_mut().insert(START_BY.to_owned(), deadline.to_string());
}

pub async fn sweep(cluster: &Cluster, installation: &str) -> Result<(), Failure> {
    let ours = ListParams::default().labels(&format!("{INSTALLATION}={installation}"));
    let idle = ours.fields("status.phase!=Running");
    for pod in cluster.ask("list pods", cluster.pods.list(&idle)).await? {
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        let deadline = pod.annotations().get(START_BY).and_then(|it| it.parse::<u64>().ok());
        let is_late = deadline.is_some_and(|it| it < now().saturating_sub(SKEW).as_secs());
        if matches!(phase, Some("Succeeded" | "Failed")) || phase == Some("Pending") && is_late {
            cluster.delete(&pod.name_any()).await?;
        }
    }
    Ok(())
}

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
