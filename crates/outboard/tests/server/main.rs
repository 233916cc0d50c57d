//! The team server: the real `outboard serve`, on loopback, with real sandboxes.

mod backups;
mod ceilings;
mod console;
mod objects;
mod outages;
#[cfg(feature = "clients")]
mod peers;
mod people;
mod puppet;
mod remote;
mod repeats;
mod serving;
mod stage;
pub mod support;
mod table;
mod turns;
mod upkeep;
mod walls;
mod workers;
