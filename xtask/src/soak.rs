//! The soak's long form. The test itself is in `crates/outboard/tests/soak`.

use anyhow::{Result, ensure};

use crate::shell::{release_test, run};

pub fn task(arguments: &[String]) -> Result<()> {
    let minutes = arguments.first().map_or("60", String::as_str);
    let is_time = minutes.parse::<f64>().is_ok_and(|it| it.is_finite() && it > 0.0);
    ensure!(is_time && arguments.len() <= 2, "usage: cargo xtask soak [MINUTES [BINARY]]");
    let mut test = release_test("soak", arguments.get(1))?;
    test.args(["on_", "--", "--nocapture", "--test-threads", "2"]);
    run(test.env("OUTBOARD_SOAK_MINUTES", minutes))
}
