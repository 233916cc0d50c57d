//! The spellings in which a server may give a value back.

use base64::engine::GeneralPurpose;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode_byte, utf8_percent_encode};

use super::Swap;

/// All but RFC 3986's unreserved characters.
pub const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// What Python's `quote` encodes.
const RESERVED_BUT_SLASH: &AsciiSet = &RESERVED.remove(b'/');
/// What JavaScript's `encodeURIComponent` encodes.
const COMPONENT: &AsciiSet =
    &RESERVED.remove(b'!').remove(b'*').remove(b'\'').remove(b'(').remove(b')');

/// Each spelling of `value`, paired with the like spelling of `placeholder`.
pub fn swaps(value: &str, placeholder: &str) -> Vec<Swap> {
    let mut escaped = vec![value.to_owned(), value.bytes().map(percent_encode_byte).collect()];
    for set in [RESERVED, RESERVED_BUT_SLASH, COMPONENT, NON_ALPHANUMERIC] {
        let encoded = utf8_percent_encode(value, set).to_string();
        escaped.extend([lower_case_escapes(&encoded), encoded.replace("%20", "+"), encoded]);
    }
    let json = value.replace('\\', "\\\\").replace('"', "\\\"");
    escaped.extend([json.replace('/', "\\/"), json]);

    // A placeholder needs no escaping, in a URL or in JSON.
    let mut swaps: Vec<Swap> = escaped.iter().map(|form| Swap::new(form, placeholder)).collect();
    for engine in [&BASE64_STANDARD, &BASE64_URL_SAFE] {
        swaps.push(Swap::new(&engine.encode(value), &engine.encode(placeholder)));
        for offset in 0..3 {
            let [real, shown] = [value, placeholder].map(|text| embedded(engine, text, offset));
            let in_url = utf8_percent_encode(&real, RESERVED).to_string();
            swaps.extend([Swap::new(&real, &shown), Swap::new(&in_url, &shown)]);
        }
    }
    swaps
}

/// The base64 characters that `text` alone decides, when it starts `offset` bytes into a group
/// of three within something longer, as a password does after `user:`.
fn embedded(engine: &GeneralPurpose, text: &str, offset: usize) -> String {
    let padded = " ".repeat(offset) + text;
    engine.encode(&padded)[(offset * 8).div_ceil(6)..padded.len() * 8 / 6].to_owned()
}

fn lower_case_escapes(encoded: &str) -> String {
    let mut lowered = encoded.to_owned();
    for (at, _) in encoded.match_indices('%') {
        lowered[at..at + 3].make_ascii_lowercase();
    }
    lowered
}
