//! A stand-in for memory that is pinned for a GPU, as cuzk's a/b/c buffers are. Pinning is slow, so the
//! engine keeps these in the controller's pool, which charges them and drops as many as other work needs.

use crate::Result;
use std::sync::atomic::{AtomicUsize, Ordering};

static MADE: AtomicUsize = AtomicUsize::new(0);
static FILLED: AtomicUsize = AtomicUsize::new(0);

pub struct Pinned(Vec<u8>);

impl Pinned {
    pub fn new(bytes: u64) -> Result<Self> {
        MADE.fetch_add(1, Ordering::Relaxed);
        Ok(Self(vec![0; bytes.try_into()?]))
    }

    pub fn fill(&mut self, value: u8) {
        FILLED.fetch_add(1, Ordering::Relaxed);
        self.0.chunks_mut(4096).for_each(|page| page[0] = value);
    }
}

/// How many partitions were given a buffer that another had used, and how many there were in all.
pub fn reuses() -> (usize, usize) {
    let partitions = FILLED.load(Ordering::Relaxed);
    (partitions - MADE.load(Ordering::Relaxed), partitions)
}
