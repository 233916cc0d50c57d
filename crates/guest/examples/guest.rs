//! The guest's executable. It is an example so that the workspace has one binary to install.

fn main() -> std::process::ExitCode {
    outboard_guest::main()
}
