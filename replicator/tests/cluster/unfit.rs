//! Nodes that are alive, and must not lead.

use std::pin::Pin;
use std::sync::{Arc, Barrier};
use std::task::{Context, Wake, Waker};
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

/// A commit wakes its readers on the worker that made it.
fn run_on_worker(cluster: &Cluster, run: impl Fn() + Send + Sync + 'static) -> Ticket<Bounds> {
    let waker = Waker::from(Arc::new(OnWake(run)));
    let mut commit = cluster.at(1).wait_for_high_watermark(Offset::new(1));
    let polled = Pin::new(&mut commit).poll(&mut Context::from_waker(&waker));
    assert!(polled.is_pending());
    drop(cluster.at(1).try_submit(&batch("a"), Acks::All).unwrap());
    commit
}

fn wait_until_registered(cluster: &Cluster, wanted: bool) {
    eventually("the registration to change", || {
        let entry = cluster.store.get("strandline/nodes/1").unwrap();
        (entry.is_some() == wanted).then_some(())
    });
}

#[test]
fn a_node_is_not_registered_while_its_worker_hangs() {
    let (cluster, barrier) = (lone_leader(), Arc::new(Barrier::new(2)));
    let hang = barrier.clone();
    let _commit = run_on_worker(&cluster, move || _ = hang.wait());
    let lapsed = std::thread::scope(|scope| {
        scope
            .spawn(|| wait_until_registered(&cluster, false))
            .join()
    });
    // Released whatever came of it, or a failure would hang the test.
    barrier.wait();
    lapsed.unwrap();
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
