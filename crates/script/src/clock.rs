//! The time, as text for a log and as Python's objects.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use monty_types::{MontyDate, MontyDateTime, MontyObject, OsFunctionCall};

/// The answer to [`Call::Clock`](crate::Call::Clock), such as `2026-03-01T09:30:00.25+01:00`.
/// `now` is in milliseconds since the Unix epoch. Without a zone's name, it is this machine's zone.
pub fn clock_reading(now: i64, zone: Option<&str>) -> String {
    let zone = zone.and_then(|name| TimeZone::get(name).ok()).unwrap_or_else(TimeZone::system);
    let now = Timestamp::from_millisecond(now).unwrap_or_default();
    now.display_with_offset(zone.to_offset(now)).to_string()
}

/// What `date.today()` or `datetime.now()` returns at that reading.
pub(crate) fn to_python(reading: &str, asked: &OsFunctionCall) -> Option<MontyObject> {
    let zone = match asked {
        OsFunctionCall::DateTimeNow(zone) => zone.as_ref(),
        _ => None,
    };
    let time: DateTime = match zone {
        Some(zone) => {
            Offset::from_seconds(zone.offset_seconds).ok()?.to_datetime(reading.parse().ok()?)
        }
        None => reading.parse().ok()?,
    };
    let (year, month, day) = (time.year().into(), time.month() as u8, time.day() as u8);
    Some(match asked {
        OsFunctionCall::DateToday => MontyObject::Date(MontyDate { year, month, day }),
        _ => MontyObject::DateTime(MontyDateTime {
            year,
            month,
            day,
            hour: time.hour() as u8,
            minute: time.minute() as u8,
            second: time.second() as u8,
            microsecond: time.subsec_nanosecond() as u32 / 1000,
            offset_seconds: zone.map(|zone| zone.offset_seconds),
            timezone_name: zone.and_then(|zone| zone.name.clone()),
        }),
    })
}
