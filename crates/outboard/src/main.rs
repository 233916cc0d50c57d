//! The `outboard` binary: arguments, terminal output and wiring.

mod app;
mod browser;
mod cli;
mod commands;
mod credentials;
mod descriptors;
mod exit;
mod files;
mod signals;
mod term;
mod view;

use app::App;
use cli::Cli;
use exit::{Failure, Status};
use outboard_script::worker;

#[global_allocator]
static ALLOCATOR: worker::Allocator = worker::Allocator;

fn main() {
    match std::env::args_os().nth(1) {
        Some(first) if first == worker::ARGUMENT => worker::main(),
        Some(first) if first == outboard_wasm::ARGUMENT => outboard_wasm::main(),
        _ => {}
    }
    let cli = Cli::from_arguments();
    descriptors::allow(descriptors::FOR_A_SESSION);
    let manners = cli.manners();
    let mut runtime = match cli.command {
        commands::Command::Serve(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build();
    let ended = match &runtime {
        Ok(runtime) => runtime.block_on(async { cli.command.run(&App::new(cli.common)?).await }),
        Err(error) => Err(Failure::failed(format!("cannot start: {error}"))),
    };
    // Dropping the runtime would wait for any thread that is still reading stdin.
    ended.unwrap_or_else(|failure| failure.report(manners)).exit()
}

/// What every command returns.
type Result<T = Status> = std::result::Result<T, Failure>;
