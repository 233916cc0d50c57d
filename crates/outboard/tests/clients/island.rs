//! A network with no route out, so that a broken guard reaches nothing.

use std::net::UdpSocket;
use std::process::Command;
use std::sync::{Arc, Mutex};

use outboard_testkit::web::{Ca, Reply, Request, Server};

use crate::support::World;

pub const TOKEN: &str = "tok-7c1f0e5b9a2d4c68";
const ASHORE: &str = "OUTBOARD_TEST_ISLAND";
/// Public in form. Here it is one more address of the loopback interface.
pub const PUBLIC: &str = "198.20.0.1";
/// `far.test` is [`PUBLIC`], and the other names are loopback. Any other is asked of a resolver on loopback.
const SET_UP: &str = r#"set -e
    PATH=$PATH:/usr/sbin:/sbin ip link set lo up
    PATH=$PATH:/usr/sbin:/sbin ip address add "$2" dev lo
    echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start
    echo '127.0.0.1 localhost one.test two.test' > "$1/hosts"
    echo "$2 far.test" >> "$1/hosts"
    echo 'nameserver 127.0.0.1' > "$1/resolv.conf"
    echo 'hosts: files dns' > "$1/nsswitch.conf"
    for file in hosts resolv.conf nsswitch.conf; do mount --bind "$1/$file" /etc/$file; done
    shift 2; exec setpriv --ambient-caps=-all --inh-caps=-all "$@""#;

pub struct Island {
    pub ca: Ca,
    lookups: Arc<Mutex<Vec<u8>>>,
}

/// Runs the present test again in namespaces of its own, and calls `test` only there.
pub fn on_island(test: impl FnOnce(&Island)) {
    if std::env::var_os(ASHORE).is_some() {
        return test(&Island::new());
    }
    let (files, thread) = (tempfile::tempdir().unwrap(), std::thread::current());
    let mut command = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        command.args(["--map-current-user", "--keep-caps"]);
    }
    command
        .args(["--net", "--mount", "bash", "-c", SET_UP, "island"])
        .arg(files.path())
        .arg(PUBLIC);
    command.arg(std::env::current_exe().unwrap()).args(["--exact", thread.name().unwrap()]);
    let output = command.env(ASHORE, "1").output().expect("these tests need util-linux's unshare");
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}

impl Island {
    fn new() -> Island {
        let (socket, lookups) =
            (UdpSocket::bind("127.0.0.1:53").unwrap(), Arc::<Mutex<Vec<u8>>>::default());
        let seen = Arc::clone(&lookups);
        std::thread::spawn(move || {
            let mut packet = [0; 1024];
            while let Ok((length, client)) = socket.recv_from(&mut packet) {
                seen.lock().unwrap().extend(&packet[..length]);
                // The question, marked as an answer: there is no such name.
                packet[2..4].copy_from_slice(&[0x81, 0x83]);
                socket.send_to(&packet[..length], client).unwrap();
            }
        });
        Island { ca: Ca::default(), lookups }
    }

    /// Whether the resolver was asked for a name with this label.
    pub fn looked_up(&self, label: &str) -> bool {
        String::from_utf8_lossy(&self.lookups.lock().unwrap()).contains(label)
    }

    pub fn https(&self, handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Server {
        Server::tls(&self.ca, &["one.test", "two.test", "localhost"], handler)
    }

    /// With this config, our CA as an extra one, and [`TOKEN`] in Outboard's `REAL_TOKEN`.
    pub fn configure(&self, world: World, yaml: &str) -> World {
        let ca = world.path("ca.pem");
        world.write(&ca, std::fs::read(self.ca.path()).unwrap());
        let yaml = format!("proxy: {{ extra_ca_files: [{ca:?}] }}\n{yaml}");
        world.config(&yaml).env("REAL_TOKEN", TOKEN)
    }
}

/// Config that allows these hosts.
pub fn allowing(hosts: &[&str]) -> String {
    format!("sandbox:\n  network: {{ allowed_hosts: {hosts:?} }}\n")
}

/// Config that binds `$TOKEN` to these hosts.
pub fn secret_for(hosts: &[&str]) -> String {
    format!("secrets:\n  TOKEN: {{ from_env: REAL_TOKEN, hosts: {hosts:?} }}\n")
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}
