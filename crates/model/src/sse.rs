//! Server-sent events, parsed in one pass over bytes that arrive in pieces of any size.

use crate::failure::Failure;

/// The largest line or event. The last event of Responses repeats the whole reply.
pub const MAX_EVENT_BYTES: usize = 32 << 20;

/// Yields the data of each event. Every API repeats an event's name there, so names are skipped.
#[derive(Default)]
pub struct Parser {
    line: Vec<u8>,
    data: Vec<u8>,
    after_carriage_return: bool,
}

impl Parser {
    pub fn feed(&mut self, bytes: &[u8]) -> Result<Vec<String>, Failure> {
        let mut events = Vec::new();
        for piece in bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            let after_carriage_return =
                std::mem::replace(&mut self.after_carriage_return, piece.ends_with(b"\r"));
            if after_carriage_return && piece == b"\n" {
                continue;
            }
            if self.data.len() + self.line.len() + piece.len() > MAX_EVENT_BYTES {
                return Err(Failure::TooLarge { what: "an event", limit: MAX_EVENT_BYTES });
            }
            match piece {
                [line @ .., b'\n' | b'\r'] => {
                    self.line.extend_from_slice(line);
                    events.extend(self.end_line());
                }
                _ => self.line.extend_from_slice(piece),
            }
        }
        Ok(events)
    }

    /// A last event that lacks its blank line. It may have been cut short.
    pub fn finish(mut self) -> Option<String> {
        self.end_line().or_else(|| self.end_line())
    }

    fn end_line(&mut self) -> Option<String> {
        let line = std::mem::take(&mut self.line);
        if line.is_empty() {
            let data = std::mem::take(&mut self.data);
            let data = data.trim_ascii();
            return (!data.is_empty()).then(|| String::from_utf8_lossy(data).into_owned());
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data.strip_prefix(b" ").unwrap_or(data));
            self.data.push(b'\n');
        } else if let Some(error) = line.strip_prefix(b"error:") {
            // Older llama.cpp reports a failure in a field of its own.
            self.data = [b"{\"error\":", error, b"}"].concat();
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_do_not_depend_on_line_ends_or_on_where_pieces_break() {
        let stream = "\u{feff}data: é1\n\n: keep-alive\n\nevent: e\ndata:2\ndata: 日本\n\ndata: 3";
        for line_end in ["\n", "\r\n", "\r"] {
            let stream = stream.replace('\n', line_end);
            for size in 1..=stream.len() {
                let mut parser = Parser::default();
                let pieces = stream.as_bytes().chunks(size);
                let mut events: Vec<_> = pieces.flat_map(|p| parser.feed(p).unwrap()).collect();
                events.extend(parser.finish());
                assert_eq!(events, ["é1", "2\n日本", "3"], "{line_end:?} by {size}");
            }
        }
    }

    #[test]
    fn an_endless_line_is_refused() {
        let mut parser = Parser { line: vec![b'x'; MAX_EVENT_BYTES], ..Parser::default() };
        assert!(matches!(parser.feed(b"x"), Err(Failure::TooLarge { .. })));
    }
}
