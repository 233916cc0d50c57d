//! Testing, from inside each pod and before any command, that a NetworkPolicy cuts it off.
//!
//! A connection that fails shows that only if it would otherwise succeed. So the target is first
//! reached from a pod that the policy does not select.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use outboard_config::kubernetes::{OPEN_NETWORK, can_be_probed};
use outboard_files::parcel::{hash, hex};
use outboard_remote::{Failure, lasting};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::Cluster;
use crate::line::Line;
use crate::manifest::{ROLE, Shape};
use crate::start::{Started, start};

/// Some network plugins let a new pod run for a while before they filter it.
const LATENESS: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);
/// For how long a target that has answered is taken to.
pub const KNOWN_FOR: Duration = Duration::from_hours(1);

pub async fn await_closed(
    line: &mut Line,
    target: SocketAddr,
    namespace: &str,
) -> Result<(), Failure> {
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

/// An address that pods reach unless they are cut off. It is noted in `dir` for other processes.
pub async fn find_target(
    cluster: &Arc<Cluster>,
    shape: &Shape,
    dir: &Path,
) -> Result<SocketAddr, Failure> {
    let chosen = shape.settings.probe;
    if cluster.is_around_us
        && let Some(target) = chosen.or_else(|| service(|name| std::env::var(name).ok()))
        && matches!(timeout(LATENESS, TcpStream::connect(target)).await, Ok(Ok(_)))
    {
        return Ok(target);
    }
    let key = format!("{} {chosen:?}", cluster.url);
    let note = dir.join(format!("probe-1-{}", &hex(&hash(key.as_bytes()))[..16]));
    if let Some(target) = recall(&note) {
        return Ok(target);
    }
    let target = try_from_a_pod(cluster, shape).await?;
    // Without the note, the next process starts such a pod again.
    let _ = std::fs::create_dir_all(dir).and_then(|()| std::fs::write(note, format!("{target}\n")));
    Ok(target)
}

fn recall(note: &Path) -> Option<SocketAddr> {
    let age = note.metadata().ok()?.modified().ok()?.elapsed().ok()?;
    let target = std::fs::read_to_string(note).ok()?.strip_suffix('\n')?.parse().ok();
    target.filter(|it| age < KNOWN_FOR && can_be_probed(it))
}

async fn try_from_a_pod(cluster: &Arc<Cluster>, shape: &Shape) -> Result<SocketAddr, Failure> {
    let advertised = cluster.advertised().await?;
    let Started { claim, mut line, env } = start(cluster, &shape.control()).await?;
    let targets = match shape.settings.probe {
        Some(chosen) => vec![chosen],
        None => {
            let variable = |name: &str| Some(env.iter().find(|it| it.0 == name)?.1.clone());
            service(variable).into_iter().chain(advertised).filter(can_be_probed).collect()
        }
    };
    // Other plugins let nothing through until they have learnt of a pod.
    let (began, mut reached) = (Instant::now(), Ok(None));
    while matches!(reached, Ok(None)) && began.elapsed() < LATENESS {
        reached = line.probe(&targets).await;
        sleep(PAUSE).await;
    }
    claim.release().await;
    reached?.filter(|it| targets.contains(it)).ok_or_else(|| {
        let tried = Vec::from_iter(targets.iter().map(SocketAddr::to_string)).join(" or ");
        lasting(format!(
            "cannot tell whether its pod is cut off: one labelled {ROLE}=control, which should not \
             be, does not reach {tried} either. Have the NetworkPolicy select only {ROLE}=sandbox, \
             or set sandbox.kubernetes.probe to an address in the cluster that answers."
        ))
    })
}

/// The API server's Service, which the kubelet names to every container.
fn service(variable: impl Fn(&str) -> Option<String>) -> Option<SocketAddr> {
    let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
    Some(SocketAddr::new(host.parse().ok()?, port.parse().ok()?)).filter(can_be_probed)
}
