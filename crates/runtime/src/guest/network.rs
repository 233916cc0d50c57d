//! A session's proxy: its secrets, its host rates, and its questions for the gate.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use async_trait::async_trait;
use outboard_config::{SandboxConfig, SecretConfig, SecretSource, read_text};
use outboard_core::conversation::{CallResult, Part};
use outboard_core::event::Denial;
use outboard_core::tool::FetchInput;
use outboard_egress::{Access, Admit, FetchError, Proxy, Secret, Ticket};
use outboard_policy::net::{Endpoint, HostPattern, Refusal, RefusalKind};
use outboard_policy::rate::{Rate, Window};
use outboard_wire::file::Audience;
use tokio::sync::{mpsc, oneshot};

use super::Site;
use super::relay::Exit;
use crate::ports::Signal;
use crate::{Error, Result, lock};

/// How much of a page one WebFetch returns.
const PAGE_CHARS: usize = 30_000;

pub struct Network {
    proxy: Proxy,
    door: Door,
    signals: tokio::sync::Mutex<mpsc::UnboundedReceiver<Signal>>,
}

impl Network {
    pub fn new(site: &Site) -> Result<Network> {
        let config = &site.config;
        let secrets = config.secrets.iter().map(|(name, secret)| read_secret(name, secret));
        let options = outboard_egress::Options {
            secrets: secrets.collect::<Result<_>>()?,
            // The same after a resume or a fork, since the agent may have saved a placeholder.
            placeholder_seed: 0,
            upstream: config.proxy.upstream.clone(),
            no_upstream: config.proxy.no_upstream.clone(),
            extra_ca_files: config.proxy.extra_ca_files.clone(),
            bytes_per_second: config.sandbox.network_throughput,
        };
        let proxy = Proxy::new(options).map_err(|error| Error::Usage(error.to_string()))?;
        // The proxy bounds its connections, and so this queue.
        let (gate, signals) = mpsc::unbounded_channel();
        let rates = config
            .limits
            .host_rates
            .iter()
            .map(|(hosts, rate)| (hosts.clone(), *rate, Window::default()));
        let door = Door {
            gate,
            profile: None,
            connections: Arc::default(),
            rates: Arc::new(Mutex::new(rates.collect())),
            epoch: Instant::now(),
        };
        Ok(Network { proxy, door, signals: signals.into() })
    }

    pub async fn signal(&self) -> Signal {
        self.signals.lock().await.recv().await.expect("the door keeps the channel open")
    }

    /// A secret that reached the sandbox some other way still stays out of the log.
    pub fn mask(&self, mut result: CallResult) -> CallResult {
        for part in &mut result.content {
            if let Part::Text { text } = part
                && let std::borrow::Cow::Owned(masked) = self.proxy.mask(text)
            {
                *text = masked;
            }
        }
        result
    }

    pub async fn fetch(
        &self,
        input: &FetchInput,
        rights: &SandboxConfig,
        audience: Audience,
    ) -> CallResult {
        let page = match self.proxy.fetch(&input.url, self.access(rights)).await {
            Ok(page) => page,
            Err(FetchError::Refused(refusal)) => return Denial::from(refusal).into(),
            Err(FetchError::Failed(cause)) => return CallResult::error(cause),
        };
        if let Some(target) = page.redirect {
            let url = page.url;
            let text = format!("{url} redirects to another host. Fetch {target} to follow it.");
            return CallResult { is_error: audience == Audience::Script, ..CallResult::ok(text) };
        }
        if audience == Audience::Script && page.status < 400 {
            return CallResult::ok(
                page.text.chars().skip(input.offset.unwrap_or(0)).collect::<String>(),
            );
        }
        let (offset, total) = (input.offset.unwrap_or(0), page.text.chars().count());
        let text: String = page.text.chars().skip(offset).take(PAGE_CHARS).collect();
        let end = offset.saturating_add(PAGE_CHARS);
        let more = (end < total)
            .then(|| format!("[The page has {total} characters. Read on with offset {end}.]"));
        let result = CallResult::ok(format!("{} answered {}.\n\n{text}", page.url, page.status));
        CallResult { is_error: page.status >= 400, ..result }.with_remarks(more)
    }

    /// The way out for a sandbox with these rights.
    pub fn exit(&self, rights: &SandboxConfig) -> Exit {
        Exit::new(self.proxy.with_only_secrets(&rights.secrets), self.access(rights))
    }

    fn access(&self, rights: &SandboxConfig) -> Access {
        let door = Door { profile: rights.profile.clone(), ..self.door.clone() };
        Access { policy: Arc::new(rights.network.clone()), admit: Arc::new(door) }
    }
}

pub fn read_secret(name: &str, secret: &SecretConfig) -> Result<Secret> {
    let value = match &secret.source {
        SecretSource::Env(variable) => {
            std::env::var(variable).map_err(|_| format!("{variable} is not set"))
        }
        SecretSource::Given(value) => Ok(value.0.clone()),
        SecretSource::File(path) => read_text(path).map_err(|error| error.to_string()),
    };
    let value = value.map(|value| value.trim().to_owned());
    match value {
        Ok(value) if !value.is_empty() => {
            Ok(Secret { name: name.to_owned(), value, hosts: secret.hosts.clone() })
        }
        other => {
            let cause = other.err().unwrap_or_else(|| "it is empty".to_owned());
            Err(Error::Usage(format!(
                "secrets.{name} has no value ({cause}); give it one, or remove it from outboard.yaml"
            )))
        }
    }
}

/// What the proxy asks before each connection and request. Clones count together.
#[derive(Clone)]
struct Door {
    gate: mpsc::UnboundedSender<Signal>,
    profile: Option<String>,
    connections: Arc<AtomicU64>,
    rates: Arc<Mutex<Vec<HostRate>>>,
    epoch: Instant,
}

type HostRate = (HostPattern, Rate, Window);

struct Open {
    connection: u64,
    gate: mpsc::UnboundedSender<Signal>,
}

impl Drop for Open {
    fn drop(&mut self) {
        _ = self.gate.send(Signal::Closed { connection: self.connection });
    }
}

impl Door {
    fn count(&self, to: &Endpoint) -> Result<(), Refusal> {
        let now = self.epoch.elapsed().as_millis() as u64;
        let mut rates = lock(&self.rates);
        let mut matching: Vec<_> =
            rates.iter_mut().filter(|(hosts, ..)| hosts.matches(to)).collect();
        for (hosts, rate, window) in matching.iter().map(|entry| &**entry) {
            if let retry_after_ms @ Some(_) = window.wait(now, rate) {
                let refusal = Refusal::new(
                    RefusalKind::RateLimited,
                    to,
                    format!("{hosts} is limited to {rate}"),
                );
                return Err(Refusal {
                    rule: Some(format!("limits.rate.{hosts}")),
                    retry_after_ms,
                    ..refusal
                });
            }
        }
        matching.iter_mut().for_each(|(_, rate, window)| window.record(now, rate));
        Ok(())
    }
}

#[async_trait]
impl Admit for Door {
    async fn admit(&self, to: &Endpoint, verdict: Result<(), Refusal>) -> Result<Ticket, Refusal> {
        let may_pass =
            verdict.as_ref().err().is_none_or(|refusal| refusal.kind == RefusalKind::NotListed);
        let verdict = if may_pass { self.count(to).and(verdict) } else { verdict };
        let connection = self.connections.fetch_add(1, Ordering::Relaxed);
        let (open, (reply, answer)) =
            (Open { connection, gate: self.gate.clone() }, oneshot::channel());
        let profile = self.profile.clone();
        _ = self.gate.send(Signal::Connect { connection, to: to.clone(), profile, verdict, reply });
        let unlogged =
            |_| Refusal::new(RefusalKind::Denied, to, "the connection could not be logged");
        answer.await.map_err(unlogged)??;
        Ok(Ticket(Box::new(open)))
    }

    async fn request(&self, to: &Endpoint) -> Result<(), Refusal> {
        self.count(to).inspect_err(|refusal| self.refused(refusal))
    }

    fn refused(&self, refusal: &Refusal) {
        _ = self.gate.send(Signal::Refused(refusal.clone()));
    }
}
