//! One system call or a few for each of many directories, spread over the cores.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Fewer items than this for each thread are not worth starting it.
const ITEMS_PER_THREAD: usize = 16;
const MAX_THREADS: usize = 8;

/// One result for each item, in the same order.
pub fn map<T: Sync, R: Send>(items: &[T], each: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let wanted = (items.len() / ITEMS_PER_THREAD).min(MAX_THREADS);
    if wanted < 2 {
        return items.iter().map(each).collect();
    }
    let threads = wanted.min(thread::available_parallelism().map_or(1, NonZero::get));
    let next = AtomicUsize::new(0);
    let work = || {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { return done };
            done.push((index, each(item)));
        }
    };
    let mut done = thread::scope(|scope| {
        // A sandbox at its process limit cannot start threads; this one then does it all.
        let workers: Vec<_> = (1..threads)
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        let mut done = work();
        for worker in workers {
            done.extend(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_unstable_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}
