//! SKILL.md as people write it. Each key is read by itself, so that a description with a bare
//! colon, which is not YAML, costs nothing.

use std::collections::BTreeMap;

use outboard_core::text::headline;
use outboard_policy::rules::Rule;
use serde_json::Value;

use crate::prompt::decode;

const MAX_FRONTMATTER_BYTES: usize = 64 << 10;
const MAX_ALLOWED_TOOLS: usize = 200;
/// Claude Code acts on these, so a skill that has one will not do all that its author meant.
const UNSUPPORTED_KEYS: [&str; 7] =
    ["agent", "background", "context", "disallowed-tools", "hooks", "model", "shell"];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Document {
    /// On one line, with `when_to_use`.
    pub description: String,
    pub argument_hint: Option<String>,
    /// Names for its arguments, in order.
    pub arguments: Vec<String>,
    pub for_models: bool,
    pub for_people: bool,
    pub profile: Option<String>,
    pub allowed_tools: Vec<String>,
    pub unsupported: Vec<&'static str>,
    pub body: String,
}

/// The error names the line and the fix.
pub fn parse(bytes: &[u8]) -> Result<Document, String> {
    let text = decode(bytes).replace('\r', "\n");
    if text.contains('\0') {
        return Err("it is not text; save it as UTF-8".to_owned());
    }
    if text.trim().is_empty() {
        return Err("it is empty; write the skill's instructions in it".to_owned());
    }
    let (fields, body) = split(&text)?;
    let prose = |key| fields.get(key).map(Field::text).transpose().map(Option::unwrap_or_default);
    let list = |key| fields.get(key).map_or(Ok(Vec::new()), Field::list);
    let flag = |key| fields.get(key).map_or(Ok(None), Field::flag);

    let mut description = prose("description")?;
    if description.is_empty() {
        description = one_line(first_paragraph(body));
    }
    let allowed_tools = list("allowed-tools")?;
    if allowed_tools.len() > MAX_ALLOWED_TOOLS {
        return Err(format!("`allowed-tools` has over {MAX_ALLOWED_TOOLS} rules; use `*`"));
    }
    if let Some(error) = allowed_tools.iter().find_map(|rule| rule.parse::<Rule>().err()) {
        return Err(fields["allowed-tools"].fault(&format!("is wrong, as {error}")));
    }
    Ok(Document {
        description: one_line(&format!("{description} {}", prose("when-to-use")?)),
        argument_hint: Some(prose("argument-hint")?).filter(|hint| !hint.is_empty()),
        arguments: list("arguments")?,
        for_models: flag("disable-model-invocation")? != Some(true),
        for_people: flag("user-invocable")? != Some(false),
        profile: list("profile")?.into_iter().next().map(|name| headline(&name, 100)),
        allowed_tools,
        unsupported: UNSUPPORTED_KEYS.into_iter().filter(|key| fields.contains_key(*key)).collect(),
        body: body.trim_start_matches('\n').trim_end().to_owned(),
    })
}

struct Field {
    key: String,
    line: usize,
    /// All that follows the colon, with the lines below it.
    raw: String,
}

fn split(text: &str) -> Result<(BTreeMap<String, Field>, &str), String> {
    let mut lines = text.split_inclusive('\n').zip(1..).scan(0, |end, (line, number)| {
        *end += line.len();
        Some((line.trim_end(), number, *end))
    });
    let opening = lines.find(|(line, ..)| !line.is_empty());
    if opening.is_none_or(|(line, ..)| line.trim_start() != "---") {
        return Ok((BTreeMap::new(), text));
    }
    let unclosed = "its frontmatter is not closed; end it with a line of `---`";
    let (mut fields, mut margin) = (Vec::<Field>::new(), None);
    let body = loop {
        let (line, number, end) = lines.next().ok_or(unclosed)?;
        let content = line.trim_start();
        let indent = line.len() - content.len();
        if matches!(content, "---" | "...") && indent <= margin.unwrap_or(indent) {
            break &text[end..];
        }
        if end > MAX_FRONTMATTER_BYTES {
            return Err(format!("{unclosed} within {} KiB", MAX_FRONTMATTER_BYTES >> 10));
        }
        let is_outer = !content.is_empty() && indent <= margin.unwrap_or(indent);
        let is_key =
            |key: &str| key.starts_with(char::is_alphabetic) && !key.contains(char::is_whitespace);
        let entry =
            content.split_once(':').map(|(key, raw)| (key.trim().trim_matches(['"', '\'']), raw));
        match (entry.filter(|(key, _)| is_outer && is_key(key)), fields.last_mut()) {
            _ if is_outer && content.starts_with('#') => {}
            (Some((key, raw)), _) => {
                margin.get_or_insert(indent);
                let key = key.to_lowercase().replace('_', "-");
                fields.push(Field { key, line: number, raw: raw.trim().to_owned() });
            }
            (None, Some(field)) if !is_outer || content.starts_with(['-', ']', '}']) => {
                let depth = if content.is_empty() { 0 } else { indent + 1 };
                field.raw.extend(["\n", &" ".repeat(depth), content]);
            }
            _ if content.is_empty() => {}
            _ if !text[end..].contains("---") => return Err(unclosed.to_owned()),
            _ => {
                return Err(format!(
                    "line {number}, {:?}, is not `key: value`; indent it if it belongs to the line \
                     above, or end the frontmatter before it with `---`",
                    headline(content, 60)
                ));
            }
        }
    };
    let mut by_key = BTreeMap::new();
    for field in fields {
        if let Some(first) = by_key.insert(field.key.clone(), field) {
            return Err(first.fault("comes twice; keep one"));
        }
    }
    Ok((by_key, body))
}

impl Field {
    fn fault(&self, problem: &str) -> String {
        format!("line {}: `{}` {problem}", self.line, headline(&self.key, 60))
    }

    fn yaml(&self) -> Option<Value> {
        let mut entry: Value = serde_saphyr::from_str(&format!("it: {}\n", self.raw)).ok()?;
        entry.get_mut("it").map(Value::take)
    }

    /// Unless it is quoted or a block, it is taken as typed, `:`, `#` and `[` included.
    fn text(&self) -> Result<String, String> {
        let raw = self.raw.trim();
        match (raw.chars().next(), self.yaml()) {
            (Some('"' | '\'' | '|' | '>'), Some(Value::String(text))) => Ok(one_line(&text)),
            (Some(quote @ ('"' | '\'')), _) if raw.matches(quote).count() == 1 => {
                Err(self.fault(&format!("opens a quote that is not closed; end it with {quote}")))
            }
            _ => Ok(one_line(raw)),
        }
    }

    fn flag(&self) -> Result<Option<bool>, String> {
        let word = self.raw.split('#').next().unwrap_or_default().trim().trim_matches(['"', '\'']);
        match word.to_lowercase().as_str() {
            "" => Ok(None),
            "true" | "yes" | "on" | "1" => Ok(Some(true)),
            "false" | "no" | "off" | "0" => Ok(Some(false)),
            _ => Err(self.fault(&format!("is {:?}; write true or false", headline(word, 60)))),
        }
    }

    /// A YAML list, or words with commas or spaces between them.
    fn list(&self) -> Result<Vec<String>, String> {
        let wrong = || self.fault("is not a list; write `[a, b]`, or `a, b`");
        let raw = self.raw.trim();
        let joined = match self.yaml() {
            Some(Value::Null) => String::new(),
            Some(Value::String(text)) => text,
            Some(Value::Array(items)) if items.iter().all(Value::is_string) => {
                items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")
            }
            // Such as `Bash(git commit -m "fix: *")`, in which YAML sees a key.
            _ if raw.starts_with('-') => raw
                .lines()
                .map(|item| item.trim_start_matches([' ', '-']))
                .collect::<Vec<_>>()
                .join(", "),
            _ if raw.starts_with('[') => raw[1..].strip_suffix(']').ok_or_else(wrong)?.to_owned(),
            _ if raw.starts_with(['{', '"', '\'']) => return Err(wrong()),
            _ => raw.to_owned(),
        };
        let mut depth = 0_u32;
        let words = joined.split(|c: char| {
            depth = (depth + u32::from(c == '(')).saturating_sub(u32::from(c == ')'));
            depth == 0 && (c == ',' || c.is_whitespace())
        });
        let words =
            words.map(|word| word.trim_matches(['"', '\''])).filter(|word| !word.is_empty());
        Ok(words.map(str::to_owned).collect())
    }
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The first that is more than a heading, or else the heading.
fn first_paragraph(body: &str) -> &str {
    let mut paragraphs = body.split("\n\n").map(str::trim).filter(|text| !text.is_empty());
    let prose = paragraphs.clone().find(|text| !text.starts_with('#') || text.contains('\n'));
    prose.or_else(|| paragraphs.next()).unwrap_or_default().trim_start_matches('#')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_means_the_same() {
        let plain = "---\ndescription: Use when: a PR #1 is open\nuser-invocable: false\n\
                     allowed-tools: Bash(git add:*), Read\n---\nBody\n";
        let expected = parse(plain.as_bytes()).unwrap();
        assert_eq!(expected.description, "Use when: a PR #1 is open");
        assert_eq!(expected.allowed_tools, ["Bash(git add:*)", "Read"]);
        assert!(expected.for_models && !expected.for_people && expected.body == "Body");
        let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            format!("\u{feff}\n{}", plain.replace('\n', " \r\n")),
            plain.replace('\n', "\r"),
            plain.replace("Use when: a PR #1 is open", ">-\n  Use when: a PR\n  #1 is open"),
            plain.replace("Use when: a PR #1 is open", "\"Use when: a PR #1 is open\" # why"),
            plain.replace(" a PR", "\n\ta PR"),
            plain.replace("user-invocable: false", "# note\nUser_Invocable:No # why"),
            plain.replace("Bash(git add:*), Read", "\n- Bash(git add:*)\n- 'Read'"),
            plain.replace("Bash(git add:*), Read", "[Bash(git add:*), Read]"),
            plain.replace("), Read", ") Read\nmetadata:\n  description: other"),
        ];
        for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            assert_eq!(
                parse(&bytes).as_ref(),
                Ok(&expected),
                "{}",
                String::from_utf8_lossy(&bytes)
            );
        }
        assert_eq!(parse(b"# Title\n\nFirst\nwords.\n\nMore").unwrap().description, "First words.");
    }

    #[test]
    fn what_cannot_be_understood_is_named() {
        for (text, error) in [
            ("---\nname: a\n\nDo the thing.\n", "not closed"),
            (" \n", "it is empty"),
            ("---\nname: a\nsome words\n---\n", "line 3, \"some words\", is not `key: value`"),
            ("---\ndescription: \"open\n---\n", "line 2: `description` opens a quote"),
            ("---\ndisable-model-invocation: maybe\n---\n", "write true or false"),
            ("---\nprofile: a\nprofile: b\n---\n", "`profile` comes twice"),
            ("---\nallowed-tools: Bash(ls\n---\n", "must end with `)`"),
            ("---\nallowed-tools: [Read\n---\n", "is not a list"),
        ] {
            let found = parse(text.as_bytes()).unwrap_err();
            assert!(found.contains(error), "{found}");
        }
    }
}
