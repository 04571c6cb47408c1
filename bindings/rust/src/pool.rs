//! The daemon's own buffers, kept from one partition of a circuit for the next.

use crate::error::{check, AnyError, Error, ErrorKind, Result};
use crate::options::guard;
use crate::{sys, Grant};
use std::any::Any;
use std::ffi::c_void;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, PoisonError};
use std::{mem, ptr};

/// Where a buffer lies while no partition has it. The pool owns one reference, and each `Pooled` another.
#[derive(Debug, Default)]
struct Place(Mutex<Option<Box<dyn Any + Send>>>);

impl Place {
    fn swap(&self, buffer: Option<Box<dyn Any + Send>>) -> Option<Box<dyn Any + Send>> {
        mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), buffer)
    }
}

unsafe extern "C" fn release(place: *mut c_void) {
    // SAFETY: this is the reference that `reuse` gave the pool. The panic hook reports a panic.
    let _ = guard("a buffer's drop", || drop(unsafe { Arc::from_raw(place.cast::<Place>()) }));
}

/// A buffer from [`Grant::buffer`] or [`Grant::early_buffer`]. Dropping this puts it in its circuit's pool.
#[derive(Debug)]
#[must_use = "dropping a buffer gives it back"]
pub struct Pooled<T: Send + 'static> {
    buffer: Option<Box<T>>, // until the drop
    place: Arc<Place>,
}

impl<T: Send> Deref for Pooled<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.buffer.as_ref().expect("only the drop takes the buffer")
    }
}

impl<T: Send> DerefMut for Pooled<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.buffer.as_mut().expect("only the drop takes the buffer")
    }
}

impl<T: Send> Drop for Pooled<T> {
    fn drop(&mut self) {
        self.place.swap(self.buffer.take().map(|buffer| buffer as _));
    }
}

impl Grant {
    /// Gives a buffer of `bytes` that an earlier partition of the circuit left, as it was left, or else the
    /// one that `allocate` makes. This suits memory that is slow to get, such as memory pinned for a GPU.
    ///
    /// The buffer is part of the working set. Beyond that, this takes bytes that are free, or fails.
    /// Drop the result before the grant. The buffer then stays charged, until the circuit's next partition
    /// takes it or its bytes are wanted for other work. In that case it is dropped, on any thread.
    pub fn buffer<T: Send>(
        &mut self,
        bytes: u64,
        allocate: impl FnOnce() -> std::result::Result<T, AnyError>,
    ) -> Result<Pooled<T>> {
        self.reuse(bytes, false, allocate)
    }

    /// Like [`buffer`](Self::buffer), for the early part of the working set.
    /// Drop the result before [`prove_started`](Self::prove_started).
    pub fn early_buffer<T: Send>(
        &mut self,
        bytes: u64,
        allocate: impl FnOnce() -> std::result::Result<T, AnyError>,
    ) -> Result<Pooled<T>> {
        self.reuse(bytes, true, allocate)
    }

    fn reuse<T: Send>(
        &mut self,
        bytes: u64,
        early: bool,
        allocate: impl FnOnce() -> std::result::Result<T, AnyError>,
    ) -> Result<Pooled<T>> {
        let mut slot = ptr::null_mut();
        // SAFETY: the slot is ours until the grant's next phase, which `&mut self` holds off.
        // Only this function fills slots, so their data is always a reference to a place.
        let place = unsafe {
            check(sys::headroom_reuse(self.handle.0, bytes, early, &mut slot))?;
            if (*slot).data.is_null() {
                let data = Arc::into_raw(Arc::<Place>::default()).cast_mut().cast();
                *slot = sys::Buffer { data, release: Some(release) };
            }
            let place = (*slot).data.cast::<Place>();
            Arc::increment_strong_count(place);
            Arc::from_raw(place)
        };
        // A buffer of another type is dropped before its replacement is made.
        let left = place.swap(None).and_then(|left| left.downcast().ok());
        let failed = |cause| Error::new(ErrorKind::Failed, format!("allocating a buffer of {bytes} bytes: {cause}"));
        let buffer = match left {
            Some(buffer) => buffer,
            None => Box::new(allocate().map_err(failed)?),
        };
        Ok(Pooled { buffer: Some(buffer), place })
    }
}
