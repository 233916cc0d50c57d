//! A container's limits. The warden holds them exactly, as it does natively with no cgroup, and
//! across a session's containers. The engine's cgroup is the ceiling that hostile code cannot pass.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use outboard_plan::limits::Counters;
use outboard_sandbox::{Gauge, Limiter, Limits, Lost, MAX_RELAYED, Usage};
use outboard_wire::limits::{CPU_PERIOD_MS, Tally};

/// The guest is in the same cgroup as its commands, so that is larger by what the guest needs.
const OWN_MEMORY: u64 = 32 << 20;
const OWN_TASKS: u64 = MAX_RELAYED as u64 + 64;
/// The most that `pids.max` takes.
const MAX_PIDS: u64 = 1 << 22;

#[derive(Debug, Clone, Copy)]
pub struct Ceilings {
    pub memory: Option<u64>,
    /// Microseconds of CPU time in each period.
    pub cpu_quota: Option<u64>,
    pub pids: Option<u64>,
}

impl Ceilings {
    pub fn over(limits: &Limits) -> Ceilings {
        Ceilings {
            memory: limits.memory.map(|memory| memory.saturating_add(OWN_MEMORY)),
            cpu_quota: limits
                .cpus
                .map(|cpus| (cpus * (CPU_PERIOD_MS * 1000) as f64).round() as u64),
            pids: limits.pids.map(|pids| pids.saturating_add(OWN_TASKS).min(MAX_PIDS)),
        }
    }
}

/// A container's own /sys/fs/cgroup, in either version, which its guest opened for us.
pub struct Cgroup(Counters);

impl Cgroup {
    pub fn new(dir: OwnedFd) -> Cgroup {
        Cgroup(Counters::new(dir))
    }

    /// The keys of the limits that it holds. Engines drop one that they cannot apply, and at most warn.
    pub fn holds(&self, limits: &Limits) -> Vec<&'static str> {
        let Ceilings { memory, cpu_quota, pids } = Ceilings::over(limits);
        let all = [
            ("memory", memory, ["memory.max", "memory/memory.limit_in_bytes"]),
            ("cpus", cpu_quota, ["cpu.max", "cpu/cpu.cfs_quota_us"]),
            ("pids", pids, ["pids.max", "pids/pids.max"]),
        ];
        let held = |(key, asked, files): (_, Option<u64>, _)| {
            let seen: u64 = self.0.read(files).split_whitespace().next()?.parse().ok()?;
            (seen <= asked?).then_some(key)
        };
        all.into_iter().filter_map(held).collect()
    }
}

/// A sandbox shares it with those beside it.
pub struct Meter {
    pub limits: Limits,
    pub limiter: Option<Limiter>,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    /// By their containers' names.
    cgroups: Vec<(String, Cgroup)>,
    of_the_dead: Tally,
}

impl Meter {
    pub fn new(limits: Limits, limiter: Option<Limiter>) -> Arc<Meter> {
        Arc::new(Meter { limits, limiter, counts: Mutex::default() })
    }

    pub fn enter(&self, container: &str, cgroup: Cgroup) {
        self.counts().cgroups.push((container.to_owned(), cgroup));
    }

    /// A profile's container is gone by the time that its call is explained.
    pub fn leave(&self, container: &str) {
        let Counts { cgroups, of_the_dead } = &mut *self.counts();
        for (_, mut cgroup) in cgroups.extract_if(.., |(name, _)| name == container) {
            *of_the_dead = cgroup.0.add_to(*of_the_dead);
        }
    }

    fn counts(&self) -> std::sync::MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Gauge for Meter {
    fn limits(&self) -> Limits {
        self.limits
    }

    async fn usage(&self) -> Result<Usage, Lost> {
        let watched = match &self.limiter {
            Some(limiter) => limiter.tally().await?,
            None => Tally::default(),
        };
        let Counts { cgroups, of_the_dead } = &mut *self.counts();
        let past = Counters::sum(watched, *of_the_dead);
        let all = cgroups.iter_mut().fold(past, |tally, (_, cgroup)| cgroup.0.add_to(tally));
        Ok(Usage::new(self.limits, all))
    }

    async fn stop(&self) {
        if let Some(limiter) = &self.limiter {
            limiter.stop().await;
        }
    }
}
