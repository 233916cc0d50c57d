//! The pod that is asked for. It holds nothing of a session's: no variable, no file, no credential.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::Pod;
use outboard_config::kubernetes::KubernetesConfig;
use outboard_sandbox::Limits;
use outboard_wire::launch::HOSTNAME;
use outboard_wire::pod::{POD, VOLUME};
use serde_json::{Value, json};

use crate::layout::{Kind, Part};

pub const INSTALLATION: &str = "outboard/installation";
pub const ROLE: &str = "outboard/role";
/// The container through which the guest gets in, and which then carries its stream.
pub const HELPER: &str = "helper";
pub const GUEST: &str = "/.outboard/guest";
/// Where the helper has the volume that is in memory.
const SCRATCH: &str = "/.outboard-scratch";
/// The guest is in its commands' cgroup. This is for it, and lets its watchdog act before the
/// kernel does, which on cgroup v2 would kill the whole container.
const OWN_MEMORY: u64 = 96 << 20;

/// Makes the parts of the volumes: what the kubelet made in their place would be root's. The
/// arguments are the directories.
const PREPARE: &str = r#"mkdir -p /.outboard/files "$@" && touch $FILES /.outboard/prepared || exit
trap exit TERM
sleep 2147483647 & wait"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Sandbox,
    /// It runs no command, and no policy cuts it off.
    Control,
}

/// All that a pod is made from. Two pods of one shape can stand in for each other.
#[derive(Debug, Clone, PartialEq)]
pub struct Shape {
    pub settings: KubernetesConfig,
    pub role: Role,
    pub image: String,
    pub runtime: Option<String>,
    pub limits: Limits,
    pub parts: Vec<Part>,
}

impl Shape {
    pub fn control(&self) -> Shape {
        // It runs beside the sandbox, and a quota may demand that it have these limits too.
        let (memory, cpus) = (self.limits.memory.map(|_| 0), self.limits.cpus.map(|_| 0.1));
        Shape {
            role: Role::Control,
            image: self.settings.helper_image.clone(),
            limits: Limits { memory, cpus, ..Limits::default() },
            parts: Vec::new(),
            ..self.clone()
        }
    }

    pub fn manifest(&self) -> Pod {
        let Shape { settings, limits, .. } = self;
        let role = if self.role == Role::Sandbox { "sandbox" } else { "control" };
        let mut labels = settings.labels.clone();
        labels.insert(INSTALLATION.to_owned(), settings.installation.clone());
        labels.insert(ROLE.to_owned(), role.to_owned());
        let secrets = Vec::from_iter(settings.pull_secrets.iter().map(|it| json!({ "name": it })));
        let bytes = |size: Option<u64>| size.map(|size| size.to_string());
        let disk = bytes(Some(settings.storage.saturating_add(limits.disk.unwrap_or(0))));
        let scratch = json!({ "medium": "Memory", "sizeLimit": bytes(limits.scratch()) });
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "labels": labels, "annotations": settings.annotations },
            "spec": {
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 1,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "hostname": HOSTNAME,
                // Names are resolved by the proxy.
                "dnsPolicy": "None",
                "dnsConfig": { "nameservers": ["127.0.0.1"] },
                "runtimeClassName": self.runtime,
                "imagePullSecrets": secrets,
                "nodeSelector": settings.node_selector,
                "tolerations": settings.tolerations,
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": settings.user,
                    "runAsGroup": settings.user,
                    "seccompProfile": { "type": "RuntimeDefault" },
                },
                "volumes": [
                    { "name": "files", "emptyDir": { "sizeLimit": disk } },
                    { "name": "scratch", "emptyDir": scratch },
                ],
                "initContainers": [self.helper()],
                "containers": [self.sandbox()],
            },
        });
        serde_json::from_value(pod).expect("these are a pod's fields")
    }

    fn helper(&self) -> Value {
        let files = self.parts.iter().filter(|part| part.kind == Kind::File);
        let files = Vec::from_iter(files.map(|part| format!("{VOLUME}/{}", part.path))).join(" ");
        let command = ["sh", "-c", &PREPARE.replace("$FILES", &files), HELPER].map(str::to_owned);
        let dirs = self.parts.iter().flat_map(|part| self.dirs(part));
        // Kubernetes would take `$(NAME)` for a variable.
        let dirs = dirs.map(|dir| dir.to_string_lossy().replace('$', "$$"));
        json!({
            "name": HELPER,
            "image": self.settings.helper_image,
            "command": Vec::from_iter(command.into_iter().chain(dirs)),
            // It stays, and the sandbox starts once the probe has passed.
            "restartPolicy": "Always",
            "startupProbe": {
                "exec": { "command": ["test", "-x", GUEST] },
                "periodSeconds": 1,
                "timeoutSeconds": 10,
                "failureThreshold": i32::MAX,
            },
            "resources": {
                // On a busy node, this is the share of the CPU for all that goes in and out.
                "requests": { "cpu": "50m", "memory": "16Mi" },
                "limits": { "cpu": "1", "memory": "64Mi" },
            },
            "securityContext": confinement(),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [
                { "name": "files", "mountPath": VOLUME },
                { "name": "scratch", "mountPath": SCRATCH },
            ],
        })
    }

    /// What the helper makes for a part: itself, and the points of the mounts that are on it.
    fn dirs(&self, part: &Part) -> Vec<PathBuf> {
        let place = match part.kind {
            Kind::File => return Vec::new(),
            Kind::Dir => Path::new(VOLUME).join(&part.path),
            Kind::Scratch => Path::new(SCRATCH).join(&part.path),
        };
        let dirs = self.parts.iter().filter(|it| it.kind != Kind::File);
        dirs.filter_map(|it| Some(place.join(it.target.strip_prefix(&part.target).ok()?))).collect()
    }

    fn sandbox(&self) -> Value {
        let mount = |Part { kind, path, target, read_only }: &Part| {
            let volume = if *kind == Kind::Scratch { "scratch" } else { "files" };
            let target = target.to_string_lossy();
            json!({ "name": volume, "subPath": path, "mountPath": target, "readOnly": read_only })
        };
        let whole = json!({ "name": "files", "mountPath": VOLUME });
        let Limits { memory, cpus, .. } = self.limits;
        let memory = memory.map(|it| ("memory", it.saturating_add(OWN_MEMORY).to_string()));
        let cpu = cpus.map(|it| ("cpu", format!("{}m", (it * 1000.0).ceil())));
        json!({
            "name": "sandbox",
            "image": self.image,
            "command": [GUEST, POD],
            "workingDir": "/",
            "resources": { "limits": Value::from_iter(memory.into_iter().chain(cpu)) },
            "securityContext": confinement(),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": Vec::from_iter(self.parts.iter().map(mount).chain([whole])),
        })
    }
}

fn confinement() -> Value {
    json!({
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": { "drop": ["ALL"] },
    })
}
