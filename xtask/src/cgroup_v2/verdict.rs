//! Judges the guest's console. A filter that matches no test also exits with 0, so that is not enough.

use anyhow::{Result, ensure};

/// What the guest prints when its script has reached the end.
pub const PASSED: &str = "cgroup v2: all passed";

/// One test of each limit that a cgroup holds, in the sandbox's suite and through the binary.
const REQUIRED: [&str; 9] = [
    "each_limit_says_what_enforces_it",
    "a_memory_hog_is_killed_and_the_next_command_works",
    "a_forking_command_is_killed_and_its_neighbour_is_not",
    "a_busy_command_is_slowed_to_its_share_of_a_cpu",
    "cgroups_are_gone_once_the_limiter_has_stopped",
    "doctor_and_the_session_say_what_stands_in_for_a_cgroup",
    "memory",
    "processes",
    "cpu",
];

pub fn judge(console: &[String]) -> Result<()> {
    let shows = |part: &str, text: &str| {
        let from = console.iter().skip_while(|line| !line.contains(&format!("== {part}")));
        from.skip(1).take_while(|line| !line.starts_with("== ")).any(|line| line.contains(text))
    };
    ensure!(shows("control", "enforced by a watchdog"), "the tests did not object to a watchdog");
    for user in ["tester", "root"] {
        ensure!(shows(user, "enforced by cgroup v2"), "doctor found no cgroup v2 for {user}");
        for test in REQUIRED {
            let passed = format!("test limits::{test} ... ok");
            ensure!(shows(user, &passed), "limits::{test} did not pass for {user}");
        }
    }
    ensure!(shows("root", PASSED), "another test failed, or a cgroup was left behind");
    Ok(())
}
