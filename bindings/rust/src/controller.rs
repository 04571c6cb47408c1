use crate::error::{c_text, check, new_handle, Result};
use crate::{sys, Circuit, Job, JobHandle, JobStatus, Options, Priority, Request, Reservation};
use std::ffi::c_char;
use std::path::Path;
use std::ptr;
use std::sync::Arc;

/// Admits the partitions of jobs into one budget. Its clones are the same controller, and dropping the last closes it.
#[derive(Clone, Debug)]
pub struct Controller {
    handle: Arc<sys::Owned>,
}

impl Controller {
    pub(crate) fn new(handle: u64) -> Self {
        Self { handle: Arc::new(sys::Owned(handle)) }
    }

    /// Opens a controller for a config file. [`Options`] adds callbacks.
    pub fn open(config: impl AsRef<Path>) -> Result<Self> {
        Options::default().open(config)
    }

    /// Queues a job. Its partitions are charged as their turns come, so take them promptly.
    pub fn submit(&self, job: Job) -> Result<JobHandle> {
        job.submit(self.handle.0)
    }

    /// Lists the unfinished jobs that have an ID, oldest first.
    pub fn find_jobs(&self, id: &str) -> Result<Vec<JobStatus>> {
        let id = c_text("the job's ID", id)?;
        let mut list = ptr::null_mut();
        // SAFETY: the text outlives the call. On success the list has its last entry, and is ours to free.
        unsafe {
            check(sys::headroom_find_jobs(self.handle.0, id.as_ptr(), &mut list))?;
            let entries = (0..).map(|n| &*list.add(n)).take_while(|entry| !entry.circuit.is_null());
            let jobs = entries.map(|entry| JobStatus::new(entry)).collect();
            sys::free(list.cast());
            Ok(jobs)
        }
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
        Request::new(handle, |item| Reservation::new(item.handle))
    }

    /// Says how much more of a circuit could start now. It reserves nothing.
    pub fn capacity(&self, circuit: &str) -> Result<Capacity> {
        let circuit = c_text("the circuit", circuit)?;
        let mut capacity = Capacity::default();
        // SAFETY: the text outlives the call.
        check(unsafe { sys::headroom_capacity(self.handle.0, circuit.as_ptr(), &mut capacity) })?;
        Ok(capacity)
    }

    /// Completes once a job of the circuit could start, so that a worker pulls from a shared queue
    /// only what it has room for. It reserves nothing.
    pub fn wait_capacity(&self, circuit: &str) -> Request<()> {
        self.request(circuit, sys::headroom_request_capacity)
    }

    /// Completes once the circuit's SRS is loaded, and its PCE if jobs would use it. It waits its turn
    /// as a job does, and what it loads can be evicted like anything idle.
    pub fn preload(&self, circuit: &str) -> Request<()> {
        self.request(circuit, sys::headroom_request_preload)
    }

    fn request(&self, circuit: &str, call: unsafe extern "C" fn(u64, *const c_char, &mut u64) -> i32) -> Request<()> {
        let handle = c_text("the circuit", circuit).and_then(|circuit| {
            // SAFETY: the text outlives the call.
            new_handle(|out| unsafe { call(self.handle.0, circuit.as_ptr(), out) })
        });
        Request::new(handle, |_| ())
    }

    /// Frees a circuit's SRS and PCE, blocking for two seconds at most. After
    /// [`ErrorKind::InUse`](crate::ErrorKind::InUse) they go as soon as they can.
    pub fn evict(&self, circuit: &str) -> Result<()> {
        let circuit = c_text("the circuit", circuit)?;
        // SAFETY: the text outlives the call.
        check(unsafe { sys::headroom_evict(self.handle.0, circuit.as_ptr()) })
    }

    /// Adds a circuit. Adding the same one again does nothing; another under the same ID is an error.
    pub fn add_circuit(&self, id: &str, circuit: Circuit) -> Result<()> {
        circuit.add(self.handle.0, id)
    }

    /// Removes a circuit. Its running partitions go on, those that wait fail, and its files are freed once idle.
    pub fn remove_circuit(&self, id: &str) -> Result<()> {
        let id = c_text("the circuit", id)?;
        // SAFETY: the text outlives the call.
        check(unsafe { sys::headroom_remove_circuit(self.handle.0, id.as_ptr()) })
    }

    /// Describes the controller, as the Go library's status route does.
    pub fn status_json(&self) -> String {
        self.text(sys::headroom_status)
    }

    /// Gives the controller's metrics in Prometheus's text format, for the daemon's metrics route.
    pub fn metrics_text(&self) -> String {
        self.text(sys::headroom_metrics)
    }

    fn text(&self, call: unsafe extern "C" fn(u64, &mut *mut c_char) -> i32) -> String {
        let mut text = ptr::null_mut();
        // SAFETY: on success the text is terminated, and ours to free.
        unsafe {
            check(call(self.handle.0, &mut text)).expect("a live controller can be described");
            let copy = sys::text(text);
            sys::free(text.cast());
            copy
        }
    }

    /// Fails all that waits for memory, evicts what is idle and ends the recording. It blocks for
    /// three seconds at most. The error names what is still held, which can be dropped as usual.
    pub fn close(&self) -> Result<()> {
        // SAFETY: any number is a safe handle.
        check(unsafe { sys::headroom_close(self.handle.0) })
    }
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
