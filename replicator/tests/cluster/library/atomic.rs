//! Atomic appends, and their coordinator.

use super::*;

#[test]
fn an_atomic_append_is_whole_or_absent() {
    let (mut cluster, at) = four_nodes(LogConfig::default());
    let node = cluster.node(4).clone();
    let small = PartitionSpec::new(PartitionName::new("small", 0).unwrap(), ids(&[4]));
    let small = node.create_partition(small.config(LogConfig::default().max_batch_bytes(200)));
    let small = small.blocking().unwrap();

    node.append_atomically([(&small, "alone")])
        .blocking()
        .unwrap();

    let large = "x".repeat(200);
    let refusal = node
        .append_atomically([(&at[3], "half"), (&small, &large)])
        .blocking()
        .unwrap_err();
    assert_eq!(
        (refusal.kind(), refusal.may_be_present()),
        (ErrorKind::BatchTooLarge, false)
    );

    cluster.crash(1);
    let offsets = node
        .append_atomically([(&at[3], "a"), (&small, "b"), (&at[3], "c")])
        .blocking()
        .unwrap();
    assert_eq!(offsets[2], offsets[0] + 1);
    assert_eq!(values(at[1].reader(Start::Earliest)), ["a", "c"]);
    assert_eq!(values(small.reader(Start::Last(2))), ["alone", "b"]);
    let everything = at[1]
        .reader(Start::Earliest)
        .isolation(Isolation::ReadUncommitted);
    assert_eq!(values(everything), ["half", "a", "c"]);
}

#[test]
fn the_librarys_own_partitions_are_as_safe_as_those_that_depend_on_them() {
    let (mut cluster, lone) = one_node(LogConfig::default());
    let node = cluster.node(1).clone();
    let replicas = |topic| {
        let internal = node
            .partition(&PartitionName::new(topic, 0).unwrap())
            .unwrap();
        internal
            .wait_until(|it| it.moving_to.is_none())
            .blocking()
            .unwrap()
            .replicas
            .len()
    };
    node.append_atomically([(&lone, "first")])
        .blocking()
        .unwrap();
    assert_eq!(replicas("__strandline_transactions"), 1);

    [2, 3]
        .into_iter()
        .for_each(|id| _ = cluster.restart(id).unwrap());
    let safe = node.open_partition("safe", 3).blocking().unwrap();
    node.append_atomically([(&lone, "a"), (&safe, "b")])
        .blocking()
        .unwrap();
    lone.cursor("c").load().blocking().unwrap();
    assert_eq!(
        ["__strandline_transactions", "__strandline_cursors"].map(replicas),
        [3, 3]
    );
}

#[test]
fn many_atomic_appends_at_once_share_few_producers() {
    let (cluster, log) = one_node(LogConfig::default());
    let append = |value: &String| cluster.node(1).append_atomically([(&log, value)]);
    let tickets = Vec::from_iter(numbers(0..1500).iter().map(append));
    tickets
        .into_iter()
        .for_each(|ticket| _ = ticket.blocking().unwrap());
    assert_eq!(values(log.reader(Start::Earliest)).len(), 1500);
    assert!(log.producers().unwrap().len() < 1100);
}

#[test]
fn an_abandoned_transaction_ends_by_its_timeout_or_its_successor_even_if_a_partition_is_deleted() {
    let (cluster, log) = one_node(LogConfig::default());
    let (node, minute) = (cluster.node(1), Duration::from_secs(60));
    let (id, doomed) = (
        node.transactional_id("till"),
        node.open_partition("doomed", 1).blocking().unwrap(),
    );
    let write = |producer: ProducerEpoch, sequence, value: &str| {
        let batch = Batch::builder()
            .producer(producer.id, producer.epoch, sequence)
            .transactional(true);
        log.append(
            batch.record(None, Some(value.as_bytes())).build().unwrap(),
            Acks::All,
        )
    };
    let old = id.init_producer(minute).blocking().unwrap();
    id.add_partitions(old, &[log.clone(), doomed.clone()])
        .blocking()
        .unwrap();
    write(old, 0, "abandoned").unwrap();
    doomed.delete().blocking().unwrap();

    let slow = id
        .init_producer(Duration::from_millis(1))
        .blocking()
        .unwrap();
    assert_eq!(
        write(old, 1, "late").unwrap_err().kind(),
        ErrorKind::FencedProducer
    );
    assert_eq!(
        id.commit(old).blocking().unwrap_err().kind(),
        ErrorKind::FencedProducer
    );
    let end = log.bounds().unwrap().end;
    id.add_partitions(slow, &[log.clone()][..])
        .blocking()
        .unwrap();
    log.wait_for_high_watermark(end + 1).blocking().unwrap();
    let aborted = id.commit(slow).blocking().unwrap_err();
    assert!(matches!(
        aborted,
        strandline_replicator::Error::Rejected(Cause::TransactionAborted)
    ));

    let new = id.init_producer(minute).blocking().unwrap();
    id.add_partitions(new, &[log.clone()][..])
        .blocking()
        .unwrap();
    write(new, 0, "kept").unwrap();
    assert_eq!(
        id.commit(new).blocking().unwrap(),
        id.commit(new).blocking().unwrap()
    );
    assert_eq!(values(log.reader(Start::Earliest)), ["kept"]);
    assert!(
        id.init_producer(minute * 16)
            .blocking()
            .unwrap_err()
            .is_permanent()
    );
}

/// A new coordinator expired an id at once, as its record had been dated by a clock that was behind.
#[test]
fn a_wrong_clock_erases_no_transactions_outcome() {
    let (dir, store) = (tempfile::tempdir().unwrap(), store::MemoryStore::new());
    let with_clock_behind = |days: u64, work: &mut dyn FnMut(TransactionalId)| {
        let clock = move || std::time::SystemTime::now() - Duration::from_secs(days * 24 * 3600);
        let engine = strandline_engine::Engine::builder(dir.path()).journal_bytes(1 << 20);
        let (engine, _) = engine.clock(clock).open().unwrap();
        let node = Replicator::builder(id(1), &engine)
            .store(store.clone())
            .start()
            .unwrap();
        work(node.transactional_id("id"));
        node.shutdown().unwrap();
        engine.close().unwrap();
    };
    let mut committed = None;
    with_clock_behind(365, &mut |id| {
        let producer = id
            .init_producer(Duration::from_secs(60))
            .blocking()
            .unwrap();
        committed = Some((producer, id.commit(producer).blocking().unwrap()));
    });
    let (producer, next) = committed.unwrap();
    with_clock_behind(0, &mut |id| {
        // The first may come before the coordinator's first pass of expiry.
        for _ in 0..2 {
            assert_eq!(id.commit(producer).blocking().unwrap(), next);
        }
    });
}
