//! Runs the tests of limits on cgroup v2: in a QEMU guest with systemd, in a login session of an
//! ordinary user and then in one of root's. It needs root on x86-64 Debian, and keeps what it
//! downloads in `target/cgroup-v2`.

mod machine;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use self::machine::{Machine, output};
use crate::shell::{cargo, checkout, run};

/// What the guest prints when every test has passed for both users.
const PASSED: &str = "cgroup v2: all passed";

/// With PAM, a service's process gets a session from logind, as it would from sshd or a getty.
const SCRIPT: &str = r#"set -e
for user in tester root; do
  systemd-run --quiet --wait --pipe --uid=$user -p PAMName=login -E OUTBOARD_TEST_CGROUP=v2 sh -ec '
    echo "== $(id -un) on Linux $(uname -r), in $(cat /proc/self/cgroup)"
    grep -q "^0::/user.slice/.*/session-.*scope" /proc/self/cgroup
    export OUTBOARD_TEST_CACHE=$HOME
    mkdir $HOME/project && cd $HOME/project
    OUTBOARD_HOME=$HOME/state /usr/local/bin/outboard doctor
    for suite in /tests/*; do $suite --test-threads=1 limits:: seccomp::; done' < /dev/null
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
    let mut passed = false;
    for line in BufReader::new(qemu.stdout.take().context("no console")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        passed |= line.ends_with(PASSED);
        println!("{line}");
    }
    let status = qemu.wait()?;
    ensure!(passed, "the tests did not pass in the guest (QEMU ended with {status})");
    Ok(())
}

fn install_tests(system: &Path) -> Result<()> {
    let inside = |path: &Path| system.join(path.strip_prefix("/").unwrap_or(path));
    let copy =
        |from: &Path, to: &Path| run(Command::new("install").arg("-D").arg(from).arg(inside(to)));
    run(Command::new("rm").arg("-rf").arg(system.join("tests")))?;
    for executable in build()? {
        let name = executable.file_name().context("an executable with no name")?;
        if name == "outboard" {
            // The end-to-end tests know it by its path.
            copy(&executable, &executable)?;
            copy(&executable, Path::new("/usr/local/bin/outboard"))?;
        } else {
            copy(&executable, &Path::new("/tests").join(name))?;
        }
    }
    fs::write(system.join("run-tests"), format!("{SCRIPT}echo '{PASSED}'\n"))?;
    let units = system.join("etc/systemd/system");
    fs::write(units.join("tests.service"), SERVICE)?;
    let wanted = units.join("multi-user.target.wants/tests.service");
    run(Command::new("ln").args(["-sf", "../tests.service"]).arg(wanted))
}

/// The two suites, and the binary.
fn build() -> Result<Vec<PathBuf>> {
    let mut executables = Vec::new();
    for package in ["outboard-sandbox", "outboard"] {
        let mut test = cargo(&["test", "--no-run", "--test", "it", "-p", package]);
        let messages = output(test.arg("--message-format=json-render-diagnostics"))?;
        let paths = messages.split("\"executable\":\"").skip(1);
        executables.extend(paths.filter_map(|rest| Some(rest.split_once('"')?.0.into())));
    }
    Ok(executables)
}
