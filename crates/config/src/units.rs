//! Sizes, times, counts and money, as people type them.

use std::time::Duration;

use crate::error::shown;

/// Far enough for any purpose, and near enough to add to a clock.
const MAX_DURATION: Duration = Duration::from_hours(100 * 366 * 24);

fn wrong(text: &str, what: &str, examples: &str) -> String {
    format!("{} is not {what}; write it as {examples}", shown(text))
}

/// The leading number and the rest, with no space between them.
fn split(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_digit() && !".,_".contains(c)).unwrap_or(text.len());
    (&text[..end], text[end..].trim_start())
}

/// `number × unit`, rounded up. Commas must stand between thousands, since `1,5` is ambiguous.
fn scale(number: &str, unit: u64) -> Option<u64> {
    let number = number.replace('_', "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    if let Some((first, rest)) = whole.split_once(',')
        && (first.is_empty() || first.starts_with('0') || rest.split(',').any(|g| g.len() != 3))
    {
        return None;
    }
    let digits: u128 = format!("{}{fraction}", whole.replace(',', "")).parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    digits.checked_mul(unit.into())?.div_ceil(divisor).try_into().ok()
}

/// Bytes. As in Docker, `k`, `m`, `g` and `t` are powers of 1024, however they are spelled.
pub fn size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = split(&lower);
    let prefix = unit.strip_suffix('b').unwrap_or(unit);
    let power = match prefix {
        "" | "bytes" => Some(0),
        "k" | "ki" => Some(10),
        "m" | "mi" => Some(20),
        "g" | "gi" => Some(30),
        "t" | "ti" => Some(40),
        _ => None,
    };
    let bytes = power.and_then(|power| scale(number, 1 << power));
    bytes.ok_or_else(|| wrong(text, "a size", "512m or 1.5g"))
}

/// A size that something could run in. `512` is far more likely a lost unit than 512 bytes.
pub fn room(text: &str) -> Result<u64, String> {
    match size(text)? {
        bytes if bytes >= 1 << 20 => Ok(bytes),
        0 => Err("0 leaves no room; write `none` for no limit".to_owned()),
        bytes if split(text).1.is_empty() => {
            Err(format!("{text} is only {bytes} bytes; add a unit, as in {text}m"))
        }
        _ => Err(format!("{text} is too little; the least is 1m")),
    }
}

/// Bytes a second.
pub fn throughput(text: &str) -> Result<u64, String> {
    let lower = text.to_lowercase();
    let amount = lower.strip_suffix("/s").unwrap_or(&lower).trim_end();
    let (number, unit) = split(amount);
    let bytes = match unit.strip_suffix("bit").or(unit.strip_suffix("bps")) {
        Some("k") => scale(number, 125),
        Some("m") => scale(number, 125_000),
        Some("g") => scale(number, 125_000_000),
        _ => size(amount).ok(),
    };
    let wrong = || wrong(text, "a throughput of 1k a second or more", "10m, 10 MB/s or 100 Mbit/s");
    bytes.filter(|bytes| *bytes >= 1000).ok_or_else(wrong)
}

/// A bare number is seconds. Never zero.
pub fn duration(text: &str) -> Result<Duration, String> {
    let total = milliseconds(&text.trim().to_lowercase()).map(Duration::from_millis);
    let wrong = || wrong(text, "a length of time", "300 (seconds), 5m, 1h30m or 30d");
    total.filter(|total| !total.is_zero() && *total <= MAX_DURATION).ok_or_else(wrong)
}

/// How long something is kept. Read as seconds or minutes, `90` or `6m` would delete it at once.
pub fn period(text: &str) -> Result<Duration, String> {
    match split(&text.trim().to_lowercase()) {
        (number, "" | "m") if !number.is_empty() => Err(format!(
            "the unit of {} is unclear; write {number}d, {number} months or {number}min",
            shown(text)
        )),
        _ => duration(text).map_err(|_| wrong(text, "a period", "90d, 6 months or 1y")),
    }
}

fn milliseconds(text: &str) -> Option<u64> {
    let (mut rest, mut total) = (text, 0u64);
    while !rest.is_empty() {
        let (number, after) = split(rest);
        let (unit, after) =
            after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
        let unit = match unit {
            "" if number == text => 1_000,
            "ms" => 1,
            "s" | "sec" | "secs" | "second" | "seconds" => 1_000,
            "m" | "min" | "mins" | "minute" | "minutes" => 60_000,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3_600_000,
            "d" | "day" | "days" => 86_400_000,
            "w" | "week" | "weeks" => 7 * 86_400_000,
            "mo" | "month" | "months" => 30 * 86_400_000,
            "y" | "year" | "years" => 365 * 86_400_000,
            _ => return None,
        };
        total = total.checked_add(scale(number, unit)?)?;
        rest = after.trim_start();
    }
    Some(total)
}

/// A whole number above zero: `200`, `2,000,000`, `500k`, `2M`, `2e6`.
pub fn count(text: &str) -> Result<u64, String> {
    let lower = text.to_lowercase();
    let (number, suffix) = split(&lower);
    let unit = match suffix {
        // `2.000` is two to some and two thousand to others.
        "" => Some(1).filter(|_| !number.trim_end_matches(".0").contains('.')),
        "k" => Some(1_000),
        "m" => Some(1_000_000),
        _ => suffix.strip_prefix('e').and_then(|power| 10u64.checked_pow(power.parse().ok()?)),
    };
    let count = unit.and_then(|unit| scale(number, unit)).filter(|count| *count > 0);
    count.ok_or_else(|| wrong(text, "a whole number above 0", "200, 500k or 2M"))
}

/// `0.5`, or `500m` as in Kubernetes.
pub fn cpus(text: &str) -> Result<f64, String> {
    let thousandths = match split(text) {
        (number, _) if number.contains(',') => None,
        (number, "") => scale(number, 1000),
        (number, "m") => scale(number, 1),
        _ => None,
    };
    let cpus = thousandths.filter(|n| (10..=4_096_000).contains(n)).map(|n| n as f64 / 1000.0);
    cpus.ok_or_else(|| wrong(text, "a number of CPUs from 0.01 to 4096", "0.5 or 2"))
}

/// Millionths of a dollar.
pub fn money(text: &str) -> Result<u64, String> {
    let lower = text.to_lowercase();
    let amount = lower.trim_start_matches("usd").trim_start_matches('$').trim_start();
    let (number, unit) = split(amount);
    let micros = matches!(unit, "" | "$" | "usd" | "dollars").then(|| scale(number, 1_000_000));
    micros.flatten().ok_or_else(|| wrong(text, "an amount in dollars", "$5 or 0.30"))
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(wrong(text, "a switch", "true or false")),
    }
}

pub fn port(text: &str) -> Result<u16, String> {
    let port = text.parse().ok().filter(|port| *port > 0);
    port.ok_or_else(|| wrong(text, "a port from 1 to 65535", "[22, 5432]"))
}
