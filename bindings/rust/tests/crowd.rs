//! This counts the process's threads, so it is a program of its own.

mod common;

use common::*;
use headroom::{Controller, Job, Priority};
use std::future::Future;
use std::pin::Pin;
use std::sync::mpsc;
use std::task::{Context, Poll};

const TASKS: usize = 10_000;

fn threads() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

/// Gives up the executor once, so that a task can be dropped with what it holds.
async fn pause() {
    let mut paused = false;
    std::future::poll_fn(|cx| {
        if std::mem::replace(&mut paused, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

async fn task(c: &Controller, number: usize) {
    if number.is_multiple_of(4) {
        let _held = c.reserve(4 * MIB, Priority::Normal, "r").await.unwrap();
        return pause().await;
    }
    let mut job = c.submit(Job::new("j", "plain").partitions(2).working_set(4 * MIB)).unwrap();
    while let Some(grant) = job.next().await.unwrap() {
        let _turn = grant.gpu().await.unwrap();
        pause().await;
    }
}

#[test]
fn ten_thousand_waiters_take_no_threads_and_leave_nothing_when_dropped() {
    // Go keeps a thread for each processor, and on a busy machine starts more for calls that are slow to return.
    let handful = TASKS / 200 + std::thread::available_parallelism().unwrap().get();
    let c = open();
    let all = c.reserve(64 * MIB, Priority::Normal, "all").wait(None).unwrap();
    let before = threads();

    let (wake, woken) = mpsc::channel();
    let mut tasks: Vec<Option<Pin<Box<_>>>> = (0..TASKS).map(|n| Some(Box::pin(task(&c, n)))).collect();
    for (n, task) in tasks.iter_mut().enumerate() {
        assert!(task.as_mut().unwrap().as_mut().poll(&mut Context::from_waker(&waker(&wake, n))).is_pending());
    }
    assert_eq!(stat(&c, "jobs") + stat(&c, "requests"), TASKS as u64);
    let waiting = threads();
    drop(all);

    let mut seed = 16u64;
    let mut random = |below: usize| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize % below
    };
    let (mut finished, mut dropped) = (0, 0);
    while finished + dropped < TASKS {
        let n = woken.recv_timeout(PATIENCE).expect("a wake-up was lost, or memory was");
        // The victim is the task that was woken, one near it that may hold something, or any.
        let victim = [n, (n + random(16)) % TASKS, random(TASKS)].get(random(12)).copied();
        dropped += usize::from(victim.and_then(|victim| tasks[victim].take()).is_some());
        let Some(task) = &mut tasks[n] else { continue };
        if task.as_mut().poll(&mut Context::from_waker(&waker(&wake, n))).is_ready() {
            (tasks[n], finished) = (None, finished + 1);
        }
    }

    let after = threads();
    println!("threads: {before} before, {waiting} with {TASKS} waiting, {after} after {dropped} were dropped");
    assert!(waiting.max(after) <= before + handful);
    assert!(finished > TASKS / 10 && dropped > TASKS / 10);
    for key in ["used_bytes", "jobs", "requests", "running_partitions", "partitions_awaiting_gpu", "turns"] {
        assert_eq!(stat(&c, key), 0, "{key}");
    }
    c.close().unwrap();
}
