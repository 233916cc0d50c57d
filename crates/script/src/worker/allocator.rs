//! The count of live bytes by which Monty limits memory. Monty's own allocator counts in every
//! process; outside a worker this one only reads a flag.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use monty_types::{BASELINE_MEMORY, LIVE_MEMORY, OOM_EXIT_CODE};

/// The count starts here, so that freeing what was allocated before cannot take it below zero.
const ORIGIN: usize = 1 << 30;
const HEADROOM: usize = 16 << 20;

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static CEILING: AtomicUsize = AtomicUsize::new(usize::MAX);

pub struct Allocator;

pub fn begin_counting() {
    LIVE_MEMORY.store(ORIGIN, Relaxed);
    IS_COUNTING.store(true, Relaxed);
}

/// Monty looks at the count between instructions. One that takes twice the limit ends the process.
pub fn allow(bytes: u64) {
    let (live, bytes) = (LIVE_MEMORY.load(Relaxed), usize::try_from(bytes).unwrap_or(usize::MAX));
    BASELINE_MEMORY.store(live, Relaxed);
    CEILING.store(bytes.saturating_mul(2).saturating_add(live + HEADROOM), Relaxed);
}

#[inline]
fn count(taken: usize, freed: usize) {
    if IS_COUNTING.load(Relaxed) {
        let change = taken.wrapping_sub(freed);
        let live = LIVE_MEMORY.fetch_add(change, Relaxed).wrapping_add(change);
        if taken > freed && live > CEILING.load(Relaxed) {
            // SAFETY: `_exit` has no precondition, and runs nothing that could allocate.
            unsafe { libc::_exit(OOM_EXIT_CODE) }
        }
    }
}

// SAFETY: each method hands its arguments to `System` as they are, and returns what that returns.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        // SAFETY: the caller has promised all that `System` asks.
        unsafe { System.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size, layout.size());
        // SAFETY: as above, and every block came from `System`.
        unsafe { System.realloc(block, layout, size) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(0, layout.size());
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
