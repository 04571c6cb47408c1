//! What one partition costs: a task that submits, is granted and releases, beside a task that takes
//! and returns a permit of tokio's semaphore. Tasks are spawned in batches, which is the peer's best case.

use headroom::{Controller, Job, Options};
use std::future::Future;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, process};
use tokio::runtime::Builder;
use tokio::sync::Semaphore;

const ROUNDS: usize = 21;
/// Both run for the same time, so that a busy machine interrupts them alike.
const ROUND_TIME: Duration = Duration::from_millis(100);
const BATCH: usize = 100;
const CONFIG: &str =
    "[memory]\ntotal_budget = '1GiB'\n[scheduler]\nbuiltin_circuits = false\n[circuits.a]\nworking_set = '1MiB'\npartitions = 1";

async fn nanoseconds_each<F: Future<Output = ()> + Send + 'static>(task: impl Fn() -> F) -> f64 {
    let (start, mut tasks) = (Instant::now(), 0);
    while start.elapsed() < ROUND_TIME {
        tasks += BATCH;
        for task in Vec::from_iter((0..BATCH).map(|_| tokio::spawn(task()))) {
            task.await.unwrap();
        }
    }
    start.elapsed().as_nanos() as f64 / tasks as f64
}

async fn with_semaphore(semaphore: Arc<Semaphore>) {
    drop(semaphore.acquire().await.unwrap());
}

async fn with_headroom(c: Arc<Controller>) {
    let mut job = c.submit(Job::new("job", "a")).unwrap();
    while let Some(grant) = job.next().await.unwrap() {
        drop(grant);
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    let config = env::temp_dir().join(format!("headroom-cost-{}.toml", process::id()));
    fs::write(&config, CONFIG).unwrap();
    let c = Arc::new(Options::default().log(|_, _| ()).open(&config).unwrap());
    fs::remove_file(config).unwrap();
    let semaphore = Arc::new(Semaphore::new(18));

    for (name, mut builder) in
        [("one thread", Builder::new_current_thread()), ("all cores", Builder::new_multi_thread())]
    {
        let runtime = builder.build().unwrap();
        // Each round runs both, so that a drift of the machine falls on both.
        let round = |_| {
            let peer = runtime.block_on(nanoseconds_each(|| with_semaphore(semaphore.clone())));
            (peer, runtime.block_on(nanoseconds_each(|| with_headroom(c.clone()))))
        };
        let (peer, ours) = (0..ROUNDS).map(round).unzip();
        let (peer, ours) = (median(peer), median(ours));
        println!("{name}: semaphore {peer:.0} ns, Headroom {ours:.0} ns, ratio {:.1}", ours / peer);
    }
}
