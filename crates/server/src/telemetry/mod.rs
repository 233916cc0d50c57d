//! What an operator sees: probes, metrics and traces. None holds a prompt, a file or an output.

mod metrics;
mod otlp;
mod turns;

use std::time::Duration;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
pub use metrics::Family;
use serde_json::{Value, json};
pub use turns::Turns;

use crate::call::{Call, Reply};
use crate::team::{FIRST_ORGANIZATION, organizations};
use crate::{Error, Result, cluster};

/// The store itself waits out an outage for much longer than any probe would.
const READY_WITHIN: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Telemetry {
    pub metrics: metrics::Metrics,
    pub exporter: Option<otlp::Exporter>,
    /// Held by the one read that asks whether the database answers.
    probe: std::sync::Arc<tokio::sync::Mutex<()>>,
}

impl Telemetry {
    pub fn from_environment() -> Result<Telemetry> {
        Ok(Telemetry { exporter: otlp::Exporter::from_environment()?, ..Telemetry::default() })
    }
}

pub async fn health(_: &Call) -> Result<Value> {
    Ok(json!({ "status": "ok" }))
}

pub async fn readiness(call: &Call) -> Result<Value> {
    let app = call.app.clone();
    let probe = async {
        let alone = app.telemetry.probe.clone().lock_owned().await;
        let read = async move {
            let _alone = alone;
            organizations::load(&app, FIRST_ORGANIZATION).await?;
            app.cluster.must_have_lease().await
        };
        tokio::spawn(read).await
    };
    match tokio::time::timeout(READY_WITHIN, probe).await {
        Ok(Ok(Ok(()))) => Ok(json!({ "status": "ready" })),
        _ => {
            let error = Error::internal("the database does not answer");
            Err(error.with_status(StatusCode::SERVICE_UNAVAILABLE))
        }
    }
}

pub async fn metrics(call: &Call) -> Result<Reply> {
    let (working, waiting) = call.app.workers.load();
    let (counts, mut text) = (&call.app.telemetry.metrics, String::new());
    if let Some(node) = call.app.cluster.node() {
        counts.count(cluster::EXPIRED, &[], node.take_expulsions());
        text = metrics::gauge(cluster::NODES, node.peers().len() + 1);
    }
    text += &counts.render(working, waiting);
    let kind = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    Ok(Reply::Other((kind, text).into_response()))
}
