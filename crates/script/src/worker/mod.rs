//! The worker process, from inside.

mod allocator;
mod confine;

use std::io::{self, Read};

pub use allocator::Allocator;
use rustix::event::{PollFd, PollFlags, poll};

use crate::protocol::{Request, frame};
use crate::python::Interpreter;

/// The first argument of a process that is to be a worker.
pub const ARGUMENT: &str = "--script-worker";

/// Room for Python's thousand frames, whatever `ulimit -s` says.
const STACK_BYTES: usize = 16 << 20;

/// Serves scripts on stdin and stdout. The program's global allocator must be [`Allocator`].
pub fn main() -> ! {
    std::panic::set_hook(Box::new(|panic| fail(&panic.to_string().replace('\n', " "))));
    allocator::begin_counting();
    let thread = std::thread::Builder::new().name("script".to_owned()).stack_size(STACK_BYTES);
    let spawned = thread.spawn(|| match confine::apply().and_then(|()| serve()) {
        Ok(()) => std::process::exit(0),
        Err(error) => fail(&error.to_string()),
    });
    if let Err(error) = spawned {
        fail(&error.to_string());
    }
    // A busy script reads nothing, so this thread is the one to see that the parent has gone.
    let mut hangup = [PollFd::from_borrowed_fd(rustix::stdio::stdin(), PollFlags::empty())];
    while poll(&mut hangup, None) == Err(rustix::io::Errno::INTR) {}
    std::process::exit(0)
}

fn fail(cause: &str) -> ! {
    eprintln!("{cause}");
    std::process::exit(1)
}

fn serve() -> io::Result<()> {
    let (mut requests, mut interpreter) = (io::stdin().lock(), Interpreter::default());
    let mut length = [0; 8];
    while requests.read_exact(&mut length).is_ok() {
        let mut message = vec![0; u64::from_le_bytes(length) as usize];
        requests.read_exact(&mut message)?;
        let request = postcard::from_bytes(&message).map_err(io::Error::other)?;
        drop(message);
        match &request {
            Request::Start(script) => allocator::allow(script.limits.memory),
            Request::Restore(_, limits) => allocator::allow(limits.memory),
            Request::Answer(_) | Request::Snapshot => {}
        }
        // Not through `Stdout`, which would write line by line.
        let response = frame(&interpreter.handle(request));
        let mut rest = response.as_slice();
        while !rest.is_empty() {
            rest = &rest[rustix::io::write(rustix::stdio::stdout(), rest)?..];
        }
    }
    Ok(())
}
