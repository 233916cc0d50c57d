//! The cluster of `.ci/kubernetes`, and an account there with no more rights than the manual asks for.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use crate::support::*;

pub const IMAGE: &str = "localhost/busybox:test";
/// Where the API server listens, beside its Service.
pub const API_SERVER: (&str, u16) = ("10.88.0.1", 6443);

pub fn dir() -> PathBuf {
    let how = "this needs a test cluster: run it under `.ci/kubernetes run DIR`";
    std::env::var_os("K8S_TEST_CLUSTER").expect(how).into()
}

/// As the cluster's admin. The arguments are separated by spaces.
#[track_caller]
pub fn kubectl(arguments: &str, input: &str) -> String {
    let mut command = Command::new(dir().join("bin/kubectl"));
    command.env("KUBECONFIG", dir().join("kubeconfig")).args(arguments.split_whitespace());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Like `eventually`, for a question that takes the cluster some work.
#[track_caller]
pub fn in_time<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    eventually(what, || {
        probe().or_else(|| {
            std::thread::sleep(Duration::from_millis(500));
            None
        })
    })
}

/// One installation of Outboard, in a namespace that is set up by the manual's own text.
pub struct Installation {
    pub namespace: String,
    pub name: String,
    token: String,
}

impl Installation {
    /// In the namespace that most tests share.
    pub fn shared() -> Installation {
        static FIRST: OnceLock<Installation> = OnceLock::new();
        let Installation { namespace, token, .. } = FIRST.get_or_init(Installation::apart);
        Installation { namespace: namespace.clone(), name: unique(), token: token.clone() }
    }

    pub fn apart() -> Installation {
        let namespace = unique();
        kubectl("create -f -", &samples(&namespace)[1]);
        let of_it = |words: &str| kubectl(&format!("-n {namespace} {words}"), "");
        in_time("the namespace's default account", || {
            Some(()).filter(|()| of_it("get serviceaccounts -o name").contains("/default"))
        });
        let token = of_it("create token outboard --duration 24h").trim().to_owned();
        Installation { namespace, name: unique(), token }
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        kubectl(&format!("-n {} {arguments}", self.namespace), "")
    }

    /// `more` goes under `kubernetes`.
    pub fn section(&self, more: &str) -> String {
        let image = if more.contains("helper_image") {
            ""
        } else {
            "helper_image: localhost/busybox:test,"
        };
        format!("kubernetes: {{ installation: {}, {image} {more} }}", self.name)
    }

    /// A world that has never seen the cluster.
    pub fn stranger(&self) -> World {
        let cluster = json!({
            "server": "https://127.0.0.1:6443",
            "certificate-authority": dir().join("pki/ca.crt"),
        });
        let context = json!({ "cluster": "test", "user": "test", "namespace": self.namespace });
        let kubeconfig = json!({
            "current-context": "test",
            "contexts": [{ "name": "test", "context": context }],
            "clusters": [{ "name": "test", "cluster": cluster }],
            "users": [{ "name": "test", "user": { "token": self.token } }],
        });
        World::new().file("../home/.kube/config", kubeconfig.to_string())
    }

    /// One that knows what pods can reach, and so is spared a pod.
    pub fn new_world(&self) -> World {
        static NOTE: OnceLock<(String, String)> = OnceLock::new();
        let (name, text) = NOTE.get_or_init(|| {
            let first = Installation::shared();
            let world = first.stranger().config(&first.config("", ""));
            world.run(&["exec", "--", "true"]).ok();
            let name = world.shell("ls ../state/kubernetes").ok().out();
            let name = format!("../state/kubernetes/{}", name.trim());
            let text = world.read(&name);
            (name, text)
        });
        self.stranger().file(name, text)
    }

    /// `keys` go under `sandbox`, and `more` under `kubernetes`.
    pub fn config(&self, keys: &str, more: &str) -> String {
        let image =
            if keys.contains("image:") { String::new() } else { format!("image: {IMAGE},") };
        format!("sandbox: {{ type: kubernetes, {image} {}, {keys} }}", self.section(more))
    }

    pub fn configured(&self, keys: &str, more: &str) -> World {
        self.new_world().config(&self.config(keys, more))
    }

    pub fn pods(&self) -> Vec<Value> {
        let listed =
            self.kubectl(&format!("get pods -o json -l outboard/installation={}", self.name));
        serde_json::from_str::<Value>(&listed).unwrap()["items"].as_array().unwrap().clone()
    }

    /// The names of those that are in one of these phases.
    pub fn pods_in(&self, phases: &[&str]) -> Vec<String> {
        let pods = self.pods().into_iter();
        let pods = pods.filter(|pod| phases.iter().any(|it| pod["status"]["phase"] == *it));
        pods.map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    }

    pub fn delete_pods(&self) {
        self.kubectl(&format!("delete pods --wait=false -l outboard/installation={}", self.name));
    }

    /// The addresses of its pods that have been running for long enough to have been tested.
    pub fn settled(&self, count: usize) -> Vec<String> {
        let running = || {
            let pods = self.pods().into_iter().filter(|pod| pod["status"]["phase"] == "Running");
            let pods = pods.filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
            Vec::from_iter(pods.map(|pod| pod["status"]["podIP"].as_str().unwrap().to_owned()))
        };
        in_time("the pods to run", || {
            let before = Some(running()).filter(|all| all.len() == count)?;
            std::thread::sleep(Duration::from_secs(1));
            Some(running()).filter(|after| *after == before)
        })
    }
}

/// The manual's config and its objects, for another namespace.
pub fn samples(namespace: &str) -> [String; 2] {
    let manual = include_str!("../../../../docs/kubernetes.md");
    ["```yaml\n", "```yaml title=sandboxes.yaml\n"].map(|fence| {
        let (_, rest) = manual.split_once(fence).unwrap();
        rest.split_once("```").unwrap().0.replace("outboard-sandboxes", namespace)
    })
}

pub fn unique() -> String {
    format!("test-{:x}", fastrand::u64(..))
}
