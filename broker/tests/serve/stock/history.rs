//! Looks in a history of transactions for the anomalies that Jepsen's Kafka workload looks for.
//!
//! A line is `write TRANSACTION VALUE`, `commit TRANSACTION` or `abort TRANSACTION` before the request,
//! `committed TRANSACTION` after it, or `read PARTITION OFFSET VALUE` at read_committed.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Anomaly {
    Lost,
    Duplicate,
    AbortedRead,
    UncommittedRead,
    TwoValuesAtOneOffset,
    Skip,
    StepBack,
    HalfVisible,
    NeverWritten,
}

/// Each of `clients` has the lines of one process, in order. `log` is a whole read, made after them.
pub fn anomalies(clients: &[Vec<String>], log: &[String]) -> BTreeSet<Anomaly> {
    let mut found = BTreeSet::new();
    let mut note = |is_so: bool, anomaly| found.extend(is_so.then_some(anomaly));
    let (mut writes, mut asked, mut committed) =
        (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    let mut readers = Vec::new();
    for lines in clients.iter().map(Vec::as_slice).chain([log]) {
        let (mut reads, mut open) = (Vec::new(), BTreeSet::new());
        for line in lines {
            match Vec::from_iter(line.split(' '))[..] {
                ["write", transaction, value] => {
                    writes.insert(value, transaction);
                    open.insert(value);
                }
                ["commit", transaction] => {
                    asked.insert(transaction);
                    open.clear();
                }
                ["committed", transaction] => _ = committed.insert(transaction),
                ["abort", _] => open.clear(),
                ["read", partition, offset, value] => {
                    note(open.contains(value), Anomaly::UncommittedRead);
                    reads.push(((partition, offset.parse::<u64>().unwrap()), value));
                }
                _ => panic!("{line:?} is no event"),
            }
        }
        readers.push(reads);
    }

    let (mut values, mut places) = (BTreeMap::new(), BTreeMap::new());
    for &(place, value) in readers.iter().flatten() {
        note(
            *values.entry(place).or_insert(value) != value,
            Anomaly::TwoValuesAtOneOffset,
        );
        note(
            *places.entry(value).or_insert(place) != place,
            Anomaly::Duplicate,
        );
        note(!writes.contains_key(value), Anomaly::NeverWritten);
        note(
            writes.get(value).is_some_and(|it| !asked.contains(it)),
            Anomaly::AbortedRead,
        );
    }
    for reads in &readers {
        let mut next = BTreeMap::new();
        for &((partition, offset), _) in reads {
            let expected = next.insert(partition, offset + 1).unwrap_or(0);
            note(offset < expected, Anomaly::StepBack);
            let mut passed = values.range((partition, expected.min(offset))..(partition, offset));
            note(passed.next().is_some(), Anomaly::Skip);
        }
    }
    let kept = BTreeSet::from_iter(readers.last().unwrap().iter().map(|&(_, value)| value));
    let visible = BTreeSet::from_iter(kept.iter().filter_map(|value| writes.get(value)));
    for (value, transaction) in writes.iter().filter(|(value, _)| !kept.contains(*value)) {
        note(
            committed.contains(transaction) || places.contains_key(value),
            Anomaly::Lost,
        );
        note(visible.contains(transaction), Anomaly::HalfVisible);
    }
    found
}

#[test]
fn each_planted_anomaly_is_found() {
    use Anomaly::*;
    let client =
        "write t a,write t b,commit t,committed t,read 0 0 a,write u c,abort u,write v d,commit v";
    let log = "read 0 0 a,read 1 0 b,read 0 4 d";
    let check = |client: &str, log: &str| {
        let lines = |text: &str| Vec::from_iter(text.split(',').map(str::to_owned));
        Vec::from_iter(anomalies(&[lines(client)], &lines(log)))
    };
    assert_eq!(check(client, log), []);
    // Nobody knows whether v committed.
    assert_eq!(check(client, "read 0 0 a,read 1 0 b"), []);

    let with = |events: &str| format!("{log},{events}");
    assert_eq!(check(client, "read 0 0 a"), [Lost, HalfVisible]);
    assert_eq!(check(client, &with("read 0 9 a")), [Duplicate]);
    assert_eq!(check(client, &with("read 1 2 c")), [AbortedRead]);
    assert_eq!(check(client, &with("read 0 4 d")), [StepBack]);
    assert_eq!(check(client, &with("read 1 7 z")), [NeverWritten]);
    assert_eq!(
        check(&client.replace("read 0 0 a", "read 0 4 d"), log),
        [Skip]
    );
    assert_eq!(
        check(&client.replace("commit v", "read 0 4 d,commit v"), log),
        [UncommittedRead]
    );
    let forked = format!("{client},read 1 0 d");
    assert_eq!(
        check(&forked, "read 0 0 a,read 1 0 b"),
        [Lost, TwoValuesAtOneOffset]
    );
}
