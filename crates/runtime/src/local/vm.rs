//! The vm backend, for the person at this machine.

use std::path::Path;
use std::sync::Arc;

use outboard_config::{Backend, Config};
use outboard_store::Actor;
use outboard_vm::{News, Settings, Store, Vm, Walls};

use super::{Local, launcher};
use crate::guest::limits;
use crate::service::{Finding, Observer, Options, Update};
use crate::{Error, Result};

impl Local {
    pub(super) fn vm_store(&self) -> Store {
        Store::new(&self.path("vm").join(Actor::local().tenant))
    }

    /// Does no I/O.
    pub(super) fn vm(&self, config: &Config, observer: Observer) -> Vm {
        let tell = move |news: News| {
            observer(match news {
                News::Step(text) => Update::Preparing(text),
                News::Image(progress) => Update::Image(progress),
                News::Remote(news) => launcher::update(news),
                News::Warning(text) => Update::Warning(text),
            });
        };
        Vm::new(Settings {
            store: self.vm_store(),
            walls: Walls { guest_cache: self.path("guest"), private: self.private_dirs() },
            accel: config.sandbox.accel,
            images: self.images(config),
            image: config.sandbox.image.clone().unwrap_or_default(),
            ignored_limit: config.sandbox.ignored_bytes(),
            observer: Arc::new(tell),
        })
    }
}

pub async fn prepare(local: &Local, root: &Path, update: bool, options: &Options) -> Result<()> {
    let config = local.config(root, options)?;
    if config.sandbox.image.is_none() {
        return Err(Error::Usage("a VM needs sandbox.image; add it to outboard.yaml".to_owned()));
    }
    let vm = local.vm(&config, Arc::clone(&options.observer));
    Ok(vm.prepare(&limits::of(&config.sandbox), update).await?)
}

pub async fn examine(local: &Local, config: &Config, observer: Observer) -> Vec<Finding> {
    let limits = limits::of(&config.sandbox);
    match config.check_backend().map(|()| config.sandbox.backend) {
        Ok(Backend::Vm) => local.vm(config, observer).examine(&limits).await,
        Ok(Backend::Kubernetes) => launcher::pods(local, config, observer).examine(limits).await,
        _ => Vec::new(),
    }
}
