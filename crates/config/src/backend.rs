//! What each backend supports. Refusals, `doctor` and the manual's comparison all come from here.

use crate::{Config, SandboxConfig};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Backend {
    #[default]
    Native,
    Docker,
    Podman,
    Vm,
    Ssh,
    Kubernetes,
    Wasm,
}

#[derive(Debug)]
pub struct Declaration {
    /// The value of `sandbox.type`.
    pub name: &'static str,
    /// What stands between a command and the host.
    pub isolation: &'static str,
    /// Whether the sandbox works in a directory of this machine's. If not, files travel to it.
    pub shares_files: bool,
    /// What a config must ask for.
    pub needs: &'static [Feature],
    /// What it may ask for besides, in groups. Everything else is refused.
    supports: &'static [&'static [Feature]],
}

const LIMITS: &[Feature] = &[MEMORY, CPUS, PIDS, DISK, DISK_THROUGHPUT];
/// What comes with running Linux programs.
const COMMANDS: &[Feature] = &[SHELL, SETUP, NETWORK, SECCOMP_PROFILE];
/// What a sandbox on this machine's own kernel can have besides.
const LOCAL: &[Feature] = &[READ_ONLY_WORKSPACE, VOLUMES, CACHES, PROFILES, DESKTOP, FREEZING];

const NATIVE: Declaration = Declaration {
    name: "native",
    isolation: "namespaces, seccomp, Landlock",
    shares_files: true,
    needs: &[],
    supports: &[LIMITS, COMMANDS, LOCAL, &[IMAGE]],
};

const DOCKER: Declaration = Declaration {
    name: "docker",
    isolation: "a container, seccomp; optionally gVisor or another runtime",
    shares_files: true,
    needs: &[IMAGE],
    supports: &[LIMITS, COMMANDS, LOCAL, &[RUNTIME]],
};

const PODMAN: Declaration = Declaration {
    name: "podman",
    isolation: "a container, rootless or not, and seccomp",
    // Its API for Docker's clients ignores a request for a runtime.
    supports: &[LIMITS, COMMANDS, LOCAL],
    ..DOCKER
};

const VM: Declaration = Declaration {
    name: "vm",
    isolation: "a kernel of its own in QEMU, and there namespaces, seccomp, Landlock",
    shares_files: false,
    needs: &[IMAGE],
    supports: &[LIMITS, COMMANDS, &[READ_ONLY_WORKSPACE, PROFILES, DESKTOP, FREEZING, SAVING]],
};

const SSH: Declaration = Declaration {
    name: "ssh",
    isolation: "another machine, and there namespaces, seccomp, Landlock",
    shares_files: false,
    needs: &[HOST],
    supports: &[LIMITS, COMMANDS, &[IMAGE, READ_ONLY_WORKSPACE, CACHES, PROFILES, FREEZING]],
};

const KUBERNETES: Declaration = Declaration {
    name: "kubernetes",
    isolation: "a restricted pod, seccomp, a NetworkPolicy; optionally gVisor or Kata",
    shares_files: false,
    needs: &[IMAGE],
    supports: &[LIMITS, COMMANDS, &[RUNTIME]],
};

const WASM: Declaration = Declaration {
    name: "wasm",
    isolation: "wasmtime, in a native sandbox with no other program",
    shares_files: true,
    needs: &[],
    supports: &[LIMITS, &[READ_ONLY_WORKSPACE, VOLUMES, FREEZING]],
};

impl Backend {
    pub const ALL: &[Backend] = &[
        Backend::Native,
        Backend::Docker,
        Backend::Podman,
        Backend::Vm,
        Backend::Ssh,
        Backend::Kubernetes,
        Backend::Wasm,
    ];

    pub const fn declaration(self) -> &'static Declaration {
        match self {
            Backend::Native => &NATIVE,
            Backend::Docker => &DOCKER,
            Backend::Podman => &PODMAN,
            Backend::Vm => &VM,
            Backend::Ssh => &SSH,
            Backend::Kubernetes => &KUBERNETES,
            Backend::Wasm => &WASM,
        }
    }

    pub const fn name(self) -> &'static str {
        self.declaration().name
    }

    /// Whether the native launcher starts its sandboxes, on this machine.
    pub const fn is_native(self) -> bool {
        matches!(self, Backend::Native | Backend::Wasm)
    }

    pub fn needs(self, feature: Feature) -> bool {
        self.declaration().needs.contains(&feature)
    }

    pub fn supports(self, feature: Feature) -> bool {
        self.needs(feature) || self.declaration().supports.iter().any(|it| it.contains(&feature))
    }
}

/// Something that not every backend has.
#[derive(Debug, Clone, Copy)]
pub struct Feature {
    /// The key that asks for it, or else a few words.
    pub name: &'static str,
    asked: fn(&Config) -> bool,
}

impl PartialEq for Feature {
    fn eq(&self, other: &Feature) -> bool {
        self.name == other.name
    }
}

const fn feature(name: &'static str, asked: fn(&Config) -> bool) -> Feature {
    Feature { name, asked }
}

/// Whether `sandbox`, `setup` or any profile passes the test.
fn anywhere(config: &Config, test: fn(&SandboxConfig) -> bool) -> bool {
    config.all_rights().any(test)
}

pub const SHELL: Feature = feature("a shell", |_| false);
pub const FREEZING: Feature = feature("frozen while idle", |_| false);
pub const SAVING: Feature = feature("programs outlive a release", |_| false);
pub const IMAGE: Feature = feature("sandbox.image", |c| c.sandbox.image.is_some());
pub const RUNTIME: Feature = feature("sandbox.runtime", |c| c.sandbox.runtime.is_some());
pub const HOST: Feature = feature("sandbox.host", |c| c.sandbox.host.is_some());
pub const DESKTOP: Feature = feature("sandbox.desktop", |c| c.sandbox.desktop.is_some());
pub const SETUP: Feature = feature("sandbox.setup", |c| c.setup.is_some());
pub const NETWORK: Feature = feature("sandbox.network.allowed_hosts", |c| {
    anywhere(c, |it| !it.network.allowed_hosts.is_empty())
});
pub const MEMORY: Feature = feature("sandbox.memory", |c| c.sandbox.memory.is_some());
pub const CPUS: Feature = feature("sandbox.cpus", |c| c.sandbox.cpus.is_some());
pub const PIDS: Feature = feature("sandbox.pids", |c| c.sandbox.pids.is_some());
pub const DISK: Feature = feature("sandbox.disk", |c| c.sandbox.disk.is_some());
pub const DISK_THROUGHPUT: Feature =
    feature("sandbox.disk_throughput", |c| c.sandbox.disk_throughput.is_some());
pub const SECCOMP_PROFILE: Feature =
    feature("sandbox.security.seccomp_profile", |c| c.sandbox.seccomp_profile.is_some());
pub const READ_ONLY_WORKSPACE: Feature =
    feature("sandbox.workspace: ro", |c| c.sandbox.workspace_read_only);
pub const VOLUMES: Feature =
    feature("sandbox.volumes", |c| anywhere(c, |it| !it.volumes.is_empty()));
pub const CACHES: Feature = feature("sandbox.caches", |c| !c.sandbox.caches.is_empty());
pub const PROFILES: Feature = feature("profiles", |c| !c.profiles.is_empty());

/// In the order of the comparison's rows.
const FEATURES: &[Feature] = &[
    SHELL,
    IMAGE,
    RUNTIME,
    HOST,
    SETUP,
    NETWORK,
    MEMORY,
    CPUS,
    PIDS,
    DISK,
    DISK_THROUGHPUT,
    SECCOMP_PROFILE,
    READ_ONLY_WORKSPACE,
    VOLUMES,
    CACHES,
    PROFILES,
    DESKTOP,
    FREEZING,
    SAVING,
];

impl Config {
    /// Refuses what the chosen backend would not honour. It is for the moment before a sandbox is
    /// made: one file alone may well be incomplete.
    pub fn check_backend(&self) -> Result<(), String> {
        let backend = self.sandbox.backend;
        let name = backend.name();
        let (asked, unasked): (Vec<Feature>, Vec<Feature>) =
            FEATURES.iter().partition(|feature| (feature.asked)(self));
        let lacking: Vec<_> = asked.iter().filter(|it| !backend.supports(**it)).collect();
        if !lacking.is_empty() {
            let able = Backend::ALL.iter().filter(|it| lacking.iter().all(|f| it.supports(**f)));
            let able: Vec<_> = able.map(|it| it.name()).collect();
            let keys: Vec<_> = lacking.iter().map(|it| it.name).collect();
            let mut refusal = format!(
                "the {name} backend cannot honour {}; remove that from outboard.yaml",
                keys.join(", ")
            );
            if !able.is_empty() {
                refusal += &format!(", or set sandbox.type to {}", able.join(" or "));
            }
            return Err(refusal);
        }
        match unasked.into_iter().find(|feature| backend.needs(*feature)) {
            Some(Feature { name: key, .. }) => {
                Err(format!("the {name} backend needs {key}; add it to outboard.yaml"))
            }
            None => Ok(()),
        }
    }
}

/// A row for each feature and a column for each backend, under a row of their names.
pub fn comparison() -> Vec<Vec<&'static str>> {
    let row = |label, cell: &dyn Fn(Backend) -> &'static str| {
        std::iter::once(label).chain(Backend::ALL.iter().map(|it| cell(*it))).collect()
    };
    let mut rows = vec![row("", &Backend::name)];
    rows.extend(FEATURES.iter().map(|feature| {
        row(feature.name, &|backend| match (backend.needs(*feature), backend.supports(*feature)) {
            (true, _) => "required",
            (_, true) => "yes",
            _ => "no",
        })
    }));
    rows
}
