//! What a sandbox uses. It is measured when somebody asks, so an unwatched one costs nothing.

use std::collections::VecDeque;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::tenancy::{SECOND, Size};
use super::{Live, listing};
use crate::call::Call;
use crate::objects::{now, time};
use crate::{Result, lock, work};

const KEPT: usize = 120;
/// `USER_HZ`, on every architecture that Outboard runs on.
const TICKS_A_SECOND: f64 = 100.0;
const SCRIPT: &str = "cat /proc/[0-9]*/stat /proc/[0-9]*/status
    du -skx /workspace /tmp | while read -r used _; do echo Used: $used; done
    df -Pk /workspace | while read -r _ total _; do echo Disk: $total; done; true";

#[derive(Default)]
pub struct Samples(Mutex<VecDeque<Sample>>);

/// The sandbox itself reports it, so it is for display only.
#[derive(Debug, Default, PartialEq)]
struct Sample {
    at: i64,
    ticks: u64,
    busy_cpus: f64,
    memory: u64,
    cache: u64,
    disk_used: u64,
    disk_total: u64,
}

impl Sample {
    fn read(report: &str) -> Sample {
        let sum = |numbers: &mut dyn Iterator<Item = &str>| {
            numbers.filter_map(|it| it.parse().ok()).fold(0, u64::saturating_add)
        };
        let bytes = |name: &str| {
            let values = report.lines().filter_map(|line| line.strip_prefix(name));
            sum(&mut values.filter_map(|value| value.split_whitespace().next()))
                .saturating_mul(1024)
        };
        // After its name, a process's own times and its dead children's are the 12th to the 15th.
        let stats = report.lines().filter(|line| line.starts_with(|c: char| c.is_ascii_digit()));
        let stats = stats.filter_map(|line| line.rsplit_once(") "));
        Sample {
            ticks: sum(&mut stats.flat_map(|(_, rest)| rest.split(' ').skip(11).take(4))),
            memory: bytes("RssAnon:").saturating_add(bytes("RssShmem:")),
            cache: bytes("RssFile:"),
            disk_used: bytes("Used:"),
            disk_total: bytes("Disk:"),
            ..Sample::default()
        }
    }

    fn present(&self, size: Size) -> Value {
        json!({
            "timestamp": time(self.at / SECOND * SECOND),
            "timestampUnix": self.at / SECOND,
            "cpuCount": size.cpus,
            "cpuUsedPct": (self.busy_cpus / size.cpus as f64 * 100.0).min(100.0),
            "memUsed": self.memory,
            "memTotal": size.memory,
            "memCache": self.cache,
            "diskUsed": self.disk_used,
            "diskTotal": size.disk.unwrap_or(self.disk_total),
        })
    }
}

/// At most once a second.
async fn measure(call: &Call, live: &Live, started: i64) -> Result<()> {
    let at = now();
    if !live.is_running() || lock(&live.samples.0).back().is_some_and(|last| at - last.at < SECOND)
    {
        return Ok(());
    }
    let Some(entrance) = work::entrance(&call.app, &live.organization, live.id).await? else {
        return Ok(());
    };
    let Some(report) = entrance.ask(SCRIPT).await? else { return Ok(()) };
    let (mut samples, sample, at) = (lock(&live.samples.0), Sample::read(&report), now());
    let (then, ticks) = samples.back().map_or((started, 0), |last| (last.at, last.ticks));
    let seconds = (at - then).max(1) as f64 / SECOND as f64;
    let busy_cpus = sample.ticks.saturating_sub(ticks) as f64 / TICKS_A_SECOND / seconds;
    if samples.len() == KEPT {
        samples.pop_front();
    }
    samples.push_back(Sample { at, busy_cpus, ..sample });
    Ok(())
}

pub async fn list(call: &Call) -> Result<Value> {
    let (start, end) = (call.parsed::<i64>("start")?, call.parsed::<i64>("end")?);
    let (record, tenancy) = listing::tenancy(call).await?;
    let Some(live) = call.app.sandboxes.find(&record.id) else { return Ok(json!([])) };
    measure(call, &live, record.created).await?;
    let (period, samples) = (start.unwrap_or(0)..=end.unwrap_or(i64::MAX), lock(&live.samples.0));
    let within = samples.iter().filter(|sample| period.contains(&(sample.at / SECOND)));
    Ok(within.map(|sample| sample.present(tenancy.size)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_summed_whatever_its_processes_are_called() {
        let report = "1 (a) S 0 1 1 0 -1 0 0 0 0 0 1 2 3 4 20 0\n\
                      7 (b) 9) R 1 7 7 0 -1 0 0 0 0 0 10 0 0 0 20 0\n\
                      RssAnon:\t 2 kB\nRssFile:\t 5 kB\nRssAnon:\t 1 kB\n\
                      Used: 4\nUsed: 4\nDisk: 1024-blocks\nDisk: 64\n";
        let sizes = Sample {
            memory: 3 << 10,
            cache: 5 << 10,
            disk_used: 8 << 10,
            disk_total: 64 << 10,
            ..Sample::default()
        };
        assert_eq!(Sample::read(report), Sample { ticks: 20, ..sizes });
    }
}
