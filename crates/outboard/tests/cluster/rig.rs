//! A database, a model, an outside world, and nodes that share nothing else.

use std::ops::{Deref, DerefMut};

use outboard_testkit::postgres::Postgres;
use outboard_testkit::provider::{Api, Provider};
use outboard_testkit::web::{self, Reply};
use tempfile::TempDir;

use crate::cable::Cable;
use crate::puppet::puppet;
use crate::support::*;

const SECRET_KEY: &str = "YSBrZXkgdGhhdCBvbmx5IHRoZXNlIHRlc3RzIHVzZS4=";
/// For a node that is to lose it.
pub const SHORT_LEASE: [&str; 2] = ["--lease", "3s"];

pub struct Rig<'a> {
    pub postgres: &'a Postgres,
    pub database: String,
    pub provider: Provider,
    /// Sandboxes reach it through the proxy.
    pub outside: web::Server,
    pub variables: Vec<(&'static str, String)>,
    cues: TempDir,
}

pub struct Node {
    server: Server,
    pub cable: Cable,
}

impl Deref for Node {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.server
    }
}

impl Rig<'_> {
    pub fn new() -> Rig<'static> {
        Rig::on(Postgres::shared())
    }

    pub fn on(postgres: &Postgres) -> Rig<'_> {
        let (provider, cues) = (puppet(), TempDir::new().unwrap());
        let mut variables = provider.env(Api::Messages);
        variables.push(("OUTBOARD_SECRET_KEY", SECRET_KEY.to_owned()));
        let outside = web::Server::plain(|_| Reply::ok("text/plain", "counted"));
        Rig { postgres, database: postgres.database(), provider, outside, variables, cues }
    }

    /// A machine of its own, that reaches the database at this port.
    pub fn world(&self, port: u16) -> World {
        let [direct, given] = [self.postgres.port(), port].map(|port| format!(":{port}/"));
        let url = self.postgres.url(&self.database).replace(&direct, &given) + "?sslmode=disable";
        let config = format!(
            "sandbox:\n  volumes: ['{}:/cues:ro']\n  network: {{ allowed_hosts: ['{}'] }}\n",
            self.cues.path().display(),
            self.outside.at("localhost"),
        );
        let world = World::new().env("OUTBOARD_DATABASE_URL", &url).config(&config);
        self.variables.iter().fold(world, |world, (name, value)| world.env(name, value))
    }

    pub fn node(&self, flags: &[&str]) -> Node {
        self.node_in(|world| world, flags)
    }

    /// Returns once it has joined.
    pub fn node_in(&self, furnish: impl FnOnce(World) -> World, flags: &[&str]) -> Node {
        let cable = Cable::to(&[self.postgres.port()]);
        let world = furnish(self.world(cable.port));
        let node =
            Node { server: Server::start(world, &[&["--pool", "0"], flags].concat()), cable };
        eventually("the node's lease", || self.lease_of(&node));
        node
    }

    pub fn sql(&self, sql: &str) -> String {
        self.postgres.sql(&self.database, &format!("SET search_path = outboard; {sql}"))
    }

    /// It is another after each time that the node joins.
    pub fn lease_of(&self, node: &Node) -> Option<String> {
        let sql = format!("SELECT id FROM nodes WHERE address = '127.0.0.1:{}'", node.port);
        self.sql(&format!("{sql} AND NOT ended")).lines().next().map(str::to_owned)
    }

    pub fn cue(&self, name: &str) {
        std::fs::write(self.cues.path().join(name), "").unwrap();
    }

    /// A command that has an effect on the outside world.
    pub fn effect(&self, name: &str) -> String {
        format!("curl -sS {}", self.outside.url("localhost", &format!("/{name}")))
    }

    pub fn effects(&self) -> Vec<String> {
        self.outside.requests().iter().map(|request| request.path()[1..].to_owned()).collect()
    }
}

impl Node {
    /// The sample with this name and these labels.
    pub fn metric(&self, series: &str) -> u64 {
        let answer = eventually("metrics", || {
            self.admin.request("GET", "/metrics").try_send().ok().filter(|it| it.status == 200)
        });
        let text = answer.text();
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
    }

    pub fn wait_until_it_sees(&self, nodes: u64) {
        eventually("its peers", || (self.metric("outboard_nodes") == nodes).then_some(()));
    }

    pub fn forwarded(&self) -> u64 {
        self.metric(r#"outboard_forwarded_total{outcome="answered"}"#)
    }
}

impl Client {
    /// Every event of the session's log.
    pub fn log_of(&self, session: &str) -> Vec<Value> {
        let (mut events, mut query) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("/v1/outboard/sessions/{session}/log?limit=1000{query}"));
            let page = page.ok();
            events.extend(page["data"].as_array().unwrap().iter().map(|it| it["event"].clone()));
            let Some(next) = page["next_page"].as_str() else { return events };
            query = format!("&page={next}");
        }
    }
}
