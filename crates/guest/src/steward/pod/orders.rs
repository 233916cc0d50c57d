//! Outboard's orders in a pod, which is its own one sandbox.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::{Duration, Instant};

use outboard_files::parcel::Cache;
use outboard_plan::LaunchError;
use outboard_plan::limits::Counters;
use outboard_wire::pod::Terms;
use outboard_wire::remote::{Answer, Order, Request};
use rustix::process::{DumpableBehavior, Pid, Signal, kill_process_group, set_dumpable_behavior};

use super::super::home::Run;
use super::super::orders::{receive, untimely};
use super::super::request::refusal;
use super::super::shelf::Shelf;
use super::super::warden::Warden;
use super::super::{Links, answer, files, sandbox};
use crate::bounds::Bounds;
use crate::{container, lock, serve};

/// How long to go on killing commands that keep forking or are slow to die.
const KILL_PATIENCE: Duration = Duration::from_secs(5);

pub fn follow(run: &Run, terms: Terms, links: &Links, orders: Receiver<Order>) -> io::Result<()> {
    let cache = Cache::new(&run.home, 0);
    let mut placed = receive(run, &cache, &mut Shelf::new(run), &orders)?;
    let Ok(Order::Launch(0, request)) = orders.recv() else { return Err(untimely()) };
    let warden = match launch(run, terms, &request, links) {
        Ok(warden) => warden,
        Err(error) => {
            answer(refusal(error));
            return Ok(());
        }
    };
    answer(Answer::Launched(warden.as_ref().and_then(|it| it.note.clone())));

    let mut cgroup = File::open("/sys/fs/cgroup").ok().map(|dir| Counters::new(dir.into()));
    for order in orders {
        answer(match order {
            Order::Read => {
                let watched = warden.as_ref().ok_or_else(untimely)?.read()?;
                Answer::Tally(cgroup.as_mut().map_or(watched, |it| it.add_to(watched)))
            }
            Order::Stop(0) => {
                lock(links).clear();
                end_commands();
                Answer::Done
            }
            Order::Return { limit } => {
                lock(links).clear();
                end_commands();
                files::give_back(&run.dir, std::mem::take(&mut placed), &cache, limit)?
            }
            _ => return Err(untimely()),
        });
    }
    Ok(())
}

fn launch(
    run: &Run,
    terms: Terms,
    request: &Request,
    links: &Links,
) -> Result<Option<Warden>, LaunchError> {
    let warden = Warden::in_pod(request.limits, &run.dir, request.disk_baseline)?;
    let start = || {
        let Terms { setup, can_watch, .. } = terms;
        let doors = container::furnish(&setup)?;
        let enlist = |warden: &Warden| {
            let (ours, theirs) = UnixStream::pair()?;
            warden.admit(std::process::id(), theirs).map(|()| OwnedFd::from(ours))
        };
        let line = warden.as_ref().map(enlist).transpose()?;
        // RLIMIT_NPROC would count the processes of all the node's pods that have our uid.
        let bounds = Bounds::new(line, &setup.scratch, &request.filter)?.in_container(None);
        // The agent's processes have our uid. This keeps them from our memory and from the link.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;

        let (link, theirs) = UnixStream::pair()?;
        rustix::stdio::dup2_stdin(&theirs)?;
        rustix::stdio::dup2_stdout(&theirs)?;
        thread::Builder::new().stack_size(8 << 20).spawn(move || {
            serve::run(setup.env, (!can_watch).then_some(0), bounds, doors);
            std::process::exit(1)
        })?;
        lock(links).insert(0, sandbox::carry(&link, 0)?);
        io::Result::Ok(())
    };
    start().map_err(|error| LaunchError::io("settle into the pod", error))?;
    Ok(warden)
}

/// The guest's thread reaps them.
fn end_commands() {
    let deadline = Instant::now() + KILL_PATIENCE;
    // To the kernel, -1 is every process of the container but its first.
    while kill_process_group(Pid::INIT, Signal::KILL).is_ok() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
}
