//! The table that a long test printed, for the page. `.ci/bench` passes it in with `--table NAME`.

/// A row is a label and then numbers, with two spaces or more between them.
pub fn rows(printed: &str) -> Vec<String> {
    let is_number = |cell: &&str| cell.replace(',', "").parse::<f64>().is_ok();
    let row = |line: &str| {
        let cells = Vec::from_iter(line.split("  ").map(str::trim).filter(|it| !it.is_empty()));
        let is_row = cells.len() > 2 && cells[1..].iter().all(is_number);
        is_row.then(|| format!("| {} |", cells.join(" | ")))
    };
    let rows = Vec::from_iter(printed.lines().filter_map(row));
    assert!(!rows.is_empty(), "there is no table in {printed:?}");
    rows
}
