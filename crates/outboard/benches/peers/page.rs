//! `docs/benchmarks.md`. A benchmark's rows begin with the one that has its name in the first column.

use std::path::{Path, PathBuf};

pub fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs")
}

/// Puts `rows` in the place of the benchmark's old ones.
pub fn rewrite(name: &str, rows: &[String]) {
    let path = docs().join("benchmarks.md");
    let page = std::fs::read_to_string(&path).expect("the page is in the checkout");
    let mut lines: Vec<String> = page.lines().map(str::to_owned).collect();
    let label = format!("| `{name}` ");
    let Some(first) = lines.iter().position(|line| line.starts_with(&format!("{label}|"))) else {
        panic!("docs/benchmarks.md has no place for these rows; add one that begins {label}|");
    };
    let count = 1 + lines[first + 1..].iter().take_while(|line| line.starts_with("| |")).count();
    let labels = std::iter::once(label.as_str()).chain(std::iter::repeat("| "));
    lines
        .splice(first..first + count, labels.zip(rows).map(|(label, row)| format!("{label}{row}")));
    std::fs::write(path, lines.join("\n") + "\n").expect("the checkout is writable");
}
