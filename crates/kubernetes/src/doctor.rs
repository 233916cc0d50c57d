//! What `outboard doctor` says of the cluster.

use std::time::Instant;

use outboard_config::kubernetes::OPEN_NETWORK;
use outboard_remote::Failure;
use outboard_sandbox::LaunchError;
use outboard_sandbox::doctor::Finding;

use crate::manifest::Shape;
use crate::site::{Ready, Site};
use crate::start::named;

pub async fn examine(site: &Site, shape: &Shape) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Err(failure) = look(site, shape, &mut findings).await {
        let detail = LaunchError::from(failure).detail;
        findings.push(Finding { name: "kubernetes", ok: false, detail });
    }
    findings
}

async fn look(site: &Site, shape: &Shape, findings: &mut Vec<Finding>) -> Result<(), Failure> {
    let mut found = |name, detail| findings.push(Finding { name, ok: true, detail });
    let cluster = site.cluster().await?;
    let version = cluster.ask("learn its version", cluster.client.apiserver_version()).await?;
    let (version, namespace) = (outboard_remote::quote(&version.git_version), &cluster.namespace);
    found("cluster", format!("Kubernetes {version} at {}, namespace {namespace}", cluster.url));

    // Reading the namespace's labels would take a right outside it. Neither pod is made.
    let mut pod = named(shape);
    cluster.create(&pod, true).await?;
    let contexts = pod.spec.iter_mut().filter_map(|spec| spec.security_context.as_mut());
    contexts.for_each(|context| context.seccomp_profile = None);
    let standard = match cluster.create(&pod, true).await {
        Err(Failure::Launch(_)) => "the namespace enforces the restricted standard".to_owned(),
        Err(failure) => return Err(failure),
        Ok(_) => format!(
            "the pods meet the restricted standard, but the namespace does not enforce it: \
             kubectl label namespace {namespace} pod-security.kubernetes.io/enforce=restricted"
        ),
    };
    found("pod security", standard);

    site.sweep().await?;
    let began = Instant::now();
    let Ready { pod, target } = site.make(shape).await?;
    found("pod", format!("one of {} started in {:.1?}", shape.image, began.elapsed()));
    let network = match target {
        Some(target) => format!("it does not reach {target}, which other pods do"),
        None => format!("not tested: sandbox.kubernetes.accept has {OPEN_NETWORK}"),
    };
    found("pod network", network);
    cluster.delete(&pod.claim.name).await
}
