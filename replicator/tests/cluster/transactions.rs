//! The transaction coordinator, as a front-end for Kafka's clients uses it.

use std::time::Duration;

use strandline_replicator::*;

use crate::harness::eventually;

const MINUTE: Duration = Duration::from_secs(60);

fn start() -> (LocalCluster, Partition, TransactionalId, ProducerEpoch) {
    let cluster = LocalCluster::in_memory(1).unwrap();
    let log = cluster.node(1).open_partition("t", 1).blocking().unwrap();
    let id = cluster.node(1).transactional_id("id");
    let producer = id.init_producer(MINUTE).blocking().unwrap();
    (cluster, log, id, producer)
}

fn wait_for(id: &TransactionalId, phase: TransactionPhase) -> TransactionStatus {
    let status = || id.status().blocking().unwrap();
    eventually("the phase", || status().filter(|it| it.phase == phase))
}

#[test]
fn a_late_write_in_the_same_epoch_opens_no_transaction() {
    let (_cluster, log, id, producer) = start();
    let logs = [log.clone()];
    let write = |guard, sequence, value: &str| {
        let batch = Batch::builder().producer(producer.id, producer.epoch, sequence);
        let batch = batch
            .transactional(true)
            .record(None, Some(value.as_bytes()));
        let submit = log.submit(batch.build().unwrap(), Acks::All).guarded(guard);
        submit.blocking()?.blocking()
    };
    let is_outside = |error: Error| matches!(error.cause(), Cause::NotInTransaction);
    assert!(
        id.verify_partitions(producer, &logs)
            .blocking()
            .is_err_and(is_outside)
    );

    let first = id.add_partitions(producer, &logs).blocking().unwrap();
    assert_eq!(log.verification_guard(producer).unwrap(), None);
    write(first, 0, "aborted").unwrap();
    assert_eq!(log.verification_guard(producer).unwrap(), Some(first));
    assert_eq!(
        id.end_in_epoch(producer, false).blocking().unwrap(),
        producer
    );
    wait_for(&id, TransactionPhase::CompleteAbort);
    assert!(write(first, 1, "late").is_err_and(is_outside));

    id.add_partitions(producer, &logs).blocking().unwrap();
    let second = id.verify_partitions(producer, &logs).blocking().unwrap();
    write(second, 1, "kept").unwrap();
    assert!(write(first, 2, "later").is_err_and(is_outside));
    id.end_in_epoch(producer, true).blocking().unwrap();
    wait_for(&id, TransactionPhase::CompleteCommit);

    let read = log.reader(Start::Earliest).blocking().unwrap().into_iter();
    let values = Vec::from_iter(read.map(|record| record.unwrap().value().unwrap().clone()));
    assert_eq!(values, ["kept"]);
    let bounds = log.bounds().unwrap();
    assert_eq!(bounds.last_stable, bounds.end);
}

#[test]
fn ids_are_listed_and_described_but_a_question_creates_no_coordinator() {
    let unused = LocalCluster::in_memory(1).unwrap();
    assert_eq!(unused.node(1).transactions().blocking().unwrap(), []);
    assert!(unused.node(1).partitions().is_empty());

    let (cluster, log, id, producer) = start();
    let node = cluster.node(1);
    let others = (0..4200).map(|n| node.transactional_id(format!("{n}")).init_producer(MINUTE));
    for begun in Vec::from_iter(others) {
        begun.blocking().unwrap();
    }
    id.add_partitions(producer, std::slice::from_ref(&log))
        .blocking()
        .unwrap();
    let open = wait_for(&id, TransactionPhase::Ongoing);
    assert_eq!(
        (open.producer, &open.partitions[..]),
        (producer, &[log.name().clone()][..])
    );
    let all = node.transactions().blocking().unwrap();
    assert_eq!((all.len(), all.last()), (4201, Some(&open)));
    assert!(node.is_transaction_coordinator());
    assert_eq!(
        node.transactional_id("other").status().blocking().unwrap(),
        None
    );
}

/// What it has been told, in order.
#[derive(Default)]
struct Witness(Vec<String>);

impl StateMachine for Witness {
    const SEES_TRANSACTIONS: bool = true;

    fn apply(&mut self, _: &Record) -> Result<(), Box<dyn std::error::Error>> {
        self.0.push("record".into());
        Ok(())
    }

    fn apply_pending(&mut self, _: i64, _: &Record) {
        self.0.push("pending".into());
    }

    fn end_transaction(&mut self, _: i64, is_committed: bool) {
        self.0.push(is_committed.to_string());
    }

    fn handle(&self, _: &[u8], _: &mut Context) -> Vec<u8> {
        self.0.join(" ").into()
    }
}

#[test]
fn a_machine_that_sees_transactions_is_told_the_same_when_it_is_loaded_again() {
    let (mut cluster, log, id, producer) = start();
    let machine = log.state_machine(Witness::default).unwrap();
    machine.call("").blocking().unwrap();
    let append = |guard: Option<VerificationGuard>| {
        let step = machine.run(move |_, context| {
            guard
                .into_iter()
                .for_each(|guard| context.join_transaction(producer, guard));
            context.append("x");
        });
        step.blocking()
    };
    let logs = [log.clone()];
    let guard = id.add_partitions(producer, &logs).blocking().ok();
    for guard in [guard, None, guard] {
        append(guard).unwrap();
    }
    id.end_in_epoch(producer, true).blocking().unwrap();
    let next = id.add_partitions(producer, &logs).blocking().ok();
    assert_eq!(
        append(guard).unwrap_err().kind(),
        ErrorKind::InvalidTransactionState
    );
    append(next).unwrap();

    let expected = "pending record pending true pending";
    assert_eq!(machine.call("").blocking().unwrap(), expected);
    let log = cluster.restart(1).unwrap().partition(log.name()).unwrap();
    let machine = log.state_machine(Witness::default).unwrap();
    assert_eq!(machine.call("").blocking().unwrap(), expected);
}

#[test]
fn without_forwarding_only_the_coordinators_node_answers() {
    let cluster = LocalCluster::in_memory(3).unwrap();
    let found = cluster
        .node(2)
        .find_transaction_coordinator()
        .blocking()
        .unwrap();
    for node in cluster.nodes() {
        let id = node.transactional_id("id");
        id.init_producer(MINUTE).blocking().unwrap();
        let local = id.without_forwarding().init_producer(MINUTE).blocking();
        assert_eq!(local.is_ok(), node.id() == found, "{local:?}");
    }
}
