//! Reading from a follower (KIP-392).

use std::net::SocketAddr;

use rustix::process::Signal;
use serde_json::Value;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use super::QUICK_GROUPS;
use super::observe::{NODES, values_on_disk};
use super::program::{Program, confluent, java, kafka_python, kcat};
use crate::configs::{SET, TOPIC, alter};
use crate::harness::eventually_eq;
use crate::processes::{Port, Processes};
use crate::requests::{batch, produce, written};

/// Passes connections on, until it is dropped.
fn link(from: &Port, to: SocketAddr) -> Runtime {
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind(from.address())).unwrap();
    runtime.spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            tokio::spawn(async move {
                copy_bidirectional(&mut near, &mut TcpStream::connect(to).await?).await
            });
        }
    });
    runtime
}

/// One consumer of each kind, all in rack c.
struct Readers {
    /// Prints the node that each record came from.
    kcat: Program,
    /// Logs its statistics.
    confluent: Program,
    /// These do not say who served them, but must keep reading.
    others: [Program; 2],
    expected: Vec<&'static str>,
}

impl Readers {
    fn start(node: SocketAddr) -> Self {
        // A follower's last stable offset must not be what holds them back.
        let [rack, isolation] = ["client.rack=c", "isolation.level=read_uncommitted"];
        let consume = "consume t all group.id=g statistics.interval.ms=100";
        let console = "console-consumer --topic t --from-beginning --command-property";
        Self {
            kcat: kcat(node, &format!("-C -t t -u -J -X {rack} -X {isolation}")),
            confluent: confluent(node, &format!("{consume} {rack} {isolation}")),
            others: [
                java(node, &format!("{console} {rack}")),
                kafka_python(node, &format!("consume t all {rack}")),
            ],
            expected: Vec::new(),
        }
    }

    fn statistics(&self) -> Value {
        let log = self.confluent.log();
        let latest = log.iter().rev().find_map(|line| line.parse().ok());
        latest.unwrap_or_default()
    }

    /// The node that confluent-kafka fetches from.
    fn source(&self) -> Option<i64> {
        self.statistics()["topics"]["t"]["partitions"]["0"]["broker"].as_i64()
    }

    fn fetches_sent_to(&self, node: i64) -> u64 {
        let statistics = self.statistics();
        let mut brokers = statistics["brokers"].as_object().unwrap().values();
        let broker = brokers.find(|it| it["nodeid"] == node && it["source"] != "logical");
        broker.unwrap()["req"]["Fetch"].as_u64().unwrap()
    }

    #[track_caller]
    fn expect(&mut self, value: &'static str, node: i64) {
        self.expected.push(value);
        let count = self.expected.len();
        let record: Value = self.kcat.wait_for_lines(count)[count - 1].parse().unwrap();
        assert_eq!(record["payload"], value);
        assert_eq!(record["broker"], node, "{record}");
        for reader in self.others.iter().chain([&self.confluent]) {
            assert_eq!(reader.wait_for_lines(count), self.expected);
        }
        eventually_eq(|| self.source(), Some(node));
    }
}

#[test]
#[ignore = "needs etcd, kcat and confluent-kafka"]
fn a_consumer_reads_from_its_racks_follower_while_that_is_in_sync() {
    let port = Port::reserve();
    let behind_link = format!("advertised.peer.address={}", port.address());
    // Node 1 leads throughout.
    let timing = [
        "broker.session.timeout.ms=600000",
        "replica.lag.time.max.ms=5000",
    ];
    let cluster = Processes::start_each(
        &[timing, QUICK_GROUPS].concat(),
        [
            &["broker.rack=a"],
            &["broker.rack=b"],
            &["broker.rack=c", &behind_link],
        ],
    );
    let link = link(&port, cluster.peer_address(3));
    let mut leader = cluster.connect(1);
    leader.append("t", "first");
    cluster.leaders_once_in_sync("t", &NODES);
    let mut readers = Readers::start(cluster.address(1));
    readers.expect("first", 3);

    // Nothing can commit without node 2 now, however long it is away.
    let min_isr = |count| [(SET, "min.insync.replicas", count)];
    assert_eq!(alter(&mut leader, TOPIC, &min_isr("3")), 0);
    cluster.node(2).freeze();
    let reply = leader.call(8, &produce("t", 0, 1, batch("uncommitted")));
    assert_eq!(written(reply).error_code, 0);
    eventually_eq(|| values_on_disk(cluster.dir(3), "t-0").len(), 2);
    let fetches = readers.fetches_sent_to(3);
    eventually_eq(|| readers.fetches_sent_to(3) > fetches + 3, true);
    for reader in readers
        .others
        .iter()
        .chain([&readers.kcat, &readers.confluent])
    {
        assert_eq!(reader.lines().len(), 1);
    }
    cluster.node(2).signal(Signal::CONT);
    readers.expect("uncommitted", 3);

    // Node 3 still answers its clients, so only what it tells them can move them.
    assert_eq!(alter(&mut leader, TOPIC, &min_isr("2")), 0);
    drop(link);
    leader.append("t", "without node 3");
    cluster.leaders_once_in_sync("t", &[1, 2]);
    readers.expect("without node 3", 1);
}
