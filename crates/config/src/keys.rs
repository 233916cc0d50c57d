//! Every key of `outboard.yaml`: its description, its shape, and what it does.

use crate::layer::{Layer, Outcome, optional};
use crate::yaml::Node;
use crate::{Backend, settings, units};

#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub about: &'static str,
    pub shape: Shape,
}

type Apply = fn(&mut Layer, &Node) -> Outcome;

#[derive(Clone, Copy)]
pub enum Shape {
    Section(&'static [Key]),
    Value(Kind, Apply),
}

/// What an editor should accept.
#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    /// A number, or text with a unit.
    Amount,
    Switch,
    Scalar,
    OneOf(&'static [&'static str]),
    List(&'static Kind),
    /// Under names that the user chooses.
    Named(&'static Kind),
    Record(&'static [Field]),
    Keys(&'static [Key]),
    Either(&'static Kind, &'static Kind),
    /// Someone else's format.
    Any,
}

pub type Field = (&'static str, Kind, &'static str);

use Kind::{Amount, Either, Keys, List, Named, OneOf, Record, Scalar, Switch, Text};

pub const fn key(name: &'static str, kind: Kind, about: &'static str, apply: Apply) -> Key {
    Key { name, about, shape: Shape::Value(kind, apply) }
}

const fn section(name: &'static str, about: &'static str, keys: &'static [Key]) -> Key {
    Key { name, about, shape: Shape::Section(keys) }
}

pub const ROOT: &[Key] = &[
    key("model", Text, "anthropic/ID, openai/ID or scripted/FILE.", settings::model),
    key(
        "models",
        List(&Text),
        "The other models that may be chosen. A final `*` stands for any ending.",
        settings::models,
    ),
    section("sandbox", "Where commands run, and with what.", SANDBOX),
    key(
        "profiles",
        Named(&Keys(PROFILE)),
        "Variations of `sandbox` for the commands that `permissions.profile` names.",
        settings::profiles,
    ),
    section("permissions", "Rules on tool calls: deny, then ask, then allow.", PERMISSIONS),
    key(
        "secrets",
        Named(&Record(SECRET)),
        "Variables that are placeholders inside, and real only in requests to their hosts.",
        settings::secrets,
    ),
    section("memory", "What agents may do with shared memory and skills.", MEMORY),
    section("limits", "A session's budgets and rates.", LIMITS),
    key(
        "prices",
        Named(&Record(PRICE)),
        "Dollars for a million tokens, by model.",
        settings::prices,
    ),
    section("proxy", "How Outboard reaches the outside.", PROXY),
    // Shorter destroys the record and longer keeps data, so neither counts as narrowing.
    key("retention", Amount, "How long sessions are kept: 90d. Default: for ever.", |l, n| {
        l.set(n, optional(n, units::period)?, |d| &mut d.config.retention)
    }),
    key("code_mode", Switch, "Offer `code_execution`. Default: if there are functions.", |l, n| {
        let value = Some(n.parse(units::switch)?);
        l.set_if(
            n,
            value,
            |d| &mut d.config.code_mode,
            |new, old| new == old || *new == Some(false),
        )
    }),
    key("mcp", Named(&Record(settings::MCP_SERVER)), "MCP servers, by name.", settings::mcp),
    key(
        "functions",
        Named(&Record(settings::FUNCTIONS)),
        "HTTP services and WASI modules whose calls are functions, by name.",
        settings::functions,
    ),
];

const BACKENDS: [&str; Backend::ALL.len()] = {
    let (mut names, mut index) = ([""; Backend::ALL.len()], 0);
    while index < names.len() {
        names[index] = Backend::ALL[index].name();
        index += 1;
    }
    names
};

const SANDBOX: &[Key] = &[
    key("type", OneOf(&BACKENDS), "The backend.", |l, n| {
        l.draft.names_backend |= l.trusted;
        l.set(n, n.parse(settings::backend)?, |d| &mut d.config.sandbox.backend)
    }),
    key("image", Text, "An OCI image: node:20-alpine. Default: the host's tools.", |l, n| {
        l.set(n, optional(n, settings::word)?, |d| &mut d.config.sandbox.image)
    }),
    key("runtime", Text, "An OCI runtime of Docker's, or a cluster's RuntimeClass.", |l, n| {
        l.set(n, optional(n, settings::word)?, |d| &mut d.config.sandbox.runtime)
    }),
    key("host", Text, "Where the ssh backend runs: a name that `ssh` takes.", |l, n| {
        l.set(n, optional(n, settings::ssh_host)?, |d| &mut d.config.sandbox.host)
    }),
    section("kubernetes", "Where the kubernetes backend makes its pods.", crate::kubernetes::KEYS),
    key("read_only", Switch, "The root file system is read-only. Only true.", |_, n| {
        settings::only(n, true, "a writable root file system")
    }),
    key("memory", Amount, "The most memory: 512m, 2g.", |l, n| {
        l.limit(n, units::room, |d| &mut d.config.sandbox.memory)
    }),
    key("cpus", Amount, "The most CPU time, in cores: 0.5.", |l, n| {
        l.limit(n, units::cpus, |d| &mut d.config.sandbox.cpus)
    }),
    key("pids", Amount, "The most processes and threads.", |l, n| {
        l.limit(n, units::count, |d| &mut d.config.sandbox.pids)
    }),
    key("disk", Amount, "Room for workspace writes and /tmp together: 2g.", |l, n| {
        l.limit(n, units::room, |d| &mut d.config.sandbox.disk)
    }),
    key("disk_throughput", Amount, "The most bytes a second to or from disk: 50m.", |l, n| {
        l.limit(n, units::throughput, |d| &mut d.config.sandbox.disk_throughput)
    }),
    TIMEOUT,
    key("max_parallel", Amount, "Commands at once; more wait their turn. Default: 10.", |l, n| {
        l.lower(n, settings::parallelism, |d| &mut d.config.sandbox.max_parallel)
    }),
    key("idle", Amount, "An unused sandbox is released after this. Default: 5m.", |l, n| {
        l.lower(n, units::duration, |d| &mut d.config.sandbox.idle)
    }),
    key("timezone", Text, "Such as Europe/Berlin. Default: the host's.", settings::timezone),
    ENV,
    key(
        "hide",
        List(&Text),
        "Untracked files kept from the agent, besides .env, .env.local and .env.*.local.",
        settings::hide,
    ),
    key(
        "ignored_limit",
        Amount,
        "Git-ignored files past this size are left out; 0 leaves all out. Default: 10g; for ssh, 0.",
        settings::ignored_limit,
    ),
    key("workspace", OneOf(&["rw", "ro"]), "Whether the project is writable.", settings::workspace),
    VOLUMES,
    key(
        "caches",
        List(&OneOf(&["npm", "pip", "cargo"])),
        "Download caches that outlive sandboxes.",
        settings::caches,
    ),
    key("cache_expiry", Amount, "An unused cache is removed after this. Default: 30d.", |l, n| {
        l.lower(n, units::period, |d| &mut d.config.sandbox.cache_expiry)
    }),
    NETWORK,
    section("security", "What the kernel lets commands do.", SECURITY),
    key(
        "setup",
        Either(&List(&Text), &Keys(SETUP)),
        "Commands that run once, such as `npm ci`. The result is cached.",
        settings::setup,
    ),
    key("accel", OneOf(&["kvm", "emulated"]), "How the vm backend runs. Default: kvm.", |l, n| {
        l.set(n, n.parse(settings::accel)?, |d| &mut d.config.sandbox.accel)
    }),
    key(
        "desktop",
        Either(&Switch, &Text),
        "A desktop and the computer tool: true, or the screen's size, as in 1920x1080.",
        |l, n| l.set(n, n.parse(crate::desktop::size)?, |d| &mut d.config.sandbox.desktop),
    ),
];

const TIMEOUT: Key =
    key("timeout", Amount, "The most one command may take: 300, 5m.", settings::timeout);

const ENV: Key =
    key("env", Either(&Named(&Scalar), &List(&Text)), "Variables for commands.", settings::env);

const VOLUMES: Key =
    key("volumes", List(&Text), "Host paths inside: HOST:INSIDE:ro or :rw.", settings::volumes);

const NETWORK: Key = section(
    "network",
    "What commands and WebFetch may reach.",
    &[
        key(
            "allowed_hosts",
            List(&Either(&Text, &Record(HOST_RULE))),
            "github.com, *.example.com, localhost:8080. None or empty: no network.",
            settings::allowed_hosts,
        ),
        key("blocked_ports", List(&Amount), "Refused on every host.", settings::blocked_ports),
        key("package_hosts", Switch, "Allow your npm, pip and cargo registries.", |l, n| {
            l.lower(n, units::switch, |d| &mut d.package_hosts)
        }),
        key("throughput", Amount, "The most bytes a second: 10m.", |l, n| {
            l.limit(n, units::throughput, |d| &mut d.config.sandbox.network_throughput)
        }),
    ],
);

pub const HOST_RULE: &[Field] = &[
    ("host", Text, "The host, with an optional port."),
    ("methods", List(&Text), "Only these methods: [GET, HEAD]."),
    ("paths", List(&Text), "Only these paths; * stays within a segment and ** does not."),
];

const SECURITY: &[Key] = &[
    key("no_new_privileges", Switch, "Setuid programs gain nothing. Only true.", |_, n| {
        settings::only(n, true, "a way to gain privileges")
    }),
    key("drop_capabilities", List(&OneOf(&["ALL"])), "Only ALL.", settings::drop_capabilities),
    key("seccomp_profile", Text, "A seccomp profile in Docker's format.", |l, n| {
        let path = l.pinned_file(n)?;
        l.set(n, Some(path), |d| &mut d.config.sandbox.seccomp_profile)
    }),
];

const SECRETS: Key =
    key("secrets", List(&Text), "Secrets that only the profiles that name them get.", |l, n| {
        let names: Vec<String> = n.parse_each(settings::variable)?;
        l.draft.config.sandbox.secrets.extend(names);
        Ok(())
    });

pub const PROFILE: &[Key] = &[NETWORK, ENV, TIMEOUT, VOLUMES, SECRETS];

/// `settings::setup` reads the first two itself.
pub const SETUP: &[Key] = &[
    key("commands", List(&Text), "Run in order, at the project's top.", |_, _| Ok(())),
    key("inputs", List(&Text), "Further files whose change runs them again.", |_, _| Ok(())),
    NETWORK,
    ENV,
    TIMEOUT,
    VOLUMES,
    SECRETS,
];

const PERMISSIONS: &[Key] = &[
    key("deny", List(&Text), "Calls that never run: Bash(rm -rf:*).", settings::deny),
    key("ask", List(&Text), "Calls that wait for a person.", settings::ask),
    key("allow", List(&Text), "Calls that run where `default` is not allow.", settings::allow),
    key("profile", Named(&Text), "From a rule to a profile's name.", settings::profile_rules),
    key(
        "default",
        OneOf(&["allow", "ask", "deny"]),
        "For calls that no rule names. Default: allow.",
        settings::default,
    ),
];

pub const SECRET: &[Field] = &[
    ("from_env", Text, "The variable of Outboard's own environment that holds the value."),
    ("from_file", Text, "The file that holds the value."),
    ("hosts", List(&Text), "The only hosts that are sent the real value."),
];

const ACCESS: Kind = OneOf(&["rw", "review", "ro", "off"]);

const MEMORY: &[Key] = &[
    key("project", ACCESS, "/mnt/memory/project. Default: rw.", |l, n| {
        l.lower(n, settings::access, |d| &mut d.config.memory.project)
    }),
    key("team", ACCESS, "/mnt/memory/team. Default: rw.", |l, n| {
        l.lower(n, settings::access, |d| &mut d.config.memory.team)
    }),
    key("user", ACCESS, "/mnt/memory/user. Default: rw.", |l, n| {
        l.lower(n, settings::access, |d| &mut d.config.memory.user)
    }),
    key("skills", ACCESS, "/mnt/skills. Default: rw.", |l, n| {
        l.lower(n, settings::access, |d| &mut d.config.memory.skills)
    }),
    // A name chooses whose notes are read, so only a trusted file gives one.
    key("project_name", Text, "Whose project memory. Default: the origin's address.", |l, n| {
        l.set(n, Some(n.parse(settings::store_name)?), |d| &mut d.config.memory.project_name)
    }),
    key("team_name", Text, "Whose team memory and skills. Default: default.", |l, n| {
        l.set(n, Some(n.parse(settings::store_name)?), |d| &mut d.config.memory.team_name)
    }),
];

const LIMITS: &[Key] = &[
    key("turns", Amount, "The most model turns.", |l, n| {
        l.limit(n, units::count, |d| &mut d.config.limits.turns)
    }),
    key("tokens", Amount, "The most tokens: 2M.", |l, n| {
        l.limit(n, units::count, |d| &mut d.config.limits.tokens)
    }),
    key("time", Amount, "The most time: 1h30m.", |l, n| {
        l.limit(n, units::duration, |d| &mut d.config.limits.time)
    }),
    key("cost", Amount, "The most dollars, by `prices`: $5.", |l, n| {
        l.limit(n, units::money, |d| &mut d.config.limits.cost)
    }),
    key(
        "rate",
        Named(&Text),
        "From a tool, a function or a host to a rate: 30/min.",
        settings::rates,
    ),
    section("script", "What one script may use, in code mode.", SCRIPT),
];

const SCRIPT: &[Key] = &[
    key("time", Amount, "The most computing, without waits for calls. Default: 30s.", |l, n| {
        let millis = |text: &str| units::duration(text).map(|time| time.as_millis() as u64);
        l.lower(n, millis, |d| &mut d.config.limits.script.time_ms)
    }),
    key("memory", Amount, "The most memory. Default: 256m.", |l, n| {
        l.lower(n, units::room, |d| &mut d.config.limits.script.memory)
    }),
    key("output", Amount, "The most that it prints, up to 8m. Default: 1m.", |l, n| {
        // It must fit into one event of the log, however it is escaped.
        let size = |text: &str| match units::size(text)? {
            bytes if bytes <= 8 << 20 => Ok(bytes),
            _ => {
                Err(format!("{text} is too much; the most is 8m, and Write can put more in a file"))
            }
        };
        l.lower(n, size, |d| &mut d.config.limits.script.output)
    }),
    key("calls", Amount, "The most calls. Default: 10000.", |l, n| {
        l.lower(n, units::count, |d| &mut d.config.limits.script.calls)
    }),
];

pub const PRICE: &[Field] = &[
    ("input", Amount, "Tokens sent."),
    ("output", Amount, "Tokens received."),
    ("cache_read", Amount, "Tokens read from the prompt cache. Default: as input."),
    ("cache_write", Amount, "Tokens written to the prompt cache. Default: as input."),
];

const PROXY: &[Key] = &[
    key("upstream", Text, "A proxy to go through, or none. Default: HTTPS_PROXY.", |l, n| {
        l.set(n, optional(n, settings::proxy_url)?, |d| &mut d.config.proxy.upstream)
    }),
    key("no_upstream", List(&Text), "Hosts reached directly. Default: NO_PROXY.", |l, n| {
        l.set(n, n.parse_each(settings::word)?, |d| &mut d.config.proxy.no_upstream)
    }),
    key("extra_ca_files", List(&Text), "PEM files of further authorities to trust.", |l, n| {
        let files = n.items().iter().map(|item| l.pinned_file(item)).collect::<Result<_, _>>()?;
        l.set(n, files, |d| &mut d.config.proxy.extra_ca_files)
    }),
];

/// The full name of the key called `name`, for one that was put in the wrong section.
pub fn home_of(name: &str) -> Option<String> {
    fn search(keys: &[Key], name: &str) -> Option<String> {
        keys.iter().find_map(|key| match key.shape {
            _ if key.name == name => Some(name.to_owned()),
            Shape::Section(keys) => Some(format!("{}.{}", key.name, search(keys, name)?)),
            Shape::Value(..) => None,
        })
    }
    search(ROOT, name)
}
