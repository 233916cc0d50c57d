//! Following a pod that starts, and saying why it will not.

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use kube::api::{WatchEvent, WatchParams};
use outboard_remote::{Failure, lasting, quote};
use tokio::time::{Duration, Instant, sleep, timeout_at};

use crate::cluster::Cluster;
use crate::manifest::{HELPER, Shape};

/// Between two watches, should the API server end one at once.
const PAUSE: Duration = Duration::from_millis(200);

/// Returns when the pod's status passes the test, and fails when the pod does.
pub async fn until(
    cluster: &Cluster,
    shape: &Shape,
    name: &str,
    test: fn(&PodStatus) -> bool,
) -> Result<(), Failure> {
    let (patience, began) = (shape.settings.schedule_timeout, Instant::now());
    let (which, mut unplaced) =
        (WatchParams::default().fields(&format!("metadata.name={name}")), None);
    loop {
        let mut events = cluster.ask("watch a pod", cluster.pods.watch(&which, "0")).await?.boxed();
        loop {
            let event = match &unplaced {
                None => events.next().await,
                Some(why) => timeout_at(began + patience, events.next()).await.map_err(|_| {
                    lasting(format!(
                        "no node could take its pod within {patience:?}: {why} Check sandbox.memory, \
                         sandbox.cpus and sandbox.kubernetes.node_selector. If the cluster adds \
                         nodes, raise sandbox.kubernetes.schedule_timeout."
                    ))
                })?,
            };
            let status = match event {
                Some(Ok(WatchEvent::Added(pod) | WatchEvent::Modified(pod))) => status_of(pod)?,
                Some(Ok(WatchEvent::Deleted(_))) => return Err(deleted()),
                Some(Ok(WatchEvent::Bookmark(_))) => continue,
                Some(Ok(WatchEvent::Error(_)) | Err(_)) | None => break,
            };
            check(shape, &status)?;
            if test(&status) {
                return Ok(());
            }
            let mut conditions = status.conditions.into_iter().flatten();
            let refusal = conditions.find(|it| it.reason.as_deref() == Some("Unschedulable"));
            unplaced = refusal.map(|it| quote(&it.message.unwrap_or_default()));
        }
        sleep(PAUSE).await;
    }
}

pub fn helper_runs(status: &PodStatus) -> bool {
    let runs = |it: &ContainerStatus| it.state.as_ref().is_some_and(|it| it.running.is_some());
    status.init_container_statuses.iter().flatten().any(|it| it.name == HELPER && runs(it))
}

fn status_of(pod: Pod) -> Result<PodStatus, Failure> {
    match pod.metadata.deletion_timestamp {
        Some(_) => Err(deleted()),
        None => Ok(pod.status.unwrap_or_default()),
    }
}

fn deleted() -> Failure {
    Failure::Link("its pod was deleted as it started".to_owned())
}

fn check(shape: &Shape, status: &PodStatus) -> Result<(), Failure> {
    let words = |text: &Option<String>| quote(text.as_deref().unwrap_or_default());
    if status.phase.as_deref() == Some("Failed") && status.reason.is_some() {
        let (reason, message) = (words(&status.reason), words(&status.message));
        return Err(Failure::Link(format!("the node gave up its pod ({reason}): {message}")));
    }
    let containers = status.container_statuses.iter().chain(&status.init_container_statuses);
    for container in containers.flatten() {
        let (image, key, needs) = match container.name == HELPER {
            true => (&shape.settings.helper_image, "sandbox.kubernetes.helper_image", "a shell"),
            false => (&shape.image, "sandbox.image", "the architecture of this Outboard"),
        };
        for state in container.state.iter().chain(&container.last_state) {
            let waiting = state.waiting.as_ref().map(|it| (words(&it.reason), words(&it.message)));
            let said = match (waiting, &state.terminated) {
                (Some((reason, said)), _) if reason.contains("Image") => {
                    return Err(lasting(format!(
                        "the node cannot pull {image}: {said}. Check {key} and \
                         sandbox.kubernetes.pull_secrets."
                    )));
                }
                (Some((reason, said)), _) if reason.ends_with("Error") => said,
                (_, Some(end)) => format!("status {}: {}", end.exit_code, words(&end.message)),
                _ => continue,
            };
            return Err(lasting(format!(
                "a container of {image} did not start ({said}). Check that {key} has {needs}."
            )));
        }
    }
    Ok(())
}
