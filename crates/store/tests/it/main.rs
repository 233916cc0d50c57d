mod audit;
mod both;
mod collect;
mod cost;
mod damage;
mod equivalence;
mod export;
mod memory;
mod opening;
#[cfg(feature = "postgres-tests")]
mod postgres;
mod processes;
mod support;
mod tampering;
