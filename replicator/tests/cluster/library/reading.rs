//! Readers and cursors.

use super::*;

#[test]
fn a_reader_starts_anywhere_and_goes_either_way_across_segments() {
    let (_cluster, at) = four_nodes(LogConfig::default().segment_bytes(4 << 10));
    for burst in (0..2000).step_by(50) {
        let values = numbers(burst..burst + 50);
        let dated = (values.iter().zip(burst as i64..))
            .map(|(value, time)| NewRecord::new(None, Some(value.as_bytes())).timestamp(time * 10));
        at[0]
            .append_at(Offset::new(burst), dated)
            .blocking()
            .unwrap();
    }
    for log in [&at[0], &at[1], &at[3]] {
        assert_eq!(values(log.reader(Start::Earliest)), numbers(0..2000));
        assert_eq!(
            values(log.reader(Start::Latest).backwards()),
            numbers((0..2000).rev())
        );
        assert_eq!(
            values(log.reader(Offset::new(75)).limit(3)),
            numbers(75..78)
        );
        assert_eq!(
            values(log.reader(Offset::new(75)).backwards().limit(3)),
            ["74", "73", "72"]
        );
        assert_eq!(
            values(log.reader(Offset::new(u64::MAX)).backwards().limit(1)),
            ["1999"]
        );
        assert_eq!(values(log.reader(Start::Time(19_971))), ["1998", "1999"]);
        assert_eq!(values(log.reader(Start::Last(333))), numbers(1667..2000));
        assert_eq!(values(log.reader(Start::Last(u64::MAX))).len(), 2000);
        for nothing in [Start::Latest, Start::Last(0), Start::Time(i64::MAX)] {
            assert_eq!(values(log.reader(nothing)), [""; 0]);
        }
        let beyond = log.reader(Offset::new(2001)).blocking().unwrap_err();
        assert_eq!(beyond.kind(), ErrorKind::OutOfRange);
        assert!(
            log.reader(Start::Latest)
                .tail()
                .backwards()
                .blocking()
                .is_err()
        );
    }
    let stream = async {
        at[3]
            .reader(Start::Last(2))
            .await?
            .map_ok(text)
            .try_collect::<Vec<_>>()
            .await
    };
    assert_eq!(pollster::block_on(stream).unwrap(), ["1998", "1999"]);
}

#[test]
fn a_reader_that_retention_overtakes_goes_on_and_says_how_much_it_missed() {
    let (_cluster, at) = four_nodes(LogConfig::default());
    send_all(&at[0], &numbers(0..10));
    let forwards = at
        .iter()
        .map(|log| log.reader(Offset::new(2)).blocking().unwrap());
    let forwards = Vec::from_iter(forwards);
    at[0].delete_before(Offset::new(7)).blocking().unwrap();
    for (mut reader, log) in forwards.into_iter().zip(&at) {
        assert!(
            (&mut reader)
                .into_iter()
                .map(|it| text(it.unwrap()))
                .eq(numbers(7..10))
        );
        assert_eq!((reader.skipped(), reader.position()), (5, Offset::new(10)));
        assert_eq!(
            values(log.reader(Start::Latest).backwards()),
            ["9", "8", "7"]
        );
    }
}

#[test]
fn a_deleted_partition_and_a_stopped_node_are_permanent_and_end_a_tail() {
    let (mut cluster, at) = four_nodes(LogConfig::default());
    let [mut stopped, mut deleted] =
        [2, 3].map(|node| at[node].reader(Start::Latest).tail().blocking().unwrap());
    let fails_for_good = |log: &Partition, reader: &mut Reader| {
        let errors = [
            pollster::block_on(reader.next()).unwrap().unwrap_err(),
            log.send("late").blocking().unwrap_err(),
            log.append_at(Offset::ZERO, ["late"])
                .blocking()
                .unwrap_err(),
            log.cursor("c").load().blocking().unwrap_err(),
            log.reader(Start::Earliest).blocking().unwrap_err(),
        ];
        assert!(errors.iter().all(|it| it.is_permanent()), "{errors:?}");
        assert!(reader.recv_blocking().is_none());
    };
    thread::scope(|scope| {
        scope.spawn(|| fails_for_good(&at[2], &mut stopped));
        cluster.stop(3).unwrap();
    });
    let elsewhere = at[1]
        .try_submit(&crate::harness::batch("x"), Acks::All)
        .unwrap_err();
    assert!(!elsewhere.is_permanent());
    at[0].delete().blocking().unwrap();
    fails_for_good(&at[3], &mut deleted);
}

#[test]
fn a_cursor_outlasts_restarts_but_not_its_partition() {
    let dir = tempfile::tempdir().unwrap();
    let open = || {
        let node = Replicator::open(dir.path()).unwrap();
        let orders = node.open_partition("orders", 1).blocking().unwrap();
        (node, orders)
    };
    let (node, orders) = open();
    for name in ["mailer", "gone"] {
        orders.cursor(name).save(Offset::new(7)).blocking().unwrap();
    }
    orders.cursor("gone").delete().blocking().unwrap();
    assert!(
        orders
            .cursor("x".repeat(256))
            .load()
            .blocking()
            .unwrap_err()
            .is_permanent()
    );
    node.shutdown().unwrap();

    let (node, orders) = open();
    let loaded =
        ["mailer", "gone", "new"].map(|name| orders.cursor(name).load().blocking().unwrap());
    assert_eq!(loaded, [Some(Offset::new(7)), None, None]);
    orders.delete().blocking().unwrap();
    let again = node
        .create_partition(PartitionSpec::new(name(), [id(1)]))
        .blocking()
        .unwrap();
    assert_eq!(again.cursor("mailer").load().blocking().unwrap(), None);
    node.shutdown().unwrap();

    // A new leader looks for the cursors of deleted partitions.
    let (node, _) = open();
    let table = node
        .partition(&"__strandline_cursors-0".parse().unwrap())
        .unwrap();
    eventually("a tombstone", || {
        let mut records = table
            .reader(Start::Earliest)
            .blocking()
            .unwrap()
            .into_iter();
        records
            .nth(3)
            .map(|last| assert_eq!(last.unwrap().value(), None))
    });
}

#[test]
fn a_reader_that_tails_for_a_while_yields_what_is_there_and_then_ends() {
    let (cluster, handles) = four_nodes(LogConfig::default());
    let (leader, stranger) = (&handles[0], &handles[3]);
    leader.send("a").blocking().unwrap();
    assert_eq!(
        values(stranger.reader(Start::Earliest).tail_for(Duration::ZERO)),
        ["a"]
    );

    let waiting = stranger
        .reader(Start::Latest)
        .tail_for(Duration::from_secs(3600));
    let mut waiting = waiting.blocking().unwrap();
    leader.send("b").blocking().unwrap();
    assert_eq!(text(waiting.recv_blocking().unwrap().unwrap()), "b");

    let idle = stranger
        .reader(Start::Latest)
        .tail_for(Duration::from_millis(5));
    let mut idle = idle.blocking().unwrap();
    assert!(idle.recv_blocking().is_none());
    assert_eq!(idle.position(), Offset::new(2));

    let id = cluster.node(1).transactional_id("open");
    let producer = id
        .init_producer(Duration::from_secs(600))
        .blocking()
        .unwrap();
    id.add_partitions(producer, std::slice::from_ref(leader))
        .blocking()
        .unwrap();
    let open = Batch::builder()
        .producer(producer.id, producer.epoch, 0)
        .transactional(true);
    leader
        .append(open.record(None, Some(b"c")).build().unwrap(), Acks::All)
        .unwrap();
    let held_back = stranger.reader(Start::Earliest).tail_for(Duration::ZERO);
    assert_eq!(values(held_back), ["a", "b"]);
}

#[test]
fn of_those_who_save_a_cursor_from_one_offset_one_wins() {
    let (_cluster, handles) = four_nodes(LogConfig::default());
    for (expected, offset) in [
        (None, Offset::new(1)),
        (Some(Offset::new(1)), Offset::new(2)),
    ] {
        let saves = handles
            .iter()
            .map(|log| log.cursor("c").save_if(expected, offset));
        let wins = Vec::from_iter(saves)
            .into_iter()
            .filter_map(|it| it.blocking().unwrap().then_some(()));
        assert_eq!(wins.count(), 1);
        assert_eq!(
            handles[3].cursor("c").load().blocking().unwrap(),
            Some(offset)
        );
    }
}
