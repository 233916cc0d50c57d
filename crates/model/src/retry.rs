//! How long to wait before asking again.

use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;

/// With the backoff below, this rides out about two minutes of trouble.
pub const DEFAULT_RETRIES: u32 = 9;
/// For an endpoint that has never answered: its address is probably wrong.
pub const FIRST_CONTACT_RETRIES: u32 = 2;
/// A server that asks for a longer wait gets no retry, and the user is told.
pub const MAX_ADVISED_WAIT: Duration = Duration::from_secs(300);

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// What a response's headers say about retrying.
#[derive(Debug, Clone, Copy, Default)]
pub struct Advice {
    pub retry: Option<bool>,
    pub wait: Option<Duration>,
}

impl Advice {
    pub fn read(headers: &HeaderMap) -> Advice {
        let header = |name| headers.get(name)?.to_str().ok();
        let duration = |name, per_second: f64| {
            Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? / per_second).ok()
        };
        let until_date = || {
            let date = httpdate::parse_http_date(header("retry-after")?).ok()?;
            date.duration_since(SystemTime::now()).ok()
        };
        Advice {
            retry: header("x-should-retry").and_then(|value| value.parse().ok()),
            wait: duration("retry-after-ms", 1000.0)
                .or_else(|| duration("retry-after", 1.0))
                .or_else(until_date),
        }
    }
}

/// The wait before retry number `attempt`. Jitter keeps many sessions from returning together.
pub fn backoff(attempt: u32) -> Duration {
    let full = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(attempt.saturating_sub(1)));
    full.min(MAX_BACKOFF).mul_f64(1.0 - fastrand::f64() / 4.0)
}
