//! Three transactional workloads, while leaders, coordinators and the clients themselves are killed.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value;

use super::history::{Anomaly, anomalies};
use super::observe::NODES;
use super::program::{Program, WAIT_LIMIT, confluent, java_main, kcat};
use super::{QUICK_FAILOVER, QUICK_GROUPS};
use crate::harness::eventually_within;
use crate::processes::Processes;

const WORDS: [&str; 5] = ["ash", "elm", "fir", "oak", "yew"];
/// The records that each input gains in a round.
const BURST: usize = 400;
/// The leader of each of these is killed in turn.
const TARGETS: [&str; 3] = ["copies", "__strandline_transactions", "__consumer_offsets"];

fn streams(cluster: &Processes) -> Program {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/serve/stock/Count.java");
    java_main(source, &cluster.bootstrap())
}

/// It ends once it has copied all that there is, or at a failure that it cannot retry.
fn copier(cluster: &Processes) -> Program {
    let arguments = "--input-topic numbers --input-partition 0 --output-topic copies --consumer-group copier \
                     --transactional-id copier --transaction-size 2 --enable-random-aborts";
    let class = "org.apache.kafka.tools.TransactionalMessageCopier";
    java_main(
        class,
        &format!("--broker-list {} {arguments}", cluster.bootstrap()),
    )
}

fn transactor(cluster: &Processes) -> Program {
    let line = format!(
        "transact history transactional.id=history bootstrap.servers={}",
        cluster.bootstrap()
    );
    confluent(cluster.address(1), &line)
}

fn feed(cluster: &Processes, numbers: Range<usize>) {
    let words = numbers
        .clone()
        .map(|number| WORDS[number % WORDS.len()].to_owned());
    let numbers = numbers.map(|number| number.to_string());
    for (topic, lines) in [
        ("words", Vec::from_iter(words)),
        ("numbers", Vec::from_iter(numbers)),
    ] {
        let line = format!("-P -t {topic} -X enable.idempotence=true");
        kcat(cluster.address(1), &line).feed(&lines).succeeds();
    }
}

/// Lines of `PARTITION OFFSET VALUE`.
fn read(cluster: &Processes, topic: &str, isolation: &str) -> Vec<String> {
    let line = format!(r"-C -e -q -t {topic} -X isolation.level={isolation} -f %p\x20%o\x20%s\n");
    kcat(cluster.address(1), &line).succeeds()
}

fn values(cluster: &Processes, topic: &str) -> Vec<String> {
    let lines = read(cluster, topic, "read_committed").into_iter();
    lines
        .map(|line| line.splitn(3, ' ').nth(2).unwrap().to_owned())
        .collect()
}

/// Waits for so many committed records, and `nudge`s whoever is to write them.
#[track_caller]
fn wait_for(
    cluster: &Processes,
    topic: &str,
    count: usize,
    mut nudge: impl FnMut(),
) -> Vec<String> {
    eventually_within(WAIT_LIMIT, || {
        nudge();
        let found = values(cluster, topic);
        let len = found.len();
        (len >= count).then_some(found).ok_or((topic, len, count))
    })
}

fn leader_of(cluster: &Processes, topic: &str) -> i32 {
    eventually_within(WAIT_LIMIT, || {
        let described = cluster.ask(1, &format!("describe --json --topic {topic}"))?;
        let partition = &serde_json::from_str::<Value>(&described).unwrap()["partitions"][0];
        let leader = partition["leader"]
            .as_i64()
            .filter(|_| partition["isr"][2].is_number());
        leader.map(|id| id as i32).ok_or(described)
    })
}

#[test]
#[ignore = "needs etcd, Kafka's tools, kcat and confluent-kafka"]
fn nothing_is_lost_or_repeated_through_kills() {
    let mut cluster = Processes::start(&[QUICK_FAILOVER, QUICK_GROUPS].concat());
    for (topic, partitions) in [
        ("words", 3),
        ("counts", 3),
        ("numbers", 1),
        ("copies", 1),
        ("history", 3),
    ] {
        cluster.connect(3).create(topic, partitions, &[]);
        cluster.leaders_once_in_sync(topic, &NODES);
    }
    let rounds = std::env::var("STRANDLINE_KILLS").map_or(TARGETS.len(), |it| it.parse().unwrap());
    let mut histories = Vec::new();
    for (round, target) in TARGETS.iter().cycle().take(rounds).enumerate() {
        let (_streams, mut copying, transacting) =
            (streams(&cluster), copier(&cluster), transactor(&cluster));
        let mut keep_copying = |cluster: &Processes| {
            if copying.has_ended() {
                copying = copier(cluster);
            }
        };
        // Once each is at work, a node dies under it.
        let fed = round * 2 * BURST;
        feed(&cluster, fed..fed + BURST);
        wait_for(&cluster, "counts", fed + 1, || {});
        feed(&cluster, fed + BURST..fed + 2 * BURST);
        wait_for(&cluster, "copies", fed + 1, || keep_copying(&cluster));
        let victim = leader_of(&cluster, target);
        cluster.kill(victim);
        let before = transacting.lines().len();
        transacting.wait_for_lines(before + 50);
        cluster.start_again(victim);
        wait_for(&cluster, "copies", fed + BURST, || keep_copying(&cluster));
        histories.push(transacting.kill());
    }

    let total = rounds * 2 * BURST;
    let (_streams, mut copying) = (streams(&cluster), copier(&cluster));
    let copies = wait_for(&cluster, "copies", total, || {
        if copying.has_ended() {
            copying = copier(&cluster);
        }
    });
    assert_eq!(
        copies,
        Vec::from_iter((0..total).map(|number| number.to_string()))
    );

    let mut counts = BTreeMap::<_, Vec<usize>>::new();
    for line in wait_for(&cluster, "counts", total, || {}) {
        let (word, count) = line.split_once(' ').unwrap();
        counts
            .entry(word.to_owned())
            .or_default()
            .push(count.parse().unwrap());
    }
    let each = Vec::from_iter(1..=total / WORDS.len());
    assert_eq!(
        counts,
        WORDS.map(|word| (word.to_owned(), each.clone())).into()
    );

    // A new producer ends the transaction that the last one left open.
    confluent(
        cluster.address(1),
        "produce history transactional.id=history",
    )
    .succeeds();
    let found = |isolation| {
        let log = read(&cluster, "history", isolation).into_iter();
        anomalies(
            &histories,
            &Vec::from_iter(log.map(|line| format!("read {line}"))),
        )
    };
    eventually_within(WAIT_LIMIT, || {
        Some(found("read_committed"))
            .filter(|it| !it.is_empty())
            .map_or(Ok(()), Err)
    });
    // A broker that ignored the isolation level would give this history.
    assert!(found("read_uncommitted").contains(&Anomaly::AbortedRead));
}
