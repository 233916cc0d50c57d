//! `sandbox.kubernetes`. All of it is the operator's: a file that is not trusted changes none.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::error::{Problem, shown};
use crate::keys::Kind::{Amount, List, Named, OneOf, Record, Scalar, Text};
use crate::keys::{Field, Key, key};
use crate::layer::{Draft, optional};
use crate::settings::{check_fields, choice, word};
use crate::units;
use crate::yaml::Node;

/// What `accept` must name for sandboxes to run in pods that are not cut off.
pub const OPEN_NETWORK: &str = "unenforced-network-policy";
/// Of the labels and annotations that Outboard sets itself.
const OWN_PREFIX: &str = "outboard/";
const MAX_POOL: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KubernetesConfig {
    pub context: Option<String>,
    pub namespace: Option<String>,
    /// Tells apart those who share a namespace.
    pub installation: String,
    pub helper_image: String,
    pub pull_secrets: Vec<String>,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Toleration>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub user: u32,
    /// Bytes on the node's disk, beside `sandbox.disk`.
    pub storage: u64,
    pub pool: usize,
    pub schedule_timeout: Duration,
    pub start_timeout: Duration,
    pub probe: Option<SocketAddr>,
    pub accepts_open_network: bool,
}

/// Under the names that Kubernetes gives its fields.
pub type Toleration = BTreeMap<String, String>;

impl Default for KubernetesConfig {
    fn default() -> KubernetesConfig {
        KubernetesConfig {
            context: None,
            namespace: None,
            installation: "default".to_owned(),
            helper_image: "busybox:1.37".to_owned(),
            pull_secrets: Vec::new(),
            node_selector: BTreeMap::new(),
            tolerations: Vec::new(),
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            user: 1000,
            storage: 10 << 30,
            pool: 2,
            schedule_timeout: Duration::from_secs(15),
            start_timeout: Duration::from_mins(5),
            probe: None,
            accepts_open_network: false,
        }
    }
}

fn of(draft: &mut Draft) -> &mut KubernetesConfig {
    &mut draft.config.sandbox.kubernetes
}

pub(crate) const KEYS: &[Key] = &[
    key("context", Text, "Of your kubeconfig. Default: its current one.", |l, n| {
        l.set(n, Some(n.parse(word)?), |d| &mut of(d).context)
    }),
    key("namespace", Text, "Where pods are made. Default: the context's.", |l, n| {
        l.set(n, Some(n.parse(name)?), |d| &mut of(d).namespace)
    }),
    key("installation", Text, "Labels the pods. Only its own are ever removed.", |l, n| {
        l.set(n, n.parse(name)?, |d| &mut of(d).installation)
    }),
    key("helper_image", Text, "Any image with a shell. Default: busybox:1.37.", |l, n| {
        l.set(n, n.parse(word)?, |d| &mut of(d).helper_image)
    }),
    key("pull_secrets", List(&Text), "Secrets of the namespace's, to pull images.", |l, n| {
        l.set(n, n.parse_each(word)?, |d| &mut of(d).pull_secrets)
    }),
    key("node_selector", Named(&Scalar), "The labels that a pod's node must have.", |l, n| {
        l.set(n, pairs(n)?, |d| &mut of(d).node_selector)
    }),
    key("tolerations", List(&Record(TOLERATION)), "The taints that pods tolerate.", |l, n| {
        let all = n.items().iter().map(|it| check_fields(it, TOLERATION).and_then(|()| pairs(it)));
        l.set(n, all.collect::<Result<Vec<_>, _>>()?, |d| &mut of(d).tolerations)
    }),
    key("labels", Named(&Scalar), "Added to each pod.", |l, n| {
        l.set(n, metadata(n)?, |d| &mut of(d).labels)
    }),
    key("annotations", Named(&Scalar), "Added to each pod.", |l, n| {
        l.set(n, metadata(n)?, |d| &mut of(d).annotations)
    }),
    key("user", Amount, "The user and group id in pods. Default: 1000.", |l, n| {
        l.set(n, n.parse(user)?, |d| &mut of(d).user)
    }),
    key("storage", Amount, "A pod's room on disk, beside `disk`. Default: 10g.", |l, n| {
        l.set(n, n.parse(units::room)?, |d| &mut of(d).storage)
    }),
    key("pool", Amount, "The pods of each kind that a server keeps ready. Default: 2.", |l, n| {
        l.set(n, n.parse(pool)?, |d| &mut of(d).pool)
    }),
    key("schedule_timeout", Amount, "How long no node may fit a pod. Default: 15s.", |l, n| {
        l.set(n, n.parse(units::duration)?, |d| &mut of(d).schedule_timeout)
    }),
    key("start_timeout", Amount, "How long a pod may take to start. Default: 5m.", |l, n| {
        l.set(n, n.parse(units::duration)?, |d| &mut of(d).start_timeout)
    }),
    key("probe", Text, "IP:PORT that a pod must not reach. Default: the API server.", |l, n| {
        l.set(n, optional(n, probe)?, |d| &mut of(d).probe)
    }),
    key("accept", List(&OneOf(&[OPEN_NETWORK])), "Weaknesses of the cluster's to bear.", |l, n| {
        let named: Vec<()> = n.parse_each(|text| choice(text, &[(OPEN_NETWORK, ())]))?;
        l.set(n, !named.is_empty(), |d| &mut of(d).accepts_open_network)
    }),
];

const TOLERATION: &[Field] = &[
    ("key", Text, "The taint's key."),
    ("operator", OneOf(&["Equal", "Exists"]), "Default: Equal."),
    ("value", Scalar, "The taint's value."),
    ("effect", OneOf(&["NoSchedule", "PreferNoSchedule", "NoExecute"]), "Default: any."),
];

/// It becomes a part of a URL, or of a selector.
fn name(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let fits = (1..=63).contains(&text.len()) && text.trim_matches('-') == text;
    match fits && text.chars().all(is_plain) {
        true => Ok(text.to_owned()),
        false => Err("write up to 63 lower-case letters and digits, with `-` between".to_owned()),
    }
}

fn pairs(node: &Node) -> Result<BTreeMap<String, String>, Problem> {
    let entries = node.entries()?.iter();
    entries.map(|entry| Ok((entry.name.clone(), entry.node.text()?.to_owned()))).collect()
}

/// With another role, a pod would escape the NetworkPolicy.
fn metadata(node: &Node) -> Result<BTreeMap<String, String>, Problem> {
    match node.entries()?.iter().find(|entry| entry.name.starts_with(OWN_PREFIX)) {
        Some(own) => Err(own.problem(format!("Outboard sets {} itself", shown(&own.name)))),
        None => pairs(node),
    }
}

fn user(text: &str) -> Result<u32, String> {
    let id = text.parse().ok().filter(|id| (1..=i32::MAX as u32).contains(id));
    id.ok_or_else(|| "write a number from 1 to 2147483647; a pod never runs as root".to_owned())
}

fn pool(text: &str) -> Result<usize, String> {
    let size = text.parse().ok().filter(|size| *size <= MAX_POOL);
    size.ok_or_else(|| format!("write a number from 0 to {MAX_POOL}"))
}

fn probe(text: &str) -> Result<SocketAddr, String> {
    text.parse().ok().filter(can_be_probed).ok_or_else(|| {
        "write the IP:PORT of something in the cluster, not a loopback or link-local one".to_owned()
    })
}

/// Policies do not govern loopback, and what is link-local is the cloud's and not the cluster's.
pub fn can_be_probed(address: &SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    let is_link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(is_link_local || ip.is_loopback() || ip.is_unspecified() || address.port() == 0)
}
