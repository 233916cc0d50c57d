//! The commands. Each is a module with its `Args` and a `run`, and two lines here.

mod apply;
mod approvals;
mod attach;
mod audit;
mod cache;
mod completions;
mod config;
mod demo;
mod diff;
mod doctor;
mod exec;
mod export;
mod history;
mod image;
mod manual;
mod mcp;
mod memory;
mod migrate;
mod new;
mod policy;
mod private;
mod replay;
mod run;
mod serve;
mod sessions;
mod share;
mod show;
mod team;
mod ui;
mod upkeep;
mod vm;

use crate::Result;
use crate::app::App;

// Building every command's arguments would be a twentieth of a sandbox's start.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run an agent on the current directory
    Run(run::Start),
    /// Go on with a session: after a crash, an approval, or with a new message
    Resume(run::Resume),
    /// Make a session of the current directory, and print its id; `resume` gives it a task
    New(new::Args),
    /// Run one command in a sandbox, with no model
    Exec(exec::Args),
    /// Run restricted Python that calls tools and functions, with no model
    Script(run::script::Args),
    /// Serve the sandboxed tools, memory and code mode to an MCP client on stdio
    Mcp(mcp::Args),
    /// Open a terminal in a session's sandbox, or run a command there
    Shell(attach::shell::Args),
    /// Reach a server in a session's sandbox from this machine
    Forward(attach::forward::Args),
    /// Watch or use a session's desktop with a VNC viewer
    Desktop(attach::desktop::Args),
    /// List sessions
    Sessions(sessions::Args),
    /// Print a session's transcript, with step numbers
    Show(show::Args),
    /// Print a session's changes as a patch that `git apply` takes
    Diff(diff::Args),
    /// Merge a session's changes into its directory
    Apply(apply::Args),
    /// Make a new session from a past step
    Fork(history::Fork),
    /// Take a session's conversation and files back to a step
    Rewind(history::Rewind),
    /// Let colleagues on a server read a session, and go on with it
    Share(share::Args),
    /// Write a session to one portable file
    Export(export::Args),
    /// Run recordings again with no model, and compare
    Replay(replay::Args),
    /// List the calls that wait for an approval
    Approvals(approvals::List),
    /// Let a waiting call run
    Approve(approvals::Approve),
    /// Refuse a waiting call
    Deny(approvals::Deny),
    /// Read, review and repair shared memory and skills
    Memory(memory::Args),
    /// Print every call, decision, approval and connection; verify or redact the log
    Audit(audit::Args),
    /// Try a config on a call, a host or recorded sessions, or have one suggested
    Policy(policy::Args),
    /// Delete sessions
    Rm(upkeep::Remove),
    /// Reclaim the space that no session needs
    Gc(upkeep::Collect),
    /// Copy this machine's sessions and memory into OUTBOARD_DATABASE_URL
    Migrate(migrate::Args),
    /// Open the web console on this machine's sessions
    Ui(ui::Args),
    /// Run the team server
    Serve(serve::Args),
    /// Sign in to a server
    Login(team::login::Login),
    /// Sign out of a server
    Logout(team::login::Logout),
    /// Make, list or revoke a server's keys
    Token(team::token::Args),
    /// Set, list or delete an organisation's secrets
    Secret(team::secret::Args),
    /// Add, change or offboard an organisation's users
    User(team::user::Args),
    /// Found organisations, and set their policies
    Org(team::org::Args),
    /// Save the whole database to a new directory, also while it is in use
    Backup(team::backup::Backup),
    /// Put a backup into an empty home or database
    Restore(team::backup::Restore),
    /// List or clear dependency caches
    Cache(cache::Args),
    /// Pull, import, list or remove the images that sandboxes start from
    Image(image::Args),
    /// Prepare the kernel, QEMU and disk that the vm backend starts from
    Vm(vm::Args),
    /// Write a first outboard.yaml for the project
    Init(config::Init),
    /// Accept the project's outboard.yaml, .mcp.json and MCP tools as they are now
    Trust(config::Trust),
    /// Print the JSON Schema of outboard.yaml, for editors
    Schema(config::Schema),
    /// Watch a scripted model fix a small project; needs no key
    Demo(demo::Args),
    /// Find out what this machine supports, by launching a sandbox
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Write the man pages into a directory
    Manual(manual::Args),
}

impl Command {
    pub async fn run(self, app: &App) -> Result {
        match self {
            Command::Run(args) => args.run(app).await,
            Command::Resume(args) => args.run(app).await,
            Command::New(args) => args.run(app).await,
            Command::Exec(args) => args.run(app).await,
            Command::Script(args) => args.run(app).await,
            Command::Mcp(args) => args.run(app).await,
            Command::Shell(args) => args.run(app).await,
            Command::Forward(args) => args.run(app).await,
            Command::Desktop(args) => args.run(app).await,
            Command::Sessions(args) => args.run(app).await,
            Command::Show(args) => args.run(app).await,
            Command::Diff(args) => args.run(app).await,
            Command::Apply(args) => args.run(app).await,
            Command::Fork(args) => args.run(app).await,
            Command::Rewind(args) => args.run(app).await,
            Command::Share(args) => args.run(app).await,
            Command::Export(args) => args.run(app).await,
            Command::Replay(args) => args.run(app).await,
            Command::Approvals(args) => args.run(app).await,
            Command::Approve(args) => args.run(app).await,
            Command::Deny(args) => args.run(app).await,
            Command::Memory(args) => args.run(app).await,
            Command::Audit(args) => args.run(app).await,
            Command::Policy(args) => args.run(app).await,
            Command::Rm(args) => args.run(app).await,
            Command::Gc(args) => args.run(app).await,
            Command::Migrate(args) => args.run(app).await,
            Command::Ui(args) => args.run(app).await,
            Command::Serve(args) => args.run(app).await,
            Command::Login(args) => args.run(app).await,
            Command::Logout(args) => args.run(app).await,
            Command::Token(args) => args.run(app).await,
            Command::Secret(args) => args.run(app).await,
            Command::User(args) => args.run(app).await,
            Command::Org(args) => args.run(app).await,
            Command::Backup(args) => args.run(app),
            Command::Restore(args) => args.run(app),
            Command::Cache(args) => args.run(app).await,
            Command::Image(args) => args.run(app).await,
            Command::Vm(args) => args.run(app).await,
            Command::Init(args) => args.run(app),
            Command::Trust(args) => args.run(app),
            Command::Schema(args) => args.run(app),
            Command::Demo(args) => args.run(app).await,
            Command::Doctor(args) => args.run(app).await,
            Command::Completions(args) => args.run(),
            Command::Manual(args) => args.run(app),
        }
    }
}
