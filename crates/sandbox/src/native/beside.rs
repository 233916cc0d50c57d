//! A second sandbox over the files of a running one, with nothing else in common.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use outboard_wire::launch::{Mount, Order, Plan, What};
use outboard_wire::scan::Area;

use super::{LaunchError, Native, Sandbox, Spec};

/// Copies of a sandbox's mounts, waiting in a socket.
pub struct Loan {
    pub socket: OwnedFd,
    targets: Vec<OsString>,
}

/// The mounts that a sandbox of this plan can lend: the two areas first, then its layers and memory.
pub fn lendable(plan: &Plan) -> Vec<OsString> {
    let layers = plan
        .mounts
        .iter()
        .filter(|mount| matches!(mount.what, What::Layer { .. } | What::Memory { .. }));
    let areas = Area::ALL.into_iter().map(|area| area.mount_point().into());
    areas.chain(layers.map(|mount| mount.target.clone())).collect()
}

impl Loan {
    /// Makes the plan use the lent mounts in place of its own.
    pub fn apply(&self, plan: &mut Plan) {
        plan.borrowed = self.targets.len();
        plan.mounts.retain(|mount| !matches!(mount.what, What::Layer { .. }));
        let layers = self.targets.iter().cloned().enumerate().skip(Area::ALL.len());
        for (index, target) in layers {
            if let Some(Mount { what: What::Memory { lent, .. }, .. }) =
                plan.mounts.iter_mut().find(|mount| mount.target == target)
            {
                *lent = Some(index);
                continue;
            }
            // Parents come first, and covers last.
            let at = plan.mounts.partition_point(|it| Path::new(&it.target) < Path::new(&target));
            plan.mounts.insert(at, Mount { target, what: What::Borrowed(index) });
        }
    }
}

impl Native {
    /// Launches a sandbox that shares the workspace, the session's files and cargo's downloads
    /// with `first`, whose `mounts` the spec must have. What either writes there, both see.
    pub async fn launch_beside(&self, first: &Sandbox, spec: Spec) -> Result<Sandbox, LaunchError> {
        let failed = |error| LaunchError::io("share the workspace", error);
        let (lender, borrower) = UnixStream::pair().map_err(failed)?;
        let targets = first.lendable.clone();
        let lent = first.order(Order::Lend(targets.clone()), Some(lender.into())).await;
        lent.map_err(|lost| failed(lost.into()))?;
        self.start(spec, Some(Loan { socket: borrower.into(), targets })).await
    }
}
