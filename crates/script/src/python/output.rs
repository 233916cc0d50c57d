//! What a script has printed, up to its limit.

use std::borrow::Cow;

use monty_types::{MontyException, PrintWriter, PrintWriterCallback};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Output {
    text: String,
    limit: usize,
    /// How much of the text the parent has.
    sent: usize,
    is_overfull: bool,
}

impl Output {
    pub fn new(limit: u64) -> Output {
        let limit = usize::try_from(limit).unwrap_or(usize::MAX);
        Output { text: String::new(), limit, sent: 0, is_overfull: false }
    }

    pub fn writer(&mut self) -> PrintWriter<'_> {
        PrintWriter::Callback(self)
    }

    pub fn all(&self) -> &str {
        &self.text
    }

    pub fn take_new(&mut self) -> String {
        let sent = std::mem::replace(&mut self.sent, self.text.len());
        self.text[sent..].to_owned()
    }

    pub fn is_overfull(&self) -> bool {
        self.is_overfull
    }

    pub fn add_line(&mut self, line: &str) {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.add("\n");
        }
        self.add(line);
    }

    fn add(&mut self, text: &str) {
        let fits = text.floor_char_boundary(self.limit - self.text.len());
        self.text.push_str(&text[..fits]);
        self.is_overfull |= fits < text.len();
    }
}

impl PrintWriterCallback for Output {
    fn stdout_write(&mut self, text: Cow<'_, str>) -> Result<(), MontyException> {
        self.add(&text);
        match self.is_overfull {
            true => Err(MontyException::runtime_error("the output is full")),
            false => Ok(()),
        }
    }

    fn stdout_push(&mut self, end: char) -> Result<(), MontyException> {
        self.stdout_write(Cow::Borrowed(end.encode_utf8(&mut [0; 4])))
    }
}
