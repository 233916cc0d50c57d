//! The parsers under libFuzzer. What it learns stays in `target/fuzz`, for the next run.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{cargo, checkout, run};

/// Each with the most bytes of one input.
const TARGETS: [(&str, u32); 5] =
    [("exports", 32768), ("frames", 1024), ("proxy", 2048), ("rules", 1024), ("streams", 4096)];

pub fn task(arguments: &[String]) -> Result<()> {
    let (times, names): (Vec<_>, Vec<_>) =
        arguments.iter().partition(|word| word.parse::<u32>().is_ok());
    let seconds = times.last().map_or(Ok(60), |it| it.parse::<u32>())?;
    ensure!(seconds > 0, "SECONDS must be 1 or more");
    let known = TARGETS.map(|(name, _)| name);
    for name in &names {
        ensure!(known.contains(&name.as_str()), "no target {name}; there are {}", known.join(", "));
    }
    let (source, out) = (checkout().join("fuzz"), checkout().join("target/fuzz"));
    let is_chosen = |name: &str| names.is_empty() || names.iter().any(|it| *it == name);
    let chosen = Vec::from_iter(known.into_iter().filter(|name| is_chosen(name)));

    // The same versions of every library as in the product.
    fs::copy(checkout().join("Cargo.lock"), source.join("Cargo.lock"))?;
    let mut build = cargo(&["build", "--features", &chosen.join(","), "--manifest-path"]);
    build.arg(source.join("Cargo.toml")).arg("--target-dir").arg(&out);
    run(build.env("RUSTC_WRAPPER", source.join("instrument")))?;

    for (name, max_bytes) in TARGETS.into_iter().filter(|(name, _)| is_chosen(name)) {
        let corpus = out.join("corpus").join(name);
        fs::create_dir_all(&corpus)?;
        let mut fuzzer = Command::new(out.join("debug").join(name));
        fuzzer.arg(format!("-max_total_time={seconds}")).arg(format!("-max_len={max_bytes}"));
        fuzzer.arg(format!("-artifact_prefix={}/{name}-", out.display()));
        fuzzer.args(["-timeout=60", "-print_funcs=0", "-print_final_stats=1"]);
        run(fuzzer.arg(corpus).arg(source.join("seeds").join(name))).with_context(|| {
            format!("`target/fuzz/debug/{name} FILE` runs the input that it saved again")
        })?;
    }
    Ok(())
}
