//! A program written for the first release, with every name that its crate had. Never change it.
//! It is given examples/c/config.toml.

use headroom::{Capacity, Controller, Error, ErrorKind, File, Grant, Job, JobHandle, Level, Loader, Options};
use headroom::{Priority, Request, Reservation, Turn};
use std::future::Future;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

struct Keys;

impl Loader for Keys {
    fn load(&self, file: &File) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        Err(format!("{} {} {:?} {}", file.id, file.circuit, file.path, file.is_pce).into())
    }

    fn evict(&self, _: &File) -> bool {
        true
    }
}

fn shared<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + std::fmt::Debug + 'static>() {}
fn future<T>(_: impl Future<Output = headroom::Result<T>> + Send) {}

fn main() -> headroom::Result<()> {
    shared::<(Controller, Job, JobHandle, Grant, Request<Turn>, Turn, Reservation, Error, File, Capacity)>();
    let _: Box<dyn Loader> = Box::new(Keys);
    assert!(Level::Info < Level::Warn && Level::Warn < Level::Error);
    assert!(Priority::Low < Priority::Normal && Priority::High < Priority::Critical);
    let _ = [ErrorKind::Invalid, ErrorKind::TooLarge, ErrorKind::QueueFull, ErrorKind::TimedOut, ErrorKind::Closed];
    assert_eq!(Controller::open("/no/such.toml").unwrap_err().kind(), ErrorKind::Failed);

    let options = Options::default().loader(Keys).reclaim(|| ()).log(|_: Level, _: &str| ()).trace("/dev/null");
    let c = Arc::new(options.open(std::env::args().nth(1).unwrap())?);
    assert_eq!(c.capacity("nope").unwrap_err().kind(), ErrorKind::UnknownCircuit);
    let Capacity { jobs, partitions, srs_resident: _, .. } = c.capacity("demo")?;
    assert!(jobs > 0 && partitions > 0);

    let mut job = c.submit(Job::new("j", "demo").partitions(1).priority(Priority::High).working_set(1 << 20))?;
    future(job.next());
    let grant = job.next_blocking()?.unwrap();
    assert!(job.next_timeout(Duration::ZERO)?.is_none());
    assert_eq!((grant.partition(), grant.srs_id(), grant.pce_id(), grant.srs_bytes()), (0, None, None, None));
    grant.synthesized();
    assert_eq!(grant.gpu().wait(None)?.device(), 0);
    grant.prove_started();
    drop(grant);

    future::<Reservation>(c.reserve(1, Priority::Normal, "other"));
    assert!(c.status_json().contains(r#""done":1"#));
    c.close()
}
