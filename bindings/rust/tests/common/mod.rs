#![allow(dead_code)] // each test program uses a part

use headroom::{Controller, Grant, Job, Options};
use std::future::Future;
use std::path::PathBuf;
use std::pin::{pin, Pin};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{mpsc, Arc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;
use std::{fs, process};

pub const MIB: u64 = 1 << 20;
pub const NOW: Option<Duration> = Some(Duration::ZERO);
/// Only a test that has failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The budget holds two partitions of "plain", or one of "a" or "b" with its SRS.
const CONFIG: &str = r#"
[memory]
total_budget = "64MiB"
adaptive = false
pce = "always"
[scheduler]
builtin_circuits = false
max_queued_jobs = 10000
[gpus]
devices = [7]
[circuits]
plain = { working_set = "32MiB", early_release = "24MiB", partitions = 3 }
a = { working_set = "8MiB", srs_file = "key", srs_memory = "40MiB", pce_file = "key", pce_memory = "1MiB", partitions = 1 }
b = { working_set = "8MiB", srs_file = "key", srs_memory = "40MiB", partitions = 1 }
"#;

/// A folder with a config and a key.
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn new() -> Self {
        static LAST: AtomicU32 = AtomicU32::new(0);
        let name = format!("headroom-test-{}-{}", process::id(), LAST.fetch_add(1, Ordering::Relaxed));
        let dir = std::env::temp_dir().join(name);
        fs::create_dir_all(&dir).unwrap();
        fs::write(dir.join("key"), "key").unwrap();
        fs::write(dir.join("config"), format!("{CONFIG}[srs]\nparam_cache = {dir:?}")).unwrap();
        Self(dir)
    }

    pub fn open(&self, options: Options) -> Controller {
        options.open(self.0.join("config")).unwrap()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).unwrap();
    }
}

pub fn open() -> Controller {
    Folder::new().open(Options::default().log(|_, _| ()))
}

/// The first partition of a new job.
pub fn grant(c: &Controller, circuit: &str) -> headroom::Result<Grant> {
    Ok(c.submit(Job::new("j", circuit))?.next_timeout(PATIENCE)?.unwrap())
}

/// The first number in the status that has this key.
pub fn stat(c: &Controller, key: &str) -> u64 {
    let status = c.status_json();
    let (_, rest) = status.split_once(&format!("\"{key}\":")).expect(key);
    rest.split([',', '}']).next().unwrap().parse().unwrap()
}

struct Notify(mpsc::Sender<usize>, usize);

impl Wake for Notify {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(self.1);
    }
}

/// A waker that sends a task's number.
pub fn waker(to: &mpsc::Sender<usize>, task: usize) -> Waker {
    Arc::new(Notify(to.clone(), task)).into()
}

pub fn poll_once<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// An executor that polls only when woken, so that a lost wake-up fails the test.
pub fn block_on<F: Future>(future: F) -> F::Output {
    let ((wake, woken), mut future) = (mpsc::channel(), pin!(future));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker(&wake, 0))) {
            return output;
        }
        woken.recv_timeout(PATIENCE).expect("no wake-up");
    }
}
