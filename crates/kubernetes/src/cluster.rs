//! The way to a cluster's API, and what its refusals mean.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, PostParams};
use kube::client::retry::RetryPolicy;
use kube::client::{Body, ConfigExt};
use kube::config::KubeConfigOptions;
use kube::{Api, Client, Config};
use outboard_config::kubernetes::KubernetesConfig;
use outboard_remote::{Failure, lasting, quote};
use tokio::time::timeout;
use tower::retry::RetryLayer;
use tower::{BoxError, ServiceBuilder};

const CONNECT: Duration = Duration::from_secs(5);
/// For one request, with the tries that a busy API server asks for.
const ANSWER: Duration = Duration::from_secs(30);

pub struct Cluster {
    pub client: Client,
    pub pods: Api<Pod>,
    pub url: String,
    pub namespace: String,
}

impl Cluster {
    /// Reads the kubeconfig, or else a pod's own account. Contacts nothing.
    pub async fn find(settings: &KubernetesConfig) -> Result<Cluster, Failure> {
        let options = KubeConfigOptions { context: settings.context.clone(), ..Default::default() };
        // A kubeconfig that is asked for and broken must not lead to another cluster.
        let is_named = settings.context.is_some() || std::env::var_os("KUBECONFIG").is_some();
        let config = match Config::from_kubeconfig(&options).await {
            Ok(config) => config,
            Err(error) => match Config::incluster() {
                Ok(config) if !is_named => config,
                _ => {
                    return Err(lasting(format!(
                        "there is no Kubernetes cluster to use ({}). Set KUBECONFIG, or check \
                         sandbox.kubernetes.context.",
                        root_cause(&error)
                    )));
                }
            },
        };
        let url = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let namespace = settings.namespace.as_ref().unwrap_or(&config.default_namespace).clone();
        let client = client(&config).map_err(|error| {
            lasting(format!(
                "cannot sign in to {url}: {}. Check your kubeconfig.",
                root_cause(&error)
            ))
        })?;
        let pods = Api::namespaced(client.clone(), &namespace);
        Ok(Cluster { client, pods, url, namespace })
    }

    /// `what` follows "to", as in "to create a pod".
    pub async fn ask<T>(
        &self,
        what: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        match timeout(ANSWER, request).await {
            Ok(answer) => answer.map_err(|error| self.failure(what, error)),
            Err(_) => Err(self.unreached(what, &format!("no answer came in {ANSWER:?}"))),
        }
    }

    fn unreached(&self, what: &str, why: &str) -> Failure {
        let Cluster { url, namespace, .. } = self;
        Failure::Link(format!(
            "cannot reach the cluster at {url} to {what}: {why}. Check that `kubectl get pods -n \
             {namespace}` works."
        ))
    }

    pub fn failure(&self, what: &str, error: kube::Error) -> Failure {
        let kube::Error::Api(status) = &error else {
            return self.unreached(what, &root_cause(&error));
        };
        let namespace = &self.namespace;
        let said = quote(&status.message);
        let fix = match status.code {
            401 => "Sign in again, or check your kubeconfig",
            403 if said.contains("failed quota") => "Set sandbox.memory and sandbox.cpus",
            403 if said.contains("exceeded quota") => {
                "End other sandboxes, or raise the namespace's ResourceQuota"
            }
            403 if said.contains("RuntimeClass") => "Check sandbox.runtime",
            403 if said.contains("in API group") => {
                "Grant create, list, watch and delete on pods, and get and create on pods/exec"
            }
            404 if said.starts_with("namespaces") => {
                "Create the namespace, or set sandbox.kubernetes.namespace"
            }
            404 | 409 | 429 | 500.. => {
                return Failure::Link(format!("the cluster failed to {what}: {said}"));
            }
            _ => "Check sandbox.kubernetes, and the namespace's policies",
        };
        lasting(format!("the cluster refused to {what} in {namespace}: {said}. {fix}."))
    }

    /// The pod as it was admitted, which with `dry_run` is all that happens.
    pub async fn create(&self, pod: &Pod, dry_run: bool) -> Result<Pod, Failure> {
        let how = PostParams { dry_run, ..PostParams::default() };
        self.ask("create a pod", self.pods.create(&how, pod)).await
    }

    /// Without waiting: nothing in a pod is worth a grace period.
    pub async fn delete(&self, name: &str) -> Result<(), Failure> {
        let request = async {
            match self.pods.delete(name, &DeleteParams::default().grace_period(0)).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
                answer => answer.map(drop),
            }
        };
        self.ask("delete a pod", request).await
    }

    /// Where the API server says that it listens.
    pub async fn advertised(&self) -> Result<Vec<SocketAddr>, Failure> {
        let found = self.ask("learn its address", self.client.list_core_api_versions()).await?;
        let all = found.server_address_by_client_cidrs.into_iter();
        Ok(all.filter_map(|it| it.server_address.parse().ok()).collect())
    }
}

/// As the library would make it, but without Nagle's delay, which would be added to every command.
fn client(config: &Config) -> kube::Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT));
    let http: legacy::Client<_, Body> = legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(RetryLayer::new(RetryPolicy::server_retry()))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    let is_vague = matches!(error.downcast_ref(), Some(kube::Error::Service(_)));
    let last = std::iter::successors(Some(error), |&it| it.source()).last().filter(|_| is_vague);
    quote(&last.unwrap_or(error).to_string())
}
