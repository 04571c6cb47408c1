//! A daemon that takes no care over signals. While its tasks ask for the status in a loop, it runs child
//! processes with tokio::process and listens with tokio::signal, whose handlers lack SA_ONSTACK.
//! A thread sends it signals at the given rate.
//!
//!     signals SECONDS SIGNALS_A_SECOND

use headroom::{Controller, Job, Options};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, process, thread};
use tokio::process::Command;
use tokio::signal::unix::{signal, SignalKind};

const CONFIG: &str = "memory.total_budget = '1GiB'\ncircuits.a = { working_set = '1MiB', partitions = 4 }";
const SIGNALS: [i32; 3] = [libc::SIGUSR1, libc::SIGTERM, libc::SIGCHLD];

static CALLS: AtomicU64 = AtomicU64::new(0);
static CHILDREN: AtomicU64 = AtomicU64::new(0);
static WAKES: AtomicU64 = AtomicU64::new(0);

async fn ask(c: Controller) {
    loop {
        assert!(c.status_json().ends_with('}'));
        let mut job = c.submit(Job::new("j", "a")).unwrap();
        while job.next().await.unwrap().is_some() {}
        CALLS.fetch_add(1, Relaxed);
        tokio::task::yield_now().await;
    }
}

async fn run_children() {
    loop {
        assert!(Command::new("true").status().await.unwrap().success());
        CHILDREN.fetch_add(1, Relaxed);
    }
}

fn listen(number: i32) {
    let mut signals = signal(SignalKind::from_raw(number)).unwrap();
    tokio::spawn(async move {
        while signals.recv().await.is_some() {
            WAKES.fetch_add(1, Relaxed);
        }
    });
}

/// Returns how many it sent. After a delay it catches up, so the rate holds on a busy machine too.
fn send(time: Duration, rate: f64) -> usize {
    let start = Instant::now();
    let count = (time.as_secs_f64() * rate) as usize;
    for sent in 0..count {
        thread::sleep(Duration::from_secs_f64(sent as f64 / rate).saturating_sub(start.elapsed()));
        // SAFETY: kill takes no pointers.
        assert_eq!(unsafe { libc::kill(process::id() as i32, SIGNALS[sent % SIGNALS.len()]) }, 0);
    }
    count
}

fn main() {
    let numbers: Vec<f64> = env::args().skip(1).map(|number| number.parse().expect("a number")).collect();
    let [seconds, rate] = numbers[..] else { panic!("give the seconds, and the signals a second") };

    // A task's panic would otherwise end only that task.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::exit(1);
    }));
    let c = Options::default().log(|_, _| ()).open_toml(CONFIG).unwrap();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build().unwrap();
    let _entered = runtime.enter();
    tokio::spawn(ask(c.clone()));
    tokio::spawn(ask(c));
    while CALLS.load(Relaxed) < 10 {
        thread::yield_now();
    }
    tokio::spawn(run_children());
    SIGNALS.into_iter().for_each(listen);

    // Linux prefers the main thread for a signal. With this, it must choose one that uses the library.
    // SAFETY: the set is filled before it is read.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
    }
    let sent = send(Duration::from_secs_f64(seconds), rate);
    while CHILDREN.load(Relaxed) == 0 || WAKES.load(Relaxed) == 0 {
        thread::yield_now();
    }
    let [calls, children, wakes] = [&CALLS, &CHILDREN, &WAKES].map(|count| count.load(Relaxed));
    println!("{sent} signals sent, {wakes} wakes of listeners, {children} children, {calls} status calls");
    process::exit(0);
}
