//! The daemon's other memory.

use crate::error::new_handle;
use crate::options::guard;
use crate::sys;
use std::ffi::c_void;

/// Bytes of the budget, until this is dropped.
#[derive(Debug)]
#[must_use = "dropping a reservation releases it"]
pub struct Reservation {
    handle: sys::Owned,
}

type Evictor = Box<dyn FnMut() -> bool + Send>;

unsafe extern "C" fn call_evictor(evictor: *mut c_void) -> bool {
    let evictor = evictor.cast::<Evictor>();
    // SAFETY: it is the box from `offer`. The library makes one call at a time, and none after true.
    let freed = guard("the evictor", unsafe { &mut *evictor }).unwrap_or(true);
    if freed {
        // SAFETY: the same.
        let _ = guard("the evictor's drop", || drop(unsafe { Box::from_raw(evictor) }));
    }
    freed
}

impl Reservation {
    pub(crate) fn new(handle: u64) -> Self {
        Self { handle: sys::Owned(handle) }
    }

    /// Ends the reservation but leaves its bytes charged as idle memory, which is evicted oldest first.
    /// Offer each part of a pool or cache by itself, so that only as many go as are needed.
    ///
    /// When the bytes are wanted, `evict` is called on one of Headroom's threads. It should try the daemon's
    /// lock, and return false for "not now". Otherwise it frees the memory and returns true. A panic counts as true.
    pub fn offer(self, evict: impl FnMut() -> bool + Send + 'static) -> Offer {
        let evictor = Box::into_raw(Box::new(Box::new(evict) as Evictor));
        let reservation = self.handle.into_raw();
        // SAFETY: the evictor lives until it returns true, or the offer is withdrawn.
        let offer = new_handle(|out| unsafe { sys::headroom_offer(reservation, call_evictor, evictor.cast(), out) });
        Offer { handle: sys::Owned(offer.expect("a live reservation can be offered")), evictor: evictor as usize }
    }
}

/// Idle memory that Headroom may evict. Dropping this leaves the memory on offer.
#[derive(Debug)]
pub struct Offer {
    handle: sys::Owned,
    evictor: usize, // an address, so that an offer is Send
}

impl Offer {
    /// Takes the memory back into use. `None` means that it has been evicted, or is about to be.
    /// If the evictor is running, this blocks for up to two seconds for its answer.
    pub fn withdraw(self) -> Option<Reservation> {
        let mut reservation = 0;
        // SAFETY: any number is a safe handle.
        if unsafe { sys::headroom_withdraw(self.handle.into_raw(), &mut reservation) } != sys::OK {
            return None;
        }
        let reservation = Reservation::new(reservation);
        // SAFETY: it has never returned true, and is not called again.
        drop(unsafe { Box::from_raw(self.evictor as *mut Evictor) });
        Some(reservation)
    }
}
