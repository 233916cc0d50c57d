//! Times as they are typed and shown, in milliseconds since the Unix epoch.

use jiff::Timestamp;

/// In UTC, unless it names an offset.
pub fn parse(text: &str) -> Result<i64, String> {
    let spellings = ["", "Z", "T00:00Z"].map(|rest| format!("{text}{rest}"));
    if let Some(time) = spellings.iter().find_map(|text| text.parse::<Timestamp>().ok()) {
        return Ok(time.as_millisecond());
    }
    // A bare number is more likely a year than so many seconds.
    let ago = outboard_config::parse_duration(text).ok().filter(|_| text.parse::<f64>().is_err());
    let ago = ago.ok_or("write 2026-03-01, 2026-03-01T14:00+01:00, or how long ago, as in 2h")?;
    Ok(Timestamp::now().as_millisecond().saturating_sub(ago.as_millis() as i64))
}

pub fn show(at: i64) -> String {
    Timestamp::from_millisecond(at).map_or_else(|_| at.to_string(), |time| format!("{time:.3}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_type_them() {
        for typed in ["2026-03-01", "2026-03-01 00:00", "2026-03-01T01:00+01:00"] {
            assert_eq!(show(parse(typed).unwrap()), "2026-03-01T00:00:00.000Z");
        }
        assert!(parse("2h").unwrap() < parse("1h").unwrap());
        assert!(["2026", "2026-13-01", "soon"].iter().all(|wrong| parse(wrong).is_err()));
    }
}
