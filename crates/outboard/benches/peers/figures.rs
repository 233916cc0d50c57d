//! What a benchmark reports: rows of a table, printed as they come and kept for the page.

use std::sync::Mutex;
use std::time::Duration;

static ROWS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The rows since the last call, without the page's first column.
pub fn take() -> Vec<String> {
    std::mem::take(&mut ROWS.lock().expect("nothing panics under it"))
}

fn report(cells: [&str; 5]) {
    let row = format!("| {} |", cells.join(" | ")).replace("  ", " ");
    println!("{row}");
    ROWS.lock().expect("nothing panics under it").push(row);
}

pub fn row(what: &str, ours: Duration, peer: &str, theirs: Duration, target: Option<f64>) {
    let ratio = ours.as_secs_f64() / theirs.as_secs_f64();
    let target =
        target.map_or_else(String::new, |most| format!("{most}{}", verdict(ratio <= most)));
    let digits = if ratio < 0.1 { 3 } else { 2 };
    let against = format!("{peer}: {}", show(theirs));
    report([what, &show(ours), &against, &format!("{ratio:.digits$}"), &target]);
}

pub fn size_row(what: &str, bytes: u64, most: Option<u64>) {
    let megabytes = |bytes: u64| bytes as f64 / 1e6;
    let target = most.map_or_else(String::new, |most| {
        format!("{:.0} MB{}", megabytes(most), verdict(bytes <= most))
    });
    report([what, &format!("{:.2} MB", megabytes(bytes)), "", "", &target]);
}

pub fn note_row(what: &str, figure: &str) {
    report([what, figure, "", "", ""]);
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "" } else { ", **missed**" }
}

pub fn show(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds if seconds >= 1.0 => format!("{seconds:.2} s"),
        seconds if seconds >= 0.001 => format!("{:.1} ms", seconds * 1e3),
        seconds => format!("{:.0} µs", seconds * 1e6),
    }
}
