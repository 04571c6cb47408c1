use crate::error::{c_text, new_handle, Result};
use crate::wait::Source;
use crate::{sys, Grant};
use std::ffi::CStr;
use std::future::poll_fn;
use std::ptr;
use std::time::{Duration, Instant};

/// Orders all that waits. Within one priority, tenants take turns, and each one's jobs go in order of arrival.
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
    tenant: Option<String>,
    deadline: Option<Instant>,
}

impl Job {
    /// The ID is for logs, reports and [`find_jobs`](crate::Controller::find_jobs), and need not be unique.
    pub fn new(id: impl Into<String>, circuit: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            circuit: circuit.into(),
            partitions: 0,
            priority: None,
            working_set: 0,
            tenant: None,
            deadline: None,
        }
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

    /// Says whose job it is. Within a priority, tenants take turns.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// Says when it must be done. A job that would not be fails with [`TooLate`](crate::ErrorKind::TooLate),
    /// at once or while it waits. One that is critical, or has started, does not.
    pub fn deadline(self, deadline: impl Into<Instant>) -> Self {
        Self { deadline: Some(deadline.into()), ..self }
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
        let tenant = self.tenant.map(|tenant| c_text("the job's tenant", tenant)).transpose()?;
        let terms = sys::Terms {
            tenant: tenant.as_deref().map_or(ptr::null(), CStr::as_ptr),
            deadline_ms: self.deadline.map_or(0, milliseconds_until),
        };
        // SAFETY: the text outlives the call.
        let handle = new_handle(|out| unsafe { sys::headroom_submit_with(controller, &job, &terms, out) })?;
        Ok(JobHandle(Source::new(handle)))
    }
}

/// It is never 0, which would mean no deadline.
fn milliseconds_until(deadline: Instant) -> i64 {
    match deadline.saturating_duration_since(Instant::now()).as_millis() {
        0 => -1,
        left => left.try_into().unwrap_or(i64::MAX),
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

/// Whether an unfinished job has a partition.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum JobState {
    /// None of its partitions runs.
    Waiting,
    /// At least one does.
    Running,
}

/// An unfinished job at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobStatus {
    /// Its circuit's ID.
    pub circuit: String,
    /// Its tenant, or empty.
    pub tenant: String,
    /// Whether it runs.
    pub state: JobState,
    /// What its next partition waits for, in a word, as in the status. It is empty once the job has had them all.
    pub reason: String,
    /// The same for people.
    pub why: String,
    /// The time until its first partition started, or so far.
    pub waited: Duration,
    /// How many partitions it has.
    pub partitions: u32,
    /// How many of those run.
    pub partitions_running: u32,
    /// How many have ended well.
    pub partitions_done: u32,
}

impl JobStatus {
    /// The entry must be one of the library's, and not the one that ends its list.
    pub(crate) unsafe fn new(entry: &sys::JobStatus) -> Self {
        Self {
            circuit: sys::text(entry.circuit),
            tenant: sys::text(entry.tenant),
            state: if entry.running { JobState::Running } else { JobState::Waiting },
            reason: sys::text(entry.reason),
            why: sys::text(entry.why),
            waited: Duration::from_millis(entry.waited_ms),
            partitions: entry.partitions,
            partitions_running: entry.partitions_running,
            partitions_done: entry.partitions_done,
        }
    }
}
