//! Headroom decides when each partition of a proof may start, so that a daemon stays within its memory.
//!
//! Give the [`Controller`] every job as it arrives. It yields a [`Grant`] for each partition once
//! there is room. Allocate after that, and free before dropping the grant.
//!
//! ```no_run
//! # fn spawn_blocking(_: impl FnOnce() + Send + 'static) {}
//! # fn prove(_: usize) {}
//! # async fn dispatch() -> headroom::Result<()> {
//! let c = headroom::Controller::open("cuzk.toml")?;
//! let mut job = c.submit(headroom::Job::new("s-42", "porep-32g"))?;
//! while let Some(grant) = job.next().await? {
//!     spawn_blocking(move || prove(grant.partition()));
//! }
//! # Ok(()) }
//! ```
//!
//! Move each grant into `spawn_blocking` with its work, as above. A blocking thread runs on when its task is
//! cancelled, so a grant that stayed in the task would be released while the memory is in use.
//!
//! The futures work on any executor, park no thread, and may be dropped at any point.
//! Everything is `Send` and `Sync`.
//!
//! # Building
//!
//! The engine is written in Go, so the build needs Go 1.25 or later and a C compiler, on Linux with glibc.
//! To build without Go, set `HEADROOM_LIB_DIR` to a folder that holds a prebuilt `libheadroom.a`.
//! The finished program needs nothing of Go's.

#![warn(missing_docs)]

mod circuit;
mod controller;
mod error;
mod grant;
mod job;
mod options;
mod pool;
mod reservation;
mod sys;
mod wait;

pub use circuit::Circuit;
pub use controller::{Capacity, Controller};
pub use error::{Error, ErrorKind, Result};
pub use grant::{Grant, Turn};
pub use job::{Job, JobHandle, JobState, JobStatus, Priority};
pub use options::{File, Level, Loader, Options};
pub use pool::Pooled;
pub use reservation::{Offer, Reservation};
pub use wait::Request;
