//! Finds out what this machine supports by launching a sandbox and looking around in it.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use crate::{
    Cause, Command, LaunchError, Limiter, Limits, Mounts, Native, Output, Patience, ProcessEvent,
    Program, Sandbox, Spec,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub name: &'static str,
    pub ok: bool,
    pub detail: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fix {
    pub explanation: String,
    /// For one `sudo sh -c`. `None` when no command on this machine would help.
    pub script: Option<String>,
}

/// A name, what holds when it passes, and a script that succeeds if so. They use little but the
/// shell, so that they test the sandbox and not the host's tools.
const PROBES: [(&str, &str, &str); 7] = [
    ("workspace", "writable, over the project", "read -r line < file && echo changed > file"),
    ("root file system", "read-only", "! (: > /probe) && ! [ -w /usr ] && : > /tmp/probe"),
    ("host files", "hidden", r#"[ -n "$OUTSIDE" ] && ! [ -e "$OUTSIDE" ] && ! [ -e /etc/shadow ]"#),
    ("processes", "only the sandbox's own", r#"[ "$PPID" = 1 ] && ! (: < /proc/1/environ)"#),
    (
        "network",
        "loopback only",
        r#"grep -q 127.0.0.1 /proc/net/fib_trie && [ "$(grep -c . /proc/net/route)" -le 1 ]"#,
    ),
    (
        "privileges",
        "no capabilities, and no way to gain any",
        "[ \"$(grep -cE '^(Cap(Eff|Prm|Bnd):.0{16}|NoNewPrivs:.1)$' /proc/self/status)\" = 4 ]",
    ),
    ("seccomp", "filtering system calls", "grep -q '^Seccomp:.2' /proc/self/status"),
];

/// The probes run under these, to show what would enforce each kind of limit here.
const TRIAL_LIMITS: Limits = Limits {
    memory: Some(1 << 30),
    cpus: Some(1.0),
    pids: Some(100),
    disk: Some(1 << 30),
    disk_throughput: Some(1 << 30),
};

/// Tools worth reporting. Lacking one is no fault.
const TOOLS: &str = "for tool in bash git cc make python3 node cargo go java ruby; do
    command -v $tool > /dev/null && printf '%s ' $tool; done; true";

/// `scratch` is a directory on the file system that holds working copies.
pub async fn examine(native: &Native, scratch: &Path) -> Result<Vec<Finding>, LaunchError> {
    let failed =
        |error| LaunchError::io(&format!("prepare a trial in {}", scratch.display()), error);
    let trial =
        fs::create_dir_all(scratch).and_then(|()| tempfile::tempdir_in(scratch)).map_err(failed)?;
    let spec = prepare(trial.path()).map_err(failed)?;
    let limiter = native.limiter(TRIAL_LIMITS, &spec.mounts.dir, None).await;
    let sandbox = native.within(limiter.as_ref().ok().cloned().flatten()).launch(spec).await?;

    let mut findings = vec![identity(&sandbox)];
    for (name, holds, script) in PROBES {
        let (ok, detail) = match run(&sandbox, script).await {
            Ok(_) => (true, holds.into()),
            Err(output) => (false, format!("should be {holds}, and is not. {output}")),
        };
        findings.push(Finding { name, ok, detail });
    }
    // A launch fails closed, so getting this far is the observation.
    findings.push(Finding { name: "landlock", ok: true, detail: "applied at launch".into() });
    let tools = run(&sandbox, TOOLS).await;
    findings.push(Finding {
        name: "tools",
        ok: tools.is_ok(),
        detail: tools.unwrap_or_else(|error| error),
    });
    let paused = sandbox.freeze().await.and(sandbox.thaw().await);
    let detail = paused.as_ref().map_or_else(ToString::to_string, |()| "freezes and thaws".into());
    findings.push(Finding { name: "pause", ok: paused.is_ok(), detail });
    sandbox.stop().await;
    findings.extend(limits(limiter).await);

    let ok = fs::read(trial.path().join("project/file")).is_ok_and(|text| text == b"original\n");
    let detail = if ok { "untouched by writes inside" } else { "was changed from inside" }.into();
    findings.push(Finding { name: "project", ok, detail });
    // Overlayfs leaves directories of mode 000, which would keep the trial from being removed.
    for dir in ["work", "work/incompat", "work/incompat/volatile"] {
        let _ = fs::set_permissions(
            trial.path().join("copy/work").join(dir),
            PermissionsExt::from_mode(0o700),
        );
    }
    Ok(findings)
}

fn prepare(trial: &Path) -> io::Result<Spec> {
    let trial = trial.canonicalize()?;
    for dir in ["project", "copy/workspace", "copy/session", "copy/work"] {
        fs::create_dir_all(trial.join(dir))?;
    }
    let (project, dir) = (trial.join("project"), trial.join("copy"));
    fs::write(project.join("file"), "original\n")?;
    let lock = Arc::new(File::open(&dir)?.into());
    let env = vec![("OUTSIDE".into(), dir.join("work").to_string_lossy().into_owned())];
    let mounts =
        Mounts { dir: dir.clone(), lower: Some(project.clone()), shared: Vec::new(), lock };
    Ok(Spec {
        mounts,
        project,
        env,
        private: vec![dir],
        grants: Default::default(),
        root: Default::default(),
    })
}

/// A limit that cannot be enforced is no fault until it is asked for.
async fn limits(limiter: Result<Option<Limiter>, LaunchError>) -> Vec<Finding> {
    let finding = |detail| Finding { name: "limits", ok: true, detail };
    match limiter {
        Ok(Some(limiter)) => {
            let all = limiter.enforcement();
            limiter.stop().await;
            all.iter().map(|each| finding(each.to_string())).collect()
        }
        Ok(None) => Vec::new(),
        Err(error) => vec![finding(error.detail)],
    }
}

fn identity(sandbox: &Sandbox) -> Finding {
    let status = fs::read_to_string(format!("/proc/{}/status", sandbox.pid())).unwrap_or_default();
    let uid = status
        .lines()
        .find_map(|line| line.strip_prefix("Uid:")?.split_whitespace().next()?.parse::<u32>().ok());
    let system = fs::metadata("/usr").map(|usr| usr.uid()).ok();
    let detail = uid.map_or("unknown".into(), |uid| format!("uid {uid} on the host"));
    Finding { name: "user", ok: uid.is_some() && uid != system, detail }
}

/// A script's output, as an error unless it succeeded.
async fn run(sandbox: &Sandbox, script: &str) -> Result<String, String> {
    let command = Command {
        program: Program::Shell(script.into()),
        cwd: "/workspace".into(),
        timeout: Some(Patience::default().quick),
        output: Output::Capture { file: "/tmp/output".into(), inline: 2000 },
    };
    let spawned = sandbox.guest().spawn(command).await.map_err(|lost| lost.0)?;
    let mut process = spawned.map_err(|error| error.to_string())?;
    loop {
        if let ProcessEvent::Exit(exit) = process.next().await.map_err(|lost| lost.0)? {
            let output = String::from_utf8_lossy(&exit.captured.head).trim().to_owned();
            return if exit.code == 0 { Ok(output) } else { Err(output) };
        }
    }
}

pub fn fix(error: &LaunchError) -> Option<Fix> {
    let (problem, cure) = error.cause.explain()?;
    let (explanation, script) = match (error.cause, std::env::current_exe()) {
        (Cause::AppArmor, Ok(program)) => (
            format!(
                "Install an AppArmor profile that lets {} create user namespaces.",
                program.display()
            ),
            Some(apparmor_script(&program)),
        ),
        (Cause::Sysctl { name, value }, _) => (
            format!(
                "Set {name} to {value}, now and at every boot. Every user can then create user namespaces."
            ),
            Some(format!(
                "set -e\necho {value} > /proc/sys/{}\nmkdir -p /etc/sysctl.d\n\
                     echo '{name} = {value}' > /etc/sysctl.d/99-outboard-{name}.conf\n",
                name.replace('.', "/")
            )),
        ),
        _ => (format!("Here {problem}. {cure}."), None),
    };
    Some(Fix { explanation, script })
}

/// Each location of the program gets a profile of its own, which the guest inherits.
fn apparmor_script(program: &Path) -> String {
    let mut hasher = DefaultHasher::new();
    program.hash(&mut hasher);
    let name = format!("outboard-{:016x}", hasher.finish());
    // Octal escapes leave nothing for the shell to interpret, and no pattern for AppArmor.
    let escape = |byte: &u8| match byte {
        b'/' | b'.' | b'-' | b'_' => char::from(*byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    let path: String = program.as_os_str().as_bytes().iter().map(escape).collect();
    // The Debian package fills in the same text.
    let profile = include_str!("profile.apparmor").replace("NAME", &name).replace("PROGRAM", &path);
    format!(
        "set -e\ncat > /etc/apparmor.d/{name} <<'PROFILE'\n{profile}PROFILE\n\
         apparmor_parser --replace /etc/apparmor.d/{name}\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_break_out_of_the_profile_or_the_script() {
        let script = apparmor_script(Path::new("/a b/$(x)'\"*\nPROFILE\n/outboard"));
        assert!(
            script.contains(r#" "/a\040b/\044\050x\051\047\042\052\012PROFILE\012/outboard" "#),
            "{script}"
        );
        assert_eq!(script.lines().filter(|line| *line == "PROFILE").count(), 1);
    }
}
