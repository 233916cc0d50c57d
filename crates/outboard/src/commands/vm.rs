//! `vm prepare`.

use serde_json::json;

use crate::Result;
use crate::app::App;
use crate::exit::Status;
use crate::signals::Signals;
use crate::term::Line;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Fetch QEMU, a kernel and sandbox.image, and take the snapshot that VMs start from
    Prepare {
        /// Fetch QEMU and the kernel again, in the versions that apt has now
        #[arg(long)]
        update: bool,
    },
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        let (Action::Prepare { update }, root) = (self.action, app.config_root()?);
        let signals = Signals::listen()?;
        let prepare = app.service.prepare_vm(&root, update, app.quiet_options());
        let Some(prepared) = signals.token().run_until_cancelled(prepare).await else {
            return Ok(signals.stopped().unwrap_or(Status::INTERRUPTED));
        };
        prepared?;
        app.print(&json!({ "type": "vm_prepared" }), [Line::plain("VMs are ready to start.")])?;
        Ok(Status::DONE)
    }
}
