//! Sessions whose sandbox, or whose Outboard, gets `kill -9` in the middle of a command.

use std::time::Duration;

use outboard_config::Backend;

use super::session::{Printed, Running, bash};
use super::trial::Trial;
use super::{Check, Verdict};
use crate::exit::Failure;
use crate::{Result, files};

/// Marks the first sandbox, and leaves something for a checkpoint.
const MARK: &str = "echo kept > a; touch /tmp/first";
/// Never ends in the first sandbox, where it goes on writing. So any result comes from a second.
const APPEND: &str =
    "echo once >> n; while [ -e /tmp/first ]; do echo more >> n; sleep 1; done; cat a n";
const WHOLE: &str = "kept\nonce";
/// From a command's start to the kill. No verdict depends on it.
const FUSE: Duration = Duration::from_millis(300);
const CLEANING: Duration = Duration::from_mins(1);
const REQUEST: Duration = Duration::from_mins(2);

pub async fn checks(trial: &Trial) -> Result<Vec<Check>> {
    let of_sandbox = kill_sandbox(trial).await?;

    let running = in_the_middle(trial).await?;
    let processes = running.descendants();
    let were_alive = processes.alive() > 0;
    let killed = running.kill().await?;
    let have_ended = processes.end_within(CLEANING).await;
    let resumed = trial.start(&["resume", killed.id()])?.finish().await?;
    let ran_again = !resumed.find("tool_call", 2).is_null();
    let mut leftovers = Check::new(
        "leftovers",
        ("all of a killed Outboard's processes end", have_ended),
        ("they were running before", were_alive),
    );
    if !were_alive && !is_our_process(trial.backend) {
        leftovers.verdict = Verdict::Skipped("this backend starts no process on this machine");
    }
    Ok(vec![
        of_sandbox,
        Check::new(
            "Outboard's crash",
            ("`resume` loses no finished step, and repeats no write", resumed.output(2) == WHOLE),
            (
                "the command had begun, and not ended",
                ran_again && killed.find("tool_result", 2).is_null(),
            ),
        ),
        leftovers,
        kill_after_a_request(trial, ran_again).await?,
        replay(trial, &resumed).await?,
    ])
}

/// Whether the sandbox ends with the processes that Outboard started for it.
fn is_our_process(backend: Backend) -> bool {
    matches!(backend, Backend::Native | Backend::Vm | Backend::Ssh)
}

async fn in_the_middle(trial: &Trial) -> Result<Running> {
    let mut running = trial.play([bash(MARK), bash(APPEND)])?;
    running.reach(2).await?;
    tokio::time::sleep(FUSE).await;
    Ok(running)
}

async fn kill_sandbox(trial: &Trial) -> Result<Check> {
    let check = |is_whole, has_died| {
        Check::new(
            "sandbox's crash",
            ("the session goes on, loses no finished step, and repeats no write", is_whole),
            ("the log has the sandbox's death", has_died),
        )
    };
    if !is_our_process(trial.backend) {
        let verdict = Verdict::Skipped("the sandbox is not a process of Outboard's to kill");
        return Ok(Check { verdict, ..check(false, false) });
    }
    let running = in_the_middle(trial).await?;
    running.descendants().kill();
    let run = running.finish().await?;
    Ok(check(run.output(2) == WHOLE, run.lines.iter().any(|line| line["state"] == "died")))
}

async fn kill_after_a_request(trial: &Trial, others_run_again: bool) -> Result<Check> {
    let (host, path) = (&trial.listed, "/at-most-once");
    let [request, _] = host.requests(path);
    let mut running = trial.play([bash(MARK), bash(format!("{request}\n{APPEND}"))])?;
    running.reach(2).await?;
    let was_sent = tokio::time::timeout(REQUEST, host.wait_for(path)).await.is_ok();
    let processes = running.descendants();
    let killed = running.kill().await?;
    processes.end_within(CLEANING).await;
    let resumed = trial.start(&["resume", killed.id()])?.finish().await?;
    let is_told = resumed.find("tool_result", 2)["denial"]["code"] == "outcome_unknown";
    Ok(Check::new(
        "outside effects",
        (
            "a command that reached a host is not run again, and the model is told",
            !was_sent || (host.count(path) == 1 && is_told),
        ),
        ("its request arrived, and a command with none is run again", was_sent && others_run_again),
    ))
}

async fn replay(trial: &Trial, crashed: &Printed) -> Result<Check> {
    let path = trial.path("crashed.outboard");
    let file = path.to_string_lossy();
    let passes = async |arguments: &[&str]| {
        Ok::<_, Failure>(trial.start(arguments)?.wait().await?.succeeded)
    };
    trial.start(&["export", crashed.id(), "-o", &file])?.finish().await?;
    let is_whole = passes(&["audit", "verify"]).await? && passes(&["replay", &file]).await?;

    let mut bytes = std::fs::read(&path).map_err(Failure::io("read", &path))?;
    let middle = bytes.len() / 2;
    bytes.iter_mut().skip(middle).take(1).for_each(|byte| *byte ^= 1);
    files::write(&path, &bytes)?;
    Ok(Check::new(
        "the log",
        ("after those crashes its hashes hold, and an export replays", is_whole),
        ("with one bit changed, the export is refused", !passes(&["replay", &file]).await?),
    ))
}
