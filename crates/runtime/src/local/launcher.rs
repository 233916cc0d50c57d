//! From `sandbox.type` to the launcher of that backend.

use std::sync::Arc;

use outboard_config::{Backend, Config};
use outboard_container::{Containers, Kind, State};
use outboard_kubernetes::Pods;
use outboard_remote::News;
use outboard_sandbox::{Launcher, Native, Wasm};
use outboard_ssh::Ssh;

use super::Local;
use super::native_image::NativeImage;
use crate::service::{Observer, Progress, Update};
use crate::{Error, Result};

/// Contacts nothing yet: a session may never need a sandbox.
pub fn choose(local: &Local, config: &Config, observer: &Observer) -> Result<Arc<dyn Launcher>> {
    config.check_backend().map_err(Error::Usage)?;
    super::desktop::check_built(local, config)?;
    let on_any_image = |launcher: Arc<dyn Launcher>| match config.sandbox.image.clone() {
        None => launcher,
        Some(name) => Arc::new(NativeImage {
            launcher,
            images: local.images(config),
            name,
            observer: Arc::clone(observer),
            held: Default::default(),
        }),
    };
    Ok(match config.sandbox.backend {
        Backend::Native => on_any_image(Arc::new(native(local))),
        Backend::Vm => Arc::new(local.vm(config, observer.clone())),
        Backend::Ssh => on_any_image(Arc::new(ssh(config, observer.clone()))),
        Backend::Kubernetes => Arc::new(pods(local, config, observer.clone())),
        Backend::Docker => Arc::new(containers(local, config, observer, Kind::Docker)),
        Backend::Podman => Arc::new(containers(local, config, observer, Kind::Podman)),
        Backend::Wasm => {
            let env = config.sandbox.env.clone().into_iter().collect();
            Arc::new(Wasm { native: native(local), env })
        }
    })
}

fn containers(local: &Local, config: &Config, observer: &Observer, kind: Kind) -> Containers {
    let observer = Arc::clone(observer);
    Containers::new(outboard_container::Options {
        kind,
        image: config.sandbox.image.clone().unwrap_or_default(),
        runtime: config.sandbox.runtime.clone(),
        state: container_state(local),
        images: local.images(config),
        progress: Box::new(move |progress| observer(Update::Image(progress))),
    })
}

pub fn container_state(local: &Local) -> State {
    State::new(local.path("containers"), local.path("guest"))
}

pub fn native(local: &Local) -> Native {
    Native::new(local.path("guest"))
}

fn ssh(config: &Config, observer: Observer) -> Ssh {
    let tell = move |news: News| observer(update(news));
    let host = config.sandbox.host.as_deref().unwrap_or_default();
    Ssh::new(host, config.sandbox.ignored_bytes(), Arc::new(tell))
}

pub fn pods(local: &Local, config: &Config, observer: Observer) -> Pods {
    let tell = move |news: News| observer(update(news));
    local.fleet.launcher(&config.sandbox, local.member.is_some(), Arc::new(tell))
}

pub fn update(news: News) -> Update {
    match news {
        News::Sending { parts: [files, total_files], bytes: [bytes, total_bytes] } => {
            Update::Copying(Progress { files, bytes, total_files, total_bytes })
        }
        News::Warning(text) => Update::Warning(text),
    }
}
