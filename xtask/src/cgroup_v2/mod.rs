//! Runs the tests of limits on cgroup v2: in a QEMU guest with systemd, in a login session of an
//! ordinary user and then in one of root's. It needs root on x86-64 Debian, and keeps what it
//! downloads in `target/cgroup-v2`. Debian's kernel is old, so the sandbox's other tests run too.

mod machine;
mod verdict;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use self::machine::Machine;
use self::verdict::{PASSED, judge};
use crate::shell::{cargo, checkout, output, run};

/// With PAM, a service's process gets a session from logind, as it would from sshd or a getty.
/// Without it there is no user manager to ask, and the tests must notice.
const SCRIPT: &str = r#"set -e
echo "== control"
systemd-run --quiet --wait --pipe --uid=tester -E OUTBOARD_TEST_CGROUP=v2 -E OUTBOARD_TEST_CACHE=/home/tester \
  /tests/outboard-sandbox limits::each_limit_says_what_enforces_it < /dev/null && exit 1
for user in tester root; do
  systemd-run --quiet --wait --pipe --uid=$user -p PAMName=login -E OUTBOARD_TEST_CGROUP=v2 sh -ec '
    echo "== $(id -un) on Linux $(uname -r), in $(cat /proc/self/cgroup)"
    grep -q "^0::/user.slice/.*/session-.*scope" /proc/self/cgroup
    export OUTBOARD_TEST_CACHE=$HOME
    mkdir $HOME/project && cd $HOME/project
    OUTBOARD_HOME=$HOME/state /usr/local/bin/outboard doctor
    for suite in /tests/*; do $suite --test-threads=1 limits:: seccomp::; done
    /tests/outboard-sandbox --test-threads=1 changes:: grants:: isolation:: lifecycle:: processes::' < /dev/null
done
sleep 2
find /sys/fs/cgroup -name 'outboard*' | grep . && exit 1
"#;

const SERVICE: &str = "[Unit]
After=systemd-logind.service systemd-user-sessions.service
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
ExecStart=/bin/sh -c 'sh /run-tests 2>&1 | cat'
StandardOutput=tty
";

pub fn task(arguments: &[String]) -> Result<()> {
    ensure!(arguments.is_empty(), "usage: cargo xtask cgroup-v2");
    let dir = checkout().canonicalize()?.join("target/cgroup-v2");
    let machine = Machine::prepare(&dir)?;
    install_tests(&machine.system())?;

    let mut qemu = machine.boot()?.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut console = Vec::new();
    for line in BufReader::new(qemu.stdout.take().context("no console")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        println!("{line}");
        console.push(line);
    }
    let status = qemu.wait()?;
    judge(&console).with_context(|| format!("cgroup v2 is not proven (QEMU ended with {status})"))
}

fn install_tests(system: &Path) -> Result<()> {
    let inside = |path: &Path| system.join(path.strip_prefix("/").unwrap_or(path));
    let copy =
        |from: &Path, to: &Path| run(Command::new("install").arg("-D").arg(from).arg(inside(to)));
    run(Command::new("rm").arg("-rf").arg(system.join("tests")))?;
    for (package, executable) in build()? {
        if executable.ends_with("outboard") {
            // The end-to-end tests know it by its path.
            copy(&executable, &executable)?;
            copy(&executable, Path::new("/usr/local/bin/outboard"))?;
        } else {
            copy(&executable, &Path::new("/tests").join(package))?;
        }
    }
    fs::write(system.join("run-tests"), format!("{SCRIPT}echo '{PASSED}'\n"))?;
    // The checkout, and so the binary, may be in /tmp, which would be emptied or covered at boot.
    fs::write(system.join("etc/tmpfiles.d/tmp.conf"), "")?;
    fs::write(system.join("etc/systemd/system/tmp.mount"), "")?;
    let units = system.join("etc/systemd/system");
    fs::write(units.join("tests.service"), SERVICE)?;
    let wanted = units.join("multi-user.target.wants/tests.service");
    run(Command::new("ln").args(["-sf", "../tests.service"]).arg(wanted))
}

/// The two suites, and the binary, each after its package.
fn build() -> Result<Vec<(&'static str, PathBuf)>> {
    let mut test =
        cargo(&["test", "--no-run", "--test", "it", "-p", "outboard-sandbox", "-p", "outboard"]);
    let messages = output(test.arg("--message-format=json-render-diagnostics"))?;
    let executable = |message: &str| {
        let (path, _) = message.split_once("\"executable\":\"")?.1.split_once('"')?;
        let is_sandbox = message.contains("/crates/sandbox/Cargo.toml");
        Some((if is_sandbox { "outboard-sandbox" } else { "outboard" }, path.into()))
    };
    Ok(messages.lines().filter_map(executable).collect())
}
