//! A server on a small file system, its database, and the faults that befall them.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::Duration;

use outboard_testkit::postgres::Postgres;
use outboard_testkit::provider::{Api, Provider};
use outboard_testkit::web::{self, echo};
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_remount, unmount};
use rustix::process::{Pid, kill_process};

use crate::gauges;
use crate::puppet::puppet;
use crate::stage::toolset;
use crate::support::*;

pub const TOKEN: &str = "tok-50a4-0123456789abcdef";
pub const MEMORY_FILE: &str = "/mnt/memory/team/soak.md";
const ROOMY: u64 = 2 << 30;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Database {
    Sqlite,
    Postgres,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    SandboxKill,
    ServerKill,
    FullDisk,
    SlowDatabase,
}

impl Fault {
    /// Those that the server's process outlives.
    pub fn survivable(database: Database) -> Vec<Fault> {
        let slow = (database == Database::Postgres).then_some(Fault::SlowDatabase);
        [Fault::None, Fault::SandboxKill, Fault::FullDisk].into_iter().chain(slow).collect()
    }

    /// Otherwise a client must see no error.
    pub fn breaks_requests(self) -> bool {
        !matches!(self, Fault::None | Fault::SlowDatabase)
    }

    pub fn name(self) -> &'static str {
        match self {
            Fault::None => "no fault",
            Fault::SandboxKill => "sandbox kill",
            Fault::ServerKill => "server kill",
            Fault::FullDisk => "full disk",
            Fault::SlowDatabase => "slow database",
        }
    }
}

pub struct Rig {
    pub server: Server,
    pub member: Client,
    /// A request for one.
    pub session: Value,
    /// The member's, whose commands go to the server.
    pub laptop: World,
    pub provider: Provider,
    pub web: web::Server,
    pub postgres: Option<(Postgres, String)>,
    pub deleted: u64,
    delay_ms: Arc<AtomicU64>,
    /// Before the server began.
    other_processes: usize,
    /// The kernel gives a namespace's number out again, and an earlier one may have left some.
    other_cgroups: BTreeSet<PathBuf>,
}

impl Rig {
    pub fn new(database: Database) -> Rig {
        let (provider, web, delay_ms) = (puppet(), web::Server::plain(echo), Arc::default());
        let postgres = (database == Database::Postgres).then(Postgres::start).map(|server| {
            let name = server.database();
            (server, name)
        });
        let url = postgres.as_ref().map(|(server, name)| {
            let (far, near) = (server.port(), slow_relay(server.port(), Arc::clone(&delay_ms)));
            server.url(name).replace(&format!(":{far}/"), &format!(":{near}/")) + "?sslmode=disable"
        });
        let mut world = World::new().env("TOKEN", TOKEN);
        world = world.env("OUTBOARD_DATABASE_URL", &url.unwrap_or_default());
        for (name, value) in provider.env(Api::Messages) {
            world = world.env(name, &value);
        }
        mount("small", world.state(), "tmpfs", MountFlags::empty(), c"size=2g,mode=700").unwrap();

        let hosts = [web.at("localhost")];
        let config = json!({
            "sandbox": { "memory": "512m", "pids": 256, "network": { "allowed_hosts": hosts } },
            "secrets": { "TOKEN": { "from_env": "TOKEN", "hosts": hosts } },
            "permissions": { "ask": ["Bash(true asked:*)"] },
            "code_mode": true,
        });
        let (other_processes, other_cgroups) = (gauges::processes().len(), gauges::cgroups());
        let flags = ["--linger", "2s", "--pool", "1"];
        let server = Server::start(world.config(&config.to_string()), &flags);
        let member = server.user("ada", "member");
        let laptop = server.laptop(&member);
        let agent =
            json!({ "name": "a", "model": "claude-sonnet-5-6", "tools": [toolset(json!([]))] });
        let session = json!({
            "agent": member.post("/v1/agents", agent).id(),
            "environment_id": member.post("/v1/environments", json!({ "name": "e" })).id(),
        });
        let deleted = 0;
        Rig {
            server,
            member,
            session,
            laptop,
            provider,
            web,
            postgres,
            deleted,
            delay_ms,
            other_processes,
            other_cgroups,
        }
    }

    /// Returns once it is over.
    pub fn suffer(&mut self, fault: Fault, dice: &mut fastrand::Rng) {
        match fault {
            Fault::None => {}
            Fault::SandboxKill => {
                for _ in 0..2 {
                    // Each child of the server's is a sandbox's monitor or warden, or runs scripts.
                    let mut victims = descendants(self.server.pid());
                    victims.retain(|_| dice.u8(..3) == 0);
                    for pid in victims.into_iter().filter_map(|pid| Pid::from_raw(pid as i32)) {
                        _ = kill_process(pid, Signal::KILL);
                    }
                    sleep(Duration::from_millis(dice.u64(100..1000)));
                }
            }
            Fault::ServerKill => {
                self.server.kill();
                self.server.start_again();
            }
            Fault::FullDisk => {
                // It is refused if the disk has filled past that size meanwhile.
                while self.resize(self.disk_used() + dice.u64(0..200_000)).is_err() {}
                sleep(Duration::from_millis(dice.u64(500..6000)));
                self.resize(ROOMY).unwrap();
            }
            Fault::SlowDatabase => {
                for (delay, time) in [(dice.u64(20..100), 6), (1000, 2)] {
                    self.delay_ms.store(delay, Relaxed);
                    sleep(Duration::from_secs(time));
                }
                self.delay_ms.store(0, Relaxed);
            }
        }
    }

    fn resize(&self, bytes: u64) -> rustix::io::Result<()> {
        mount_remount(self.server.world.state(), MountFlags::empty(), format!("size={bytes}"))
    }

    /// With files that are deleted and still open.
    pub fn disk_used(&self) -> u64 {
        let disk = rustix::fs::statvfs(self.server.world.state()).unwrap();
        (disk.f_blocks - disk.f_bfree) * disk.f_frsize
    }

    pub fn cgroups(&self) -> BTreeSet<PathBuf> {
        &gauges::cgroups() - &self.other_cgroups
    }

    /// Also what a client began, and never heard of again.
    pub fn delete_everything(&mut self) {
        let listed = self.member.get("/v1/outboard/sessions?limit=1000").ok();
        for session in listed["data"].as_array().unwrap() {
            self.member.delete(&format!("/v1/sessions/{}", session["id"].as_str().unwrap())).ok();
            self.deleted += 1;
        }
        if self.laptop.run(&["memory", "cat", MEMORY_FILE]).code == 0 {
            self.laptop.run(&["memory", "rm", MEMORY_FILE]).ok();
        }
        self.server.world.run(&["gc"]).ok();
        self.provider.assert_all_valid();
        self.provider.forget_requests();
    }

    /// Nothing of the server's may outlast it.
    pub fn stop(mut self) {
        self.server.world.run(&["audit", "verify"]).ok();
        self.server.stop();
        let is_clean =
            || gauges::processes().len() <= self.other_processes && self.cgroups().is_empty();
        let cleaned = within(DEADLINE, || is_clean().then_some(()));
        assert!(cleaned.is_some(), "left: {:?}, of {:#?}", self.cgroups(), gauges::processes());
        let log = self.server.log();
        assert!(!log.contains("panicked") && !log.contains(TOKEN));
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        _ = unmount(self.server.world.state(), UnmountFlags::DETACH);
    }
}

/// Returns a port that leads to `far`, and holds back each piece of its answers.
fn slow_relay(far: u16, delay_ms: Arc<AtomicU64>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let far = TcpStream::connect(("127.0.0.1", far)).unwrap();
            pump(&near, &far, Arc::default());
            pump(&far, &near, Arc::clone(&delay_ms));
        }
    });
    port
}

fn pump(from: &TcpStream, to: &TcpStream, delay_ms: Arc<AtomicU64>) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    _ = to.set_nodelay(true);
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 20];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            sleep(Duration::from_millis(delay_ms.load(Relaxed)));
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        [from, to].iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    });
}
