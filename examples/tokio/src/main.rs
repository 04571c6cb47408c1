//! A proving engine shaped like cuzk's: tokio, a dispatcher, synthesis on blocking threads, a GPU
//! worker, pooled buffers, and an SRS cache behind an async mutex. It runs the jobs of
//! examples/dispatcher, at 1/256 scale. The memory is real, and malloc's; the proving is a pause.
//!
//! This file is the engine. The cache is in cache.rs, the buffers in pinned.rs, and the flags and files in setup.rs.

mod cache;
mod pinned;
mod setup;

use cache::Cache;
use headroom::{Controller, Grant, Job, JobHandle, Level, Options, Pooled, Turn};
use pinned::Pinned;
use setup::{Circuit, Flags};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{spawn_blocking, JoinSet};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Small allocations, as a prover's are. malloc keeps these when they are freed, until it is trimmed.
type Memory = Vec<Vec<u8>>;
const CHUNK: usize = 64 << 10;

const VERIFY_TIME: Duration = Duration::from_millis(40);

/// It keeps no queue and counts no bytes: the controller does both.
struct Engine {
    controller: Controller,
    cache: Cache,
    gpu: mpsc::UnboundedSender<Synthesized>,
    overuse: f64,
}

/// A partition on its way to the GPU. Fields drop in order, so the memory goes before its grant.
struct Synthesized {
    early: Pooled<Pinned>,
    late: Memory,
    turn: Turn,
    grant: Grant,
    gpu_time: Duration,
    proved: oneshot::Sender<Grant>,
}

impl Engine {
    /// Starts each partition of a job as it is admitted. An early return drops the job, which cancels it.
    async fn dispatch(self: Arc<Self>, mut job: JobHandle, circuit: &'static Circuit) -> Result<()> {
        let mut partitions = JoinSet::new();
        while let Some(grant) = job.next().await? {
            partitions.spawn(self.clone().prove(grant, circuit));
        }
        while let Some(proved) = partitions.join_next().await {
            proved??;
        }
        Ok(())
    }

    /// By now the working set is charged, and the SRS loaded and pinned.
    async fn prove(self: Arc<Self>, mut grant: Grant, circuit: &'static Circuit) -> Result<()> {
        let srs = self.cache.get(grant.srs_id()).await;
        let overuse = self.overuse;
        // The grant goes along, since a blocking thread runs on if this task is cancelled.
        let synthesis = spawn_blocking(move || match synthesize(&mut grant, srs, circuit, overuse) {
            Ok((early, late)) => Ok((early, late, grant)),
            Err(error) => {
                grant.fail(&error); // a plain drop would count the partition as done
                Err(error)
            }
        });
        let (early, late, grant) = synthesis.await??;

        let turn = grant.gpu().await?; // another partition may have the synthesis slot meanwhile
        let (proved, proof) = oneshot::channel();
        let work = Synthesized { early, late, turn, grant, gpu_time: circuit.gpu_time, proved };
        self.gpu.send(work).map_err(|_| "the GPU worker has stopped")?;
        let grant = proof.await?;

        // The verifier reads the SRS under the cache's lock, with no grant to pin it, so evictions miss.
        let _cache = self.cache.lock().await;
        drop(grant);
        tokio::time::sleep(VERIFY_TIME).await;
        Ok(())
    }
}

/// Returns the early and the late part of the working set.
fn synthesize(
    grant: &mut Grant,
    srs: Option<Arc<Vec<u8>>>,
    circuit: &Circuit,
    overuse: f64,
) -> Result<(Pooled<Pinned>, Memory)> {
    let start = Instant::now();
    let srs = srs.ok_or("the SRS is not in the cache")?;
    let mut early = grant.early_buffer(circuit.early_release, || Pinned::new(circuit.early_release))?;
    early.fill(srs[0] | 1);
    let late_bytes = (circuit.working_set as f64 * overuse) as u64 - circuit.early_release;
    let late = vec![vec![srs[0] | 1; CHUNK]; late_bytes as usize / CHUNK];
    let slowdown = if grant.pce_id().is_some() { 1.0 } else { 1.42 };
    std::thread::sleep(circuit.synthesis_time.mul_f64(slowdown).saturating_sub(start.elapsed()));
    Ok((early, late))
}

/// Work arrives in the controller's order, and only when the device is free.
async fn gpu_worker(mut queue: mpsc::UnboundedReceiver<Synthesized>) {
    while let Some(work) = queue.recv().await {
        spawn_blocking(move || {
            std::thread::sleep(work.gpu_time); // the kernels read the early part until they end
            drop(work.turn);
            drop(work.early);
            work.grant.prove_started(); // only now may another partition have the buffer
            drop(work.late);
            let _ = work.proved.send(work.grant); // its job may have failed meanwhile
        });
    }
}

async fn run(flags: &Flags) -> Result<()> {
    let cache = Cache::default();
    let log = |level: Level, line: &str| eprintln!("{level:?} {line}");
    let controller = Options::default().loader(cache.clone()).log(log).open(flags.write_files()?)?;
    let (gpu, queue) = mpsc::unbounded_channel();
    tokio::spawn(gpu_worker(queue));
    let engine = Arc::new(Engine { controller, cache, gpu, overuse: flags.overuse });

    let (start, idle) = (Instant::now(), setup::process_kib("VmRSS")?);
    let mut jobs = JoinSet::new();
    for (id, circuit) in flags.jobs() {
        let job = engine.controller.submit(Job::new(&id, circuit.id))?;
        let dispatched = engine.clone().dispatch(job, circuit);
        jobs.spawn(async move { dispatched.await.map(|()| id) });
    }
    let mut done = 0;
    while let Some(ended) = jobs.join_next().await {
        eprintln!("{:5.1} s  {} done", start.elapsed().as_secs_f64(), ended??);
        done += 1;
    }

    let status = engine.controller.status_json();
    println!("jobs done    {done} of {} in {:.1} s", flags.jobs().count(), start.elapsed().as_secs_f64());
    println!("evictions    {}", setup::sum(&status, "evictions"));
    println!("try-locks    {} missed", setup::sum(&status, "try_lock_misses"));
    let (reuses, partitions) = pinned::reuses();
    println!("reuses       {reuses} in {partitions} partitions");
    println!("budget       {} MiB", setup::sum(&status, "total_bytes") >> 20);
    println!("idle RSS     {} MiB", idle >> 10);
    println!("peak RSS     {} MiB", setup::process_kib("VmHWM")? >> 10);
    Ok(spawn_blocking(move || engine.controller.close()).await??)
}

fn main() -> ExitCode {
    let ran = Flags::parse(std::env::args().skip(1)).and_then(|flags| flags.runtime()?.block_on(run(&flags)));
    if let Err(error) = &ran {
        eprintln!("dispatcher: {error}");
    }
    ExitCode::from(u8::from(ran.is_err()))
}
