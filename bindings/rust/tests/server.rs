//! What a server needs beyond jobs: circuits that come and go, keys, pools and reports.

mod common;

use common::*;
use headroom::{Circuit, Controller, ErrorKind, File, Job, JobState, Loader, Options, Priority};
use std::pin::pin;
use std::process::Command;
use std::sync::{mpsc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

struct Keys;

impl Loader for Keys {
    fn load(&self, file: &File) -> Outcome {
        Ok(fs::read(&file.path).map(drop)?)
    }

    fn evict(&self, _: &File) -> bool {
        true
    }
}

struct Fetcher<F>(F);

impl<F: Fn(&File) -> Outcome + Send + Sync + 'static> Loader for Fetcher<F> {
    fn load(&self, file: &File) -> Outcome {
        Keys.load(file)
    }

    fn evict(&self, _: &File) -> bool {
        true
    }

    fn fetch(&self, file: &File) -> Outcome {
        self.0(file)
    }
}

fn add_missing(c: &Controller) {
    c.add_circuit("new", Circuit::new().srs_file("missing").working_set(MIB)).unwrap();
}

#[test]
fn a_config_can_be_text() {
    let c = Options::default().open_toml("[memory]\ntotal_budget = '4GiB'").unwrap();
    assert_eq!(stat(&c, "total_bytes"), 4 << 30);
    let error = Options::default().open_toml("[memory]\ntotal_budget = 'much'").unwrap_err();
    assert!(error.to_string().contains("memory.total_budget"), "{error}");
}

#[test]
fn a_controller_is_open_until_its_last_clone_is_dropped() {
    let first = open();
    let second = first.clone();
    drop(first);
    let all = second.reserve(64 * MIB, Priority::Normal, "all").wait(NOW).unwrap();
    let request = second.reserve(MIB, Priority::Normal, "late");
    thread::spawn(move || drop(second)).join().unwrap();
    assert_eq!(block_on(request).unwrap_err().kind(), ErrorKind::Closed);
    drop(all);
}

#[test]
fn circuits_come_and_go() {
    let folder = Folder::new();
    let c = folder.open(Options::default().loader(Keys));
    let circuit = Circuit::new().srs_file("key").srs_memory(4 * MIB).pce_file("key").pce_memory(2 * MIB);
    c.add_circuit("new", circuit.working_set(40 * MIB).early_release(8 * MIB).partitions(2)).unwrap();
    let mut job = c.submit(Job::new("j", "new")).unwrap();
    let running = job.next_timeout(PATIENCE).unwrap().unwrap();
    running.prove_started();
    assert_eq!(stat(&c, "used_bytes"), (4 + 2 + 32) * MIB);

    c.remove_circuit("new").unwrap();
    assert_eq!(job.next_timeout(PATIENCE).unwrap_err().kind(), ErrorKind::UnknownCircuit);
    assert_eq!(c.remove_circuit("new").unwrap_err().kind(), ErrorKind::UnknownCircuit);
    let error = c.add_circuit("measured", Circuit::new()).unwrap_err();
    assert!(error.to_string().contains("needs memory.adaptive"), "{error}");
}

#[test]
fn a_missing_key_has_a_kind_of_its_own() {
    for options in [Options::default(), Options::default().loader(Keys)] {
        let folder = Folder::new();
        let c = folder.open(options);
        add_missing(&c);
        let error = grant(&c, "new").unwrap_err();
        assert!(error.kind() == ErrorKind::MissingKey && error.to_string().contains("missing"), "{error:?}");
        assert_eq!(c.submit(Job::new("j", "new")).unwrap_err().kind(), ErrorKind::MissingKey);
        assert_eq!(c.capacity("new").unwrap_err().kind(), ErrorKind::MissingKey);
        assert_eq!(block_on(c.preload("new")).unwrap_err().kind(), ErrorKind::MissingKey);
    }
}

#[test]
fn a_fetch_that_fails_or_panics_fails_its_jobs_and_the_next_job_tries_again() {
    let attempts = Mutex::new(0..);
    let folder = Folder::new();
    let c = folder.open(Options::default().loader(Fetcher(move |file: &File| {
        let attempt = attempts.lock().unwrap().next();
        match attempt {
            Some(0) => Err("offline".into()),
            Some(1) => panic!("no certificate"),
            Some(2) => Ok(fs::write(&file.path, "key")?),
            _ => Err("fetched twice".into()),
        }
    })));
    add_missing(&c);
    for cause in ["offline", "the fetch panicked: no certificate"] {
        let error = grant(&c, "new").unwrap_err();
        assert!(error.kind() == ErrorKind::Failed && error.to_string().contains(cause), "{error:?}");
    }
    for _ in 0..2 {
        assert!(grant(&c, "new").unwrap().srs_id().is_some());
    }
}

#[test]
fn a_program_that_a_fetch_runs_can_be_interrupted() {
    let folder = Folder::new();
    let c = folder.open(Options::default().loader(Fetcher(|file: &File| {
        let status = Command::new("cat").arg("/proc/self/status").output()?;
        Ok(fs::write(&file.path, status.stdout)?)
    })));
    add_missing(&c);
    drop(grant(&c, "new").unwrap());
    let status = fs::read_to_string(folder.0.join("missing")).unwrap();
    assert!(status.contains("SigBlk:\t0000000000000000"), "{status}");
}

#[test]
fn a_key_can_be_preloaded_and_evicted() {
    let folder = Folder::new();
    let c = folder.open(Options::default().loader(Keys));
    block_on(c.preload("b")).unwrap();
    assert_eq!(stat(&c, "used_bytes"), 40 * MIB);
    c.preload("b").wait(NOW).unwrap();
    c.evict("b").unwrap();
    assert_eq!(stat(&c, "used_bytes"), 0);
    let _running = grant(&c, "b").unwrap();
    assert_eq!(c.evict("b").unwrap_err().kind(), ErrorKind::InUse);
}

#[test]
fn a_preload_that_must_wait_does_not_block_its_thread() {
    let folder = Folder::new();
    let c = folder.open(Options::default().loader(Keys));
    let all = c.reserve(64 * MIB, Priority::Normal, "all").wait(NOW).unwrap();
    let loaded = c.preload("a");
    assert_eq!(stat(&c, "jobs"), 1);
    drop(all);
    block_on(loaded).unwrap();
}

#[test]
fn a_worker_can_wait_for_capacity() {
    let c = open();
    c.wait_capacity("plain").wait(NOW).unwrap();
    let all = c.reserve(64 * MIB, Priority::Normal, "all").wait(NOW).unwrap();
    assert_eq!(c.wait_capacity("plain").wait(NOW).unwrap_err().kind(), ErrorKind::TimedOut);
    let mut room = pin!(c.wait_capacity("plain"));
    assert!(poll_once(room.as_mut()).is_pending());
    drop(all);
    block_on(room).unwrap();
    assert_eq!(block_on(c.wait_capacity("nope")).unwrap_err().kind(), ErrorKind::UnknownCircuit);
}

#[test]
fn a_kept_key_leaves_no_room_for_one_that_does_not_fit_beside_it() {
    let folder = Folder::new();
    let c = folder.open(Options::default().loader(Keys));
    let kept = Circuit::new().srs_file("key").srs_memory(40 * MIB).working_set(MIB).keep_loaded(true);
    c.add_circuit("kept", kept).unwrap();
    block_on(c.preload("kept")).unwrap();
    assert_eq!(grant(&c, "b").unwrap_err().kind(), ErrorKind::TooLarge);
}

#[test]
fn a_tenant_does_not_wait_for_anothers_flood() {
    let c = open();
    let all = c.reserve(64 * MIB, Priority::Normal, "all").wait(NOW).unwrap();
    let submit = |tenant| c.submit(Job::new(tenant, "plain").partitions(1).tenant(tenant)).unwrap();
    let _flood = Vec::from_iter((0..10).map(|_| submit("flood")));
    let mut single = submit("acme");
    drop(all);
    assert!(single.next_timeout(PATIENCE).unwrap().is_some());
}

#[test]
fn a_job_that_would_be_late_is_refused_with_a_time_to_retry() {
    let c = open();
    let submit = |deadline| c.submit(Job::new("j", "plain").deadline(deadline));
    let error = submit(Instant::now()).unwrap_err();
    assert!(error.kind() == ErrorKind::TooLate && error.retry_after().is_some(), "{error:?}");
    assert_eq!(c.capacity("nope").unwrap_err().retry_after(), None);
    drop(submit(Instant::now() + Duration::from_secs(1 << 40)).unwrap());

    let _all = c.reserve(64 * MIB, Priority::Normal, "all").wait(NOW).unwrap();
    let error =
        submit(Instant::now() + Duration::from_millis(20)).and_then(|mut job| block_on(job.next())).unwrap_err();
    assert!(error.kind() == ErrorKind::TooLate && error.retry_after().is_some(), "{error:?}");
}

#[test]
fn a_job_can_be_found_until_it_ends() {
    let c = open();
    let all = c.reserve(64 * MIB, Priority::Normal, "all").wait(NOW).unwrap();
    let mut job = c.submit(Job::new("s-42", "plain").tenant("acme")).unwrap();
    let pause = Duration::from_millis(2);
    assert!(job.next_timeout(pause).is_err());
    let [found] = &c.find_jobs("s-42").unwrap()[..] else { panic!("there is one such job") };
    assert_eq!((found.state, &*found.circuit, &*found.tenant), (JobState::Waiting, "plain", "acme"));
    assert!(found.reason == "memory" && !found.why.is_empty() && found.waited >= pause, "{found:?}");

    drop(all);
    assert!(job.next_timeout(PATIENCE).unwrap().unwrap().waited() >= pause);
    let running = job.next_timeout(PATIENCE).unwrap();
    let _again = c.submit(Job::new("s-42", "plain")).unwrap();
    let [found, _] = &c.find_jobs("s-42").unwrap()[..] else { panic!("there are two such jobs") };
    assert_eq!((found.state, found.partitions, found.partitions_done), (JobState::Running, 3, 1));
    drop((job, running));
    assert_eq!(c.find_jobs("s-42").unwrap().len(), 1);
    assert!(c.find_jobs("other").unwrap().is_empty());
}

#[test]
fn metrics_are_prometheus_text_in_which_an_id_stays_text() {
    let c = open();
    c.add_circuit("x\"\ny", Circuit::new().working_set(MIB)).unwrap();
    let text = c.metrics_text();
    for line in
        ["# TYPE headroom_jobs_total counter", r#"headroom_partition_charge_bytes{circuit="x\"\ny"} 1.048576e+06"#]
    {
        assert!(text.lines().any(|l| l == line), "no {line} in {text}");
    }
}

#[test]
fn a_loader_can_be_tested_by_itself() {
    assert!(Keys.load(&File::new(1, "a", "/no/such/key")).is_err());
}

/// A buffer that says when it is freed.
struct Buffer(usize, mpsc::Sender<usize>);

impl Drop for Buffer {
    fn drop(&mut self) {
        let _ = self.1.send(self.0);
    }
}

#[test]
fn pooled_buffers_stay_charged_are_reused_and_go_only_as_needed() {
    let c = open();
    let (note, freed) = mpsc::channel();
    let mut made = 0;
    for _ in 0..3 {
        let mut job = c.submit(Job::new("j", "plain").partitions(2)).unwrap();
        for mut grant in [(); 2].map(|()| job.next_timeout(PATIENCE).unwrap().unwrap()) {
            let allocate = || {
                made += 1;
                Ok(Buffer(made, note.clone()))
            };
            drop(grant.early_buffer(24 * MIB, allocate).unwrap());
            grant.prove_started();
        }
    }
    assert_eq!((made, stat(&c, "used_bytes")), (2, 48 * MIB));

    let other = c.reserve(32 * MIB, Priority::Normal, "other").wait(Some(PATIENCE)).unwrap();
    assert_eq!((freed.try_iter().count(), stat(&c, "pooled_bytes")), (1, 24 * MIB));
    drop(other);
    c.close().unwrap();
    assert_eq!(freed.try_iter().count(), 1);
}

#[test]
fn a_buffer_that_outlives_its_grant_is_never_shared_or_freed_early() {
    let c = open();
    let (note, freed) = mpsc::channel();
    let buffer = |number| grant(&c, "plain").unwrap().buffer(MIB, || Ok(Buffer(number, note.clone()))).unwrap();
    let kept = [buffer(1), buffer(2)];
    c.close().unwrap();
    assert_eq!((kept[0].0, kept[1].0, freed.try_iter().count()), (1, 2, 0));
    drop(kept);
    assert_eq!(freed.try_iter().count(), 2);
}

#[test]
fn a_buffer_that_cannot_be_had_is_an_error_with_its_cause() {
    let c = open();
    let mut grant = grant(&c, "plain").unwrap();
    let error = grant.buffer::<()>(MIB, || Err("no pinned memory".into())).unwrap_err();
    assert!(error.to_string().contains("no pinned memory"), "{error}");
    let error = grant.buffer(65 * MIB, || Ok(())).unwrap_err();
    assert!(error.to_string().contains("no more free"), "{error}");
}

#[test]
fn offers_are_evicted_oldest_first_and_the_rest_can_be_withdrawn() {
    let c = open();
    let (note, freed) = mpsc::channel();
    let [oldest, newest] = [0, 1].map(|number| {
        let mut buffer = Some(Buffer(number, note.clone()));
        let mut locked = true; // so the first try misses
        let reservation = c.reserve(32 * MIB, Priority::Normal, "pool").wait(NOW).unwrap();
        reservation.offer(move || !std::mem::take(&mut locked) && buffer.take().is_some())
    });
    let _running = c.submit(Job::new("j", "plain").partitions(1)).unwrap().next_timeout(PATIENCE).unwrap();
    assert_eq!(Vec::from_iter(freed.try_iter()), [0]);
    assert!(oldest.withdraw().is_none());
    let reservation = newest.withdraw().unwrap();
    assert_eq!(stat(&c, "used_bytes"), 64 * MIB);
    drop(reservation);
    assert_eq!(stat(&c, "used_bytes"), 32 * MIB);
}

#[test]
fn controllers_that_name_one_folder_share_a_budget() {
    let folder = Folder::new();
    let config = format!("[memory]\ntotal_budget = '64MiB'\nshared_budget = {:?}", folder.0.join("shared"));
    let [a, b] = [(); 2].map(|()| Options::default().open_toml(&config).unwrap());
    let held = a.reserve(40 * MIB, Priority::Normal, "first").wait(Some(PATIENCE)).unwrap();
    assert!(b.reserve(40 * MIB, Priority::Normal, "second").wait(Some(PATIENCE / 600)).is_err());
    drop(held);
    drop(b.reserve(40 * MIB, Priority::Normal, "second").wait(Some(PATIENCE)).unwrap());
}
