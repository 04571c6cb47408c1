//! bindings/c/headroom.h, which documents these.

use std::ffi::{c_char, c_void, CStr};

pub const OK: i32 = 0;
pub const NOT_YET: i32 = 1;
pub const DONE: i32 = 2;
pub const FAILED: i32 = -1;
pub const INVALID: i32 = -2;
pub const UNKNOWN_CIRCUIT: i32 = -4;
pub const TOO_LARGE: i32 = -5;
pub const QUEUE_FULL: i32 = -6;
pub const CLOSED: i32 = -8;
pub const MISSING_KEY: i32 = -9;
pub const IN_USE: i32 = -10;
pub const TOO_LATE: i32 = -11;

pub const LOG_WARN: i32 = 4;
pub const LOG_ERROR: i32 = 8;
pub const FOREVER: i64 = -1;

pub type Callback = unsafe extern "C" fn(*mut c_void);

#[repr(C)]
pub struct File {
    pub id: u64,
    pub circuit: *const c_char,
    pub path: *const c_char,
    pub is_pce: bool,
}

#[repr(C)]
pub struct Options {
    pub user: *mut c_void,
    pub load: Option<unsafe extern "C" fn(*mut c_void, *const File, *mut c_char, usize) -> bool>,
    pub evict: Option<unsafe extern "C" fn(*mut c_void, *const File) -> bool>,
    pub reclaim: Option<Callback>,
    pub log: Option<unsafe extern "C" fn(*mut c_void, i32, *const c_char)>,
    pub done: Option<Callback>,
    pub trace_path: *const c_char,
}

#[repr(C)]
pub struct Setup {
    pub config_path: *const c_char,
    pub config_text: *const c_char,
    pub fetch: Option<unsafe extern "C" fn(*mut c_void, *const File, *mut c_char, usize) -> i32>,
}

#[repr(C)]
pub struct Circuit {
    pub srs_file: *const c_char,
    pub pce_file: *const c_char,
    pub working_set: u64,
    pub early_release: u64,
    pub srs_memory: u64,
    pub pce_memory: u64,
    pub gpu_memory: u64,
    pub partitions: u32,
    pub priority: i32,
    pub keep_loaded: bool,
}

#[repr(C)]
pub struct Terms {
    pub tenant: *const c_char,
    pub deadline_ms: i64,
}

#[repr(C)]
pub struct JobStatus {
    pub circuit: *const c_char,
    pub tenant: *const c_char,
    pub reason: *const c_char,
    pub why: *const c_char,
    pub waited_ms: u64,
    pub partitions: u32,
    pub partitions_running: u32,
    pub partitions_done: u32,
    pub running: bool,
}

#[repr(C)]
pub struct Buffer {
    pub data: *mut c_void,
    pub release: Option<Callback>,
}

#[repr(C)]
pub struct Job {
    pub id: *const c_char,
    pub circuit: *const c_char,
    pub partitions: u32,
    pub priority: i32,
    pub working_set: u64,
}

#[repr(C)]
#[derive(Debug, Default)]
pub struct Item {
    pub handle: u64,
    pub partition: u32,
    pub device: u32,
    pub srs_id: u64,
    pub pce_id: u64,
    pub srs_data: usize, // an address, so that an item is Send
    pub srs_size: usize,
}

extern "C" {
    pub fn headroom_message() -> *const c_char;
    pub fn headroom_retry_after_ms() -> i64;
    pub fn headroom_open_with(setup: &Setup, options: &Options, out: &mut u64) -> i32;
    pub fn headroom_close(controller: u64) -> i32;
    pub fn headroom_status(controller: u64, json: &mut *mut c_char) -> i32;
    pub fn headroom_metrics(controller: u64, text: &mut *mut c_char) -> i32;
    pub fn headroom_add_circuit(controller: u64, circuit: *const c_char, spec: &Circuit) -> i32;
    pub fn headroom_remove_circuit(controller: u64, circuit: *const c_char) -> i32;
    pub fn headroom_evict(controller: u64, circuit: *const c_char) -> i32;
    pub fn headroom_capacity(controller: u64, circuit: *const c_char, out: &mut crate::Capacity) -> i32;
    pub fn headroom_submit_with(controller: u64, job: &Job, terms: &Terms, out: &mut u64) -> i32;
    pub fn headroom_find_jobs(controller: u64, id: *const c_char, out: &mut *mut JobStatus) -> i32;
    pub fn headroom_waited(grant: u64, ms: &mut u64) -> i32;
    pub fn headroom_request_gpu(grant: u64, out: &mut u64) -> i32;
    pub fn headroom_request_memory(
        controller: u64,
        bytes: u64,
        priority: i32,
        label: *const c_char,
        out: &mut u64,
    ) -> i32;
    pub fn headroom_request_preload(controller: u64, circuit: *const c_char, out: &mut u64) -> i32;
    pub fn headroom_request_capacity(controller: u64, circuit: *const c_char, out: &mut u64) -> i32;
    pub fn headroom_take(from: u64, timeout_ms: i64, out: &mut Item) -> i32;
    pub fn headroom_poll(from: u64, wake: Callback, arg: *mut c_void, out: &mut Item) -> i32;
    pub fn headroom_reuse(grant: u64, bytes: u64, early: bool, out: &mut *mut Buffer) -> i32;
    pub fn headroom_offer(
        reservation: u64,
        evict: unsafe extern "C" fn(*mut c_void) -> bool,
        arg: *mut c_void,
        out: &mut u64,
    ) -> i32;
    pub fn headroom_withdraw(offer: u64, out: &mut u64) -> i32;
    pub fn headroom_synthesized(grant: u64) -> i32;
    pub fn headroom_prove_started(grant: u64) -> i32;
    pub fn headroom_fail(grant: u64, cause: *const c_char) -> i32;
    pub fn headroom_release(handle: u64) -> i32;
    pub fn free(allocation: *mut c_void);
}

/// Copies the library's text, which must be valid and terminated.
pub unsafe fn text(text: *const c_char) -> String {
    CStr::from_ptr(text).to_string_lossy().into_owned()
}

/// A handle that is released on drop.
#[derive(Debug)]
pub struct Owned(pub u64);

impl Owned {
    /// Gives the handle to a call that ends it.
    pub fn into_raw(self) -> u64 {
        let handle = self.0;
        std::mem::forget(self);
        handle
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: any number is a safe handle. Only a controller's release can fail, and `close` reports that.
        unsafe { headroom_release(self.0) };
    }
}
