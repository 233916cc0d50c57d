//! The `kubernetes` backend: a pod for each sandbox.
//!
//! A pod starts empty, and is tested before it is given a session. Everything travels through one
//! `exec` of the API server's, so no pod needs to reach Outboard, or Outboard a pod.

mod cluster;
mod doctor;
mod fence;
mod instance;
mod layout;
mod line;
mod manifest;
mod orphans;
mod pool;
mod progress;
mod site;
mod start;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use outboard_config::SandboxConfig;
use outboard_remote::{Failure, Observer, Remote};
use outboard_sandbox::doctor::Finding;
use outboard_sandbox::{Instance, LaunchError, Launcher, Limits, Spec};
use outboard_wire::launch::Ids;
use outboard_wire::pod::Terms;

use self::instance::Running;
use self::layout::{Layout, Part};
use self::manifest::{Role, Shape};
use self::pool::Pool;
use self::site::{Ready, Site};
use self::start::Started;

/// How many new pods a launch may lose to deletion, eviction or a broken link.
const TRIES: usize = 3;
const MAX_SITES: usize = 64;

/// What all the sessions of a process share.
pub struct Fleet {
    dir: PathBuf,
    sites: Mutex<Vec<Arc<Site>>>,
    pool: Pool,
}

impl Fleet {
    /// It notes in `dir` what it has learnt of clusters.
    pub fn new(dir: PathBuf) -> Arc<Fleet> {
        Arc::new(Fleet { dir, sites: Mutex::default(), pool: Pool::default() })
    }

    /// Contacts nothing yet. Only a process that serves many sessions `keeps_pool`.
    pub fn launcher(
        self: &Arc<Self>,
        config: &SandboxConfig,
        keeps_pool: bool,
        observer: Observer,
    ) -> Pods {
        let mut sites = lock(&self.sites);
        let known = sites.iter().position(|site| site.settings == *config.kubernetes);
        let new = || Arc::new(Site::new((*config.kubernetes).clone(), self.dir.clone()));
        let site = known.map_or_else(new, |index| sites.remove(index));
        sites.insert(0, Arc::clone(&site));
        sites.truncate(MAX_SITES);
        Pods { fleet: Arc::clone(self), site, config: config.clone(), keeps_pool, observer }
    }
}

pub struct Pods {
    fleet: Arc<Fleet>,
    site: Arc<Site>,
    config: SandboxConfig,
    keeps_pool: bool,
    observer: Observer,
}

impl Pods {
    /// Starts a pod, and tests it as one for a session would be.
    pub async fn examine(&self, limits: Limits) -> Vec<Finding> {
        doctor::examine(&self.site, &self.shape(limits, Vec::new())).await
    }

    fn shape(&self, limits: Limits, parts: Vec<Part>) -> Shape {
        let SandboxConfig { kubernetes, image, runtime, .. } = self.config.clone();
        let image = image.unwrap_or_default();
        Shape { settings: *kubernetes, role: Role::Sandbox, image, runtime, limits, parts }
    }

    fn layout(&self, spec: &Spec, image_env: &[(String, String)]) -> Result<Layout, Failure> {
        let user = self.config.kubernetes.user;
        let plan = outboard_plan::container::make(spec, Ids { uid: user, gid: user }, image_env);
        Layout::of(spec, plan.map_err(Failure::Launch)?)
    }

    async fn occupy(&self, ready: Ready, spec: &Spec) -> Result<Box<dyn Instance>, Failure> {
        let Ready { pod: Started { claim, line, mut env }, target } = ready;
        env.retain(|(name, _)| !name.starts_with("KUBERNETES_") && name != "HOSTNAME");
        let started = async {
            let setup = self.layout(spec, &env)?.setup;
            let zone = setup.env.iter().find(|(name, _)| name == "TZ");
            let zone_rule = zone.and_then(|(_, zone)| layout::zone_rule(zone.to_str()?));
            let terms = Terms { setup, zone_rule, can_watch: self.config.runtime.is_none() };
            let stream = line.begin(&claim.name, terms).await;
            Remote::start(stream, spec, self.config.ignored_bytes(), self.observer.clone()).await
        };
        match started.await {
            Ok(remote) => Ok(Box::new(Running { remote, claim, is_cut_off: target.is_some() })),
            Err(failure) => {
                claim.release().await;
                Err(failure)
            }
        }
    }
}

#[async_trait]
impl Launcher for Pods {
    async fn launch(&self, spec: Spec) -> Result<Box<dyn Instance>, LaunchError> {
        let shape = self.shape(spec.grants.limits, self.layout(&spec, &[])?.parts);
        while let Some(ready) = self.fleet.pool.take(&shape).await {
            match self.occupy(ready, &spec).await {
                Err(Failure::Link(_)) => {}
                outcome => return Ok(outcome?),
            }
        }
        let mut tries = 1..TRIES;
        let running = loop {
            match async { self.occupy(self.site.make(&shape).await?, &spec).await }.await {
                Err(Failure::Link(_)) if tries.next().is_some() => {}
                outcome => break outcome?,
            }
        };
        if self.keeps_pool {
            self.fleet.pool.keep_full(&self.site, &shape);
        }
        Ok(running)
    }

    async fn base(&self) -> Result<String, LaunchError> {
        Ok(self.config.image.clone().unwrap_or_default())
    }

    async fn sweep(&self, _: &[String]) -> Result<(), LaunchError> {
        Ok(self.site.sweep().await?)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
