//! Testing, from inside each pod and before any command, that a NetworkPolicy cuts it off.
//!
//! A connection that fails shows that only if it would otherwise succeed. So the target must be
//! reached from a control pod, which the policy does not select.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use outboard_config::kubernetes::{OPEN_NETWORK, can_be_probed};
use outboard_files::parcel::{hash, hex};
use outboard_remote::{Failure, lasting};
use outboard_wire::remote::BEAT_SECONDS;
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::Cluster;
use crate::line::Line;
use crate::manifest::{ROLE, Shape};
use crate::start::{Started, start};

/// Some network plugins let a new pod run for a while before they filter it.
const LATENESS: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);
/// For how long pods are taken to have a way to the API server, once one had.
const KNOWN_FOR: Duration = Duration::from_hours(1);

/// Returns the address that the pod does not reach. What other processes can use is noted in `dir`.
pub async fn test(
    cluster: &Arc<Cluster>,
    shape: &Shape,
    pod: &mut Started,
    dir: &Path,
) -> Result<SocketAddr, Failure> {
    let (chosen, note) = (shape.settings.probe, note_of(cluster, shape, dir));
    let targets = match chosen {
        Some(chosen) => vec![chosen],
        None => {
            let all = service(&pod.env).into_iter().chain(cluster.advertised().await?);
            all.filter(can_be_probed).collect()
        }
    };
    // The API server has just said that this is still its address, and it carries the pod's answer.
    // So it cannot have moved or be down. Of another target only a control pod can tell that.
    if let Some(target) = recall(&note).filter(|it| chosen.is_none() && targets.contains(it)) {
        return await_closed(&mut pod.line, target, &cluster.namespace).await.map(|()| target);
    }
    let mut control = keep_awake(&mut pod.line, start(cluster, &shape.control())).await?;
    let compared = compare(&mut pod.line, &mut control.line, &targets, &cluster.namespace).await;
    control.claim.release().await;
    let target = compared?;
    if chosen.is_none() {
        // Without the note, the next pod has a control too.
        let write = |()| std::fs::write(note, format!("{target}\n"));
        let _ = std::fs::create_dir_all(dir).and_then(write);
    }
    Ok(target)
}

async fn await_closed(line: &mut Line, target: SocketAddr, namespace: &str) -> Result<(), Failure> {
    let began = Instant::now();
    loop {
        // A slow answer tells of the time when it was asked for.
        let is_last = began.elapsed() > LATENESS;
        if line.probe(&[target]).await?.is_none() {
            return Ok(());
        }
        if is_last {
            return Err(lasting(format!(
                "its pod is not cut off: after {LATENESS:?} it still reached {target}. The namespace \
                 {namespace} needs a deny-all NetworkPolicy for the label {ROLE}=sandbox, and the \
                 cluster a network plugin that enforces it. To let commands go around the proxy, \
                 add `{OPEN_NETWORK}` to sandbox.kubernetes.accept."
            )));
        }
        sleep(PAUSE).await;
    }
}

/// A control pod is placed as the sandbox is, so its proof holds only for that placement.
fn note_of(cluster: &Cluster, shape: &Shape, dir: &Path) -> PathBuf {
    let placement = (&shape.settings.node_selector, &shape.settings.tolerations, &shape.runtime);
    let key = format!("{} {placement:?}", cluster.url);
    dir.join(format!("probe-1-{}", &hex(&hash(key.as_bytes()))[..16]))
}

fn recall(note: &Path) -> Option<SocketAddr> {
    let age = note.metadata().ok()?.modified().ok()?.elapsed().ok()?;
    let target = std::fs::read_to_string(note).ok()?.strip_suffix('\n')?.parse().ok();
    target.filter(|it| age < KNOWN_FOR && can_be_probed(it))
}

/// Returns the target that the control reached both before and after the pod failed to.
async fn compare(
    pod: &mut Line,
    control: &mut Line,
    targets: &[SocketAddr],
    namespace: &str,
) -> Result<SocketAddr, Failure> {
    let target = keep_awake(pod, reach(control, targets)).await?;
    keep_awake(control, await_closed(pod, target, namespace)).await?;
    control.probe(&[target]).await?.map(|_| target).ok_or_else(|| unproven(&[target]))
}

async fn reach(control: &mut Line, targets: &[SocketAddr]) -> Result<SocketAddr, Failure> {
    // Other plugins let nothing through until they have learnt of a pod.
    let began = Instant::now();
    while began.elapsed() < LATENESS {
        if let Some(target) = control.probe(targets).await?.filter(|it| targets.contains(it)) {
            return Ok(target);
        }
        sleep(PAUSE).await;
    }
    Err(unproven(targets))
}

fn unproven(targets: &[SocketAddr]) -> Failure {
    let tried = Vec::from_iter(targets.iter().map(SocketAddr::to_string)).join(" or ");
    lasting(format!(
        "cannot tell whether its pod is cut off: one labelled {ROLE}=control, which should not be, \
         does not reach {tried} either. Have the NetworkPolicy select only {ROLE}=sandbox, or set \
         sandbox.kubernetes.probe to an address in the cluster that answers."
    ))
}

/// A guest that hears nothing for long ends.
async fn keep_awake<T>(
    line: &mut Line,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let mut work = Box::pin(work);
    loop {
        match timeout(Duration::from_secs(BEAT_SECONDS), &mut work).await {
            Ok(outcome) => return outcome,
            Err(_) => _ = line.probe(&[]).await?,
        }
    }
}

/// The API server's Service, which the kubelet names to every container.
fn service(env: &[(String, String)]) -> Option<SocketAddr> {
    let variable = |name: &str| Some(&env.iter().find(|it| it.0 == name)?.1);
    let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
    Some(SocketAddr::new(host.parse().ok()?, port.parse().ok()?))
}
