//! Text in which `*` stands for anything, spaces and slashes too.

#[derive(Debug, Clone)]
pub struct Wildcard {
    /// The literal text around the stars. Never empty.
    pieces: Vec<String>,
}

impl Wildcard {
    /// `\*` is a literal star.
    pub fn new(pattern: &str) -> Wildcard {
        let mut pieces: Vec<String> = Vec::new();
        for piece in pattern.split('*') {
            match pieces.last_mut().filter(|last| last.ends_with('\\')) {
                Some(last) => {
                    last.pop();
                    last.extend(["*", piece]);
                }
                None => pieces.push(piece.to_owned()),
            }
        }
        Wildcard { pieces }
    }

    /// What every match starts with.
    pub fn prefix(&self) -> &str {
        &self.pieces[0]
    }

    pub fn is_literal(&self) -> bool {
        self.pieces.len() == 1
    }

    pub fn matches(&self, text: &str) -> bool {
        let Some(rest) = text.strip_prefix(self.prefix()) else { return false };
        let Some((last, middle)) = self.pieces[1..].split_last() else { return rest.is_empty() };
        let after = |rest: &'_ str, piece: &str| rest.find(piece).map(|at| at + piece.len());
        rest.strip_suffix(last.as_str())
            .and_then(|rest| {
                middle.iter().try_fold(rest, |rest, piece| Some(&rest[after(rest, piece)?..]))
            })
            .is_some()
    }
}
