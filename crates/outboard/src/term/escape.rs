//! The one place where text from a model, a sandbox or a file name is made safe to show.

use std::borrow::Cow;
use std::fmt::Write;

/// Whether a character could steer the terminal, reorder a line or hide in it.
pub fn is_unsafe(c: char) -> bool {
    let reorders = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{206f}');
    let hides =
        matches!(c, '\u{200b}' | '\u{2060}'..='\u{2064}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}');
    (c.is_control() && c != '\t') || reorders || hides
}

/// One line of harmless text. Escaping it again changes nothing.
pub fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 16);
    for c in text.chars() {
        let _ = match c {
            _ if !is_unsafe(c) => safe.write_char(c),
            '\n' | '\r' => write!(safe, "{}", c.escape_default()),
            '\0'..='\x7f' => write!(safe, "\\x{:02x}", u32::from(c)),
            _ => write!(safe, "{}", c.escape_unicode()),
        };
    }
    Cow::Owned(safe)
}

/// Text for bytes that need not be UTF-8, losing none of them.
pub fn decode(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

/// The same value, spelled so that it is also safe on a terminal.
pub fn json_line(value: &serde_json::Value) -> String {
    let mut line = String::new();
    for c in value.to_string().chars() {
        match is_unsafe(c) {
            true => {
                line.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")))
            }
            false => line.push(c),
        }
    }
    line + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_overrides_become_text() {
        assert_eq!(
            escape("a\x1b[2J\r\n\u{9b}\u{202e}\x7f\té👩‍💻"),
            "a\\x1b[2J\\r\\n\\u{9b}\\u{202e}\\x7f\té👩‍💻"
        );
        assert_eq!(decode(b"caf\xe9"), "caf\\xe9");
    }

    #[test]
    fn every_character_is_safe_once_escaped_and_survives_json() {
        let all: String = ('\0'..='\u{3000}').chain('\u{e0000}'..='\u{e0100}').collect();
        assert!(!escape(&all).contains(is_unsafe));
        let line = json_line(&all.as_str().into());
        assert!(!line.trim_end().contains(is_unsafe));
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), all);
    }
}
