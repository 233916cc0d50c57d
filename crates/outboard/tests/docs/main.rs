//! The README and the manual, held against the code that they describe.

mod commands;
mod crates;
#[cfg(all(feature = "clients", feature = "backends"))]
#[path = "../clients/island.rs"]
pub mod island;
mod links;
pub mod page;
mod samples;
#[path = "../it/support.rs"]
pub mod support;
#[cfg(all(feature = "clients", feature = "backends"))]
mod walks;

#[track_caller]
fn assert_none(faults: impl IntoIterator<Item = String>) {
    let faults = Vec::from_iter(faults);
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
