mod common;

use common::*;
use headroom::{Controller, File, Job, Level, Loader, Options};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread;

struct Hooks<L, E>(L, E);

impl<L, E> Loader for Hooks<L, E>
where
    L: Fn(&File) -> Result<(), String> + Send + Sync + 'static,
    E: Fn(&File) -> bool + Send + Sync + 'static,
{
    fn load(&self, file: &File) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        Ok(self.0(file)?)
    }

    fn evict(&self, file: &File) -> bool {
        self.1(file)
    }
}

#[test]
fn a_missed_try_lock_is_retried_off_the_callers_thread_and_every_lock() {
    let (folder, caller) = (Folder::new(), thread::current().id());
    let controller = Arc::new(OnceLock::<Weak<Controller>>::new());
    let (locked, (note, notes)) = (Arc::new(AtomicBool::new(true)), mpsc::channel());
    let call_back_in = {
        let controller = controller.clone();
        move |what: &'static str, file: &File| {
            controller.get().unwrap().upgrade().unwrap().status_json();
            assert_ne!(thread::current().id(), caller);
            note.send((what, file.clone())).unwrap();
        }
    };
    let (on_load, lock) = (call_back_in.clone(), locked.clone());
    let c = Arc::new(folder.open(Options::default().loader(Hooks(
        move |file: &File| {
            on_load("load", file);
            Ok(())
        },
        move |file: &File| {
            let free = !lock.load(Ordering::SeqCst);
            call_back_in(if free { "evict" } else { "miss" }, file);
            free
        },
    ))));
    controller.set(Arc::downgrade(&c)).unwrap();
    let next = |what, is_pce| loop {
        match notes.recv_timeout(PATIENCE).unwrap() {
            (was, file) if was == what && file.is_pce == is_pce => break file,
            _ => {}
        }
    };

    let first = grant(&c, "b").unwrap();
    let b = next("load", false);
    assert_eq!((first.srs_id(), first.pce_id()), (Some(b.id), None));
    assert_eq!((b.circuit.as_str(), &b.path), ("b", &folder.0.join("key")));
    drop(first);

    let mut job = c.submit(Job::new("j", "a")).unwrap();
    assert_eq!([next("miss", false).id, next("miss", false).id], [b.id; 2]);
    locked.store(false, Ordering::SeqCst);
    assert_eq!(next("evict", false).id, b.id);
    let pce = next("load", true);
    assert_eq!(block_on(job.next()).unwrap().unwrap().pce_id(), Some(pce.id));
    assert!(stat(&c, "try_lock_misses") >= 2);
    c.close().unwrap();
    assert_eq!(notes.try_iter().filter(|(what, _)| *what == "evict").count(), 2);
}

#[test]
fn a_load_that_fails_or_panics_fails_its_job_and_no_other() {
    let (folder, script) = (Folder::new(), Mutex::new(0..));
    let load = move |_: &File| {
        let attempt = script.lock().unwrap().next();
        match attempt {
            Some(0) => Err("no pinned memory".repeat(1000)),
            Some(1) => panic!("point {} is off the curve", 3),
            _ => Ok(()),
        }
    };
    let c = folder.open(Options::default().loader(Hooks(load, |_: &File| true)));
    for cause in ["no pinned memory", "the loader panicked: point 3 is off the curve"] {
        let error = grant(&c, "b").unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(stat(&c, "used_bytes"), 0);
    }
    assert!(grant(&c, "b").unwrap().srs_id().is_some());
}

#[test]
fn other_panics_are_logged_and_work_goes_on() {
    let (folder, (note, lines)) = (Folder::new(), mpsc::channel());
    let c = folder.open(
        Options::default()
            .loader(Hooks(|_: &File| Ok(()), |_: &File| -> bool { panic!("poisoned") }))
            .reclaim(|| panic!("no arena"))
            .log(move |level, line| {
                note.send((level, line.to_owned())).unwrap();
                panic!("the log is full");
            }),
    );
    drop(grant(&c, "b").unwrap());
    drop(grant(&c, "a").unwrap());
    drop(c);
    let lines: Vec<_> = lines.iter().collect();
    for (level, text) in [
        (Level::Info, r#"msg="SRS loaded" circuit=b"#),
        (Level::Error, r#"msg="the evictor panicked: poisoned""#),
        (Level::Error, r#"msg="reclaim panicked: no arena""#),
    ] {
        assert!(lines.iter().any(|(l, line)| *l == level && line.starts_with(text)), "no {text} in {lines:?}");
    }
}

#[test]
fn callbacks_outlast_the_controller_until_the_last_copy_is_evicted() {
    let (folder, (note, evicted)) = (Folder::new(), mpsc::channel());
    let c = folder.open(Options::default().loader(Hooks(|_: &File| Ok(()), move |f: &File| note.send(f.id).is_ok())));
    let grant = grant(&c, "b").unwrap();
    let id = grant.srs_id();
    drop(c);
    assert_eq!(evicted.try_recv(), Err(mpsc::TryRecvError::Empty));
    drop(grant);
    assert_eq!(evicted.recv_timeout(PATIENCE).ok(), id);
    assert_eq!(evicted.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
}

#[test]
fn a_load_that_hangs_holds_up_neither_other_work_nor_close() {
    let folder = Folder::new();
    let ((go, gate), (note, notes)) = (mpsc::channel::<()>(), mpsc::channel());
    let (gate, began) = (Mutex::new(gate), note.clone());
    let load = move |_: &File| {
        began.send("load").unwrap();
        gate.lock().unwrap().recv().map_err(|e| e.to_string())
    };
    let c = folder.open(Options::default().loader(Hooks(load, move |_: &File| note.send("evict").is_ok())));
    let _job = c.submit(Job::new("j", "b")).unwrap();
    assert_eq!(notes.recv_timeout(PATIENCE), Ok("load"));
    drop(c.submit(Job::new("j", "plain").working_set(MIB)).unwrap().next_timeout(PATIENCE).unwrap());
    assert!(c.close().is_err());
    go.send(()).unwrap();
    assert_eq!(notes.recv_timeout(PATIENCE), Ok("evict"));
    assert_eq!(notes.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
}

#[test]
fn a_failed_open_drops_the_callbacks() {
    let shared = Arc::new(());
    let held = shared.clone();
    assert!(Options::default().reclaim(move || drop(held.clone())).open("/no/such.toml").is_err());
    assert_eq!(Arc::strong_count(&shared), 1);
}
