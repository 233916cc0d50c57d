//! A sandbox's limits and seccomp profile, and telling each call which of them it ran into.

use std::sync::{Arc, Mutex};

use outboard_config::SandboxConfig;
use outboard_core::conversation::CallResult;
use outboard_sandbox::{Filter, Gauge, Limits, Usage, load_profile};

use super::Site;
use crate::ports::{Fault, Lost};
use crate::{Error, Result, lock};

/// A shell's status for a process that a seccomp filter killed.
const BAD_SYSTEM_CALL: i32 = 128 + 31;

/// A sandbox shares it with those of its profiles, so they count against the limits together.
pub struct Meter {
    gauge: Arc<dyn Gauge>,
    /// What some call has been told already.
    told: Mutex<Usage>,
}

/// The meter at the start of a call.
pub struct Reading {
    meter: Arc<Meter>,
    start: Usage,
    /// What tripped while no call ran, as in a background task.
    earlier: Vec<String>,
}

impl Meter {
    pub async fn start(site: &Site, gauge: Arc<dyn Gauge>) -> Result<Arc<Meter>> {
        let usage = gauge.usage().await.map_err(|Lost(cause)| Error::Failed(cause))?;
        site.disk_baseline.get_or_init(|| usage.baseline());
        Ok(Arc::new(Meter { gauge, told: Mutex::new(usage) }))
    }

    pub async fn read(self: Arc<Meter>) -> Result<Reading, Lost> {
        let start = self.gauge.usage().await?;
        let trips = start.trips(&std::mem::replace(&mut lock(&self.told), start));
        let earlier = trips.iter().map(|trip| format!("In the background: {trip}")).collect();
        Ok(Reading { meter: self, start, earlier })
    }

    /// A look that keeps nothing from the next call.
    pub async fn peek(self: Arc<Meter>) -> Option<Usage> {
        let usage = self.gauge.usage().await.ok();
        self.release().await;
        usage
    }

    /// Keeps files that are far past `disk` out of the store.
    pub async fn allow_checkpoint(&self) -> Result<(), Fault> {
        if self.gauge.limits().disk.is_none() {
            return Ok(());
        }
        self.gauge.usage().await?.excess().map_or(Ok(()), |excess| Err(Fault::Refused(excess)))
    }

    /// For a sandbox that has stopped. The last one waits for the cgroups to be removed.
    pub async fn release(self: Arc<Meter>) {
        if let Some(meter) = Arc::into_inner(self) {
            meter.gauge.stop().await;
        }
    }
}

impl Reading {
    pub async fn explain(self, result: CallResult) -> Result<CallResult, Lost> {
        let end = self.meter.gauge.usage().await?;
        *lock(&self.meter.told) = end;
        let output = if result.is_error { result.text() } else { String::new() };
        let remarks = end.remarks(&self.start, result.exit_code, &output);
        self.meter.release().await;
        Ok(result.with_remarks(remarks.into_iter().chain(self.earlier)))
    }
}

pub fn of(rights: &SandboxConfig) -> Limits {
    let SandboxConfig { memory, cpus, pids, disk, disk_throughput, .. } = *rights;
    Limits { memory, cpus, pids, disk, disk_throughput }
}

/// Also returns a note, if the profile names calls that do not exist.
pub fn seccomp(rights: &SandboxConfig) -> Result<(Filter, Option<String>)> {
    let filter = rights.seccomp_profile.as_deref().map(load_profile).transpose();
    let filter = filter.map_err(|error| Error::Usage(error.to_string()))?.unwrap_or_default();
    let note = (!filter.unknown.is_empty()).then(|| {
        let names = filter.unknown.join(", ");
        format!(
            "The seccomp profile forbids system calls that this machine does not have: {names}."
        )
    });
    Ok((filter, note))
}

pub fn explain_seccomp(result: CallResult, rights: &SandboxConfig) -> CallResult {
    let killed = result.exit_code == Some(BAD_SYSTEM_CALL);
    let remark = rights.seccomp_profile.as_ref().filter(|_| killed).map(|profile| {
        let profile = profile.file_name().unwrap_or_default().display();
        format!(
            "A process was killed for a system call that is forbidden \
             (sandbox.security.seccomp_profile: {profile})."
        )
    });
    result.with_remarks(remark)
}
