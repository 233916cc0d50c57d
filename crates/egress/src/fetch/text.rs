//! From a response's bytes to its text.

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

/// How far into a document its declaration of a charset is looked for.
const PRESCAN_BYTES: usize = 4096;

const TEXT_SUBTYPES: [&str; 14] = [
    "ecmascript",
    "graphql",
    "javascript",
    "json",
    "jsonl",
    "ndjson",
    "sh",
    "sql",
    "tex",
    "toml",
    "typescript",
    "xml",
    "xml-dtd",
    "yaml",
];

pub struct MediaType {
    /// Such as `text/html`. Empty when the server named none.
    pub essence: String,
    charset: Option<&'static Encoding>,
}

impl MediaType {
    pub fn parse(header: &[u8]) -> Self {
        let header = String::from_utf8_lossy(header).to_ascii_lowercase();
        let essence = header.split([';', ',']).next().unwrap_or_default().trim().to_owned();
        MediaType { essence, charset: named_encoding(&header, "charset") }
    }

    pub fn may_be_text(&self) -> bool {
        let subtype = self.essence.rsplit(['/', '+']).next().unwrap_or_default();
        self.essence.is_empty()
            || self.essence.starts_with("text/")
            || TEXT_SUBTYPES.contains(&subtype.trim_start_matches("x-"))
    }

    pub fn is_html(&self, text: &str) -> bool {
        let start = format!("{:.14}", text.trim_start()).to_ascii_lowercase();
        match self.essence.as_str() {
            "text/html" | "application/xhtml+xml" => true,
            "" => start == "<!doctype html" || start.starts_with("<html"),
            _ => false,
        }
    }

    /// Believes a byte order mark, then the header, then the document, and then guesses as
    /// browsers do. `None` for binary data.
    pub fn decode(&self, bytes: &[u8]) -> Option<String> {
        let guess = || if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
        let encoding = self.charset.or_else(|| self.declared_in(bytes)).unwrap_or_else(guess);
        let (text, ..) = encoding.decode(bytes);
        (!text.chars().take(PRESCAN_BYTES).any(|c| c == '\0')).then(|| text.into_owned())
    }

    fn declared_in(&self, bytes: &[u8]) -> Option<&'static Encoding> {
        let start = &bytes[..bytes.len().min(PRESCAN_BYTES)];
        let start = String::from_utf8_lossy(start).to_ascii_lowercase();
        let in_tag = |tag: &str, key| named_encoding(tag.split('>').next()?, key);
        let xml = start.strip_prefix("<?xml").and_then(|tag| in_tag(tag, "encoding"));
        let meta = || start.split("<meta").skip(1).find_map(|tag| in_tag(tag, "charset"));
        // What could be read as ASCII is not UTF-16, whatever it says.
        xml.or_else(|| meta().filter(|_| self.is_html(&start))).map(Encoding::output_encoding)
    }
}

/// The encoding named by `key=label`, with or without quotes.
fn named_encoding(text: &str, key: &str) -> Option<&'static Encoding> {
    let value = text.split_once(key)?.1.trim_start().strip_prefix('=')?;
    let label =
        value.trim_start_matches([' ', '"', '\'']).split([' ', '"', '\'', ';', '/']).next()?;
    Encoding::for_label_no_replacement(label.as_bytes())
}
