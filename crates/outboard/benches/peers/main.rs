//! The release build beside its peers and floors, in one run: `cargo xtask bench [NAME…]`.
//!
//! Each writes its rows into `docs/benchmarks.md`, which also has the method.

mod backends;
mod capacity;
mod chart;
#[path = "../../tests/kubernetes/cluster.rs"]
pub mod cluster;
mod console;
mod desktop;
mod figures;
mod gate;
#[path = "../../tests/sandboxes/handle.rs"]
pub mod handle;
mod kubernetes;
mod measure;
mod memory;
mod page;
mod repository;
mod sandbox;
mod sandbox_api;
mod scripts;
mod server;
mod starts;
mod steps;
#[path = "../../tests/server/support.rs"]
pub mod support;
mod table;
mod tenfold;
mod vm;
mod workspace;

const BENCHMARKS: &[(&str, fn())] = &[
    ("exec", starts::exec),
    ("starts", starts::peers),
    ("idle", sandbox::idle),
    ("freeze", sandbox::freeze),
    ("docker", backends::docker),
    ("pods", kubernetes::pool),
    ("grep", workspace::grep),
    ("ready", workspace::ready),
    ("ready-ignored", workspace::ready_with_ignored_files),
    ("step", steps::step),
    ("step-unwatched", steps::without_watches),
    ("resume", steps::resume_and_fork),
    ("rules", gate::rules),
    ("script-start", scripts::start),
    ("script-call", scripts::call),
    ("script-gather", scripts::gather),
    ("download", gate::download),
    ("requests", gate::requests),
    ("memory", memory::many_files),
    ("server-load", server::load),
    ("postgres-step", capacity::step),
    ("server-idle", server::idle),
    ("server-streams", server::streams),
    ("api-create", sandbox_api::create),
    ("api-many", sandbox_api::many),
    ("api-transfer", sandbox_api::transfer),
    ("console", console::open),
    ("vm", vm::vm),
    ("desktop", desktop::click_and_screenshot),
    ("tenfold-files", tenfold::files),
    ("tenfold-steps", tenfold::steps),
    ("tenfold-file", tenfold::file),
];

fn main() {
    let asked: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let names = Vec::from_iter(BENCHMARKS.iter().map(|(name, _)| *name));
    if std::env::args().any(|word| word == "--names") {
        return println!("{}", names.join(" "));
    }
    if let (true, [name]) = (std::env::args().any(|word| word == "--table"), &asked[..]) {
        let printed = std::io::read_to_string(std::io::stdin()).expect("a table is text");
        return page::rewrite(name, &table::rows(&printed));
    }
    if let Some(unknown) = asked.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("there is no benchmark {unknown:?}; docs/benchmarks.md has their names");
        std::process::exit(2);
    }
    let is_asked = |name: &str| asked.is_empty() || asked.iter().any(|asked| asked == name);
    let mut failed = Vec::new();
    for (name, benchmark) in BENCHMARKS.iter().filter(|(name, _)| is_asked(name)) {
        println!("{name}");
        // One that fails leaves its old rows, and does not stop the others.
        match (std::panic::catch_unwind(benchmark), figures::take()) {
            (Ok(()), rows) if !rows.is_empty() => page::rewrite(name, &rows),
            _ => failed.push(*name),
        }
    }
    if !failed.is_empty() {
        eprintln!("these were not measured: {}", failed.join(", "));
        std::process::exit(1);
    }
}
