//! One running sandbox, with what its rights give it: a way out, volumes and caches.

use std::sync::Arc;

use outboard_config::{Cache, SandboxConfig};
use outboard_core::Hash;
use outboard_sandbox::{Grants, Guest, Instance, Mounts, Spec, Volume};
use outboard_workspace::{CacheHold, Layout};
use tokio::task::JoinHandle;

use super::Site;
use super::desktop::{self, Desktop};
use super::limits::{self, Meter};
use super::relay::Exit;
use crate::Result;
use crate::error::blocking;
use crate::ports::not_revived;

/// Where npm's and pip's caches are inside. Cargo's is in its home.
const CACHES: &str = "/var/cache/outboard";

/// Dropping it kills the sandbox without waiting.
pub struct Running {
    pub sandbox: Box<dyn Instance>,
    pub meter: Option<Arc<Meter>>,
    /// For the user and the model.
    pub notes: Vec<String>,
    pub(super) desktop: Desktop,
    relay: Option<JoinHandle<()>>,
    pub layout: Layout,
    _caches: Vec<(Cache, CacheHold)>,
}

/// Where one call runs.
pub enum Place {
    Main(Guest),
    /// A sandbox of the call's own, under a profile.
    Own(Box<Running>),
}

enum Origin<'a> {
    Main(Option<Hash>),
    Beside(&'a Running),
}

impl Running {
    /// The session's main sandbox: the one that was `saved`, if that can be.
    pub async fn launch(
        site: &Site,
        layout: Layout,
        exit: Exit,
        saved: Option<Hash>,
    ) -> Result<Running> {
        let rights = site.rights(None);
        // Profiles use this sandbox's layer over cargo's home, so it is kept if any of them asks.
        let cargo = site.config.profiles.values().any(|it| it.caches.contains(&Cache::Cargo));
        let mut wanted = rights.caches.clone();
        wanted.extend(cargo.then_some(Cache::Cargo));
        Running::start(
            site,
            rights,
            wanted.into_iter().collect(),
            layout,
            exit,
            Origin::Main(saved),
        )
        .await
    }

    /// A second sandbox over this one's files.
    pub async fn beside(&self, site: &Site, rights: &SandboxConfig, exit: Exit) -> Result<Running> {
        let wanted = rights.caches.iter().copied().filter(|cache| *cache != Cache::Cargo).collect();
        Running::start(site, rights, wanted, self.layout.clone(), exit, Origin::Beside(self)).await
    }

    /// Returns once every process is dead and every connection closed.
    pub async fn stop(self) {
        self.sandbox.stop().await;
        clear_up(self.relay, self.meter).await;
    }

    /// The same, and what `setup` did to the root is kept.
    pub async fn keep_root(self) -> Result<()> {
        let kept = self.sandbox.keep_root().await;
        clear_up(self.relay, self.meter).await;
        Ok(kept?)
    }

    async fn start(
        site: &Site,
        rights: &SandboxConfig,
        caches: Vec<Cache>,
        layout: Layout,
        exit: Exit,
        origin: Origin<'_>,
    ) -> Result<Running> {
        let (caches, setup) = (hold(site, rights, caches).await?, exit.setup()?);
        let (seccomp, note) = limits::seccomp(rights)?;
        let volumes = rights.volumes.iter().cloned();
        let writable =
            site.config.all_rights().flat_map(|rights| &rights.volumes).filter(|it| it.writable);
        let mut grants = Grants {
            writable_elsewhere: writable.map(|volume| volume.host.clone()).collect(),
            files: setup.files.into_iter().chain(rights.registry_file()).collect(),
            volumes: volumes
                .map(|it| Volume { host: it.host, inside: it.inside, writable: it.writable })
                .collect(),
            programs: site.programs.clone(),
            memory: super::memory::dirs(&site.mounts),
            read_only_workspace: rights.workspace_read_only,
            has_account: site.has_account,
            ports: exit.ports(),
            timezone: rights.timezone.clone(),
            limits: limits::of(rights),
            disk_baseline: site.disk_baseline.get().copied(),
            seccomp,
            ..Grants::default()
        };
        let mut env = setup.env;
        env.extend(desktop::environment(rights));
        for (cache, CacheHold { dir, .. }) in &caches {
            let variable = match cache {
                Cache::Npm => "npm_config_cache",
                Cache::Pip => "PIP_CACHE_DIR",
                Cache::Cargo => {
                    grants.cargo_cache = Some(dir.clone());
                    continue;
                }
            };
            let inside = format!("{CACHES}/{}", cache.name());
            env.push((variable.to_owned(), inside.clone()));
            grants.caches.push((dir.clone(), inside));
        }
        env.extend(rights.registry_env.clone().into_iter().chain(rights.env.clone()));

        let Layout { dir, lower, shared, lock } = layout.clone();
        let spec = Spec {
            mounts: Mounts { dir, lower, shared, lock },
            project: site.root.clone(),
            env,
            private: site.private.clone(),
            grants,
            root: site.sandbox_root(),
        };
        let (mut notes, mut first) = (Vec::from_iter(note), None);
        let mut sandbox = match origin {
            Origin::Beside(main) => first.insert(main).sandbox.beside(spec).await?,
            Origin::Main(None) => site.launcher.launch(spec).await?,
            Origin::Main(Some(Hash(hash))) => {
                match site.launcher.revive(spec.clone(), &site.session.to_string(), hash).await {
                    Ok(sandbox) => sandbox,
                    Err(error) => {
                        notes.push(not_revived(&error.detail));
                        site.launcher.launch(spec).await?
                    }
                }
            }
        };
        notes.extend(sandbox.notes());
        let ready = async {
            let meter = match (first, sandbox.gauge()) {
                (Some(first), _) => first.meter.clone(),
                (None, Some(gauge)) => Some(Meter::start(site, gauge).await?),
                (None, None) => None,
            };
            Ok((meter, exit.open(&mut *sandbox).await?))
        };
        match ready.await {
            Ok((meter, relay)) => {
                let desktop = Desktop::default();
                Ok(Running { sandbox, meter, notes, desktop, relay, layout, _caches: caches })
            }
            Err(error) => {
                sandbox.stop().await;
                Err(error)
            }
        }
    }
}

async fn clear_up(relay: Option<JoinHandle<()>>, meter: Option<Arc<Meter>>) {
    if let Some(relay) = relay {
        _ = relay.await;
    }
    if let Some(meter) = meter {
        meter.release().await;
    }
}

async fn hold(
    site: &Site,
    rights: &SandboxConfig,
    wanted: Vec<Cache>,
) -> Result<Vec<(Cache, CacheHold)>> {
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let (caches, root, expiry) = (site.caches.clone(), site.root.clone(), rights.cache_expiry);
    blocking(move || {
        caches.sweep()?;
        // npm and pip write by renaming. Cargo relies on locks in its home, which is not shared.
        let hold = |cache: Cache| caches.hold(&root, cache.name(), expiry, cache == Cache::Cargo);
        wanted.into_iter().map(|cache| Ok((cache, hold(cache)?))).collect()
    })
    .await
}

impl Place {
    pub fn guest(&self) -> &Guest {
        match self {
            Place::Main(guest) => guest,
            Place::Own(running) => running.sandbox.guest(),
        }
    }

    /// The call is over. Under a profile, so is every process that it started.
    pub async fn leave(self) {
        if let Place::Own(running) = self {
            running.stop().await;
        }
    }
}
