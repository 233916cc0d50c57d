//! Commands that run in the background.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use outboard_core::conversation::CallResult;
use outboard_core::text::headline;
use outboard_sandbox::Guest;
use outboard_wire::process::{Command, Ending};
use outboard_wire::scan::{Area, AreaPath, Listing};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Deadline, run_to_end};
use crate::guest::running::Place;
use crate::lock;
use crate::ports::Lost;

/// The most tasks that run or wait their turn.
const MAX_TASKS: usize = 200;
const DIRECTORY: &str = "tasks";

#[derive(Default)]
pub struct Tasks {
    tasks: Mutex<BTreeMap<u64, Task>>,
    news: Arc<Mutex<Vec<String>>>,
}

struct Task {
    stop: CancellationToken,
    work: JoinHandle<()>,
}

impl Tasks {
    pub async fn start(
        &self,
        place: Place,
        turns: Arc<Semaphore>,
        command: impl FnOnce(&str) -> Command,
        deadline: Deadline,
    ) -> Result<CallResult, Lost> {
        if self.running().len() >= MAX_TASKS {
            return Ok(CallResult::error(format!(
                "There are {MAX_TASKS} background tasks. Stop one first."
            )));
        }
        let number = self.next_number(place.guest()).await?;
        let file = format!("{}/{DIRECTORY}/task_{number}.log", Area::Session.mount_point());
        let (command, stop) = (command(&file), CancellationToken::new());
        let free_turn = Arc::clone(&turns).try_acquire_owned().ok();
        let must_wait = free_turn.is_none();
        let (started, has_started) = oneshot::channel();

        let (news, stopped, log) = (Arc::clone(&self.news), stop.clone(), file.clone());
        let work = tokio::spawn(async move {
            let _turn = match free_turn {
                Some(turn) => turn,
                None => match stopped.run_until_cancelled(turns.acquire_owned()).await {
                    Some(Ok(turn)) => turn,
                    _ => return place.leave().await,
                },
            };
            let ran = run_to_end(place.guest(), command, &stopped, || _ = started.send(())).await;
            let is_alone = matches!(place, Place::Own(_));
            place.leave().await;
            let end = match ran {
                Ok(Ok(ran)) if ran.exit.ending != Ending::Killed => deadline
                    .explain(&ran.exit)
                    .unwrap_or_else(|| format!("Exit code {}.", ran.exit.code)),
                Ok(Err(error)) => format!("It could not be started: {error}."),
                Err(Lost(cause)) if is_alone => format!("Its sandbox died: {cause}."),
                // The model stopped it, or will hear that its sandbox was lost.
                Ok(Ok(_)) | Err(_) => return,
            };
            lock(&news).push(format!(
                "Background task task_{number} has ended. {end} Its output is in {log}."
            ));
        });
        lock(&self.tasks).insert(number, Task { stop, work });

        let state = if must_wait {
            "waits its turn (sandbox.max_parallel)"
        } else {
            "runs in the background"
        };
        if !must_wait {
            _ = has_started.await;
        }
        Ok(CallResult::ok(format!(
            "Task task_{number} {state}. Its output goes to {file}. You will be told when it ends."
        )))
    }

    pub async fn stop(&self, id: &str) -> CallResult {
        let task = parse(id.trim()).and_then(|number| lock(&self.tasks).remove(&number));
        match task {
            Some(task) if task.work.is_finished() => {
                CallResult::ok(format!("{id} had already ended."))
            }
            Some(task) => {
                task.stop.cancel();
                _ = task.work.await;
                CallResult::ok(format!("Stopped {id}, with every process it started."))
            }
            None => {
                let running = self.running();
                let running =
                    if running.is_empty() { "none".to_owned() } else { running.join(", ") };
                CallResult::error(format!(
                    "There is no task {:?}. Running now: {running}.",
                    headline(id, 80)
                ))
            }
        }
    }

    pub fn any_running(&self) -> bool {
        !self.running().is_empty()
    }

    pub fn take_news(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.news))
    }

    pub async fn end_all(&self) {
        let tasks = std::mem::take(&mut *lock(&self.tasks));
        tasks.values().for_each(|task| task.stop.cancel());
        for task in tasks.into_values() {
            _ = task.work.await;
        }
    }

    fn running(&self) -> Vec<String> {
        let tasks = lock(&self.tasks);
        let running = tasks.iter().filter(|(_, task)| !task.work.is_finished());
        running.map(|(number, _)| format!("task_{number}")).collect()
    }

    /// Counts on from the output files, which outlive sandboxes, so that no id is used twice.
    async fn next_number(&self, guest: &Guest) -> Result<u64, Lost> {
        let directory = AreaPath { area: Area::Session, path: DIRECTORY.into() };
        let entries = match guest.list(&[directory]).await?.pop() {
            Some(Listing::Entries { entries, .. }) => entries,
            _ => Vec::new(),
        };
        let logged = entries
            .iter()
            .filter_map(|entry| parse(str::from_utf8(&entry.name).ok()?.strip_suffix(".log")?));
        let known = lock(&self.tasks).keys().next_back().copied();
        Ok(logged.chain(known).max().map_or(1, |last| last.saturating_add(1)))
    }
}

fn parse(id: &str) -> Option<u64> {
    id.strip_prefix("task_")?.parse().ok()
}
