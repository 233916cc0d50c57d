//! Stderr as a scrolling log with a live foot: the row of text being streamed, and a spinner.

use std::sync::{Mutex, MutexGuard, Once};
use std::time::{Duration, Instant};

use outboard_runtime::lock;

use super::{Line, Style, stderr, units};

const FRAME: Duration = Duration::from_millis(80);
const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
const ERASE_ROW: &str = "\r\x1b[K";
const UP: &str = "\x1b[A";

struct Screen {
    unfinished: Option<Line>,
    activity: Option<(String, Instant)>,
    /// How many rows of the foot are drawn now.
    drawn: usize,
    /// What must wait while a person is typing.
    held: Option<String>,
}

static SCREEN: Mutex<Screen> =
    Mutex::new(Screen { unfinished: None, activity: None, drawn: 0, held: None });

fn screen() -> MutexGuard<'static, Screen> {
    lock(&SCREEN)
}

impl Screen {
    fn erase(&mut self) -> String {
        vec![ERASE_ROW; std::mem::take(&mut self.drawn)].join(UP)
    }

    /// Puts `text` above the foot, in one write.
    fn draw(&mut self, text: &str) {
        if let Some(held) = &mut self.held {
            return held.push_str(text);
        }
        let spinner =
            self.activity.as_ref().and_then(|(label, since)| spinner(label, since.elapsed()));
        let foot: Vec<Line> = self.unfinished.iter().cloned().chain(spinner).collect();
        let mut frame = self.erase() + text;
        self.drawn = foot.len();
        if !foot.is_empty() {
            frame +=
                stderr().render(foot.into_iter().map(|row| row.clip(true))).trim_end_matches('\n');
        }
        send(&frame);
    }
}

/// Work that is over within a frame shows no spinner.
fn spinner(label: &str, elapsed: Duration) -> Option<Line> {
    let frame = (elapsed.as_millis() / FRAME.as_millis()).checked_sub(1)? as usize;
    let time = format!(" {}", units::duration(elapsed));
    let mark = Line::plain("  ").and(Style::Cyan, SPINNER[frame % SPINNER.len()]);
    Some(mark.and(Style::Dim, format!(" {label}")).and(Style::Dim, time))
}

/// Progress that cannot be shown is no reason to stop the work.
fn send(text: &str) {
    let _ = stderr().send(text);
}

pub(super) fn print(text: &str) {
    if !text.is_empty() {
        screen().draw(text);
    }
}

/// Starts the spinner's clock again, or takes the spinner away.
pub fn activity(label: Option<&str>) {
    if stderr().is_smart {
        screen().activity = label.map(|label| (label.to_owned(), Instant::now()));
        animate();
    }
}

/// Changes what the spinner says, and keeps its clock.
pub fn relabel(label: &str) {
    if stderr().is_smart {
        screen().activity.get_or_insert_with(|| (String::new(), Instant::now())).0 =
            label.to_owned();
        animate();
    }
}

/// The row that streamed text is still filling.
pub fn unfinished(row: Option<Line>) {
    screen().unfinished = row;
}

/// Takes the foot away. It never waits, since it is also the last thing a forced exit does.
pub fn clear() {
    for _ in 0..10 {
        if let Ok(mut screen) = SCREEN.try_lock() {
            (screen.unfinished, screen.activity) = (None, None);
            return send(&screen.erase());
        }
        std::thread::sleep(FRAME / 10);
    }
}

fn animate() {
    static STARTED: Once = Once::new();
    let redraw = || {
        loop {
            std::thread::sleep(FRAME);
            screen().draw("");
        }
    };
    // Without the thread, the foot is still drawn with each new line.
    STARTED.call_once(|| drop(std::thread::Builder::new().spawn(redraw)));
}

/// Gives the screen to a prompt. Other output waits until this is dropped.
pub struct Hold(());

impl Hold {
    pub fn take() -> Hold {
        let mut screen = screen();
        send(&screen.erase());
        screen.held.get_or_insert_default();
        Hold(())
    }

    /// Leaves the cursor at the end of the last line.
    pub fn prompt(&self, lines: impl IntoIterator<Item = Line>) {
        let text = stderr().render(lines);
        send(text.strip_suffix('\n').unwrap_or(&text));
    }

    pub fn end_line(&self) {
        send("\n");
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut screen = screen();
        let held = screen.held.take().unwrap_or_default();
        screen.draw(&held);
    }
}
