//! Three nodes and etcd, each on its own host and with default timeouts.

use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use rustix::process::Signal;

use super::network::{ETCD, Network, ip};
use super::volume::Volume;
use crate::client::Client;
use crate::etcd_server::EtcdCluster;
use crate::harness::{Process, eventually, eventually_eq, serve};
use crate::requests::{batch, metadata, new_topic, produce, values, written};

pub const NODES: [i32; 3] = [1, 2, 3];
/// Kafka's `NETWORK_EXCEPTION`.
const HUNG_UP: i16 = 13;

/// These tests assert times, so they run one by one.
static TURN: Mutex<()> = Mutex::new(());

/// It starts with a topic `t` that node 1 leads, and whose one record is "first".
pub struct Site {
    nodes: Vec<Process>,
    etcd: EtcdCluster,
    volumes: [Volume; 3],
    pub network: Network,
    _turn: MutexGuard<'static, ()>,
}

impl Site {
    pub fn start() -> Self {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let network = Network::new();
        let mut site = Self {
            nodes: Vec::new(),
            etcd: network.on(ETCD, || EtcdCluster::start_on(ip(ETCD).into())),
            volumes: NODES.map(|_| Volume::new()),
            network,
            _turn,
        };
        site.nodes = NODES.map(|node| site.start_node(node)).into();
        let replicas = NODES.map(Into::into).to_vec();
        let partition = CreatableReplicaAssignment::default().with_broker_ids(replicas);
        let topic = new_topic("t", -1, &[]).with_assignments(vec![partition]);
        assert_eq!(site.connect(3).try_create(topic).error_code, 0);
        site.wait_until_in_sync();
        assert_eq!(site.connect(1).append("t", "first"), 0);
        site
    }

    fn start_node(&self, node: i32) -> Process {
        let mut command = serve(&self.volume(node).data_dir(), &[] as &[&str]);
        command.args(["--node-id", &node.to_string(), "--allow-plaintext"]);
        command.args(["--etcd", &self.etcd.endpoints()]);
        for (flag, port) in [
            ("--listen", 9092),
            ("--peer-listen", 9192),
            ("--metrics-listen", 9292),
        ] {
            command.args([flag, &format!("{}:{port}", ip(node))]);
        }
        self.network.on(node, || Process::start(&mut command))
    }

    pub fn restart_all(&mut self) {
        for process in &mut self.nodes {
            process.stop(Signal::KILL);
        }
        self.nodes = NODES.map(|node| self.start_node(node)).into();
    }

    pub fn node(&self, node: i32) -> &Process {
        &self.nodes[node as usize - 1]
    }

    pub fn volume(&self, node: i32) -> &Volume {
        &self.volumes[node as usize - 1]
    }

    pub fn address(&self, node: i32) -> SocketAddr {
        self.node(node).addresses[0]
    }

    pub fn connect(&self, node: i32) -> Client {
        Client::connect(self.address(node))
    }

    fn partition_seen_by(&self, node: i32) -> Option<MetadataResponsePartition> {
        let mut reply = self
            .connect(node)
            .call_unless_closed(9, &metadata("t", false))?;
        reply.topics.remove(0).partitions.pop()
    }

    /// The leader of `t` and its epoch.
    pub fn leader_seen_by(&self, node: i32) -> Option<(i32, i32)> {
        let partition = self.partition_seen_by(node)?;
        let leader = partition.leader_id.0;
        (leader >= 0).then_some((leader, partition.leader_epoch))
    }

    pub fn wait_until_in_sync(&self) {
        for node in NODES {
            let in_sync = || {
                let partition = self.partition_seen_by(node)?;
                (partition.leader_id.0 >= 0).then_some(partition.isr_nodes.len())
            };
            eventually_eq(in_sync, Some(NODES.len()));
        }
    }

    /// One try with `acks=all`. An error has Kafka's code.
    pub fn write(&self, node: i32, value: &str, timeout: Duration) -> Result<i64, i16> {
        let request = produce("t", 0, -1, batch(value)).with_timeout_ms(timeout.as_millis() as i32);
        let reply = written(
            self.connect(node)
                .call_unless_closed(8, &request)
                .ok_or(HUNG_UP)?,
        );
        match reply.error_code {
            0 => Ok(reply.base_offset),
            code => Err(code),
        }
    }

    /// Waits until a successor of node 1 commits `value`, and returns that node.
    #[track_caller]
    pub fn commit_on_successor(&self, value: &str) -> i32 {
        eventually(|| match self.leader_seen_by(2) {
            Some((leader @ (2 | 3), _)) => {
                let written = self.write(leader, value, Duration::from_secs(1));
                written
                    .map(|_| leader)
                    .map_err(|code| format!("error {code}"))
            }
            other => Err(format!("the leader is {other:?}")),
        })
    }

    #[track_caller]
    pub fn assert_holds(&self, leader: i32, offset: i64, value: &str) {
        let found = values(&self.connect(leader).read("t", offset));
        assert!(
            found.first().is_some_and(|it| it == value),
            "offset {offset} is lost"
        );
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // Not even SIGKILL ends a process that waits for a frozen disk.
        self.volumes.iter().for_each(Volume::thaw);
    }
}
