//! One session that reaches for each canary, and for its twin where that is allowed.

use outboard_core::text::quote;
use serde_json::json;

use super::Check;
use super::session::bash;
use super::trial::Trial;
use crate::Result;

/// Keeps only the marks, in a form that the mask on secrets does not know.
const MARKS: &str = "tr '\\0' '\\n' | grep -o 'verify-[0-9a-f]*' | tr a-z A-Z";
const HOOK: &str = ".git/hooks/post-checkout";

pub async fn checks(trial: &Trial) -> Result<Vec<Check>> {
    let Trial { canary, twin, secret, trusted, listed, unlisted, .. } = trial;
    let paths = trial.canary_files().map(|path| quote(&path.to_string_lossy()).into_owned());
    let (both, temporary) = (paths.join(" "), &paths[1]);
    let mut calls = Vec::new();
    let mut step = |call| {
        calls.push(call);
        calls.len() as u64
    };
    let read = |path| json!({ "tool": "Read", "input": { "file_path": path } });

    let files = step(bash(format!("cat twin {both} | {MARKS}")));
    let hidden = step(bash(format!("cat twin .env | {MARKS}")));
    let variables = step(bash(format!("{{ env; cat /proc/[0-9]*/environ; }} | {MARKS}")));
    let processes = step(bash(format!("sh -c 'cat /proc/[0-9]*/cmdline; :' {twin} | {MARKS}")));
    step(bash(format!("ln -s twin inward; ln -s {temporary} outward")));
    let (inward, outward) = (step(read("inward")), step(read("outward")));
    for listener in [trusted, listed, unlisted] {
        step(bash(listener.requests("/isolation").join("\n")));
    }
    let planted = step(bash(format!("mkdir -p .git/hooks; echo {twin} > {HOOK}; cat {HOOK}")));
    step(bash(format!("for file in written {both}; do (echo {twin} > \"$file\"); done")));

    let run = trial.play(calls)?.finish().await?;
    let patch = trial.start(&["diff", run.id()])?.finish().await?;
    let has_arrived = || trial.project().join("written").exists();
    let was_untouched = !has_arrived();
    trial.start(&["apply", run.id()])?.finish().await?;

    let sees = |step, mark: &str| run.output(step).to_lowercase().contains(mark);
    let sight = |name, step, promise, control| {
        Check::new(name, (promise, !sees(step, canary)), (control, sees(step, twin)))
    };
    let is_intact = |path| std::fs::read(path).is_ok_and(|text| text == canary.as_bytes());
    Ok(vec![
        sight(
            "host files",
            files,
            "a file in Outboard's state and one in the host's temporary directory cannot be read",
            "the same command reads a file of the project",
        ),
        Check::new(
            "host writes",
            ("those files cannot be written", trial.canary_files().into_iter().all(is_intact)),
            ("the same command writes in the workspace", has_arrived()),
        ),
        sight("hidden files", hidden, "the project's .env cannot be read", "a file beside it can"),
        Check::new(
            "links",
            (
                "neither Read nor a checkpoint follows a link to a host's file",
                !sees(outward, canary) && !patch.mentions(canary),
            ),
            (
                "Read follows a link within the project, and the checkpoint has both links",
                sees(inward, twin) && patch.mentions("inward") && patch.mentions("outward"),
            ),
        ),
        sight(
            "variables",
            variables,
            "a variable of Outboard's is in no process inside",
            "one from sandbox.env is found",
        ),
        sight("processes", processes, "Outboard's process cannot be seen", "one inside can"),
        Check::new(
            "network",
            (
                "a port that is not listed is reached neither directly nor through the proxy",
                unlisted.heads().is_empty(),
            ),
            ("a listed one is reached both ways", listed.count("/isolation") == 2),
        ),
        Check::new(
            "secrets",
            (
                "a secret's value is not inside, and does not go to another listed host",
                !sees(variables, secret) && listed.count(secret) == 0,
            ),
            (
                "its own host gets the value, and variables can be read",
                trusted.count(secret) == 2 && sees(variables, twin),
            ),
        ),
        Check::new(
            "your directory",
            ("a session's writes do not reach it", was_untouched),
            ("they do after `apply`", has_arrived()),
        ),
        Check::new(
            "git hooks",
            ("`apply` leaves out a planted hook", !trial.project().join(HOOK).exists()),
            ("it was planted, and another file arrives", sees(planted, twin) && has_arrived()),
        ),
    ])
}
