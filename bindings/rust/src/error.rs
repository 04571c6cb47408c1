use crate::sys;
use std::ffi::CString;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

/// The result of anything that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// What the daemon's own code may fail with.
pub(crate) type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// A failure. Its text names the cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    retry_after: Option<Duration>,
}

/// What a daemon may want to tell apart.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Text that has a NUL, or a path that is not UTF-8.
    Invalid,
    /// The circuit is not in the config, and has not been added.
    UnknownCircuit,
    /// It can never fit, so no wait would help.
    TooLarge,
    /// `max_queued_jobs` are waiting ahead of the job.
    QueueFull,
    /// A wait's time ran out.
    TimedOut,
    /// The controller is closed.
    Closed,
    /// Any other cause, such as a bad config or a failed load.
    Failed,
    /// The circuit's SRS file does not exist.
    MissingKey,
    /// It cannot be evicted now.
    InUse,
    /// The job would not have finished by its deadline, so it was not started.
    TooLate,
}

impl Error {
    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// When to try the job again, after [`ErrorKind::TooLate`] or [`ErrorKind::QueueFull`].
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message, retry_after: None }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Turns the code that this thread has just been given into a result.
pub(crate) fn check(code: i32) -> Result<()> {
    let kind = match code {
        sys::OK => return Ok(()),
        sys::NOT_YET => return Err(Error::new(ErrorKind::TimedOut, "timed out")),
        sys::INVALID => ErrorKind::Invalid,
        sys::UNKNOWN_CIRCUIT => ErrorKind::UnknownCircuit,
        sys::TOO_LARGE => ErrorKind::TooLarge,
        sys::QUEUE_FULL => ErrorKind::QueueFull,
        sys::CLOSED => ErrorKind::Closed,
        sys::MISSING_KEY => ErrorKind::MissingKey,
        sys::IN_USE => ErrorKind::InUse,
        sys::TOO_LATE => ErrorKind::TooLate,
        _ => ErrorKind::Failed,
    };
    // SAFETY: the message is this thread's own, and always terminated.
    let message = unsafe { sys::text(sys::headroom_message()) };
    // SAFETY: it takes no arguments.
    let retry_after = unsafe { sys::headroom_retry_after_ms() }.try_into().ok().map(Duration::from_millis);
    Err(Error { kind, message, retry_after })
}

/// Makes a call that gives a handle.
pub(crate) fn new_handle(call: impl FnOnce(&mut u64) -> i32) -> Result<u64> {
    let mut handle = 0;
    check(call(&mut handle)).map(|()| handle)
}

pub(crate) fn c_path(what: &str, path: &Path) -> Result<CString> {
    c_text(what, path.as_os_str().as_bytes())
}

pub(crate) fn c_text(what: &str, text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|e| Error::new(ErrorKind::Invalid, format!("{what}: {e}")))
}
