//! Path rules match the bytes that are sent: nothing is decoded or normalised on the way.

/// How many layers of percent-encoding are searched for a dot segment. A path with more is refused.
const MAX_DECODINGS: usize = 4;

/// `*` matches within a segment and `**` across segments.
pub(super) fn matches(pattern: &str, path: &str) -> bool {
    let path = path.as_bytes();
    // reached[n]: the pattern so far matches the first n bytes.
    let mut reached = vec![false; path.len() + 1];
    reached[0] = true;
    let mut tokens = pattern.bytes().peekable();
    while let Some(token) = tokens.next() {
        if token == b'*' {
            let crosses = tokens.next_if_eq(&b'*').is_some();
            for (n, &byte) in path.iter().enumerate() {
                reached[n + 1] |= reached[n] && (crosses || byte != b'/');
            }
        } else {
            for (n, &byte) in path.iter().enumerate().rev() {
                reached[n + 1] = reached[n] && byte == token;
            }
            reached[0] = false;
        }
    }
    reached[path.len()]
}

/// Whether no server could find a `.` or `..` segment in it. Servers differ: some decode twice,
/// take `\` for `/`, or end a segment at `;`.
pub(super) fn is_plain(path: &str) -> bool {
    let mut bytes = path.as_bytes().to_vec();
    for _ in 0..MAX_DECODINGS {
        let decoded: Vec<u8> = percent_encoding::percent_decode(&bytes).collect();
        if decoded == bytes {
            return !bytes.split(|byte| b"/\\".contains(byte)).any(is_dot_segment);
        }
        bytes = decoded;
    }
    false
}

fn is_dot_segment(segment: &[u8]) -> bool {
    let name = segment.split(|byte| b";?#\0".contains(byte)).next();
    matches!(name.map(<[u8]>::trim_ascii), Some(b"." | b".."))
}
