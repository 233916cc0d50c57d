//! End-to-end tests: the real binary, real sandboxes and a scripted model.

pub mod support;

mod approval_commands;
mod bash_tool;
mod branches;
mod audit_command;
mod caches;
mod change_commands;
mod crashes;
mod projects;
mod providers;
mod exec_command;
mod grants;
mod limits;
mod other_commands;
mod policy_command;
mod replay_command;
mod run_command;
mod terminal;
