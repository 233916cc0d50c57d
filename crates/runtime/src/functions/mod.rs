//! Functions in a session: their stubs, and the sources that answer them.

mod credentials;
mod module;
mod pin;
pub(crate) mod stubs;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
pub(crate) use credentials::Credentials;
use futures_util::future::join_all;
pub(crate) use module::{Module, check as check_module};
use outboard_core::conversation::{CallResult, Part};
use outboard_core::event::Body;
use outboard_core::function::{Contract, Effect, FunctionCall, MAX_SHOWN_BYTES};
use outboard_core::text::abridge;
use outboard_core::tool::Tool;
use outboard_functions::{Answer, Failure, Source};
pub(crate) use pin::{fits, offer, pin};
use tokio_util::sync::CancellationToken;

use crate::error::blocking;
use crate::guest::image;
use crate::{Permit, lock, ports};

/// More connections than this between two calls are not logged one by one.
const MAX_UNLOGGED: usize = 1_000;

/// The [`ports::Functions`] of real sessions.
#[derive(Default)]
pub(crate) struct Servers {
    /// Each server, or why it cannot be used.
    by_name: BTreeMap<String, Result<Server, String>>,
    pub unlogged: Unlogged,
}

pub(crate) struct Server {
    pub source: Box<dyn Source>,
    pub credentials: Credentials,
}

/// What servers did that the log has yet to hear of.
#[derive(Clone, Default)]
pub(crate) struct Unlogged(Arc<Mutex<Vec<Body>>>);

impl Unlogged {
    pub fn add(&self, body: Body) {
        let mut bodies = lock(&self.0);
        if bodies.len() < MAX_UNLOGGED && !bodies.contains(&body) {
            bodies.push(body);
        }
    }
}

impl Servers {
    pub fn add(&mut self, name: &str, server: Result<Server, String>) {
        self.by_name.insert(name.to_owned(), server);
    }

    /// Asks every server, side by side, what it offers today.
    pub async fn list(&self) -> Vec<(&str, Result<Vec<Contract>, String>)> {
        join_all(self.by_name.iter().map(|(name, it)| async move { (&**name, list(it).await) }))
            .await
    }

    fn get(&self, name: &str) -> Result<&Server, Failure> {
        match self.by_name.get(name) {
            Some(Ok(server)) => Ok(server),
            Some(Err(cause)) => Err(Failure::NotSent(format!("{name} is not available: {cause}"))),
            None => Err(Failure::NotSent(format!("{name} is no longer in the config"))),
        }
    }
}

async fn list(server: &Result<Server, String>) -> Result<Vec<Contract>, String> {
    let Server { source, credentials } = server.as_ref().map_err(String::clone)?;
    let mut contracts = source.contracts().await.map_err(|cause| credentials.mask(&cause))?;
    for contract in &mut contracts {
        contract.description = credentials.mask(&contract.description);
    }
    Ok(contracts)
}

#[async_trait]
impl ports::Functions for Servers {
    async fn call(&self, permit: Permit, interrupt: &CancellationToken) -> CallResult {
        let call = permit.spend();
        let Tool::Function(FunctionCall { contract, arguments }) = call.tool else {
            unreachable!("the driver brings only function calls here");
        };
        let Server { source, credentials } = match self.get(&contract.server) {
            Ok(server) => server,
            Err(failure) => return failed(&contract, failure, str::to_owned),
        };
        let time_left = call.time_left.unwrap_or(std::time::Duration::MAX);
        let answer = tokio::time::timeout(time_left, source.call(&contract, arguments));
        let failure = match interrupt.run_until_cancelled(answer).await {
            Some(Ok(Ok(Answer { value, images }))) => {
                let value = credentials.mask_value(value);
                return blocking(move || contract.result(value, fitted(images))).await;
            }
            Some(Ok(Err(failure))) => failure,
            Some(Err(_)) => Failure::CutShort("the session's time is up (limits.time)".to_owned()),
            None if contract.effect == Effect::Effects => {
                Failure::CutShort("the user interrupted it".to_owned())
            }
            None => return CallResult::interrupted("The user interrupted this call."),
        };
        failed(&contract, failure, |text| credentials.mask(text))
    }

    fn take_events(&self) -> Vec<Body> {
        std::mem::take(&mut lock(&self.unlogged.0))
    }

    async fn close(&self) {
        join_all(self.by_name.values().flatten().map(|server| server.source.close())).await;
    }
}

pub(crate) fn failed(
    contract: &Contract,
    failure: Failure,
    mask: impl Fn(&str) -> String,
) -> CallResult {
    let name = &contract.call;
    match failure {
        Failure::NotSent(cause) => {
            CallResult::error(format!("{name} did not run: {}", mask(&cause)))
        }
        Failure::Reported(words) if words.trim().is_empty() => {
            CallResult::error(format!("{name} failed, and did not say why."))
        }
        Failure::Reported(words) => CallResult::error(abridge(&mask(&words), MAX_SHOWN_BYTES)),
        Failure::CutShort(cause) if contract.effect == Effect::Effects => {
            contract.outcome_unknown(&format!(" ({})", mask(&cause))).into()
        }
        Failure::CutShort(cause) => {
            CallResult::error(format!("{name} failed ({}). It is safe to repeat.", mask(&cause)))
        }
    }
}

/// A provider refuses a whole request for one image that is broken or too large.
fn fitted(images: Vec<Part>) -> Vec<Part> {
    let fit = |part| match part {
        Part::Image { base64, .. } => {
            image::for_model(&BASE64_STANDARD.decode(base64).unwrap_or_default()).content
        }
        text => vec![text],
    };
    images.into_iter().flat_map(fit).collect()
}
