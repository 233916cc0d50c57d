//! End-to-end tests: the real binary, real sandboxes and a scripted model.

pub mod support;

mod approval_commands;
mod change_commands;
mod exec_command;
mod other_commands;
mod replay_command;
mod run_command;
mod terminal;
