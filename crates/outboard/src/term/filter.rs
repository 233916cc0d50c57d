//! A command's output on its way to a terminal: colours pass, and other sequences become text.

use super::{decode, escape};

/// No colour sequence is longer, even one that sets two true colours.
const MAX_SEQUENCE_BYTES: usize = 64;

#[derive(Default)]
pub struct Filter {
    /// A sequence or a character that the next bytes may complete.
    pending: Vec<u8>,
    coloured: bool,
}

enum Sequence {
    Harmless(usize),
    Incomplete,
    Other,
}

impl Filter {
    pub fn push(&mut self, bytes: &[u8]) -> String {
        let input = [&std::mem::take(&mut self.pending), bytes].concat();
        let (mut rest, mut shown) = (input.as_slice(), String::new());
        while let Some(at) = rest.iter().position(|byte| b"\x1b\n\r".contains(byte)) {
            shown += &escape(&decode(&rest[..at]));
            rest = &rest[at..];
            let (length, passes) = match sequence(rest) {
                Sequence::Harmless(length) => (length, true),
                Sequence::Other => (1, false),
                Sequence::Incomplete => {
                    self.pending = rest.to_vec();
                    return shown;
                }
            };
            self.coloured |= length > 1;
            let text = decode(&rest[..length]);
            shown += &if passes { text.as_str().into() } else { escape(&text) };
            rest = &rest[length..];
        }
        let broken_off = rest.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let (whole, pending) = rest.split_at(rest.len() - broken_off);
        self.pending = pending.to_vec();
        shown + &escape(&decode(whole))
    }

    /// What was left over, and an end to any colour.
    pub fn finish(&mut self) -> String {
        let Filter { pending, coloured } = std::mem::take(self);
        format!("{}{}", escape(&decode(&pending)), if coloured { "\x1b[0m" } else { "" })
    }
}

/// grep and gcc follow each colour with "erase to the end of the line", and tput's reset begins
/// with "use ASCII". Neither can touch another line.
fn sequence(bytes: &[u8]) -> Sequence {
    match bytes {
        [b'\n' | b'\r', ..] => Sequence::Harmless(1),
        [_, b'(', b'B', ..] | [_, b'[', b'K', ..] => Sequence::Harmless(3),
        [_] | [_, b'('] => Sequence::Incomplete,
        [_, b'[', rest @ ..] => {
            let rest = &rest[..rest.len().min(MAX_SEQUENCE_BYTES)];
            match rest.iter().position(|byte| !b"0123456789;:".contains(byte)) {
                Some(end) if rest[end] == b'm' => Sequence::Harmless(end + 3),
                None if rest.len() < MAX_SEQUENCE_BYTES => Sequence::Incomplete,
                _ => Sequence::Other,
            }
        }
        _ => Sequence::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_colour_passes_however_the_bytes_are_split() {
        let input = b"\x1b[1;31m\x1b[Kr\xc3\xa9d\r\n\x1b]0;title\x07\x1b[2J\xc2\x9b\xff\x1b[3";
        let expected =
            "\x1b[1;31m\x1b[Kréd\r\n\\x1b]0;title\\x07\\x1b[2J\\u{9b}\\xff\\x1b[3\x1b[0m";
        for size in 1..=input.len() {
            let mut filter = Filter::default();
            let shown: String = input.chunks(size).map(|chunk| filter.push(chunk)).collect();
            assert_eq!(shown + &filter.finish(), expected, "in pieces of {size}");
        }
    }
}
