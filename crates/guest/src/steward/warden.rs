//! The warden of a steward's sandboxes. It ends, and removes its cgroups, when they and we have.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;

use outboard_plan::limits::{Placement, check, enforcement, weaker};
use outboard_plan::{Host, LaunchError, Spec, pass};
use outboard_wire::frame;
use outboard_wire::launch::MAX_CONTROL;
use outboard_wire::limits::{Charter, Limits, Order, Reading, Tally, WARDEN};

pub struct Warden {
    control: UnixStream,
    placement: Placement,
    pub note: Option<String>,
}

impl Warden {
    /// `None` where no limit is set.
    pub fn start(host: &Host, spec: &Spec) -> Result<Option<Warden>, LaunchError> {
        let (limits, dir) = (spec.grants.limits, &spec.mounts.dir);
        Warden::begin(limits, dir, spec.grants.disk_baseline, || {
            let (process, control) = super::start(WARDEN, File::open("/dev/null")?.into())?;
            let placement =
                Placement::new(&limits, dir, process.id(), host.path("XDG_RUNTIME_DIR"));
            Ok(Warden { control, note: weaker(&enforcement(&limits, &placement)), placement })
        })
    }

    /// The same as a thread. The pod's own cgroup is a ceiling on memory and CPU time.
    pub fn in_pod(
        limits: Limits,
        dir: &Path,
        baseline: Option<u64>,
    ) -> Result<Option<Warden>, LaunchError> {
        Warden::begin(limits, dir, baseline, || {
            let (control, theirs) = UnixStream::pair()?;
            thread::Builder::new().spawn(|| crate::warden::attend(theirs))?;
            let placement = Placement::none("a pod cannot ask for one".to_owned());
            let watched = Limits { memory: None, cpus: None, ..limits };
            let note = weaker(&enforcement(&watched, &placement));
            let note = note.map(|note| note.replace(", and RLIMIT_NPROC", ""));
            Ok(Warden { control, note, placement })
        })
    }

    fn begin(
        limits: Limits,
        dir: &Path,
        baseline: Option<u64>,
        start: impl FnOnce() -> io::Result<Warden>,
    ) -> Result<Option<Warden>, LaunchError> {
        if limits == Limits::default() {
            return Ok(None);
        }
        check(&limits, dir).map_err(LaunchError::other)?;
        let chartered = start().and_then(|warden| {
            let cgroups = warden.placement.cgroups.clone();
            let charter = Charter { limits, cgroups, dir: dir.into(), baseline };
            warden.ask(&frame::prefixed(&charter), None).map(|_| Some(warden))
        });
        chartered.map_err(|error| LaunchError::io("set up the sandbox's limits", error))
    }

    /// Hands over a guest, and our end of the socket that its launcher got.
    pub fn admit(&self, guest: u32, socket: UnixStream) -> io::Result<()> {
        self.placement.bring_near(guest)?;
        self.ask(&frame::prefixed(&Order::Admit(guest)), Some(socket)).map(drop)
    }

    pub fn read(&self) -> io::Result<Tally> {
        self.ask(&frame::prefixed(&Order::Read), None).map_err(|error| {
            io::Error::other(format!("the process that enforces its limits failed: {error}"))
        })
    }

    fn ask(&self, message: &[u8], socket: Option<UnixStream>) -> io::Result<Tally> {
        let mut control = &self.control;
        control.write_all(message)?;
        socket.map_or(Ok(()), |socket| pass::send(control, socket))?;
        Ok(frame::read::<Reading>(&mut control, MAX_CONTROL)??)
    }
}
