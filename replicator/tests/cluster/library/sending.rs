//! `send` and conditional appends.

use super::*;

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
