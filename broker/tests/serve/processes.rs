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
    settings: Vec<String>,
    dir: TempDir,
    peers: Port,
    clients: Port,
}

impl Home {
    fn new(settings: Vec<String>) -> Self {
        Self {
            settings,
            dir: tempfile::tempdir().unwrap(),
            peers: Port::reserve(),
            clients: Port::reserve(),
        }
    }
}

/// Nodes 1 to 3, with a topic `t` that node 1 leads.
pub struct Processes {
    pub nodes: Vec<Process>,
    homes: Vec<Home>,
    pub etcd: EtcdCluster,
}

impl Processes {
    pub fn start(settings: &[&str]) -> Self {
        Self::start_each(settings, [&[]; 3])
    }

    /// Each node also gets its `own` settings.
    pub fn start_each(settings: &[&str], own: [&[&str]; 3]) -> Self {
        let homes =
            own.map(|own| Home::new(settings.iter().chain(own).map(|&it| it.into()).collect()));
        let mut cluster = Self {
            nodes: Vec::new(),
            homes: homes.into(),
            etcd: EtcdCluster::start(1),
        };
        let start = |node| Process::start(&mut cluster.command(node, &cluster.etcd.endpoints()));
        cluster.nodes = [1, 2, 3].map(start).into();
        let replicas = [1, 2, 3].map(Into::into).to_vec();
        let partition = CreatableReplicaAssignment::default().with_broker_ids(replicas);
        let topic = new_topic("t", -1, &[]).with_assignments(vec![partition]);
        assert_eq!(cluster.connect(3).try_create(topic).error_code, 0);
        eventually_eq(|| cluster.leader_seen_by(1), Some(1));
        cluster
    }

    /// Starts one with the next id, and the first one's settings.
    pub fn add_node(&mut self) {
        self.homes.push(Home::new(self.homes[0].settings.clone()));
        let mut command = self.command(self.homes.len() as i32, &self.etcd.endpoints());
        self.nodes.push(Process::start(&mut command));
    }

    /// Every node's address, with commas between.
    pub fn bootstrap(&self) -> String {
        Vec::from_iter(self.nodes.iter().map(|node| node.addresses[0].to_string())).join(",")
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
        let mut command = self.command(node, &self.etcd.endpoints());
        self.nodes[node as usize - 1] = Process::start(&mut command);
    }

    /// What starts a node that reaches its store at `etcd`.
    pub fn command(&self, node: i32, etcd: &str) -> Command {
        let home = &self.homes[node as usize - 1];
        let mut command = serve(home.dir.path(), &home.settings);
        command.args(["--node-id", &node.to_string(), "--etcd", etcd]);
        command.args(["--listen", &home.clients.address().to_string()]);
        command.args(["--peer-listen", &home.peers.address().to_string()]);
        command.args(METRICS);
        command
    }

    /// Runs an operator's command against a node. Gives its stdout, or its stderr if it fails.
    pub fn ask(&self, node: i32, arguments: &str) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_strandline"));
        command.args(arguments.split(' ')).arg("--bootstrap-server");
        let output = command
            .arg(self.address(node).to_string())
            .output()
            .unwrap();
        match output.status.success() {
            true => Ok(String::from_utf8(output.stdout).unwrap()),
            false => Err(String::from_utf8(output.stderr).unwrap()),
        }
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
