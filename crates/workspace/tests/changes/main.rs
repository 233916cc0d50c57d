//! Trees, diff, apply and branches, against the real file system and real git.

mod apply;
mod branch;
mod confinement;
mod failure;
mod patch;
mod round_trip;
mod support;
mod trees;
