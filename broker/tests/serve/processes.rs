//! One node to a process, on etcd.

use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::client::Client;
use crate::configs::{SET, TOPIC, alter};
use crate::etcd_server::EtcdCluster;
use crate::harness::{Process, eventually_eq, serve};
use crate::requests::{batch, epoch_end, new_topic, produce, values, written};

/// Nodes 1 to 3, with a topic `t` that node 1 leads.
pub struct Processes {
    pub nodes: Vec<Process>,
    _dirs: [TempDir; 3],
    _etcd: EtcdCluster,
}

impl Processes {
    pub fn start(settings: &[&str]) -> Self {
        let etcd = EtcdCluster::start(1);
        let dirs = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let nodes = (1..).zip(&dirs).map(|(id, dir): (i32, _)| {
            let mut command = serve(dir.path(), settings);
            command.args(["--node-id", &id.to_string(), "--etcd", &etcd.endpoints()]);
            command.args(["--listen", "127.0.0.1:0", "--peer-listen", "127.0.0.1:0"]);
            Process::start(&mut command)
        });
        let cluster = Self {
            nodes: nodes.collect(),
            _dirs: dirs,
            _etcd: etcd,
        };
        let replicas = [1, 2, 3].map(Into::into).to_vec();
        let partition = CreatableReplicaAssignment::default().with_broker_ids(replicas);
        let topic = new_topic("t", -1, &[]).with_assignments(vec![partition]);
        assert_eq!(cluster.connect(3).try_create(topic).error_code, 0);
        eventually_eq(|| cluster.leader_seen_by(1), Some(1));
        cluster
    }

    pub fn connect(&self, node: i32) -> Client {
        Client::connect(self.nodes[node as usize - 1].addresses[0])
    }

    fn leader_seen_by(&self, node: i32) -> Option<i32> {
        let partition = self.connect(node).topic("t").partitions.pop()?;
        Some(partition.leader_id.0).filter(|&leader| leader >= 0)
    }
}

/// With these, only a hand-over can move a leader or shrink an ISR within the test's patience.
const NO_FAILURE_DETECTION: [&str; 2] = [
    "broker.session.timeout.ms=600000",
    "replica.lag.time.max.ms=600000",
];

#[test]
#[ignore = "needs etcd"]
fn sigterm_hands_over_both_partitions_and_the_controllers_work() {
    let mut cluster = Processes::start(&NO_FAILURE_DETECTION);
    cluster.connect(1).append("t", "before");
    assert!(cluster.nodes[0].stop(Signal::TERM).success());

    eventually_eq(|| cluster.leader_seen_by(2).is_some_and(|id| id > 1), true);
    let leader = cluster.leader_seen_by(2).unwrap();
    let mut client = cluster.connect(leader);
    eventually_eq(|| client.write("t", batch("after")).error_code, 0);
    assert_eq!(values(&client.read("t", 0))[0], "before");
    eventually_eq(|| client.topic("t").partitions[0].offline_replicas.len(), 1);

    client.create("later", 1, &[]);
    eventually_eq(|| client.topic("later").partitions[0].isr_nodes.len(), 2);

    assert_eq!(
        alter(&mut client, TOPIC, &[(SET, "min.insync.replicas", "3")]),
        0
    );
    eventually_eq(|| client.write("t", batch("unsafe")).error_code, 19);
}

#[test]
#[ignore = "needs etcd"]
fn pipelined_writes_enter_the_log_while_the_first_awaits_its_commit() {
    let cluster = Processes::start(&NO_FAILURE_DETECTION);
    let (mut producer, mut observer) = (cluster.connect(1), cluster.connect(1));
    producer.append("t", "committed");
    cluster.nodes[2].freeze();
    let request = produce("t", 0, -1, batch("waiting"));
    let sent = [(); 5].map(|()| producer.send(8, &request));
    eventually_eq(
        || observer.call(3, &epoch_end("t", 0, 0)).topics[0].partitions[0].end_offset,
        6,
    );
    assert_eq!(values(&observer.read("t", 0)), ["committed"]);
    let hasty = written(observer.call(8, &request.with_timeout_ms(1)));
    assert_eq!(hasty.error_code, 7);

    cluster.nodes[2].signal(Signal::CONT);
    let offsets = sent.map(|sent| written(producer.receive(sent)).base_offset);
    assert_eq!(offsets, [1, 2, 3, 4, 5]);
}
