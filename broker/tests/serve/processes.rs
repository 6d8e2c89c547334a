//! One node to a process, on etcd.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use rustix::process::Signal;
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::client::Client;
use crate::configs::{SET, TOPIC, alter};
use crate::etcd_server::EtcdCluster;
use crate::harness::{Process, eventually_eq, serve};
use crate::requests::{batch, epoch_end, new_topic, produce, values, written};
use crate::scrape::METRICS;

/// A free loopback port. Linux gives it to nobody else, even while nothing listens on it, so a
/// client that remembers a dead node never reaches a stranger.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}

/// What a node keeps from one run to the next.
struct Home {
    command: Command,
    dir: TempDir,
    peers: Port,
    _clients: Port,
}

/// Nodes 1 to 3, with a topic `t` that node 1 leads.
pub struct Processes {
    pub nodes: Vec<Process>,
    homes: [Home; 3],
    _etcd: EtcdCluster,
}

impl Processes {
    pub fn start(settings: &[&str]) -> Self {
        Self::start_each(settings, [&[]; 3])
    }

    /// Each node also gets its `own` settings.
    pub fn start_each(settings: &[&str], own: [&[&str]; 3]) -> Self {
        let etcd = EtcdCluster::start(1);
        let mut homes = [1, 2, 3].map(|id: usize| {
            let dir = tempfile::tempdir().unwrap();
            let (clients, peers) = (Port::reserve(), Port::reserve());
            let mut command = serve(dir.path(), &[settings, own[id - 1]].concat());
            command.args(["--node-id", &id.to_string(), "--etcd", &etcd.endpoints()]);
            command.args(["--listen", &clients.address().to_string()]);
            command.args(["--peer-listen", &peers.address().to_string()]);
            command.args(METRICS);
            Home {
                command,
                dir,
                peers,
                _clients: clients,
            }
        });
        let commands = homes.iter_mut().map(|home| &mut home.command);
        let cluster = Self {
            nodes: commands.map(Process::start).collect(),
            homes,
            _etcd: etcd,
        };
        let replicas = [1, 2, 3].map(Into::into).to_vec();
        let partition = CreatableReplicaAssignment::default().with_broker_ids(replicas);
        let topic = new_topic("t", -1, &[]).with_assignments(vec![partition]);
        assert_eq!(cluster.connect(3).try_create(topic).error_code, 0);
        eventually_eq(|| cluster.leader_seen_by(1), Some(1));
        cluster
    }

    pub fn node(&self, node: i32) -> &Process {
        &self.nodes[node as usize - 1]
    }

    pub fn address(&self, node: i32) -> SocketAddr {
        self.node(node).addresses[0]
    }

    pub fn peer_address(&self, node: i32) -> SocketAddr {
        self.homes[node as usize - 1].peers.address()
    }

    pub fn dir(&self, node: i32) -> &Path {
        self.homes[node as usize - 1].dir.path()
    }

    pub fn connect(&self, node: i32) -> Client {
        Client::connect(self.address(node))
    }

    pub fn kill(&mut self, node: i32) {
        self.nodes[node as usize - 1].stop(Signal::KILL);
    }

    /// Starts a node that has stopped, with the same directory and ports.
    pub fn start_again(&mut self, node: i32) {
        let index = node as usize - 1;
        self.nodes[index] = Process::start(&mut self.homes[index].command);
    }

    fn leader_seen_by(&self, node: i32) -> Option<i32> {
        let partition = self.connect(node).topic("t").partitions.pop()?;
        Some(partition.leader_id.0).filter(|&leader| leader >= 0)
    }
}

/// With these, only a hand-over can move a leader or shrink an ISR within the test's patience.
pub const NO_FAILURE_DETECTION: [&str; 2] = [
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
