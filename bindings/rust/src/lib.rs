//! Headroom decides when each partition of a proof may start, so that a daemon stays within its memory.
//!
//! Give the [`Controller`] every job as it arrives. It yields a [`Grant`] for each partition once
//! there is room. Allocate after that, and free before dropping the grant.
//!
//! ```no_run
//! # async fn dispatch() -> headroom::Result<()> {
//! let c = headroom::Controller::open("cuzk.toml")?;
//! let mut job = c.submit(headroom::Job::new("s-42", "porep-32g"))?;
//! while let Some(grant) = job.next().await? {
//!     // Hand the grant to a task of its own, which synthesizes and then:
//!     let turn = grant.gpu().await?;
//!     println!("partition {} has GPU {}", grant.partition(), turn.device());
//! }
//! # Ok(()) }
//! ```
//!
//! The futures work on any executor, park no thread, and may be dropped at any point.
//! Everything is `Send` and `Sync`.

#![warn(missing_docs)]

mod error;
mod options;
mod sys;
mod wait;

pub use error::{Error, ErrorKind, Result};
pub use options::{File, Level, Loader, Options};
pub use wait::Request;

use error::{c_text, check};
use std::ffi::CStr;
use std::future::poll_fn;
use std::path::Path;
use std::time::Duration;
use std::{ptr, slice};
use wait::Source;

/// Admits the partitions of jobs into one budget. Dropping it closes it.
#[derive(Debug)]
pub struct Controller {
    handle: sys::Owned,
}

/// Makes a call that gives a handle.
fn new_handle(call: impl FnOnce(&mut u64) -> i32) -> Result<u64> {
    let mut handle = 0;
    check(call(&mut handle)).map(|()| handle)
}

impl Controller {
    /// Opens a controller for a config file. [`Options`] adds callbacks.
    pub fn open(config: impl AsRef<Path>) -> Result<Self> {
        Options::default().open(config)
    }

    /// Queues a job. Its partitions are charged as their turns come, so take them promptly.
    pub fn submit(&self, job: Job) -> Result<JobHandle> {
        let id = c_text("the job's ID", job.id)?;
        let circuit = c_text("the job's circuit", job.circuit)?;
        let job = sys::Job {
            id: id.as_ptr(),
            circuit: circuit.as_ptr(),
            partitions: job.partitions,
            priority: job.priority.map_or(0, |p| p as i32),
            working_set: job.working_set,
        };
        // SAFETY: the text outlives the call.
        let handle = new_handle(|out| unsafe { sys::headroom_submit(self.handle.0, &job, out) })?;
        Ok(JobHandle(Source::new(handle)))
    }

    /// Asks for bytes for the daemon's other memory, in the same queue as jobs. Do not
    /// wait for them while holding a grant or another reservation: that can deadlock.
    pub fn reserve(&self, bytes: u64, priority: Priority, label: &str) -> Request<Reservation> {
        let handle = c_text("the label", label).and_then(|label| {
            // SAFETY: the text outlives the call.
            new_handle(|out| unsafe {
                sys::headroom_request_memory(self.handle.0, bytes, priority as i32, label.as_ptr(), out)
            })
        });
        Request::new(handle, |item| Reservation { _handle: sys::Owned(item.handle) })
    }

    /// Says how much more of a circuit could start now. It reserves nothing.
    pub fn capacity(&self, circuit: &str) -> Result<Capacity> {
        let (circuit, mut capacity) = (c_text("the circuit", circuit)?, Capacity::default());
        // SAFETY: the text outlives the call.
        check(unsafe { sys::headroom_capacity(self.handle.0, circuit.as_ptr(), &mut capacity) })?;
        Ok(capacity)
    }

    /// Describes the controller, as the Go library's status route does.
    pub fn status_json(&self) -> String {
        let mut json = ptr::null_mut();
        // SAFETY: on success the text is terminated, and ours to free.
        unsafe {
            check(sys::headroom_status(self.handle.0, &mut json)).expect("a live controller has a status");
            let status = CStr::from_ptr(json).to_string_lossy().into_owned();
            sys::free(json.cast());
            status
        }
    }

    /// Fails all that waits for memory, evicts what is idle and ends the recording. It blocks for
    /// three seconds at most. The error names what is still held, which can be dropped as usual.
    pub fn close(&self) -> Result<()> {
        // SAFETY: any number is a safe handle.
        check(unsafe { sys::headroom_close(self.handle.0) })
    }
}

/// Orders all that waits. Those of one priority go in order of arrival.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Priority {
    /// After all else.
    Low = 1,
    /// Such as PoRep.
    Normal,
    /// Such as WindowPoSt.
    High,
    /// Such as WinningPoSt. It may use the urgent reserve.
    Critical,
}

/// What a controller could take on at one moment.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[repr(C)] // headroom_room
pub struct Capacity {
    /// How many more jobs would have a partition start at once.
    pub jobs: u32,
    /// How many partitions would start at once, counting what they would evict.
    pub partitions: u32,
    /// Whether they would start without a load.
    pub srs_resident: bool,
}

/// One proof. What is not set is the circuit's own.
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    id: String,
    circuit: String,
    partitions: u32,
    priority: Option<Priority>,
    working_set: u64,
}

impl Job {
    /// The ID is for logs and reports, and need not be unique.
    pub fn new(id: impl Into<String>, circuit: impl Into<String>) -> Self {
        Self { id: id.into(), circuit: circuit.into(), partitions: 0, priority: None, working_set: 0 }
    }

    /// Sets how many partitions it has.
    pub fn partitions(self, partitions: u32) -> Self {
        Self { partitions, ..self }
    }

    /// Sets its priority.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// Sets the bytes that each of its partitions takes.
    pub fn working_set(self, working_set: u64) -> Self {
        Self { working_set, ..self }
    }
}

/// A submitted job. Dropping it cancels the partitions that have not been taken.
#[derive(Debug)]
#[must_use = "dropping a job cancels it"]
pub struct JobHandle(Source);

impl JobHandle {
    /// Waits for the next partition, and gives `None` after the last.
    /// If the future is dropped, the job keeps its place and loses no grant.
    pub async fn next(&mut self) -> Result<Option<Grant>> {
        Ok(poll_fn(|cx| self.0.poll(cx)).await?.map(Grant::new))
    }

    /// Like [`next`](Self::next), but blocks the thread.
    pub fn next_blocking(&mut self) -> Result<Option<Grant>> {
        Ok(self.0.take(None)?.map(Grant::new))
    }

    /// Blocks for at most `timeout`. After [`ErrorKind::TimedOut`] the job keeps its place.
    pub fn next_timeout(&mut self, timeout: Duration) -> Result<Option<Grant>> {
        Ok(self.0.take(Some(timeout))?.map(Grant::new))
    }
}

/// One admitted partition: its working set, a synthesis slot, and pins on its SRS and PCE.
/// Each phase may be skipped or repeated. Dropping it releases all that is left, and ends its turn.
#[derive(Debug)]
#[must_use = "dropping a grant releases it"]
pub struct Grant {
    handle: sys::Owned,
    item: sys::Item,
}

impl Grant {
    fn new(item: sys::Item) -> Self {
        Self { handle: sys::Owned(item.handle), item }
    }

    /// The partition's number, from 0.
    pub fn partition(&self) -> usize {
        self.item.partition as usize
    }

    /// The [`File::id`] of its SRS, if a [`Loader`] has loaded one.
    pub fn srs_id(&self) -> Option<u64> {
        Some(self.item.srs_id).filter(|&id| id != 0)
    }

    /// The [`File::id`] of its PCE, unless it runs without.
    pub fn pce_id(&self) -> Option<u64> {
        Some(self.item.pce_id).filter(|&id| id != 0)
    }

    /// The SRS file, if the circuit has one and there is no [`Loader`].
    pub fn srs_bytes(&self) -> Option<&[u8]> {
        let data = self.item.srs_data as *const u8;
        // SAFETY: the grant pins these bytes, and nothing writes to them.
        (!data.is_null()).then(|| unsafe { slice::from_raw_parts(data, self.item.srs_size) })
    }

    /// Frees the synthesis slot.
    pub fn synthesized(&self) {
        // SAFETY: any number is a safe handle.
        unsafe { sys::headroom_synthesized(self.handle.0) };
    }

    /// Frees the early part of the working set. Free that memory first.
    pub fn prove_started(&self) {
        // SAFETY: any number is a safe handle.
        unsafe { sys::headroom_prove_started(self.handle.0) };
    }

    /// Asks for a turn on a GPU, by priority, then job arrival, then partition. It implies
    /// [`synthesized`](Self::synthesized). A grant may take several turns, one after another.
    pub fn gpu(&self) -> Request<Turn> {
        // SAFETY: any number is a safe handle.
        let handle = new_handle(|out| unsafe { sys::headroom_request_gpu(self.handle.0, out) });
        Request::new(handle, |item| Turn { _handle: sys::Owned(item.handle), device: item.device })
    }
}

/// The use of one GPU, until this or its grant is dropped.
#[derive(Debug)]
#[must_use = "dropping a turn ends it"]
pub struct Turn {
    _handle: sys::Owned,
    device: u32,
}

impl Turn {
    /// The GPU's number, as `[gpus] devices` lists it.
    pub fn device(&self) -> u32 {
        self.device
    }
}

/// Bytes of the budget, until this is dropped.
#[derive(Debug)]
#[must_use = "dropping a reservation releases it"]
pub struct Reservation {
    _handle: sys::Owned,
}
