//! The calls that work on any node: sends, readers, transactions, cursors and state machines.

use std::error::Error;
use std::thread;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use strandline_replicator::*;

use crate::harness::{eventually, id, ids, name, spec};

/// Node 1 leads nodes 2 and 3, and node 4 is no replica. Returns each node's handle, from index 0.
fn four_nodes(config: LogConfig) -> (LocalCluster, Vec<Partition>) {
    let cluster = LocalCluster::temporary(4).unwrap();
    let open = |node: &Replicator| {
        node.ensure_partition(spec(&[1, 2, 3]).config(config))
            .blocking()
    };
    let handles: Vec<_> = cluster.nodes().map(|node| open(node).unwrap()).collect();
    let is_ready = |status: &Status| status.leader == Some(id(1)) && status.isr.len() == 3;
    handles[0].wait_until(is_ready).blocking().unwrap();
    (cluster, handles)
}

fn one_node(config: LogConfig) -> (LocalCluster, Partition) {
    let cluster = LocalCluster::in_memory(1).unwrap();
    let partition = cluster
        .node(1)
        .create_partition(spec(&[1]).config(config))
        .blocking()
        .unwrap();
    (cluster, partition)
}

fn text(record: Record) -> String {
    String::from_utf8(record.value().unwrap().to_vec()).unwrap()
}

#[track_caller]
fn values(reader: ReaderBuilder) -> Vec<String> {
    reader
        .blocking()
        .unwrap()
        .into_iter()
        .map(|record| text(record.unwrap()))
        .collect()
}

fn numbers(range: impl Iterator<Item = u64>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

fn send_all(partition: &Partition, values: &[String]) {
    let tickets = Vec::from_iter(values.iter().map(|value| partition.send(value)));
    tickets
        .into_iter()
        .for_each(|ticket| _ = ticket.blocking().unwrap());
}

#[test]
fn sends_from_any_node_go_through_a_crash_once_and_in_order_and_so_does_a_tail() {
    let (mut cluster, at) = four_nodes(LogConfig::default());
    let tails = [1, 3].map(|node| {
        at[node]
            .reader(Start::Latest)
            .tail()
            .limit(6000)
            .blocking()
            .unwrap()
    });
    thread::scope(|scope| {
        for node in [1, 3] {
            let partition = &at[node];
            scope.spawn(move || {
                let all = Vec::from_iter((0..3000).map(|count| format!("{node} {count}")));
                all.chunks(20).for_each(|burst| send_all(partition, burst));
            });
        }
        at[0]
            .wait_for_high_watermark(Offset::new(200))
            .blocking()
            .unwrap();
        cluster.crash(1);
    });
    let stored = values(at[2].reader(Start::Earliest));
    for node in ["1 ", "3 "] {
        let own = stored.iter().filter_map(|value| value.strip_prefix(node));
        assert!(own.eq(numbers(0..3000).iter()), "{stored:?}");
    }
    for tail in tails {
        assert!(
            tail.into_iter()
                .map(|record| text(record.unwrap()))
                .eq(stored.clone())
        );
    }
}

#[test]
fn small_records_share_batches_and_keep_their_keys_headers_and_dates() {
    let (_cluster, log) = one_node(LogConfig::default());
    send_all(&log, &vec!["sixteen bytes :)".to_owned(); 5000]);
    assert!(log.read(Offset::ZERO, 1 << 20).unwrap().bytes().len() < 5000 * 40);

    let headers = [("why", Some(&b"stale"[..]))];
    let tombstone = log.send(
        NewRecord::new(Some(b"k"), None)
            .headers(&headers)
            .timestamp(7),
    );
    log.send(("key", "value")).blocking().unwrap();
    let mut reader = log
        .reader(tombstone.blocking().unwrap())
        .blocking()
        .unwrap();
    let [first, second] = [(); 2].map(|()| reader.recv_blocking().unwrap().unwrap());
    assert_eq!((first.value(), first.timestamp()), (None, Some(7)));
    assert!(first.headers().eq([("why".into(), Some("stale".into()))]));
    assert_eq!(second.key().unwrap(), "key");
    assert!(second.timestamp() > Some(1_700_000_000_000));
}

#[test]
fn senders_that_never_take_their_answers_hold_up_nobody() {
    let (_cluster, at) = four_nodes(LogConfig::default());
    let mut neglected = Vec::new();
    for round in 0..40 {
        for _ in 0..8 {
            let mut ticket = at[0].send("neglected");
            if ticket.try_take().is_none() {
                neglected.push(ticket);
            }
        }
        let offset = at[0].send("awaited").blocking().unwrap();
        assert_eq!(offset, Offset::new(9 * round + 8));
    }
    assert!(!neglected.is_empty());
    for ticket in neglected {
        assert_ne!(ticket.blocking().unwrap().get() % 9, 8);
    }
}

#[test]
fn a_record_that_the_log_refuses_fails_alone_on_any_node() {
    let (_cluster, at) = four_nodes(
        LogConfig::default()
            .cleanup(Cleanup::Compact)
            .max_batch_bytes(1000)
            .timestamp_before_max(Some(Duration::from_secs(3600))),
    );
    for partition in [&at[0], &at[3]] {
        let tickets = [
            partition.send(("a", "1")),
            partition.send(("b", "2")),
            partition.send("no key"),
            partition.send(("c", [0; 1000])),
            partition.send(("d", "3")),
            partition.send(NewRecord::new(Some(b"e"), None).timestamp(1)),
        ];
        let failures = tickets.map(|ticket| ticket.blocking().err());
        assert!(
            failures
                .iter()
                .flatten()
                .all(|it| it.is_permanent() && !it.may_be_present())
        );
        let (invalid, large) = (
            Some(ErrorKind::InvalidRecord),
            Some(ErrorKind::BatchTooLarge),
        );
        assert_eq!(
            failures.map(|it| Some(it?.kind())),
            [
                None,
                None,
                invalid,
                large,
                None,
                Some(ErrorKind::InvalidTimestamp)
            ]
        );
    }
    assert_eq!(
        values(at[1].reader(Start::Earliest)),
        ["1", "2", "3", "1", "2", "3"]
    );
}

#[test]
fn of_rival_conditional_appends_one_wins_and_the_rest_learn_the_end() {
    let (_cluster, at) = four_nodes(LogConfig::default());
    let tickets = Vec::from_iter(at.iter().map(|it| it.append_at(Offset::ZERO, ["a", "b"])));
    let (won, lost): (Vec<_>, Vec<_>) = tickets
        .into_iter()
        .map(Ticket::blocking)
        .partition(Result::is_ok);
    assert_eq!(
        (won.len(), won[0].clone().unwrap()),
        (1, Offset::ZERO..Offset::new(2))
    );
    for refusal in lost.into_iter().map(Result::unwrap_err) {
        assert_eq!(
            refusal.to_string(),
            "the log ends at offset 2, and not at 0"
        );
        assert!(matches!(refusal.cause(), Cause::UnexpectedEnd { end, .. } if end.get() == 2));
    }
    let empty = at[3]
        .append_at(Offset::new(2), [""; 0])
        .blocking()
        .unwrap_err();
    assert!(empty.is_permanent() && !empty.may_be_present(), "{empty}");
    assert_eq!(
        at[3].offsets().blocking().unwrap(),
        Offset::ZERO..Offset::new(2)
    );
}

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

/// Adds up its commands. It cannot apply a record that is no number.
#[derive(Default)]
struct Sum {
    total: u64,
    due: Option<Duration>,
}

impl StateMachine for Sum {
    fn apply(&mut self, record: &Record) -> Result<(), Box<dyn Error>> {
        self.total += text(record.clone()).trim().parse::<u64>()?;
        Ok(())
    }

    fn handle(&self, command: &[u8], context: &mut Context) -> Vec<u8> {
        if !command.is_empty() {
            context.append(command);
        }
        self.total.to_string().into()
    }

    fn next_timeout(&self) -> Option<Duration> {
        self.due
    }

    fn handle_timeout(&mut self, context: &mut Context) {
        self.due = None;
        context.append("1000");
    }
}

#[test]
fn a_state_machine_follows_its_leader_and_applies_only_what_the_log_takes() {
    let (mut cluster, at) = four_nodes(LogConfig::default().max_batch_bytes(1000));
    let sums = Vec::from_iter(
        at.iter()
            .map(|log| log.state_machine(Sum::default).unwrap()),
    );
    assert!(at[0].state_machine(Sum::default).is_err());
    assert_eq!(sums[3].call("1").blocking().unwrap(), "0");
    let refusal = sums[1].call(format!("{:2000}", 9)).blocking().unwrap_err();
    assert_eq!(
        (refusal.kind(), refusal.may_be_present()),
        (ErrorKind::BatchTooLarge, false)
    );
    at[2].send("20").blocking().unwrap();
    assert_eq!(sums[0].call("300").blocking().unwrap(), "21");

    let schedule = |sum: &mut Sum, context: &mut Context| {
        sum.due = Some(context.now() + Duration::from_millis(5))
    };
    assert_eq!(
        sums[1].run(schedule).blocking().unwrap_err().kind(),
        ErrorKind::NotLeader
    );
    sums[0].run(schedule).blocking().unwrap();
    at[0]
        .wait_for_high_watermark(Offset::new(4))
        .blocking()
        .unwrap();
    cluster.crash(1);
    assert_eq!(sums[3].call_idempotent("").blocking().unwrap(), "1321");
    assert!(sums[0].call("1").blocking().unwrap_err().is_permanent());

    at[3].send("one").blocking().unwrap();
    let failure = sums[3]
        .call_idempotent("")
        .blocking()
        .unwrap_err()
        .to_string();
    assert!(
        failure.contains("cannot apply the record at offset 4: invalid digit"),
        "{failure}"
    );
    // A machine that has failed lets go of the node's thread once it is dropped.
    drop(sums);
    for (log, offset) in at[1..].iter().zip(5..) {
        assert_eq!(log.send("more").blocking().unwrap().get(), offset);
    }
}

#[test]
fn a_state_machine_that_panics_stops_its_node_and_leaves_no_caller_waiting() {
    let (cluster, log) = one_node(LogConfig::default());
    let sum = log.state_machine(Sum::default).unwrap();
    let failure: Result<(), _> = sum
        .run(|_, _| panic!("on purpose"))
        .timeout(Duration::MAX)
        .blocking();
    assert!(failure.unwrap_err().may_be_present());
    eventually("the stop", || cluster.node(1).health().err());
    assert!(log.send("late").blocking().unwrap_err().is_permanent());
}

#[test]
fn a_request_says_whether_its_service_may_have_seen_it() {
    let (mut cluster, _) = four_nodes(LogConfig::default());
    let (node, large) = (cluster.node(2).clone(), vec![7; 3 << 20]);
    let failure = |to, service| node.request(id(to), service, "?").blocking().unwrap_err();
    let mut service = cluster.node(1).serve("till").unwrap();
    assert!(cluster.node(1).serve("till").is_err());
    assert!(matches!(
        failure(1, "other"),
        strandline_replicator::Error::Rejected(Cause::NotServed(_))
    ));
    assert!(matches!(
        failure(9, "till"),
        strandline_replicator::Error::Rejected(Cause::Unreachable(_))
    ));
    assert!(failure(1, "").is_permanent());

    let [echoed, dropped, lost] =
        [large.clone(), Vec::new(), vec![1]].map(|body| node.request(id(1), "till", body));
    let [first, second, _held] = [(); 3].map(|()| service.recv_blocking().unwrap());
    assert_eq!(first.sender(), id(2));
    let body = first.body().clone();
    first.reply(body);
    drop(second);
    assert!(echoed.blocking().unwrap() == large);
    assert!(dropped.blocking().unwrap_err().may_be_present());
    cluster.crash(1);
    assert!(matches!(
        lost.blocking(),
        Err(strandline_replicator::Error::Unconfirmed(Cause::NoReply(_)))
    ));
    assert!(service.recv_blocking().is_none());

    let _slow = node.serve("slow").unwrap();
    let ask = |_| {
        node.request(id(2), "slow", Bytes::from_static(&[0; 1 << 20]))
            .try_take()
    };
    let refused = (0..70).filter_map(ask).map(|it| it.unwrap_err().kind());
    assert_eq!(Vec::from_iter(refused), [ErrorKind::Busy; 6]);
}

#[test]
fn a_partition_is_created_with_all_its_replicas_while_a_minority_is_down() {
    let mut cluster = LocalCluster::in_memory(3).unwrap();
    eventually("node 3 to be known", || {
        (cluster.node(1).nodes().len() == 3).then_some(())
    });
    cluster.stop(3).unwrap();
    eventually("node 3 to be gone", || {
        (cluster.node(1).nodes().len() == 2).then_some(())
    });
    let orders = cluster
        .node(1)
        .open_partition("orders", 3)
        .blocking()
        .unwrap();
    orders.send("tea").blocking().unwrap();
    cluster.restart(3).unwrap();
    orders
        .wait_until(|it| it.isr.len() == 3)
        .blocking()
        .unwrap();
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

#[test]
fn a_call_on_a_stopped_node_is_certain_to_have_no_effect() {
    let (mut cluster, log) = one_node(LogConfig::default());
    let node = cluster.node(1).clone();
    cluster.crash(1);
    for error in [
        log.send("a").blocking().unwrap_err(),
        log.append_at(Offset::ZERO, ["a"]).blocking().unwrap_err(),
        log.cursor("c").save(Offset::ZERO).blocking().unwrap_err(),
        node.append_atomically([(&log, "a")])
            .blocking()
            .unwrap_err(),
        node.open_partition("new", 1).blocking().unwrap_err(),
    ] {
        assert!(
            matches!(error, strandline_replicator::Error::Rejected(Cause::Closed)),
            "{error}"
        );
    }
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
