//! A skill's text with its placeholders filled in. Nothing here runs anything.

use std::sync::LazyLock;

use outboard_wire::scan::Area;
use regex_lite::{Captures, Regex};

/// The most that a skill's text may grow to. It is about 33,000 tokens.
pub const MAX_TEXT_BYTES: usize = 100_000;

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\\?\$(?:ARGUMENTS\[(\d+)\]|(\d+)\b|\{(\w+)\}|(\w+))").expect("it is well formed")
});
/// As in Claude Code, the `!` must begin a word.
static INLINE_COMMAND: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)(?:^|\s)!`[^`\n]+`|^\s*```!").expect("it is well formed"));

pub struct Values<'a> {
    pub args: &'a str,
    /// Names for the arguments, in order.
    pub names: &'a [String],
    pub dir: &'a str,
    pub session: &'a str,
}

pub fn has_inline_commands(body: &str) -> bool {
    INLINE_COMMAND.is_match(body)
}

/// One pass, so that nothing in an argument is taken for a placeholder. What has no value, such as
/// `$1` in a shell example, stays as it is. Arguments that the text does not place come after it.
pub fn render(body: &str, values: &Values) -> String {
    let (words, mut placed, mut grown) = (words(values.args), false, 0);
    let shown = &body[..body.floor_char_boundary(MAX_TEXT_BYTES)];
    let text = PLACEHOLDER.replace_all(shown, |found: &Captures| {
        let name = found.get(3).or(found.get(4)).map(|name| name.as_str());
        let named = values.names.iter().position(|known| Some(known.as_str()) == name);
        let index = found.get(1).or(found.get(2)).and_then(|index| index.as_str().parse().ok());
        let word = index.or(named).and_then(|index: usize| words.get(index)).map(String::as_str);
        let (value, is_argument) = match name {
            Some("CLAUDE_SKILL_DIR") => (Some(values.dir), false),
            Some("CLAUDE_PROJECT_DIR") => (Some(Area::Workspace.mount_point()), false),
            Some("CLAUDE_SESSION_ID") => (Some(values.session), false),
            Some("ARGUMENTS") => (Some(values.args), true),
            _ => (word.or(named.map(|_| "")), true),
        };
        match (found[0].strip_prefix('\\'), value) {
            (Some(escaped), _) if value.is_some() || index.is_some() => escaped.to_owned(),
            (None, Some(value)) if grown + value.len() <= MAX_TEXT_BYTES => {
                (placed, grown) = (placed || is_argument, grown + value.len());
                value.to_owned()
            }
            _ => found[0].to_owned(),
        }
    });
    let mut text = text.into_owned();
    if shown.len() < body.len() {
        text.push_str(&format!("\n[… Cut at {MAX_TEXT_BYTES} bytes. Read the file for the rest.]"));
    }
    if !placed && !values.args.is_empty() {
        text.extend(["\n\nARGUMENTS: ", values.args]);
    }
    text
}

/// Splits at spaces. A quote counts only around whole words, so "it's" is a word like any other.
fn words(args: &str) -> Vec<String> {
    let (mut rest, mut words) = (args.trim_start(), Vec::new());
    while let Some(first) = rest.chars().next() {
        let quoted = matches!(first, '"' | '\'').then(|| rest[1..].split_once(first)).flatten();
        let (word, after) = quoted.or(rest.split_once(char::is_whitespace)).unwrap_or((rest, ""));
        words.push(word.to_owned());
        rest = after.trim_start();
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(body: &str, args: &str) -> String {
        render(body, &Values { args, names: &["env".to_owned()], dir: "/d", session: "s" })
    }

    #[test]
    fn placeholders_are_filled_once() {
        assert_eq!(
            filled("$0|$ARGUMENTS[1]|$env|$2|$3|\\$0|$HOME|${CLAUDE_SKILL_DIR}/x", "'a b' $0 it's"),
            "a b|$0|a b|it's|$3|$0|$HOME|/d/x"
        );
        assert_eq!(filled("Fix $ARGUMENTS.", "#12 now"), "Fix #12 now.");
        assert_eq!(filled("Costs $5.", "x"), "Costs $5.\n\nARGUMENTS: x");
    }

    #[test]
    fn repeating_a_long_argument_cannot_blow_the_text_up() {
        let text = filled(&"$ARGUMENTS ".repeat(50_000), &"x".repeat(10_000));
        assert!(text.len() < 3 * MAX_TEXT_BYTES);
    }
}
