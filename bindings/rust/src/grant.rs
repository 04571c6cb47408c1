use crate::error::new_handle;
use crate::{sys, Request};
use std::ffi::CString;
use std::fmt::Display;
use std::time::Duration;
use std::{slice, thread};

/// One admitted partition: its working set, a synthesis slot, and pins on its SRS and PCE.
/// Each phase may be skipped or repeated. Dropping it releases all that is left, and ends its turn.
/// The partition then counts as done, unless its thread is panicking: that is the same as [`fail`](Self::fail).
///
/// Move the grant into `spawn_blocking` with its work. A blocking thread runs on when its task is
/// cancelled, so a grant that stayed in the task would be released while the memory is in use.
#[derive(Debug)]
#[must_use = "dropping a grant releases it"]
pub struct Grant {
    pub(crate) handle: sys::Owned,
    item: sys::Item,
}

impl Grant {
    pub(crate) fn new(item: sys::Item) -> Self {
        Self { handle: sys::Owned(item.handle), item }
    }

    /// The partition's number, from 0.
    pub fn partition(&self) -> usize {
        self.item.partition as usize
    }

    /// The time from its job's arrival to its start, to the millisecond.
    pub fn waited(&self) -> Duration {
        let mut ms = 0;
        // SAFETY: any number is a safe handle.
        unsafe { sys::headroom_waited(self.handle.0, &mut ms) };
        Duration::from_millis(ms)
    }

    /// The [`File::id`](crate::File::id) of its SRS, if a [`Loader`](crate::Loader) has loaded one.
    pub fn srs_id(&self) -> Option<u64> {
        Some(self.item.srs_id).filter(|&id| id != 0)
    }

    /// The [`File::id`](crate::File::id) of its PCE, unless it runs without.
    pub fn pce_id(&self) -> Option<u64> {
        Some(self.item.pce_id).filter(|&id| id != 0)
    }

    /// The SRS file, if the circuit has one and there is no [`Loader`](crate::Loader).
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

    /// Asks for a turn on a GPU, in the order of the jobs, then by partition. It implies
    /// [`synthesized`](Self::synthesized). A grant may take several turns, one after another.
    pub fn gpu(&self) -> Request<Turn> {
        // SAFETY: any number is a safe handle.
        let handle = new_handle(|out| unsafe { sys::headroom_request_gpu(self.handle.0, out) });
        Request::new(handle, |item| Turn { _handle: sys::Owned(item.handle), device: item.device })
    }

    /// Releases a grant whose work did not end well. Its job fails with the cause, the partitions
    /// that are still queued never start, and no size is learnt from the run.
    pub fn fail(self, cause: impl Display) {
        self.end_as_failed(&cause.to_string());
    }

    fn end_as_failed(&self, cause: &str) {
        let cause = CString::new(cause.replace('\0', "\u{fffd}")).unwrap_or_default();
        // SAFETY: the text outlives the call. The handle's release afterwards does nothing.
        unsafe { sys::headroom_fail(self.handle.0, cause.as_ptr()) };
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if thread::panicking() {
            self.end_as_failed("its thread panicked");
        }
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
