//! One installation's namespace in one cluster, and what has been learnt of it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use outboard_config::kubernetes::KubernetesConfig;
use outboard_remote::Failure;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::cluster::Cluster;
use crate::manifest::Shape;
use crate::start::{Started, start};
use crate::{fence, orphans};

/// Between two looks for orphans.
const SWEEP_PERIOD: Duration = Duration::from_mins(1);
/// A client's certificate is read once, and may be one that expires.
const CLIENT_LIFE: Duration = Duration::from_mins(10);

pub struct Site {
    pub settings: KubernetesConfig,
    dir: PathBuf,
    cluster: Recent<Arc<Cluster>>,
    swept: Recent<()>,
}

/// A pod that is cut off from `target`, unless the operator does without that.
pub struct Ready {
    pub pod: Started,
    pub target: Option<SocketAddr>,
}

impl Site {
    pub fn new(settings: KubernetesConfig, dir: PathBuf) -> Site {
        Site { settings, dir, cluster: Recent::new(), swept: Recent::new() }
    }

    pub async fn cluster(&self) -> Result<Arc<Cluster>, Failure> {
        let find = async { Cluster::find(&self.settings).await.map(Arc::new) };
        self.cluster.get(CLIENT_LIFE, find).await
    }

    pub async fn make(&self, shape: &Shape) -> Result<Ready, Failure> {
        let cluster = self.cluster().await?;
        // First, since orphans may be what fills a quota.
        self.sweep_if_due().await;
        let mut pod = Box::pin(start(&cluster, shape)).await?;
        if self.settings.accepts_open_network {
            return Ok(Ready { pod, target: None });
        }
        match Box::pin(fence::test(&cluster, shape, &mut pod, &self.dir)).await {
            Ok(target) => Ok(Ready { pod, target: Some(target) }),
            Err(failure) => {
                pod.claim.release().await;
                Err(failure)
            }
        }
    }

    pub async fn sweep(&self) -> Result<(), Failure> {
        orphans::sweep(&*self.cluster().await?, &self.settings.installation).await
    }

    /// What fails here is said by `gc`.
    pub async fn sweep_if_due(&self) {
        let _ = self.swept.get(SWEEP_PERIOD, async { self.sweep().await.or(Ok(())) }).await;
    }
}

/// A value that one caller at a time works out again when it has grown old.
struct Recent<T>(Mutex<Option<(Instant, T)>>);

impl<T: Clone> Recent<T> {
    fn new() -> Recent<T> {
        Recent(Mutex::new(None))
    }

    async fn get(
        &self,
        life: Duration,
        make: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let mut slot = self.0.lock().await;
        if let Some((_, value)) = slot.as_ref().filter(|(made, _)| made.elapsed() < life) {
            return Ok(value.clone());
        }
        let value = make.await?;
        *slot = Some((Instant::now(), value.clone()));
        Ok(value)
    }
}
