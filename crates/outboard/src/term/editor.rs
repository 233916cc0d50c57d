//! Reading a message of a conversation, with line editing and history.

use std::path::{Path, PathBuf};

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use super::keyboard::Keyboard;
use super::screen::Hold;
use super::{Line, stderr, stdout};
use crate::Result;
use crate::exit::Failure;

const PROMPT: &str = "> ";
const HISTORY_ENTRIES: usize = 1000;
const END_PASTE_MODE: &str = "\x1b[?2004l";

pub enum Typed {
    Message(String),
    /// Ctrl-C.
    Nothing,
    /// Ctrl-D.
    End,
}

/// Dropping the future puts the terminal back as it was, but only an exit ends the read.
pub async fn read(keyboard: &Keyboard, history: PathBuf) -> Result<Typed> {
    if !stderr().is_smart {
        let typed = keyboard.ask(Vec::new(), Line::plain(PROMPT), |typed| Some(typed.to_owned()));
        return Ok(typed.await.map_or(Typed::End, Typed::Message));
    }
    let mut editing = Editing { modes: tcgetattr(std::io::stdin()).ok(), hold: Hold::take() };
    let edited = tokio::task::spawn_blocking(move || edit(&history)).await;
    editing.modes = None;
    let failed = |cause: String| Failure::failed(format!("cannot read from the terminal: {cause}"));
    match edited.map_err(|error| failed(error.to_string()))? {
        Ok(message) => Ok(Typed::Message(message)),
        Err(ReadlineError::Interrupted) => Ok(Typed::Nothing),
        Err(ReadlineError::Eof) => Ok(Typed::End),
        Err(error) => Err(failed(error.to_string())),
    }
}

/// An editor has its own SIGINT handler, so none may outlive its line.
fn edit(history: &Path) -> rustyline::Result<String> {
    let behavior = if stdout().is_terminal { Behavior::Stdio } else { Behavior::PreferTerm };
    let config = Config::builder().behavior(behavior).max_history_size(HISTORY_ENTRIES)?;
    let mut editor = DefaultEditor::with_config(config.history_ignore_space(true).build())?;
    // A conversation can do without its history.
    let _ = editor.load_history(history);
    let message = editor.readline(PROMPT)?;
    if editor.add_history_entry(&message)? {
        let _ = editor.append_history(history);
    }
    Ok(message)
}

struct Editing {
    /// What to put back, for as long as the editor has not.
    modes: Option<Termios>,
    hold: Hold,
}

impl Drop for Editing {
    fn drop(&mut self) {
        if let Some(modes) = &self.modes {
            let _ = tcsetattr(std::io::stdin(), OptionalActions::Now, modes);
            let _ = stderr().send(END_PASTE_MODE);
            self.hold.end_line();
        }
    }
}
