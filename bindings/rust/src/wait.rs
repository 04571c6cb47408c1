//! Waiting for a grant, a turn or a reservation. What has been admitted stays with the library
//! until a poll returns it, so there is no moment at which dropping a future loses it.

use crate::error::{check, Result};
use crate::sys;
use std::ffi::c_void;
use std::future::Future;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// A job or a request.
#[derive(Debug)]
pub(crate) struct Source {
    handle: sys::Owned,
    waiter: Arc<Waiter>,
}

/// Holds a waker from when the library promises a call of `wake` until that call.
#[derive(Debug, Default)]
struct Waiter(Mutex<Option<Waker>>);

impl Waiter {
    fn lock(&self) -> MutexGuard<'_, Option<Waker>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

unsafe extern "C" fn wake(waiter: *mut c_void) {
    // SAFETY: `poll` kept one reference for this one call.
    let waiter = unsafe { Arc::from_raw(waiter.cast::<Waiter>()) };
    let waker = waiter.lock().take();
    // The panic hook has reported it, and other waiters still need this thread.
    let _ = catch_unwind(AssertUnwindSafe(|| waker.map(Waker::wake)));
}

impl Source {
    pub fn new(handle: u64) -> Self {
        let (handle, waiter) = (sys::Owned(handle), Arc::default());
        Self { handle, waiter }
    }

    pub fn poll(&mut self, cx: &Context) -> Poll<Result<Option<sys::Item>>> {
        let waker = cx.waker().clone();
        // Locked throughout, so that an early `wake` finds the waker.
        let mut promised = self.waiter.lock();
        if promised.is_none() {
            let mut item = sys::Item::default();
            let arg = Arc::as_ptr(&self.waiter).cast_mut().cast();
            // SAFETY: `wake` is called only after NOT_YET, and then it has the reference kept below.
            let code = unsafe { sys::headroom_poll(self.handle.0, wake, arg, &mut item) };
            if code != sys::NOT_YET {
                return Poll::Ready(taken(code, item));
            }
            std::mem::forget(self.waiter.clone());
        }
        let _old = promised.replace(waker);
        drop(promised); // before the old waker, whose drop is the executor's code
        Poll::Pending
    }

    pub fn take(&mut self, timeout: Option<Duration>) -> Result<Option<sys::Item>> {
        let ms = timeout.and_then(|t| t.as_nanos().div_ceil(1_000_000).try_into().ok());
        let mut item = sys::Item::default();
        // SAFETY: the item outlives the call.
        let code = unsafe { sys::headroom_take(self.handle.0, ms.unwrap_or(sys::FOREVER), &mut item) };
        taken(code, item)
    }
}

fn taken(code: i32, item: sys::Item) -> Result<Option<sys::Item>> {
    match code {
        sys::DONE => Ok(None),
        _ => check(code).map(|()| Some(item)),
    }
}

/// A wait, such as for a [`Turn`](crate::Turn) or a [`Reservation`](crate::Reservation).
/// Await it on any executor, or call [`wait`](Self::wait). Dropping it withdraws it.
#[derive(Debug)]
#[must_use = "dropping a request withdraws it"]
pub struct Request<T> {
    source: Result<Source>,
    make: fn(sys::Item) -> T,
}

impl<T> Request<T> {
    pub(crate) fn new(handle: Result<u64>, make: fn(sys::Item) -> T) -> Self {
        let source = handle.map(Source::new);
        Self { source, make }
    }

    /// Blocks the thread, for at most `timeout` if there is one. Zero takes only what is free now.
    pub fn wait(self, timeout: Option<Duration>) -> Result<T> {
        self.source?.take(timeout).map(|item| only(item, self.make))
    }
}

fn only<T>(item: Option<sys::Item>, make: fn(sys::Item) -> T) -> T {
    make(item.expect("a request was used after it had completed"))
}

impl<T> Future for Request<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Result<T>> {
        let make = self.make;
        let source = self.source.as_mut().map_err(|e| e.clone())?;
        source.poll(cx).map_ok(|item| only(item, make))
    }
}
