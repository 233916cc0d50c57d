//! A thread for each request. A few wait for the next one, which is cheaper than starting anew.

use std::io;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::lock;

/// As much as a main thread has: compiling a model's regular expression recurses.
const STACK: usize = 8 << 20;
const MAX_WAITING: usize = 2;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Workers {
    waiting: Arc<Mutex<Vec<SyncSender<Job>>>>,
}

impl Workers {
    /// Starts `job` at once, however many others are under way.
    pub fn run(&self, job: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let job: Job = Box::new(job);
        if let Some(worker) = lock(&self.waiting).pop() {
            return worker.send(job).map_err(|_| io::ErrorKind::BrokenPipe.into());
        }
        let waiting = Arc::clone(&self.waiting);
        let work = move || {
            let (sender, jobs) = sync_channel(1);
            for job in [job].into_iter().chain(jobs) {
                job();
                let mut waiting = lock(&waiting);
                if waiting.len() >= MAX_WAITING {
                    return;
                }
                waiting.push(sender.clone());
            }
        };
        thread::Builder::new().stack_size(STACK).spawn(work).map(drop)
    }
}
