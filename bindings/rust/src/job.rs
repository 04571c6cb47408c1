use crate::error::{c_text, new_handle, Result};
use crate::wait::Source;
use crate::{sys, Grant};
use std::future::poll_fn;
use std::time::Duration;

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

    pub(crate) fn submit(self, controller: u64) -> Result<JobHandle> {
        let id = c_text("the job's ID", self.id)?;
        let circuit = c_text("the job's circuit", self.circuit)?;
        let job = sys::Job {
            id: id.as_ptr(),
            circuit: circuit.as_ptr(),
            partitions: self.partitions,
            priority: self.priority.map_or(0, |p| p as i32),
            working_set: self.working_set,
        };
        // SAFETY: the text outlives the call.
        let handle = new_handle(|out| unsafe { sys::headroom_submit(controller, &job, out) })?;
        Ok(JobHandle(Source::new(handle)))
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

    /// Blocks for at most `timeout`. After [`ErrorKind::TimedOut`](crate::ErrorKind::TimedOut) the job keeps its place.
    pub fn next_timeout(&mut self, timeout: Duration) -> Result<Option<Grant>> {
        Ok(self.0.take(Some(timeout))?.map(Grant::new))
    }
}
