//! The configuration as the rest of Outboard sees it: layered, checked, defaults filled in.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use outboard_core::memory::Access;
use outboard_policy::net::{HostPattern, NetworkPolicy};
pub use outboard_policy::price::Price;
use outboard_policy::rate::Rate;
use outboard_policy::rules::Permissions;

use crate::kubernetes::KubernetesConfig;
use crate::{Backend, ServerConfig};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Config {
    pub model: Option<String>,
    /// The others that may be chosen. A final `*` stands for any ending.
    pub models: Option<Vec<String>>,
    pub sandbox: SandboxConfig,
    /// Each is already laid over `sandbox`.
    pub profiles: BTreeMap<String, SandboxConfig>,
    pub setup: Option<Setup>,
    pub permissions: Permissions,
    /// Every secret, by the name of its variable inside. [`SandboxConfig::secrets`] says who has it.
    pub secrets: BTreeMap<String, SecretConfig>,
    pub limits: Limits,
    /// `None`: on where there are functions.
    pub code_mode: Option<bool>,
    /// The sources of functions: `mcp`, `functions` and a trusted `.mcp.json`.
    pub servers: BTreeMap<String, ServerConfig>,
    /// About `.mcp.json`, for the commands that would start its servers.
    pub server_warnings: Vec<String>,
    pub memory: MemoryConfig,
    /// By model name.
    pub prices: BTreeMap<String, Price>,
    pub proxy: ProxyConfig,
    /// How long a session is kept after its last event.
    pub retention: Option<Duration>,
}

impl Config {
    /// Those of `sandbox`, of each profile and of `setup`.
    pub fn all_rights(&self) -> impl Iterator<Item = &SandboxConfig> + Clone {
        let setup = self.setup.iter().map(|setup| &setup.rights);
        self.profiles.values().chain(setup).chain([&self.sandbox])
    }

    pub fn all_rights_mut(&mut self) -> impl Iterator<Item = &mut SandboxConfig> {
        let setup = self.setup.iter_mut().map(|setup| &mut setup.rights);
        self.profiles.values_mut().chain(setup).chain([&mut self.sandbox])
    }

    /// Whether someone who is bound by this config may choose a model. With no `models` that is
    /// `model` alone, or with neither any provider's; a script is a file of this machine's.
    pub fn check_model(&self, name: &str) -> Result<(), String> {
        let allowed: Vec<&str> = match (&self.model, &self.models) {
            (None, None) => vec!["anthropic/*", "openai/*"],
            (own, others) => own.iter().chain(others.iter().flatten()).map(|it| &**it).collect(),
        };
        let fits = |it: &&str| it.strip_suffix('*').map_or(*it == name, |it| name.starts_with(it));
        if allowed.iter().any(fits) {
            return Ok(());
        }
        let (name, allowed) = (crate::error::shown(name), allowed.join(", "));
        Err(format!("the model {name} is not allowed; choose among: {allowed}"))
    }

    pub fn has_functions(&self) -> bool {
        !self.servers.is_empty()
    }

    /// The price of `provider/ID`, listed under that name or under the bare ID.
    pub fn price(&self, model: &str) -> Option<&Price> {
        self.prices.get(model).or_else(|| self.prices.get(model.split_once('/')?.1))
    }
}

/// Commands that prepare a project's sandboxes, once.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Setup {
    pub commands: Vec<String>,
    /// In `.gitignore` syntax: further files on which the result depends.
    pub inputs: Vec<String>,
    /// Laid over `sandbox`, like a profile.
    pub rights: SandboxConfig,
}

/// A limit that is `None` was not asked for. Sizes are in bytes, throughputs in bytes a second.
#[derive(Debug, Clone, PartialEq)]
pub struct SandboxConfig {
    /// The name of the profile that this is, if it is one.
    pub profile: Option<String>,
    pub backend: Backend,
    pub image: Option<String>,
    /// The name under which a container engine knows an OCI runtime.
    pub runtime: Option<String>,
    /// Only the vm backend heeds it.
    pub accel: Accel,
    /// The destination for `ssh`.
    pub host: Option<String>,
    /// Only the kubernetes backend heeds it.
    pub kubernetes: Box<KubernetesConfig>,
    /// The size of the desktop's screen, if there is one.
    pub desktop: Option<outboard_core::computer::Size>,
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u64>,
    pub disk: Option<u64>,
    pub disk_throughput: Option<u64>,
    /// The most that one command may take.
    pub timeout: Option<Duration>,
    pub max_parallel: usize,
    pub idle: Duration,
    /// A name that the host's time zone database holds. `None` is the host's own zone.
    pub timezone: Option<String>,
    pub env: BTreeMap<String, String>,
    pub hide: Vec<String>,
    /// Git-ignored files past this size are left out; 0 leaves them all out.
    pub ignored_limit: u64,
    /// Whether they also go to a backend that does not share this machine's files.
    pub sends_ignored: bool,
    pub workspace_read_only: bool,
    pub volumes: Vec<Volume>,
    pub caches: BTreeSet<Cache>,
    pub cache_expiry: Duration,
    /// With the package registries' hosts, if `package_hosts` is on.
    pub network: NetworkPolicy,
    pub network_throughput: Option<u64>,
    /// Points npm, pip and cargo at the user's registries, without credentials. `env` wins over it.
    pub registry_env: BTreeMap<String, String>,
    /// A `config.toml` that points cargo at the user's mirror of crates.io, as no variable can.
    pub cargo_config: Option<String>,
    pub seccomp_profile: Option<PathBuf>,
    /// The keys of [`Config::secrets`] that commands get: those that no profile names, and, in a
    /// profile, those that it names.
    pub secrets: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Accel {
    Kvm,
    Emulated,
}

impl SandboxConfig {
    /// How many bytes of the user's ignored files its sandboxes get.
    pub fn ignored_bytes(&self) -> u64 {
        let is_wanted = self.sends_ignored || self.backend.declaration().shares_files;
        if is_wanted { self.ignored_limit } else { 0 }
    }

    /// The same rights in a native sandbox with the host's tools.
    pub fn on_this_host(self) -> SandboxConfig {
        SandboxConfig {
            backend: Backend::Native,
            image: None,
            runtime: None,
            host: None,
            desktop: None,
            ..self
        }
    }

    /// The path inside, and the text, of [`Self::cargo_config`]. Cargo looks in each directory above
    /// the one that it runs in, so this wins over its home and loses to the project.
    pub fn registry_file(&self) -> Option<(String, String)> {
        Some(("/.cargo/config.toml".to_owned(), self.cargo_config.clone()?))
    }
}

impl Default for SandboxConfig {
    fn default() -> SandboxConfig {
        SandboxConfig {
            profile: None,
            backend: Backend::Native,
            image: None,
            runtime: None,
            accel: Accel::Kvm,
            host: None,
            kubernetes: Box::default(),
            desktop: None,
            memory: None,
            cpus: None,
            pids: None,
            disk: None,
            disk_throughput: None,
            timeout: None,
            max_parallel: 10,
            idle: Duration::from_mins(5),
            timezone: None,
            env: BTreeMap::new(),
            hide: [".env", ".env.local", ".env.*.local"].map(str::to_owned).into(),
            ignored_limit: 10 << 30,
            sends_ignored: false,
            workspace_read_only: false,
            volumes: Vec::new(),
            caches: BTreeSet::new(),
            cache_expiry: Duration::from_hours(30 * 24),
            network: NetworkPolicy::default(),
            network_throughput: None,
            registry_env: BTreeMap::new(),
            cargo_config: None,
            seccomp_profile: None,
            secrets: BTreeSet::new(),
        }
    }
}

/// A host path that is also seen inside the sandbox. Both paths are absolute.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Volume {
    pub host: PathBuf,
    pub inside: String,
    pub writable: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cache {
    Npm,
    Pip,
    Cargo,
}

impl Cache {
    pub const ALL: [Cache; 3] = [Cache::Npm, Cache::Pip, Cache::Cargo];

    pub fn name(self) -> &'static str {
        match self {
            Cache::Npm => "npm",
            Cache::Pip => "pip",
            Cache::Cargo => "cargo",
        }
    }
}

/// Where a secret's value is found and where it may be sent.
#[derive(Debug, Clone, PartialEq)]
pub struct SecretConfig {
    pub source: SecretSource,
    pub hosts: Vec<HostPattern>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SecretSource {
    Env(String),
    File(PathBuf),
    /// From a server's vault. No file can say this.
    Given(SecretValue),
}

#[derive(Clone, PartialEq, Eq)]
pub struct SecretValue(pub String);

impl std::fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SecretValue")
    }
}

/// A session's budgets and rates.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Limits {
    pub turns: Option<u64>,
    pub tokens: Option<u64>,
    pub time: Option<Duration>,
    /// In millionths of a dollar.
    pub cost: Option<u64>,
    pub script: outboard_core::script::Limits,
    pub tool_rates: BTreeMap<String, Rate>,
    /// Every rate whose pattern matches a host applies to it.
    pub host_rates: Vec<(HostPattern, Rate)>,
}

/// What agents may do with each store of shared memory, and which stores those are.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MemoryConfig {
    pub project: Access,
    pub team: Access,
    pub user: Access,
    pub skills: Access,
    /// `None`: where the repository was cloned from.
    pub project_name: Option<String>,
    pub team_name: Option<String>,
}

/// How Outboard's own proxy reaches the outside.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ProxyConfig {
    pub upstream: Option<String>,
    pub no_upstream: Vec<String>,
    pub extra_ca_files: Vec<PathBuf>,
}

/// What the command line says. It overrides every file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Flags {
    pub config: Option<PathBuf>,
    pub model: Option<String>,
    pub sandbox: Option<String>,
    pub allow_hosts: Vec<String>,
}
