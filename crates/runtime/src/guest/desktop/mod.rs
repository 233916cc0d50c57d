//! The `computer` tool, on the desktop of any guest.

mod gestures;
mod picture;
mod start;

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use outboard_core::computer::{Action, RETURN, View};
use outboard_core::conversation::CallResult;
use outboard_sandbox::{Guest, Lost, Picture};
use outboard_wire::screen::{Input, Screen};
use start::Starter;
pub(super) use start::environment;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::stopped;
use crate::error::blocking;
use crate::lock;

/// A screenshot that follows input waits until the screen has been still for this long,
const STILL: Duration = Duration::from_millis(250);
/// or until this long after the input.
const SETTLING: Duration = Duration::from_secs(2);
/// Keys wait this long after other input. Programs move the focus, or enable a dialog's button, a
/// moment after what caused it.
const BREATH: Duration = Duration::from_millis(300);
/// Text goes in parts of this many characters, between which it can be interrupted.
const TYPED_AT_ONCE: usize = 200;

const RESTARTED: &str = "The desktop had ended, and a new one was started. Its windows are gone.";

/// One sandbox's.
#[derive(Default)]
pub(super) struct Desktop {
    pub starter: Starter,
    /// The identity of the one that the last action met.
    last_met: Mutex<Option<u64>>,
    last_input: Mutex<Option<Instant>>,
}

enum Failure {
    Lost(Lost),
    Interrupted,
    /// For the model.
    Said(String),
}

struct Acting<'a> {
    desktop: &'a Desktop,
    guest: &'a Guest,
    interrupt: &'a CancellationToken,
}

impl Desktop {
    pub async fn perform(
        &self,
        guest: &Guest,
        action: &Action,
        interrupt: &CancellationToken,
    ) -> Result<CallResult, Lost> {
        match (Acting { desktop: self, guest, interrupt }).perform(action).await {
            Ok(result) => Ok(result),
            Err(Failure::Said(text)) => Ok(CallResult::error(text)),
            Err(Failure::Interrupted) => stopped(),
            Err(Failure::Lost(lost)) => Err(lost),
        }
    }
}

impl Acting<'_> {
    async fn perform(&self, action: &Action) -> Result<CallResult, Failure> {
        let screen = self.unless_interrupted(self.desktop.starter.ensure(self.guest)).await???;
        let last_met = lock(&self.desktop.last_met).replace(screen.identity);
        let is_new = last_met != Some(screen.identity);
        let was_restarted = is_new && last_met.is_some();
        if was_restarted && !action.only_looks() {
            return Err(format!("Not executed. {RESTARTED} Take a screenshot.").into());
        }
        if is_new {
            self.stir();
        }
        let result = self.act(action, screen).await?;
        Ok(result.with_remarks(was_restarted.then(|| RESTARTED.to_owned())))
    }

    async fn act(&self, action: &Action, screen: Screen) -> Result<CallResult, Failure> {
        let view = View::of(screen.size);
        match action {
            Action::Screenshot | Action::Zoom { .. } => {
                let picture = self.unless_interrupted(self.settled_picture()).await??;
                let region = match *action {
                    Action::Zoom { from, to } => Some((from, to)),
                    _ => None,
                };
                return Ok(blocking(move || picture::for_model(&picture, region)).await?);
            }
            Action::CursorPosition => {
                let at = view.to_shown(screen.pointer);
                return Ok(CallResult::ok(format!("X={},Y={}", at.x, at.y)));
            }
            Action::Wait(time) => self.unless_interrupted(sleep(*time)).await?,
            Action::Hold { chord, time } => {
                self.breathe().await?;
                self.send(vec![gestures::keys(chord, true)]).await?;
                let held = self.unless_interrupted(sleep(*time)).await;
                self.send(vec![gestures::keys(chord, false)]).await?;
                held?;
            }
            Action::Type(keysyms) => {
                let submits = usize::from(keysyms.last() == Some(&RETURN));
                let (text, submit) = keysyms.split_at(keysyms.len() - submits);
                for stretch in [text, submit].into_iter().filter(|it| !it.is_empty()) {
                    self.breathe().await?;
                    for part in stretch.chunks(TYPED_AT_ONCE) {
                        let typing = self.send(vec![Input::Type(part.to_vec())]);
                        self.unless_interrupted(typing).await??;
                    }
                }
            }
            Action::Press(chords) => {
                self.breathe().await?;
                self.send(gestures::press(chords)).await?;
            }
            Action::Move(to) => self.send(vec![Input::Move(view.to_screen(*to)?)]).await?,
            Action::LeftButton { down } => self.send(vec![gestures::left(*down)]).await?,
            Action::Click { button, count, at, holding } => {
                let at = at.map(|at| view.to_screen(at)).transpose()?;
                self.send(gestures::while_holding(holding, gestures::click(*button, *count, at)))
                    .await?;
            }
            Action::Drag { from, to, holding } => {
                let drag = gestures::drag(view.to_screen(*from)?, view.to_screen(*to)?);
                self.send(gestures::while_holding(holding, drag)).await?;
            }
        }
        Ok(CallResult::ok("OK"))
    }

    async fn send(&self, input: Vec<Input>) -> Result<(), Failure> {
        let sent = self.guest.input(input).await?;
        self.stir();
        Ok(sent.map(drop)?)
    }

    async fn breathe(&self) -> Result<(), Failure> {
        let since = lock(&self.desktop.last_input).map_or(BREATH, |at| at.elapsed());
        self.unless_interrupted(sleep(BREATH.saturating_sub(since))).await
    }

    fn stir(&self) {
        *lock(&self.desktop.last_input) = Some(Instant::now());
    }

    /// A model asks for a click and a screenshot in one turn, and programs take time to draw.
    async fn settled_picture(&self) -> Result<Picture, Failure> {
        let last_input = lock(&self.desktop.last_input).take();
        let mut picture = self.guest.picture().await??;
        while last_input.is_some_and(|at| at.elapsed() < SETTLING) {
            sleep(STILL).await;
            let earlier = std::mem::replace(&mut picture, self.guest.picture().await??);
            if earlier == picture {
                break;
            }
        }
        Ok(picture)
    }

    async fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        self.interrupt.run_until_cancelled(work).await.ok_or(Failure::Interrupted)
    }
}

impl From<Lost> for Failure {
    fn from(lost: Lost) -> Failure {
        Failure::Lost(lost)
    }
}

impl From<String> for Failure {
    fn from(text: String) -> Failure {
        Failure::Said(text)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure::Said(format!("The action failed, perhaps partway: {error}."))
    }
}
