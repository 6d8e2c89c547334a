//! Nodes that are alive, and must not lead.

use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLock};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

use strandline_engine::{Bounds, Engine, Offset};
use strandline_replicator::store::MetadataStore;
use strandline_replicator::{Acks, Cause, Halt, Replicator, Standing, Ticket};

use crate::harness::{Cluster, batch, eventually, id, name, spec};

struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn lone_leader() -> Cluster {
    let cluster = Cluster::tuned(1, |builder| builder.lag_limit(Duration::from_millis(500)));
    cluster.create(spec(&[1]));
    cluster
}

/// A commit wakes its readers on the thread that made it. That is a worker, unless the sync is so
/// quick that the submitting call still sees it; then this tries again.
fn run_on_worker(cluster: &Cluster, run: impl Fn() + Send + Sync + 'static) -> Ticket<Bounds> {
    let (submitter, was_here) = (thread::current().id(), Arc::new(AtomicBool::new(false)));
    let noted = was_here.clone();
    let waker = Waker::from(Arc::new(OnWake(move || {
        match thread::current().id() == submitter {
            true => noted.store(true, Relaxed),
            false => run(),
        }
    })));
    let mut end = 0;
    loop {
        end += 1;
        let mut commit = cluster.at(1).wait_for_high_watermark(Offset::new(end));
        let polled = Pin::new(&mut commit).poll(&mut Context::from_waker(&waker));
        assert!(polled.is_pending());
        drop(cluster.at(1).try_submit(&batch("a"), Acks::All).unwrap());
        if !was_here.swap(false, Relaxed) {
            return commit;
        }
    }
}

fn wait_until_registered(cluster: &Cluster, wanted: bool) {
    eventually("the registration to change", || {
        let entry = cluster.store.get("strandline/nodes/1").unwrap();
        (entry.is_some() == wanted).then_some(())
    });
}

#[test]
fn a_node_is_not_registered_while_its_worker_hangs() {
    let (cluster, gate) = (lone_leader(), Arc::new(RwLock::new(())));
    // Dropped before the cluster, so that a failure does not hang the test.
    let closed = gate.write().unwrap();
    let hang = gate.clone();
    let _commit = run_on_worker(&cluster, move || drop(hang.read()));
    wait_until_registered(&cluster, false);
    drop(closed);
    wait_until_registered(&cluster, true);
}

#[test]
fn a_node_stops_when_its_worker_panics() {
    let cluster = lone_leader();
    let partition = cluster.at(1);
    let _commit = run_on_worker(&cluster, || panic!("a faulty waker"));
    let stopped = partition.wait_until(|_| false).blocking().unwrap_err();
    assert!(matches!(stopped.cause(), Cause::Closed));
    wait_until_registered(&cluster, false);
}

#[test]
fn a_node_stands_aside_while_a_later_process_has_its_id() {
    let cluster = Cluster::of_three();
    cluster.write(1, &["a"]);
    let (engine, _) = Engine::builder(cluster.dir(9))
        .journal_bytes(1 << 20)
        .open()
        .unwrap();
    let twin = Replicator::builder(id(1), &engine).store(cluster.store.clone());
    let twin = twin.preferred_leader_delay(None).start().unwrap();
    cluster.wait(1, |status| {
        status.standing == Standing::Halted(Halt::Superseded)
    });
    assert!(cluster.at(1).set_min_isr(1).blocking().is_err());
    let copied = twin.partition(&name()).unwrap().wait_until(|status| {
        status.standing == Standing::Trusted
            && status.isr.contains(&id(1))
            && status
                .bounds
                .is_some_and(|bounds| bounds.high_watermark.get() == 1)
    });
    copied.blocking().unwrap();

    twin.shutdown().unwrap();
    cluster.wait(1, |status| status.standing == Standing::Trusted);
    wait_until_registered(&cluster, true);
    assert_eq!(cluster.read(1, 1), ["a"]);
}
