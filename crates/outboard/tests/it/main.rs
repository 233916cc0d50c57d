//! End-to-end tests: the real binary, real sandboxes and a scripted model.

pub mod support;

mod approval_commands;
mod attach;
mod audit_command;
mod bash_tool;
mod branches;
#[cfg(feature = "postgres-tests")]
mod bucket;
mod caches;
mod change_commands;
mod crashes;
mod desktop_settings;
mod exec_command;
mod family;
mod functions;
mod grants;
mod limits;
mod mcp_command;
mod memory_commands;
mod memory_load;
mod memory_redaction;
mod memory_sessions;
mod other_commands;
mod policy_command;
#[cfg(feature = "postgres-tests")]
mod postgres;
mod projects;
mod providers;
mod replay_command;
mod run_command;
mod scripts;
mod setup;
mod skills;
mod terminal;
mod verify;
