//! Removing sessions, reclaiming space, and examining the machine.

use std::collections::HashSet;

use outboard_config::{Backend, Config};
use outboard_core::blob::BlobRead;
use outboard_core::{Hash, SessionId};
use outboard_sandbox::Launcher;

use super::{Local, changes, config_files, environment, launcher};
use crate::attach::socket;
use crate::error::blocking;
use crate::images::ImageStore;
use crate::service::{Filter, Finding, Flags, Reclaimed, Service};
use crate::{Error, Result};

pub async fn remove(local: &Local, id: SessionId, reason: &str) -> Result<()> {
    // Its parent could not go on without it, and the record of that step would have a hole.
    if let Some(parent) = local.session(id).await?.summary.parent {
        let parent = parent.short();
        return Err(Error::Usage(format!("a sub-agent goes with its parent; remove {parent}")));
    }
    let applier = changes::applier(local, id, None).await?;
    local.store().await?.remove(id, local.cause(reason)).await?;
    config_files::forget(local, id);
    local.vm_store().forget(&id.to_string());
    socket::remove(&local.doors(), id);
    sweep_snapshots(local).await;
    let (copies, journals) = (local.copies(&Config::default()), changes::journals(local, id));
    blocking(move || {
        copies.forget(id)?;
        changes::forget(&applier, &journals)
    })
    .await
}

/// Those of sessions that are gone, sub-agents among them.
async fn sweep_snapshots(local: &Local) {
    for session in local.snapshots().sessions() {
        if local.session(session).await.is_err_and(|error| error.is_usage()) {
            local.snapshots().forget(session);
        }
    }
}

pub fn reach(blobs: &dyn BlobRead, root: &Hash, seen: &mut HashSet<Hash>) -> Result<(), String> {
    outboard_workspace::tree::reach(blobs, root, seen).map_err(|error| error.to_string())
}

pub async fn gc(local: &Local) -> Result<Reclaimed> {
    let expired = expire(local).await?;
    let mut collected = local.store().await?.collect(reach).await?;
    sweep_snapshots(local).await;
    socket::sweep(&local.doors()).await;
    let mut live: HashSet<_> =
        local.sessions(&Filter::default()).await?.iter().map(|row| row.id).collect();
    // A server's other organisations share the machine's copies and VMs.
    for neighbour in local.store().await?.neighbours().await? {
        collected.bytes += neighbour.collect(reach).await?.bytes;
        live.extend(neighbour.sessions(&Filter::default()).await?.iter().map(|row| row.id));
    }
    let (vms, names) =
        (local.vm_store(), HashSet::<_>::from_iter(live.iter().map(SessionId::to_string)));
    let vm_bytes = blocking(move || vms.sweep(|session| names.contains(session))).await;
    let copies = local.copies(&Config::default());
    let copy_bytes = blocking(move || copies.gc(&live)).await?;
    let caches = local.cache_store();
    let cache_bytes = blocking(move || caches.sweep()).await?;
    launcher::container_state(local).sweep(&environment::keys(local)).await?;
    let image_bytes = local.prune_images(false).await?.bytes;
    sweep_pods(local).await?;
    Ok(Reclaimed {
        bytes: collected.bytes + copy_bytes + vm_bytes + cache_bytes + image_bytes,
        expired,
    })
}

/// In the cluster that the user's own config chooses. Any other is swept when it is next used.
async fn sweep_pods(local: &Local) -> Result<()> {
    let config =
        outboard_config::load(&local.home, &local.home.config_dir, &Flags::default())?.config;
    if config.sandbox.backend == Backend::Kubernetes {
        let swept = launcher::pods(local, &config, super::unobserved()).sweep(&[]).await;
        swept
            .map_err(|error| Error::Failed(format!("cannot remove old pods: {}", error.detail)))?;
    }
    Ok(())
}

/// Only the user's own config sets the retention, since it covers every project's sessions. On a
/// shared database it covers only the sessions that they began.
async fn expire(local: &Local) -> Result<HashSet<SessionId>> {
    let config =
        outboard_config::load(&local.home, &local.home.config_dir, &Flags::default())?.config;
    let Some(retention) = config.retention else { return Ok(HashSet::new()) };
    let oldest = local.clock.now().saturating_sub(retention.as_millis() as i64);
    let (memory, mut expired) = (local.store().await?.memory(), HashSet::new());
    for row in local.sessions(&Filter::default()).await? {
        let is_due =
            row.updated_at < oldest && (row.principal == memory.person() || local.link.is_some());
        if is_due && row.owner.is_none() && row.summary.parent.is_none() {
            remove(local, row.id, "past the retention period").await?;
            expired.insert(row.id);
        }
    }
    Ok(expired)
}

pub async fn doctor(local: &Local) -> Result<Vec<Finding>> {
    local.store().await?;
    let dir = &local.home.state_dir;
    let scratch = tempfile::Builder::new().prefix("doctor-").tempdir_in(dir);
    let scratch = scratch
        .map_err(|error| Error::Failed(format!("cannot write in {}: {error}", dir.display())))?;
    Ok(outboard_sandbox::doctor::examine(&launcher::native(local), scratch.path()).await?)
}
