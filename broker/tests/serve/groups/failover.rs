use std::net::SocketAddr;
use std::sync::Arc;

use kafka_protocol::ResponseError::*;
use rustix::process::Signal;
use strandline::settings::Settings;
use strandline::{Broker, Limits, Session, serve_connection};
use strandline_engine::{Batch, Engine, PartitionName};
use strandline_replicator::store::{EtcdStore, MemoryStore, MetadataStore};
use strandline_replicator::{Acks, NodeId, Partition, Replicator};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use super::QUICK;
use super::requests::*;
use crate::client::Client;
use crate::etcd_server::EtcdCluster;
use crate::harness::{Cluster, eventually_eq};
use crate::processes::{NO_FAILURE_DETECTION, Processes};
use crate::proxy::Proxy;
use crate::topics::delete;

/// A node inside this process, so that a test can move leadership and stop it alone.
struct Node {
    address: SocketAddr,
    replicator: Replicator,
    _runtime: Runtime,
    _dir: TempDir,
}

impl Node {
    /// Its replicator and its broker can reach the store by different ways.
    fn start(id: u32, [replicators, brokers]: [Arc<dyn MetadataStore>; 2]) -> Self {
        let (settings, _) = Settings::load(None, &QUICK.map(String::from)).unwrap();
        let (dir, runtime) = (tempfile::tempdir().unwrap(), Runtime::new().unwrap());
        let socket = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = socket.local_addr().unwrap();
        let engine = Engine::builder(dir.path()).journal_bytes(1 << 20);
        let replicator = Replicator::builder(NodeId::new(id), &engine.open().unwrap().0)
            .store(replicators)
            .front_end(format!("PLAINTEXT://{address}"))
            .preferred_leader_delay(None);
        let replicator = replicator.start().unwrap();

        let (limits, listener) = (
            Limits::new(&settings),
            Arc::new(settings.listeners().for_clients().remove(0)),
        );
        let _entered = runtime.enter();
        let broker = Broker::start(replicator.clone(), brokers, Arc::new(settings));
        let shared = Arc::new((broker.unwrap(), limits));
        runtime.spawn(async move {
            while let Ok((stream, client)) = socket.accept().await {
                let (shared, never) = (shared.clone(), std::future::pending());
                let session = Session::new(listener.clone(), client.ip());
                tokio::spawn(async move {
                    serve_connection(&shared.0, &shared.1, stream, &session, never).await
                });
            }
        });
        Self {
            address,
            replicator,
            _runtime: runtime,
            _dir: dir,
        }
    }

    /// Three, with the topic `t`, and a connection to the coordinator.
    fn cluster() -> ([Self; 3], Client) {
        let store: Arc<dyn MetadataStore> = Arc::new(MemoryStore::new());
        Self::cluster_on(|_| [store.clone(), store.clone()])
    }

    /// Each replicator reaches `etcd` through a proxy of its own.
    fn cluster_behind_proxies(etcd: &EtcdCluster) -> ([Self; 3], Client, [Proxy; 3]) {
        let proxies = [(); 3].map(|()| Proxy::to(&etcd.endpoints()));
        let (nodes, coordinator) = Self::cluster_on(|id| {
            let proxy = proxies[id as usize - 1].address.to_string();
            [proxy, etcd.endpoints()].map(|address| Arc::new(EtcdStore::new(address).unwrap()) as _)
        });
        (nodes, coordinator, proxies)
    }

    fn cluster_on(stores: impl Fn(u32) -> [Arc<dyn MetadataStore>; 2]) -> ([Self; 3], Client) {
        let nodes = [1, 2, 3].map(|id| Self::start(id, stores(id)));
        eventually_eq(|| nodes[0].replicator.nodes().len(), 3);
        nodes[0].connect().create("t", 1, &[]);
        let coordinator = nodes[0].connect().coordinator();
        (nodes, coordinator)
    }

    fn connect(&self) -> Client {
        Client::connect(self.address)
    }

    fn serves(&self, client: &Client) -> bool {
        client.stream.peer_addr().unwrap() == self.address
    }

    fn offsets_partition(&self) -> Partition {
        let name = PartitionName::new("__consumer_offsets", 0).unwrap();
        self.replicator.partition(&name).unwrap()
    }
}

#[test]
fn members_and_offsets_outlive_a_killed_cluster() {
    let mut cluster = Cluster::start(3, &QUICK);
    cluster.connect(1).create("t", 1, &[]);
    let mut client = cluster.connect(1).coordinator();
    let joined = client.join_alone(&join(""));
    let member = (&*joined.member_id, joined.generation_id);
    client.commit_first(member, 0);
    (1..=20).for_each(|offset| assert_eq!(client.commit(member, offset), 0));

    cluster.process.stop(Signal::KILL);
    cluster.start_again();
    let mut client = cluster.connect(2).coordinator();
    assert_eq!((client.beat(member), client.committed()), (0, 20));
    assert_eq!(client.call(3, &sync(&joined)).assignment, member.0);
}

#[test]
fn a_deposed_coordinator_sends_everyone_to_the_next() {
    let (nodes, mut client) = Node::cluster();
    let joined = client.join_alone(&join(""));
    let member = (&*joined.member_id, joined.generation_id);
    client.commit_first(member, 1);
    let old = nodes.iter().find(|node| node.serves(&client)).unwrap();
    let new = nodes.iter().find(|node| !node.serves(&client)).unwrap();
    let (mut newcomer, partition) = (old.connect(), old.offsets_partition());
    let joining = newcomer.send(3, &join(""));
    eventually_eq(|| client.beat(member), RebalanceInProgress.code());

    let hand_to = |node: &Node| partition.move_leadership(node.replicator.id()).blocking();
    hand_to(new).unwrap();
    assert_eq!(newcomer.receive(joining).error_code, NotCoordinator.code());
    assert_eq!(client.commit(member, 9), NotCoordinator.code());
    let stale = client.call(1, &fetch_offset());
    assert_eq!(
        stale.topics[0].partitions[0].error_code,
        NotCoordinator.code()
    );

    let mut client = client.coordinator();
    assert!(new.serves(&client));
    assert_eq!((client.beat(member), client.committed()), (0, 1));
    client.commit_first(member, 2);

    // Nothing of its first term is left in the old one.
    hand_to(old).unwrap();
    let mut client = client.coordinator();
    assert!(old.serves(&client));
    assert_eq!((client.beat(member), client.committed()), (0, 2));
}

#[test]
fn a_commit_without_enough_replicas_is_refused_and_never_shown() {
    let (nodes, mut client) = Node::cluster();
    client.commit_first(NO_MEMBER, 1);
    for follower in nodes.iter().filter(|node| !node.serves(&client)) {
        follower.replicator.shutdown().unwrap();
    }
    let leader = nodes.iter().find(|node| node.serves(&client)).unwrap();
    eventually_eq(|| leader.offsets_partition().status().unwrap().isr.len(), 1);
    assert_eq!(client.commit(NO_MEMBER, 2), CoordinatorNotAvailable.code());
    assert_eq!(client.committed(), 1);
}

#[test]
fn records_of_a_later_release_stop_no_load_and_bring_back_no_older_offset() {
    let (nodes, mut client) = Node::cluster();
    client.commit_first(NO_MEMBER, 7);
    let leader = nodes.iter().position(|it| it.serves(&client)).unwrap();
    let name = PartitionName::new("__consumer_offsets", 0).unwrap();
    let log = nodes[leader].replicator.partition(&name).unwrap();
    let offset_of_g_in_t = b"\0\x01\0\x01g\0\x01t\0\0\0\0";
    let later = Batch::builder()
        .record(Some(b"\0\x63another kind"), Some(b"?"))
        .record(Some(offset_of_g_in_t), Some(b"\0\x63another version"));
    let written = log.submit(later.build().unwrap(), Acks::All).blocking();
    written.unwrap().blocking().unwrap();

    let next = &nodes[(leader + 1) % 3];
    (log.move_leadership(next.replicator.id()).blocking()).unwrap();
    let mut client = next.connect();
    eventually_eq(|| client.call(7, &fetch_offset()).error_code, 0);
    let fetched = client.call(7, &fetch_offset());
    assert_eq!(
        fetched.topics[0].partitions[0].error_code,
        CorruptMessage.code()
    );
    assert_eq!((client.commit(NO_MEMBER, 9), client.committed()), (0, 9));
}

/// These nodes have no listener, which would hang up before the coordinator could answer.
#[test]
#[ignore = "needs etcd"]
fn a_coordinator_that_is_cut_off_gives_up_its_groups() {
    let etcd = EtcdCluster::start(1);
    let (nodes, mut client, proxies) = Node::cluster_behind_proxies(&etcd);
    let joined = client.join_alone(&join(""));
    let member = (&*joined.member_id, joined.generation_id);
    client.commit_first(member, 1);
    let old = nodes.iter().position(|node| node.serves(&client)).unwrap();
    let mut newcomer = nodes[old].connect();
    let joining = newcomer.send(3, &join(""));
    eventually_eq(|| client.beat(member), RebalanceInProgress.code());

    proxies[old].set_open(false);
    assert_eq!(newcomer.receive(joining).error_code, NotCoordinator.code());
    assert_eq!(client.beat(member), NotCoordinator.code());
    assert_eq!(client.commit(member, 9), NotCoordinator.code());

    let mut next = nodes[(old + 1) % 3].connect().coordinator();
    assert!(!nodes[old].serves(&next));
    assert_eq!((next.beat(member), next.committed()), (0, 1));
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_has_not_seen_a_topics_partitions_cannot_vouch_for_their_deletion() {
    let etcd = EtcdCluster::start(1);
    let (nodes, _, proxies) = Node::cluster_behind_proxies(&etcd);
    proxies[2].set_open(false);
    // It is a replica, so the partition's state outlasts the deletion.
    nodes[0].connect().create("unseen", 1, &[]);
    let mut admin = nodes[2].connect();
    assert_eq!(delete(&mut admin, 3, "unseen", 300), RequestTimedOut.code());

    proxies[2].set_open(true);
    let deleted = delete(&mut admin, 3, "unseen", 20_000);
    assert_eq!(deleted, UnknownTopicOrPartition.code());
}

#[test]
#[ignore = "needs etcd"]
fn stable_offsets_come_only_from_a_coordinator_that_its_followers_confirm() {
    let cluster = Processes::start(
        &[
            &QUICK[..],
            &NO_FAILURE_DETECTION,
            &["offsets.commit.timeout.ms=1000"],
        ]
        .concat(),
    );
    let mut client = cluster.connect(1).coordinator();
    client.commit_first(NO_MEMBER, 1);
    let stable = fetch_offset().with_require_stable(true);
    eventually_eq(|| client.call(7, &stable).error_code, 0);
    let own = client.stream.peer_addr().unwrap();
    (cluster.nodes.iter().filter(|node| node.addresses[0] != own)).for_each(|node| node.freeze());
    assert_eq!(client.committed(), 1);
    assert_eq!(
        client.call(7, &stable).error_code,
        CoordinatorNotAvailable.code()
    );
}
