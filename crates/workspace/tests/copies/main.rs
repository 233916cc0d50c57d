//! Working copies, against real git, real overlay mounts and real inotify.

mod checkpoints;
mod git;
mod ignored;
mod live;
mod lying;
mod random;
mod sandbox;
mod slots;
mod support;
