//! The daemon's callbacks. They run on Headroom's own threads, and no panic leaves them.

use crate::error::{c_path, c_text, new_handle, Result};
use crate::sys::{self, text};
use crate::Controller;
use std::ffi::{c_char, c_void, CStr};
use std::io::{self, Write};
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::{fmt, ptr, slice};

/// One copy of a circuit's SRS or PCE.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct File {
    /// New for each load, and 0 for a fetch. [`Grant::srs_id`](crate::Grant::srs_id) and `pce_id` give it back.
    pub id: u64,
    /// The circuit's ID.
    pub circuit: String,
    /// Where to read it.
    pub path: PathBuf,
    /// Otherwise it is the SRS.
    pub is_pce: bool,
}

impl File {
    /// Describes an SRS, for a test of a [`Loader`]. For a PCE, set [`is_pce`](Self::is_pce).
    pub fn new(id: u64, circuit: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        Self { id, circuit: circuit.into(), path: path.into(), is_pce: false }
    }
}

/// The daemon's own store of SRS and PCE. It is called on Headroom's threads, never on an async
/// runtime's, with none of Headroom's locks held. Several calls may run at once.
pub trait Loader: Send + Sync + 'static {
    /// Brings all of a file into memory. Its room is already charged. An error or a panic fails the
    /// jobs that wait for an SRS; those that wait for a PCE run without it.
    fn load(&self, file: &File) -> std::result::Result<(), Box<dyn std::error::Error + Send + Sync>>;

    /// Frees a copy that no grant uses. It should try the daemon's lock, and return false for "not
    /// now": the copy then stays usable and charged, and this is called again a little later.
    /// A panic is logged as an error, and the copy is not used again.
    fn evict(&self, file: &File) -> bool;

    /// Makes a file that is missing, such as by a download, once for all the jobs that wait for it.
    /// They hold nothing meanwhile. If it fails so do they, and a later job tries again. It is never
    /// interrupted, so give it a timeout of its own.
    ///
    /// By default nothing is fetched, and such jobs fail with [`MissingKey`](crate::ErrorKind::MissingKey).
    /// Headroom learns that from the first of them. Until then, [`Controller::capacity`] counts on a fetch.
    fn fetch(&self, file: &File) -> std::result::Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let _ = file;
        Err(NoFetch.into())
    }
}

/// The error of the default [`Loader::fetch`].
#[derive(Debug)]
struct NoFetch;

impl fmt::Display for NoFetch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("this loader does not fetch")
    }
}

impl std::error::Error for NoFetch {}

/// How much a line of the log matters.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
#[non_exhaustive]
pub enum Level {
    /// Such as a load or an eviction.
    Info,
    /// Such as an estimate that is too low.
    Warn,
    /// Such as an SRS that cannot be loaded.
    Error,
}

type Log = Box<dyn Fn(Level, &str) + Send + Sync>;

/// Opens a [`Controller`] with more than its config file.
#[derive(Default)]
#[must_use]
pub struct Options {
    loader: Option<Box<dyn Loader>>,
    reclaim: Option<Box<dyn Fn() + Send + Sync>>,
    log: Option<Log>,
    trace: Option<PathBuf>,
}

impl Options {
    /// Has the daemon keep the SRS and PCE. Otherwise Headroom loads the SRS, and no PCE.
    pub fn loader(mut self, loader: impl Loader) -> Self {
        self.loader = Some(Box::new(loader));
        self
    }

    /// Replaces `malloc_trim` as the way to return freed memory to the system, for another allocator.
    pub fn reclaim(mut self, reclaim: impl Fn() + Send + Sync + 'static) -> Self {
        self.reclaim = Some(Box::new(reclaim));
        self
    }

    /// Takes each line of the log, in place of stderr. If it is slow, lines are dropped.
    pub fn log(mut self, log: impl Fn(Level, &str) + Send + Sync + 'static) -> Self {
        self.log = Some(Box::new(log));
        self
    }

    /// Records the run to a file, for `headroom simulate`.
    pub fn trace(mut self, path: impl Into<PathBuf>) -> Self {
        self.trace = Some(path.into());
        self
    }

    /// Opens the controller. The callbacks are dropped once it is closed and every copy is evicted.
    pub fn open(self, config: impl AsRef<Path>) -> Result<Controller> {
        let path = c_path("the config's path", config.as_ref())?;
        self.open_with(Some(&path), None)
    }

    /// Like [`open`](Self::open), given what the config file would hold.
    pub fn open_toml(self, config: impl AsRef<str>) -> Result<Controller> {
        let text = c_text("the config", config.as_ref())?;
        self.open_with(None, Some(&text))
    }

    fn open_with(self, path: Option<&CStr>, text: Option<&CStr>) -> Result<Controller> {
        let setup = sys::Setup {
            config_path: path.map_or(ptr::null(), CStr::as_ptr),
            config_text: text.map_or(ptr::null(), CStr::as_ptr),
            fetch: self.loader.is_some().then_some(fetch),
        };
        let trace = self.trace.as_deref().map(|path| c_path("the trace's path", path)).transpose()?;
        let options = sys::Options {
            load: self.loader.is_some().then_some(load),
            evict: self.loader.is_some().then_some(evict),
            reclaim: self.reclaim.is_some().then_some(reclaim),
            log: self.log.is_some().then_some(log),
            done: Some(done),
            trace_path: trace.as_ref().map_or(ptr::null(), |path| path.as_ptr()),
            user: Box::into_raw(Box::new(self)).cast(),
        };
        // SAFETY: the text outlives the call, and `user` lives until `done`.
        new_handle(|out| unsafe { sys::headroom_open_with(&setup, &options, out) }).map(Controller::new)
    }

    fn own_loader(&self) -> &dyn Loader {
        self.loader.as_deref().expect("load, evict and fetch are given only with a loader")
    }

    /// Runs a callback that has no caller to fail, so its panic goes to the log.
    fn logging_panic<T>(&self, what: &str, callback: impl FnOnce() -> T) -> Option<T> {
        guard(what, callback).map_err(|why| self.write(Level::Error, &format!("msg={why:?}"))).ok()
    }

    fn write(&self, level: Level, line: &str) {
        // The panic hook has reported a panic of the log's own.
        let _ = guard("the log", || match &self.log {
            Some(log) => log(level, line),
            None => drop(writeln!(io::stderr(), "{line}")), // eprintln panics if no one reads it
        });
    }
}

pub(crate) fn guard<T>(what: &str, callback: impl FnOnce() -> T) -> std::result::Result<T, String> {
    catch_unwind(AssertUnwindSafe(callback)).map_err(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let text = formatted.or(panic.downcast_ref::<&str>().copied());
        format!("{what} panicked: {}", text.unwrap_or("with no text"))
    })
}

// SAFETY, for all below: `user` is the box from `open`, which lives until `done`, and
// the library's other pointers are valid for the call.

unsafe fn arguments<'a>(user: *mut c_void, file: *const sys::File) -> (&'a Options, File) {
    let sys::File { id, circuit, path, is_pce } = *file;
    let (circuit, path) = (text(circuit), text(path).into());
    (&*user.cast(), File { id, circuit, path, is_pce })
}

unsafe extern "C" fn load(user: *mut c_void, file: *const sys::File, why: *mut c_char, size: usize) -> bool {
    let (options, file) = arguments(user, file);
    let loaded = guard("the loader", || options.own_loader().load(&file).map_err(|e| e.to_string()));
    let Err(cause) = loaded.and_then(|loaded| loaded) else {
        return true;
    };
    explain(&cause, why, size);
    false
}

unsafe extern "C" fn fetch(user: *mut c_void, file: *const sys::File, why: *mut c_char, size: usize) -> i32 {
    let (options, file) = arguments(user, file);
    let fetched = guard("the fetch", || match options.own_loader().fetch(&file) {
        Ok(()) => Ok(sys::OK),
        Err(error) if error.is::<NoFetch>() => Ok(sys::DONE),
        Err(error) => Err(error.to_string()),
    });
    fetched.and_then(|fetched| fetched).unwrap_or_else(|cause| {
        explain(&cause, why, size);
        sys::FAILED
    })
}

unsafe fn explain(cause: &str, why: *mut c_char, size: usize) {
    let why = slice::from_raw_parts_mut(why.cast::<u8>(), size);
    let n = cause.len().min(size - 1);
    why[..n].copy_from_slice(&cause.as_bytes()[..n]);
    why[n] = 0;
}

unsafe extern "C" fn evict(user: *mut c_void, file: *const sys::File) -> bool {
    let (options, file) = arguments(user, file);
    // After a panic the copy may be half freed, so no grant may have it.
    options.logging_panic("the evictor", || options.own_loader().evict(&file)).unwrap_or(true)
}

unsafe extern "C" fn reclaim(user: *mut c_void) {
    let options = &*user.cast::<Options>();
    if let Some(reclaim) = &options.reclaim {
        options.logging_panic("reclaim", reclaim);
    }
}

unsafe extern "C" fn log(user: *mut c_void, level: i32, line: *const c_char) {
    let level = match level {
        sys::LOG_ERROR.. => Level::Error,
        sys::LOG_WARN.. => Level::Warn,
        _ => Level::Info,
    };
    (*user.cast::<Options>()).write(level, &text(line));
}

unsafe extern "C" fn done(user: *mut c_void) {
    let _ = guard("a callback's drop", || drop(Box::from_raw(user.cast::<Options>())));
}
