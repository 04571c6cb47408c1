mod common;

use common::*;
use headroom::{Circuit, Controller, ErrorKind, Grant, Job, JobHandle, Options, Priority, Request, Turn};
use std::future::Future;
use std::os::unix::ffi::OsStrExt;
use std::pin::pin;
use std::sync::mpsc;
use std::task::Context;
use std::time::Duration;

fn plain(c: &Controller) -> JobHandle {
    c.submit(Job::new("j", "plain")).unwrap()
}

#[test]
fn everything_can_cross_threads() {
    fn shared<T: Send + Sync + 'static>() {}
    fn sent(_: impl Send) {}
    shared::<(Controller, JobHandle, Grant, Request<Turn>, Turn, headroom::Reservation, headroom::Error)>();
    sent(plain(&open()).next());
}

#[test]
fn each_phase_gives_something_back() {
    let c = open();
    assert_eq!(c.capacity("plain").unwrap().partitions, 2);
    let mut job = c.submit(Job::new("j", "plain").partitions(1)).unwrap();
    let grant = job.next_blocking().unwrap().unwrap();
    assert_eq!((grant.srs_id(), grant.pce_id(), grant.srs_bytes()), (None, None, None));
    assert_eq!((stat(&c, "used_bytes"), stat(&c, "synthesizing_partitions")), (32 * MIB, 1));
    grant.synthesized();
    assert_eq!(stat(&c, "synthesizing_partitions"), 0);
    grant.prove_started();
    assert_eq!(stat(&c, "used_bytes"), 8 * MIB);
    drop(grant);
    assert!(job.next_blocking().unwrap().is_none());
    assert_eq!(stat(&c, "used_bytes"), 0);
    assert!(c.status_json().contains(r#""done":1"#));
    c.close().unwrap();
}

#[test]
fn a_wait_that_is_given_up_loses_no_grant() {
    let c = open();
    let all = c.reserve(64 * MIB, Priority::Normal, "all").wait(NOW).unwrap();
    let mut job = plain(&c);
    assert_eq!(job.next_timeout(Duration::from_millis(1)).unwrap_err().kind(), ErrorKind::TimedOut);
    assert!(poll_once(pin!(job.next())).is_pending());

    // The latest waker is the one that is woken, and its future is dropped with a grant ready.
    let (wake, woken) = mpsc::channel();
    let mut next = Box::pin(job.next());
    assert!(next.as_mut().poll(&mut Context::from_waker(&waker(&wake, 0))).is_pending());
    drop(all);
    woken.recv_timeout(PATIENCE).unwrap();
    drop(next);

    for partition in 0..3 {
        assert_eq!(block_on(job.next()).unwrap().unwrap().partition(), partition);
    }
    assert!(block_on(job.next()).unwrap().is_none());
}

#[test]
fn dropping_a_job_leaves_only_the_grants_that_were_taken() {
    let c = open();
    let grant = plain(&c).next_blocking().unwrap().unwrap();
    assert_eq!((stat(&c, "used_bytes"), stat(&c, "jobs")), (32 * MIB, 0));
    drop(grant);
    assert_eq!(stat(&c, "used_bytes"), 0);
}

#[test]
fn a_grant_that_was_admitted_but_never_taken_is_not_done() {
    let c = open();
    let all = c.reserve(64 * MIB, Priority::Normal, "all").wait(NOW).unwrap();
    let mut job = c.submit(Job::new("j", "plain").partitions(1)).unwrap();
    let (wake, woken) = mpsc::channel();
    assert!(pin!(job.next()).poll(&mut Context::from_waker(&waker(&wake, 0))).is_pending());
    drop(all);
    woken.recv_timeout(PATIENCE).unwrap();
    drop(job);
    assert!(c.status_json().contains(r#""done":0,"failed":0,"cancelled":1"#), "{}", c.status_json());
    assert_eq!(stat(&c, "used_bytes"), 0);
}

#[test]
fn a_grant_that_fails_or_is_dropped_in_a_panic_fails_its_job_and_teaches_no_size() {
    let config = "memory.total_budget = '256MiB'\nscheduler.builtin_circuits = false";
    let c = Options::default().log(|_, _| ()).open_toml(config).unwrap();
    c.add_circuit("measured", Circuit::new().partitions(3)).unwrap();
    let fail: fn(Grant) = |grant| grant.fail("bad\0witness");
    let panic: fn(Grant) = |_grant| panic!("off the curve");
    for (failed, end, cause) in [(1, fail, "bad\u{fffd}witness"), (2, panic, "panicked")] {
        let mut job = c.submit(Job::new("j", "measured")).unwrap();
        let grant = job.next_timeout(PATIENCE).unwrap().unwrap();
        let _ = std::thread::spawn(move || end(grant)).join();
        let error = job.next_timeout(PATIENCE).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!((stat(&c, "done"), stat(&c, "failed"), stat(&c, "running_partitions")), (0, failed, 0));
        assert!(c.status_json().contains(r#""working_set_bytes":0,"measured_bytes":0"#), "{}", c.status_json());
    }
}

#[test]
fn priority_and_then_arrival_decide() {
    let c = open();
    let all = c.reserve(64 * MIB, Priority::Normal, "all").wait(NOW).unwrap();
    let queued: Vec<_> = (0..50).map(|_| c.reserve(64 * MIB, Priority::Normal, "queued")).collect();
    let mut high = c.submit(Job::new("j", "plain").partitions(1).priority(Priority::High).working_set(MIB)).unwrap();
    drop(all);
    let grant = high.next_timeout(PATIENCE).unwrap();
    assert_eq!(stat(&c, "used_bytes"), MIB);
    drop(grant);
    for request in queued {
        drop(request.wait(Some(PATIENCE)).unwrap());
    }
}

#[test]
fn a_gpu_serves_one_turn_at_a_time() {
    let c = open();
    let mut job = plain(&c);
    let [first, second] = [(); 2].map(|()| job.next_blocking().unwrap().unwrap());
    let turn = first.gpu().wait(NOW).unwrap();
    assert_eq!(turn.device(), 7);
    assert_eq!(first.gpu().wait(NOW).unwrap_err().kind(), ErrorKind::Failed);
    assert_eq!(second.gpu().wait(NOW).unwrap_err().kind(), ErrorKind::TimedOut);

    let request = second.gpu();
    drop(turn);
    let _turn = block_on(request).unwrap();
    let (request, orphan) = (first.gpu(), second.gpu());
    drop(second); // which ends its turn
    drop(block_on(request).unwrap());
    assert!(block_on(orphan).is_err());
}

#[test]
fn closing_fails_the_waiters_and_names_the_holders() {
    let c = open();
    let all = c.reserve(64 * MIB, Priority::Normal, "the holder").wait(None).unwrap();
    let (mut job, request) = (plain(&c), c.reserve(1, Priority::Low, "late"));
    assert!(poll_once(pin!(job.next())).is_pending());
    assert!(c.close().unwrap_err().to_string().contains("the holder"));
    assert_eq!(block_on(job.next()).unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(c.submit(Job::new("j", "plain")).unwrap_err().kind(), ErrorKind::Closed);
    drop(c);
    assert_eq!(block_on(request).unwrap_err().kind(), ErrorKind::Closed);
    drop(all);
}

#[test]
fn errors_have_a_kind_and_a_cause() {
    let c = open();
    let refused = |job| c.submit(job).unwrap_err();
    for (error, kind, cause) in [
        (refused(Job::new("j", "nope")), ErrorKind::UnknownCircuit, "nope"),
        (refused(Job::new("j\0", "plain")), ErrorKind::Invalid, "the job's ID"),
        (refused(Job::new("j", "plain").working_set(65 * MIB)), ErrorKind::TooLarge, "65"),
        (refused(Job::new("j", "plain").partitions(u32::MAX)), ErrorKind::Failed, "4294967295 partitions"),
        (refused(Job::new("é".repeat(5000), "nope")), ErrorKind::UnknownCircuit, "é"),
        (c.capacity("nope").unwrap_err(), ErrorKind::UnknownCircuit, "nope"),
        (block_on(c.reserve(u64::MAX, Priority::Low, "")).unwrap_err(), ErrorKind::TooLarge, "64"),
        (Controller::open("/no/such.toml").unwrap_err(), ErrorKind::Failed, "/no/such.toml"),
        (Controller::open(std::ffi::OsStr::from_bytes(b"\xff")).unwrap_err(), ErrorKind::Invalid, "UTF-8"),
    ] {
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?} is not {kind:?}, {cause}");
    }
}

#[test]
fn a_run_is_recorded() {
    let folder = Folder::new();
    let trace = folder.0.join("trace");
    let c = folder.open(Options::default().trace(&trace));
    drop(c.submit(Job::new("recorded", "plain")).unwrap().next_blocking());
    drop(c);
    assert!(std::fs::read_to_string(trace).unwrap().contains(r#""recorded""#));
}

#[test]
fn without_a_loader_a_grant_has_the_file() {
    // The least parameter file: six points, and six sections of one point each.
    let mut file = vec![1; 3 * 96 + 3 * 192];
    for point in [96, 96, 96, 96, 96, 192] {
        file.extend(1u32.to_be_bytes().into_iter().chain(vec![1; point]));
    }
    let folder = Folder::new();
    std::fs::write(folder.0.join("key"), &file).unwrap();
    let c = folder.open(Options::default());
    let grant = c.submit(Job::new("j", "a")).unwrap().next_blocking().unwrap().unwrap();
    drop(c);
    assert_eq!(grant.srs_bytes(), Some(&file[..]));
}
