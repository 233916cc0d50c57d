//! Our end of the process that removes a container. It outlives us, so `kill -9` leaves nothing.

use std::fs::File;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use outboard_plan::pass;
use outboard_sandbox::{LaunchError, asynchronous, executable};
use outboard_wire::container::{News, REAPER, Remains};
use outboard_wire::frame;
use tokio::io::AsyncReadExt;
use tokio::process::Child;
use tokio::time::timeout;

use crate::engine::{Engine, PATIENCE};

/// Dropping it starts the removal.
pub struct Reaper {
    process: Child,
    control: UnixStream,
}

pub fn remains(engine: &Engine, container: &str, volumes: &[String], dirs: &[&Path]) -> Remains {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let volumes = volumes.iter().map(|name| format!("/volumes/{name}"));
    Remains {
        socket: text(&engine.socket),
        resources: [format!("/containers/{container}?force=1&v=1")]
            .into_iter()
            .chain(volumes)
            .collect(),
        dirs: dirs.iter().map(|dir| text(dir)).collect(),
    }
}

/// For what has no reaper any more. It does not wait for an engine that is away.
pub async fn remove_now(guest_dir: &Path, remains: &Remains) {
    let Ok(nothing) = File::open("/dev/null") else { return };
    if let Ok(reaper) = Reaper::start(guest_dir, remains, nothing.into()).await {
        reaper.tell(News::Answered);
        reaper.tell(News::Patience(Duration::ZERO));
        reaper.finish().await;
    }
}

impl Reaper {
    /// It keeps `lock` for as long as anything may run in the container.
    pub async fn start(
        guest_dir: &Path,
        remains: &Remains,
        lock: OwnedFd,
    ) -> Result<Reaper, LaunchError> {
        let failed = |error| LaunchError::io("start the container's reaper", error);
        let (mut control, theirs) = UnixStream::pair().map_err(failed)?;
        let process = executable::start(guest_dir, REAPER, lock, theirs.into()).await?;
        control.write_all(&frame::prefixed(remains)).map_err(failed)?;
        Ok(Reaper { process, control })
    }

    pub fn tell(&self, news: News) {
        // If it has been killed, `finish` says so.
        let _ = (&self.control).write_all(&frame::prefixed(&news));
    }

    pub fn entrust(&self, guest: &OwnedFd) {
        self.tell(News::Guest);
        let _ = pass::send(&self.control, guest);
    }

    /// Returns once the container is gone, or dead with its engine away, or after [`PATIENCE`].
    /// False means that the reaper was killed, and has done nothing.
    pub async fn finish(mut self) -> bool {
        let wait = async {
            self.control.shutdown(Shutdown::Write)?;
            match asynchronous(self.control.try_clone()?)?.read(&mut [0]).await {
                Ok(1) => io::Result::Ok(true),
                _ => Ok(self.process.wait().await?.code().is_some()),
            }
        };
        timeout(PATIENCE, wait).await.map_or(true, |ran| ran.unwrap_or(false))
    }
}

impl Drop for Reaper {
    /// Closing would not do: a child that another thread has just forked has the descriptor too.
    fn drop(&mut self) {
        let _ = self.control.shutdown(Shutdown::Write);
    }
}
