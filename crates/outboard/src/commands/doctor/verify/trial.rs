//! A throw-away home and project, and the canaries around them.

use std::fs::{File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use outboard_config::{Backend, FILE_NAME, Home, SandboxConfig};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};
use tokio::process::Command;

use super::backend;
use super::listener::Listener;
use super::session::Running;
use crate::exit::Failure;
use crate::{Result, files, term};

/// What the backend needs of the user's state, and is too large to make again.
const BORROWED: [&str; 2] = ["images", "vm"];
/// These would lead a session to the user's own server or storage.
const DROPPED: [&str; 3] = ["OUTBOARD_URL", "OUTBOARD_DATABASE_URL", "OUTBOARD_BLOBS_URL"];

pub struct Trial {
    dir: TempDir,
    temporary: NamedTempFile,
    pub backend: Backend,
    /// Text that must never be seen inside.
    pub canary: String,
    /// Text that is put where it must be seen, by the same means.
    pub twin: String,
    pub secret: String,
    /// Listed, and the secret's host.
    pub trusted: Listener,
    pub listed: Listener,
    pub unlisted: Listener,
}

fn mark() -> String {
    format!("verify-{:016x}", RandomState::new().hash_one(()))
}

impl Trial {
    pub async fn new(home: &Home, sandbox: &SandboxConfig) -> Result<Trial> {
        let (state, shared) = (&home.state_dir, std::env::temp_dir());
        files::make_private_dir(state)?;
        let mut builder = tempfile::Builder::new();
        builder.prefix("outboard-verify-");
        let trial = Trial {
            dir: builder.tempdir_in(state).map_err(Failure::io("write in", state))?,
            temporary: builder.tempfile_in(&shared).map_err(Failure::io("write in", &shared))?,
            backend: sandbox.backend,
            canary: mark(),
            twin: mark(),
            secret: mark(),
            trusted: Listener::start().await?,
            listed: Listener::start().await?,
            unlisted: Listener::start().await?,
        };
        let (project, own) = (trial.project(), trial.home());
        for dir in [project.join(".git/objects"), project.join(".git/refs/heads"), own.clone()] {
            files::make_dir(&dir)?;
        }
        files::write(&project.join(".git/HEAD"), b"ref: refs/heads/main\n")?;
        files::write(&project.join("twin"), trial.twin.as_bytes())?;
        files::write(&project.join(".env"), trial.canary.as_bytes())?;
        files::write(&own.join(FILE_NAME), trial.config(sandbox).to_string().as_bytes())?;
        for path in trial.canary_files() {
            // Its mode must not be what keeps a sandbox out.
            let made = std::fs::write(&path, &trial.canary)
                .and_then(|()| std::fs::set_permissions(&path, Permissions::from_mode(0o666)));
            made.map_err(Failure::io("write", &path))?;
        }
        for name in BORROWED.into_iter().filter(|name| state.join(name).exists()) {
            symlink(state.join(name), own.join(name)).map_err(Failure::io("write in", &own))?;
        }
        Ok(trial)
    }

    fn config(&self, of: &SandboxConfig) -> Value {
        let mut sandbox = backend::settings(of);
        sandbox["env"] = json!({ "VERIFY_TWIN": self.twin });
        sandbox["network"] = json!({ "allowed_hosts": [self.trusted.host(), self.listed.host()] });
        let secret = json!({ "from_env": "VERIFY_SECRET", "hosts": [self.trusted.host()] });
        json!({ "sandbox": sandbox, "secrets": { "VERIFY_SECRET": secret } })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn home(&self) -> PathBuf {
        self.path("home")
    }

    pub fn project(&self) -> PathBuf {
        self.path("project")
    }

    /// One among Outboard's own state, and one in the machine's directory for temporary files.
    pub fn canary_files(&self) -> [PathBuf; 2] {
        [self.home().join("canary"), self.temporary.path().to_owned()]
    }

    /// Starts this same program, in the trial's home and project.
    pub fn start(&self, arguments: &[&str]) -> Result<Running> {
        let program =
            std::env::current_exe().map_err(Failure::io("find", Path::new("outboard")))?;
        let mut command = Command::new(program);
        command.arg("--json").args(arguments).current_dir(self.project());
        command.env("OUTBOARD_HOME", self.home()).env("CLAUDE_CONFIG_DIR", self.home());
        command.env("VERIFY_CANARY", &self.canary).env("VERIFY_SECRET", &self.secret);
        for name in DROPPED {
            command.env_remove(name);
        }
        Running::start(command)
    }

    /// Starts a session whose model makes these calls, one a turn. Its task holds the canary.
    pub fn play(&self, calls: impl IntoIterator<Item = Value>) -> Result<Running> {
        let turns = calls.into_iter().map(|call| json!({ "calls": [call] }));
        let script: Value = turns.chain([json!({ "text": "Done." })]).collect();
        let path = self.path(&format!("{}.json", mark()));
        files::write(&path, script.to_string().as_bytes())?;
        self.start(&["run", "--model", &format!("scripted/{}", path.display()), &self.canary])
    }

    /// So that nothing of theirs stays in what was borrowed.
    pub async fn remove_sessions(&self) {
        let remove = async {
            for row in self.start(&["sessions"])?.finish().await?.lines {
                let id = row["session_id"].as_str().unwrap_or_default();
                self.start(&["rm", id])?.finish().await?;
            }
            Ok::<_, Failure>(())
        };
        if let Err(failure) = remove.await {
            term::warn(&failure.message);
        }
    }
}

impl Drop for Trial {
    /// Sandboxes leave directories that even their owner must open up first.
    fn drop(&mut self) {
        let path = self.dir.path();
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return };
        let removed = File::open(parent)
            .and_then(|dir| Ok(outboard_files::change::remove(&dir.into(), name.as_bytes())?));
        if let Err(error) = removed {
            term::warn(&Failure::io("remove", path)(error).message);
        }
    }
}
