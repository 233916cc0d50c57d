//! Following a pod that starts, and saying why it will not.

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use kube::ResourceExt;
use kube::api::{WatchEvent, WatchParams};
use outboard_remote::{Failure, lasting, quote};
use tokio::time::{Duration, Instant, sleep, timeout_at};

use crate::cluster::Cluster;
use crate::manifest::{HELPER, Shape};

/// Between two watches, should the API server end one at once.
const PAUSE: Duration = Duration::from_millis(200);
/// A watch from it begins with the pod as it is.
const ANY_VERSION: &str = "0";
const GONE: u16 = 410;

pub struct Progress<'a> {
    cluster: &'a Cluster,
    shape: &'a Shape,
    which: WatchParams,
    /// The last that was seen, so that not even a deletion falls between two watches.
    version: String,
    events: Option<BoxStream<'static, kube::Result<WatchEvent<Pod>>>>,
}

impl<'a> Progress<'a> {
    pub fn of(cluster: &'a Cluster, shape: &'a Shape, created: &Pod) -> Progress<'a> {
        // With bookmarks, some API servers take it for a kind of watch that their etcd cannot serve.
        let which = WatchParams::default().disable_bookmarks();
        let which = which.fields(&format!("metadata.name={}", created.name_any()));
        let version = created.resource_version().unwrap_or_else(|| ANY_VERSION.to_owned());
        Progress { cluster, shape, which, version, events: None }
    }

    /// Returns when a new status of the pod's passes the test, and fails when the pod does.
    pub async fn until(&mut self, test: fn(&PodStatus) -> bool) -> Result<(), Failure> {
        let patience = self.shape.settings.schedule_timeout;
        let (deadline, mut unplaced) = (Instant::now() + patience, None);
        loop {
            let status = match &unplaced {
                None => self.next().await?,
                Some(why) => timeout_at(deadline, self.next()).await.map_err(|_| {
                    lasting(format!(
                        "no node could take its pod within {patience:?}: {why} Check sandbox.memory, \
                         sandbox.cpus and sandbox.kubernetes.node_selector. If the cluster adds \
                         nodes, raise sandbox.kubernetes.schedule_timeout."
                    ))
                })??,
            };
            check(self.shape, &status)?;
            if test(&status) {
                return Ok(());
            }
            let mut conditions = status.conditions.into_iter().flatten();
            let refusal = conditions.find(|it| it.reason.as_deref() == Some("Unschedulable"));
            unplaced = refusal.map(|it| quote(&it.message.unwrap_or_default()));
        }
    }

    async fn next(&mut self) -> Result<PodStatus, Failure> {
        const WHAT: &str = "watch a pod";
        loop {
            let Some(events) = &mut self.events else {
                let watch = self.cluster.pods.watch(&self.which, &self.version);
                self.events = Some(self.cluster.ask(WHAT, watch).await?.boxed());
                continue;
            };
            match events.next().await {
                Some(Ok(WatchEvent::Added(pod) | WatchEvent::Modified(pod))) => {
                    self.version = pod.resource_version().unwrap_or_else(|| ANY_VERSION.to_owned());
                    return status_of(pod);
                }
                Some(Ok(WatchEvent::Deleted(_))) => return Err(deleted()),
                Some(Ok(WatchEvent::Bookmark(_))) => continue,
                Some(Ok(WatchEvent::Error(status))) if status.code == GONE => {
                    ANY_VERSION.clone_into(&mut self.version);
                }
                Some(Ok(WatchEvent::Error(status))) => {
                    return Err(self.cluster.failure(WHAT, kube::Error::Api(status)));
                }
                Some(Err(kube::Error::ReadEvents(_))) | None => {}
                Some(Err(error)) => return Err(self.cluster.failure(WHAT, error)),
            }
            self.events = None;
            sleep(PAUSE).await;
        }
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
