//! Small pieces of wording shared by the replies.

/// The most of one line that a search result or a diff shows, in bytes.
const EXCERPT_BYTES: usize = 500;

/// The line, or if it is long, the part around the byte offset `focus`, with each cut marked.
pub fn excerpt(line: &str, focus: usize) -> String {
    let latest = line.len().saturating_sub(EXCERPT_BYTES);
    let start = line.floor_char_boundary(focus.saturating_sub(EXCERPT_BYTES / 3).min(latest));
    let end = line.ceil_char_boundary((start + EXCERPT_BYTES).min(line.len()));
    let mut shown = String::new();
    if start > 0 {
        shown += &format!("[{} cut] ", counted(start as u64, "byte"));
    }
    shown += &line[start..end];
    if end < line.len() {
        shown += &format!(" [{} cut]", counted((line.len() - end) as u64, "byte"));
    }
    shown
}

/// "1 line", "2 lines".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
