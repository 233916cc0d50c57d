//! The native backend as a [`Launcher`]: a sandbox together with the warden of its limits.

use std::sync::Arc;

use async_trait::async_trait;
use outboard_plan::limits::weaker;
use tokio::net::TcpListener;

use super::{LaunchError, Native, Sandbox, Spec};
use crate::{Gauge, Guest, Instance, Launcher, Lost};

struct Launched {
    native: Native,
    sandbox: Sandbox,
}

#[async_trait]
impl Launcher for Native {
    async fn launch(&self, spec: Spec) -> Result<Box<dyn Instance>, LaunchError> {
        let (limits, baseline) = (spec.grants.limits, spec.grants.disk_baseline);
        let native = self.within(self.limiter(limits, &spec.mounts.dir, baseline).await?);
        let native = native.on_image(spec.grants.system.image().cloned());
        let sandbox = native.start(spec, None).await?;
        Ok(Box::new(Launched { native, sandbox }))
    }
}

#[async_trait]
impl Instance for Launched {
    fn guest(&self) -> &Guest {
        self.sandbox.guest()
    }

    fn pid(&self) -> Option<u32> {
        Some(self.sandbox.pid())
    }

    fn take_listeners(&mut self) -> Vec<TcpListener> {
        self.sandbox.take_listeners()
    }

    fn notes(&self) -> Vec<String> {
        self.native.limiter.iter().filter_map(|it| weaker(&it.enforcement())).collect()
    }

    fn gauge(&self) -> Option<Arc<dyn Gauge>> {
        Some(Arc::new(self.native.limiter.clone()?))
    }

    async fn freeze(&self) -> Result<(), Lost> {
        self.sandbox.freeze().await
    }

    async fn thaw(&self) -> Result<(), Lost> {
        self.sandbox.thaw().await
    }

    async fn beside(&self, spec: Spec) -> Result<Box<dyn Instance>, LaunchError> {
        let sandbox = self.native.launch_beside(&self.sandbox, spec).await?;
        Ok(Box::new(Launched { native: self.native.clone(), sandbox }))
    }

    async fn stop(self: Box<Self>) {
        self.sandbox.stop().await;
    }
}
