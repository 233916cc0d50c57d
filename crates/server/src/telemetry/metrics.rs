//! Counts and times, in Prometheus's text format. No label's value comes from a client or a model.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use axum::http::StatusCode;

use crate::lock;
use crate::routes::Route;

const BOUNDS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0];

/// A name, and what it measures.
pub type Family = (&'static str, &'static str);

const REQUESTS: Family = ("outboard_http_requests_total", "Requests that were answered.");
const REQUEST_TIME: Family =
    ("outboard_http_request_duration_seconds", "Time to an answer's head.");
const SESSIONS: Family = ("outboard_sessions", "Sessions that work, or wait for their turn.");
const MEMORY: Family = ("process_resident_memory_bytes", "Resident memory, without sandboxes.");
pub const TURNS: Family = ("outboard_turns_total", "Turns that have ended.");
pub const TOKENS: Family = ("outboard_tokens_total", "Tokens of the sessions that run here.");
pub const MODEL_TIME: Family =
    ("outboard_model_duration_seconds", "Time to a model's whole answer.");
pub const TOOL_TIME: Family = ("outboard_tool_duration_seconds", "Time that tool calls took.");
pub const LOST_SPANS: Family = ("outboard_lost_spans_total", "Spans that the collector never got.");

/// By family, and then by labels as they are written.
type Series<T> = Mutex<BTreeMap<Family, BTreeMap<String, T>>>;

#[derive(Default)]
pub struct Metrics {
    counters: Series<u64>,
    histograms: Series<Histogram>,
}

#[derive(Default)]
struct Histogram {
    at_most: [u64; BOUNDS.len()],
    count: u64,
    sum: f64,
}

fn written(labels: &[(&str, &str)]) -> String {
    labels.iter().map(|(name, value)| format!("{name}={value:?},")).collect()
}

fn head((name, help): Family, kind: &str) -> String {
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
}

fn sample(name: &str, labels: &str, value: impl std::fmt::Display) -> String {
    match labels.trim_end_matches(',') {
        "" => format!("{name} {value}\n"),
        labels => format!("{name}{{{labels}}} {value}\n"),
    }
}

pub fn gauge(family: Family, value: impl std::fmt::Display) -> String {
    head(family, "gauge") + &sample(family.0, "", value)
}

impl Metrics {
    /// Goes on from where those have got to.
    pub fn take_from(&self, earlier: &Metrics) {
        *lock(&self.counters) = std::mem::take(&mut lock(&earlier.counters));
        *lock(&self.histograms) = std::mem::take(&mut lock(&earlier.histograms));
    }

    pub fn count(&self, family: Family, labels: &[(&str, &str)], more: u64) {
        let mut counters = lock(&self.counters);
        let counter = counters.entry(family).or_default().entry(written(labels)).or_default();
        *counter = counter.saturating_add(more);
    }

    pub fn time(&self, family: Family, labels: &[(&str, &str)], took: Duration) {
        let (mut histograms, took) = (lock(&self.histograms), took.as_secs_f64());
        let histogram = histograms.entry(family).or_default().entry(written(labels)).or_default();
        for (count, bound) in histogram.at_most.iter_mut().zip(BOUNDS) {
            *count += u64::from(took <= bound);
        }
        histogram.count += 1;
        histogram.sum += took;
    }

    pub fn request(&self, route: Option<&Route>, status: StatusCode, took: Duration) {
        let (method, path) = route.map_or(("", ""), |route| (route.method, route.path));
        let labels = [("method", method), ("route", path), ("status", status.as_str())];
        self.count(REQUESTS, &labels, 1);
        self.time(REQUEST_TIME, &labels[..2], took);
    }

    pub fn render(&self, working: usize, waiting: usize) -> String {
        let mut text = head(SESSIONS, "gauge");
        for (state, count) in [("working", working), ("waiting", waiting)] {
            text += &sample(SESSIONS.0, &written(&[("state", state)]), count);
        }
        text.extend(resident_bytes().map(|bytes| gauge(MEMORY, bytes)));
        for (family, series) in &*lock(&self.counters) {
            text += &head(*family, "counter");
            text.extend(series.iter().map(|(labels, count)| sample(family.0, labels, count)));
        }
        for (family, series) in &*lock(&self.histograms) {
            text += &head(*family, "histogram");
            let [bucket, sum, count] =
                ["bucket", "sum", "count"].map(|it| format!("{}_{it}", family.0));
            for (labels, histogram) in series {
                for (bound, count) in BOUNDS.iter().zip(histogram.at_most) {
                    text += &sample(&bucket, &format!("{labels}le=\"{bound}\""), count);
                }
                text += &sample(&bucket, &format!("{labels}le=\"+Inf\""), histogram.count);
                text += &sample(&sum, labels, histogram.sum);
                text += &sample(&count, labels, histogram.count);
            }
        }
        text
    }
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
