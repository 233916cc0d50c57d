//! Of the user's settings, those that choose the backend. The rest would lend a trial their real
//! files, hosts and secrets.

use outboard_config::kubernetes::KubernetesConfig;
use outboard_config::{Accel, Backend, SandboxConfig};
use serde_json::{Value, json};

/// As the keys of `sandbox`.
pub fn settings(of: &SandboxConfig) -> Value {
    let accel = (of.backend == Backend::Vm).then_some(match of.accel {
        Accel::Kvm => "kvm",
        Accel::Emulated => "emulated",
    });
    without_nulls(json!({
        "type": of.backend.name(),
        "image": of.image,
        "runtime": of.runtime,
        "host": of.host,
        "accel": accel,
        "kubernetes": (of.backend == Backend::Kubernetes).then(|| cluster(&of.kubernetes)),
    }))
}

fn cluster(of: &KubernetesConfig) -> Value {
    without_nulls(json!({
        "context": of.context,
        "namespace": of.namespace,
        "installation": of.installation,
        "helper_image": of.helper_image,
        "pull_secrets": of.pull_secrets,
        "node_selector": of.node_selector,
        "tolerations": of.tolerations,
        "labels": of.labels,
        "annotations": of.annotations,
        "user": of.user,
        "storage": of.storage,
        "schedule_timeout": of.schedule_timeout.as_secs().max(1),
        "start_timeout": of.start_timeout.as_secs().max(1),
        "probe": of.probe,
        "accept": of.accepts_open_network.then_some(["unenforced-network-policy"]),
    }))
}

fn without_nulls(mut keys: Value) -> Value {
    if let Some(keys) = keys.as_object_mut() {
        keys.retain(|_, value| !value.is_null());
    }
    keys
}
