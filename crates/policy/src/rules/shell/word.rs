//! Shell words with their quoting taken off.

use std::str::Chars;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Word {
    /// Expansions stay as they were written.
    pub text: String,
    /// Where the first part starts that the shell works out when it runs.
    pub computed_at: Option<usize>,
}

impl Word {
    pub fn literal(text: &str) -> Word {
        Word { text: text.to_owned(), computed_at: None }
    }

    pub fn is_computed(&self) -> bool {
        self.computed_at.is_some()
    }

    pub fn unquote(raw: &str) -> Word {
        let mut word = Word::default();
        let mut chars = raw.chars();
        let mut in_double = false;
        let (last_bracket, last_brace) = (raw.rfind(']'), raw.rfind('}'));
        let has_list = raw.contains(',') || raw.contains("..");
        while let Some(c) = chars.next() {
            let rest = chars.as_str();
            let here = Some(raw.len() - rest.len());
            let computed = match c {
                '\\' => {
                    match chars.next() {
                        Some('\n') => {}
                        Some(next) if !in_double || "$`\"\\".contains(next) => word.text.push(next),
                        next => word.text.extend([c].into_iter().chain(next)),
                    }
                    continue;
                }
                '"' => {
                    in_double = !in_double;
                    continue;
                }
                '\'' if !in_double => {
                    word.text.extend(chars.by_ref().take_while(|c| *c != '\''));
                    continue;
                }
                '$' if !in_double && rest.starts_with('\'') => {
                    chars.next();
                    word.push_ansi_c(&mut chars);
                    continue;
                }
                '$' if !in_double && rest.starts_with('"') => continue,
                '$' => {
                    rest.starts_with(|c: char| c.is_alphanumeric() || "_{([@*#?$!-\\".contains(c))
                }
                '`' => true,
                _ if in_double => false,
                '*' | '?' | '(' | '<' | '>' => true,
                '[' => last_bracket >= here,
                '{' => last_brace >= here && has_list,
                _ => false,
            };
            if computed {
                word.mark_computed();
            }
            word.text.push(c);
        }
        word
    }

    fn mark_computed(&mut self) {
        self.computed_at.get_or_insert(self.text.len());
    }

    /// Reads the rest of a `$'…'`. An escape that is not plainly one character counts as computed.
    fn push_ansi_c(&mut self, chars: &mut Chars) {
        while let Some(c) = chars.next().filter(|c| *c != '\'') {
            if c != '\\' {
                self.text.push(c);
                continue;
            }
            let decoded = match chars.as_str().chars().next() {
                Some('0'..='7') => number(chars, 8, 3),
                _ => match chars.next() {
                    Some('x') => number(chars, 16, 2),
                    Some('u') => number(chars, 16, 4),
                    Some('U') => number(chars, 16, 8),
                    Some('n') => Some('\n'),
                    Some('t') => Some('\t'),
                    Some('r') => Some('\r'),
                    other => other.filter(|c| "\\'\"?".contains(*c)),
                },
            };
            match decoded {
                Some(c) => self.text.push(c),
                None => self.mark_computed(),
            }
        }
    }

    /// `NAME` in `NAME=value` or `NAME+=value`.
    pub fn assigned_name(&self) -> Option<&str> {
        let (name, _) = self.text.split_once('=')?;
        let name = name.strip_suffix('+').unwrap_or(name);
        let valid = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        valid.then_some(name)
    }
}

fn number(chars: &mut Chars, radix: u32, most_digits: usize) -> Option<char> {
    let rest = chars.as_str();
    let digits = rest.chars().take(most_digits).take_while(|c| c.is_digit(radix)).count();
    *chars = rest[digits..].chars();
    let code = u32::from_str_radix(&rest[..digits], radix).ok()?;
    char::from_u32(code).filter(|c| c.is_ascii() && *c != '\0')
}

/// The words with a space between them, computed from the first place where any of them is.
pub fn join(words: &[Word]) -> Word {
    let mut joined = Word::default();
    for (index, word) in words.iter().enumerate() {
        if index > 0 {
            joined.text.push(' ');
        }
        let start = joined.text.len();
        joined.computed_at = joined.computed_at.or(word.computed_at.map(|at| start + at));
        joined.text.push_str(&word.text);
    }
    joined
}
