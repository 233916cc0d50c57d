//! Finds and replaces many strings at once, in text or in a stream.

use std::borrow::Cow;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use bytes::Bytes;

use crate::error::Error;

#[derive(Clone, PartialEq, Eq)]
pub struct Swap {
    real: String,
    shown: String,
}

impl Swap {
    pub fn new(real: &str, shown: &str) -> Self {
        Swap { real: real.to_owned(), shown: shown.to_owned() }
    }
}

pub struct Mask {
    swaps: Vec<Swap>,
    finder: AhoCorasick,
    longest: usize,
}

impl Mask {
    pub fn new(mut swaps: Vec<Swap>) -> Result<Self, Error> {
        swaps.sort_by(|a, b| a.real.cmp(&b.real));
        swaps.dedup_by(|a, b| a.real == b.real);
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(swaps.iter().map(|swap| &swap.real))
            .map_err(|error| Error::Mask(error.to_string()))?;
        Ok(Mask { longest: finder.max_pattern_len(), swaps, finder })
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.bytes(text.as_bytes()) {
            Some(masked) => String::from_utf8_lossy(&masked).into_owned().into(),
            None => text.into(),
        }
    }

    /// `None` when there is nothing to mask.
    pub fn bytes(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        self.finder.is_match(bytes).then(|| {
            let shown: Vec<&str> = self.swaps.iter().map(|swap| &*swap.shown).collect();
            self.finder.replace_all_bytes(bytes, &shown)
        })
    }

    /// Where, at or after `from`, a tail begins that more bytes could turn into a match.
    fn undecided(&self, bytes: &[u8], from: usize) -> usize {
        let could_grow = |tail: &[u8]| {
            // Sorted, so whatever extends the tail comes right after it.
            let next = self.swaps.partition_point(|swap| swap.real.as_bytes() <= tail);
            self.swaps.get(next).is_some_and(|swap| swap.real.as_bytes().starts_with(tail))
        };
        let earliest = from.max(bytes.len().saturating_sub(self.longest));
        (earliest..bytes.len()).find(|&at| could_grow(&bytes[at..])).unwrap_or(bytes.len())
    }
}

/// Passes every byte on at once, but for a tail that reads like the start of a secret.
pub struct MaskedStream {
    mask: Arc<Mask>,
    held: Vec<u8>,
}

impl MaskedStream {
    pub fn new(mask: Arc<Mask>) -> Self {
        MaskedStream { mask, held: Vec::new() }
    }

    pub fn push(&mut self, mut bytes: Bytes) -> Bytes {
        if !self.held.is_empty() {
            bytes = [&self.held, &bytes[..]].concat().into();
        }
        let mut masked = Vec::new();
        let mut done = 0;
        let mut undecided = self.mask.undecided(&bytes, 0);
        for found in self.mask.finder.find_iter(&bytes) {
            if found.start() >= undecided {
                break;
            }
            masked.extend_from_slice(&bytes[done..found.start()]);
            masked.extend_from_slice(self.mask.swaps[found.pattern()].shown.as_bytes());
            done = found.end();
            if done > undecided {
                undecided = self.mask.undecided(&bytes, done);
            }
        }
        self.held = bytes[undecided..].to_vec();
        if done == 0 {
            return bytes.slice(..undecided);
        }
        masked.extend_from_slice(&bytes[done..undecided]);
        masked.into()
    }

    pub fn finish(&mut self) -> Bytes {
        let held = std::mem::take(&mut self.held);
        self.mask.bytes(&held).unwrap_or(held).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn where_a_stream_is_cut_makes_no_difference() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut word = |most| -> String {
            (0..random.usize(1..=most)).map(|_| random.char('a'..='c')).collect()
        };
        for _ in 0..300 {
            let swaps = ["1", "22", "333"].map(|shown| Swap::new(&word(5), shown));
            let mask = Arc::new(Mask::new(swaps.to_vec()).unwrap());
            let chunks: Vec<String> = (0..12).map(|_| word(6)).collect();
            let mut stream = MaskedStream::new(mask.clone());
            let mut seen = Vec::new();
            for chunk in &chunks {
                seen.extend(stream.push(chunk.clone().into()));
            }
            seen.extend(stream.finish());
            assert_eq!(str::from_utf8(&seen).unwrap(), mask.text(&chunks.concat()));
        }
    }

    #[test]
    fn only_a_possible_start_of_a_secret_is_held_back() {
        let mask = Mask::new(vec![Swap::new("secret", "*")]).unwrap();
        let mut stream = MaskedStream::new(Arc::new(mask));
        assert_eq!(stream.push("data: 1\n\n".into()), "data: 1\n\n");
        assert_eq!(stream.push("a sec".into()), "a ");
        assert_eq!(stream.push("ond secret".into()), "second *");
    }
}
