//! What the peer port does with connections that misbehave.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use strandline_engine::{Offset, PartitionName};
use strandline_replicator::sim::protocol::{Heartbeat, Incarnation, LinkId};
use strandline_replicator::sim::{
    ClusterId, Frame, Hello, Place, Versions, cluster_id_in, decode_frame,
};
use strandline_replicator::store::MetadataStore;
use strandline_replicator::{Acks, Partition, PartitionSpec};

use crate::harness::{Cluster, batch, eventually, id, ids, spec};

fn cluster_id(cluster: &Cluster) -> ClusterId {
    let sealed = cluster
        .store
        .get("strandline/cluster")
        .unwrap()
        .unwrap()
        .value;
    cluster_id_in(&sealed).unwrap()
}

/// From node 0, which no cluster here has.
fn hello(cluster: ClusterId, to: u32) -> Vec<u8> {
    hello_with(cluster, to, Versions::SUPPORTED)
}

fn hello_with(cluster: ClusterId, to: u32, versions: Versions) -> Vec<u8> {
    hello_at(cluster, to, versions, (1, 0))
}

fn hello_at(
    cluster: ClusterId,
    to: u32,
    versions: Versions,
    (shards, index): (u16, u16),
) -> Vec<u8> {
    let link = LinkId::new(1);
    encoded(&Frame::Hello(Hello {
        cluster,
        from: id(0),
        incarnation: Incarnation::new(1),
        to: id(to),
        versions,
        place: Place {
            link,
            shards,
            index,
        },
    }))
}

fn encoded(frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes);
    bytes
}

fn connect(cluster: &Cluster, node: u32, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(cluster.address(node)).unwrap();
    (socket.set_read_timeout(Some(Duration::from_secs(30)))).unwrap();
    socket.write_all(bytes).unwrap();
    socket
}

/// The connections of a link to node 1, each of which has said hello.
fn link(cluster: &Cluster, shards: u16, versions: Versions) -> Vec<TcpStream> {
    let hello = |index| hello_at(cluster_id(cluster), 1, versions, (shards, index));
    Vec::from_iter((0..2 * shards).map(|index| connect(cluster, 1, &hello(index))))
}

fn next_frame(socket: &mut TcpStream) -> Frame {
    let mut frame = vec![0; 4];
    socket.read_exact(&mut frame).unwrap();
    frame.resize(
        4 + u32::from_le_bytes(*frame.first_chunk().unwrap()) as usize,
        0,
    );
    socket.read_exact(&mut frame[4..]).unwrap();
    decode_frame(&frame.into()).unwrap()
}

/// Sends `bytes` to the node, and returns all that it says before it hangs up.
fn until_hang_up(cluster: &Cluster, node: u32, bytes: &[u8]) -> Vec<u8> {
    rest_of(connect(cluster, node, bytes))
}

fn rest_of(mut socket: TcpStream) -> Vec<u8> {
    let mut said = Vec::new();
    if let Err(error) = socket.read_to_end(&mut said) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    said
}

#[test]
fn a_bad_peer_costs_only_its_own_connection() {
    // Silence alone must not be what ends these connections.
    let cluster = Cluster::tuned(3, |builder| builder.lag_limit(Duration::from_secs(100)));
    cluster.create(spec(&[1, 2, 3]));
    let good = hello(cluster_id(&cluster), 1);
    let mut newer = good.clone();
    newer[6] += 1;
    let far_ahead = Versions { min: 98, max: 99 };

    let strangers = [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        vec![0; 64],
        encoded(&Frame::Heartbeat(Default::default())),
        newer,
        hello_with(cluster_id(&cluster), 1, far_ahead),
        hello(ClusterId(1), 1),
        hello(cluster_id(&cluster), 2),
        hello_at(cluster_id(&cluster), 1, Versions::SUPPORTED, (1, 2)),
        hello_at(cluster_id(&cluster), 1, Versions::SUPPORTED, (65, 0)),
        [good.clone(), encoded(&Frame::Stopping)].concat(),
    ];
    for bytes in strangers {
        assert_eq!(
            until_hang_up(&cluster, 1, &bytes),
            b"",
            "it answered {bytes:?}"
        );
    }
    let oversized = ((100u32 << 20) + 1).to_le_bytes();
    for after_hello in [
        &oversized[..],
        &good,
        &encoded(&Frame::Unknown),
        b"\x08\0\0\0garbage!",
    ] {
        until_hang_up(&cluster, 1, &[&good, after_hello].concat());
    }
    cluster.write(1, &["a"]);
    assert_eq!(cluster.at(1).status().unwrap().isr, ids(&[1, 2, 3]));
}

#[test]
fn an_unknown_frame_from_a_later_release_is_skipped() {
    let cluster = Cluster::new(1);
    let versions = Versions {
        max: 99,
        ..Versions::SUPPORTED
    };
    let mut sockets = link(&cluster, 1, versions);
    assert!(matches!(next_frame(&mut sockets[1]), Frame::Hello(_)));
    let heartbeat = Heartbeat {
        sent_at: Duration::from_secs(7),
        ..Heartbeat::default()
    };
    let frames = [Frame::Unknown, Frame::Heartbeat(heartbeat)];
    (sockets[1].write_all(&frames.map(|it| encoded(&it)).concat())).unwrap();
    let is_echo =
        |frame| matches!(frame, Frame::Heartbeat(it) if it.echo == Some(heartbeat.sent_at));
    while !is_echo(next_frame(&mut sockets[0])) {}
}

#[test]
fn heartbeats_come_only_where_the_node_pushes_nothing_and_a_link_ends_as_one() {
    let cluster = Cluster::tuned(1, |builder| builder.threads(2));
    let mut sockets = link(&cluster, 3, Versions::SUPPORTED);
    for (index, socket) in (0..).zip(&mut sockets) {
        assert!(matches!(next_frame(socket), Frame::Hello(it) if it.place.index == index));
        if index % 2 == 0 {
            assert!(matches!(next_frame(socket), Frame::Heartbeat(_)));
        }
    }
    sockets.remove(4);
    let rests = Vec::from_iter(sockets.into_iter().map(rest_of));
    assert!([1, 3, 4].iter().all(|&index| rests[index].is_empty()));
}

#[test]
fn one_silent_connection_ends_its_link() {
    let cluster = Cluster::tuned(1, |builder| builder.lag_limit(Duration::from_secs(1)));
    let mut sockets = link(&cluster, 2, Versions::SUPPORTED);
    next_frame(&mut sockets[0]);
    // Each of the node's heartbeats is answered, but only on the first shard.
    let (heartbeat, mut heard) = (encoded(&Frame::Heartbeat(Heartbeat::default())), [0; 1024]);
    for _ in 0..400 {
        if !matches!(sockets[0].read(&mut heard), Ok(1..)) {
            return;
        }
        _ = sockets[1].write_all(&heartbeat);
    }
    panic!("the link has outlasted ten lag limits");
}

#[test]
fn a_silent_peer_is_hung_up_on() {
    let cluster = Cluster::tuned(1, |builder| builder.lag_limit(Duration::from_secs(1)));
    assert_eq!(until_hang_up(&cluster, 1, &[]), b"");
    let half_a_link = hello(cluster_id(&cluster), 1);
    assert_eq!(until_hang_up(&cluster, 1, &half_a_link), b"");
    for socket in link(&cluster, 1, Versions::SUPPORTED) {
        assert!(!rest_of(socket).is_empty());
    }
}

/// Forwards one direction of a connection, except while frozen.
fn relay(mut from: TcpStream, mut to: TcpStream, is_frozen: Arc<AtomicBool>) {
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(read @ 1..) = from.read(&mut buffer) {
            eventually("the thaw", || {
                (!is_frozen.load(Ordering::Relaxed)).then_some(())
            });
            if to.write_all(&buffer[..read]).is_err() {
                break;
            }
        }
        drop(to.shutdown(std::net::Shutdown::Both));
    });
}

#[test]
fn a_frozen_follower_stalls_no_other_partition_and_is_dropped() {
    // Node 3 advertises a relay, which can be frozen, and says where it really listens.
    static RELAY: OnceLock<(String, std::net::SocketAddr)> = OnceLock::new();
    let relay_port = TcpListener::bind("127.0.0.1:0").unwrap();
    let behind = TcpListener::bind("127.0.0.1:0").unwrap();
    let addresses = (
        relay_port.local_addr().unwrap().to_string(),
        behind.local_addr().unwrap(),
    );
    let (_, real) = RELAY.get_or_init(|| addresses);

    let mut cluster = Cluster::tuned(2, |builder| builder.lag_limit(Duration::from_secs(4)));
    cluster.retune(|builder| {
        let (advertised, real) = RELAY.get().unwrap();
        builder
            .lag_limit(Duration::from_secs(4))
            .listen(*real)
            .advertise(advertised)
    });
    drop(behind);
    cluster.start(3);
    let is_frozen = Arc::new(AtomicBool::new(false));
    let freezer = is_frozen.clone();
    thread::spawn(move || {
        for near in relay_port.incoming().flatten() {
            let Ok(far) = TcpStream::connect(real) else {
                return;
            };
            relay(
                near.try_clone().unwrap(),
                far.try_clone().unwrap(),
                is_frozen.clone(),
            );
            relay(far, near, is_frozen.clone());
        }
    });
    cluster.create(spec(&[1, 2, 3]));
    let other = PartitionSpec::new(PartitionName::new("other", 0).unwrap(), ids(&[1, 2]));
    let other = cluster.node(1).create_partition(other).blocking().unwrap();

    freezer.store(true, Ordering::Relaxed);
    let (leader, large) = (cluster.at(1), batch(&"x".repeat(500_000)));
    let submit = |_| leader.submit(large.clone(), Acks::All).blocking().unwrap();
    let held_up: Vec<_> = (0..24).map(submit).collect();
    other.append(batch("a"), Acks::All).unwrap();
    for ticket in held_up {
        ticket.blocking().unwrap();
    }
    assert_eq!(leader.status().unwrap().isr, ids(&[1, 2]));
    eventually("readers to be sent back", || {
        cluster.at(3).read(Offset::ZERO, 1).err()
    });

    freezer.store(false, Ordering::Relaxed);
    assert_eq!(cluster.read(3, 24).len(), 24);
}

#[test]
fn nodes_with_different_numbers_of_threads_copy_every_partition() {
    let mut cluster = Cluster::new(0);
    for (node, threads) in [(1, 3), (2, 1), (3, 4)] {
        cluster.start_with(node, |builder| builder.threads(threads));
    }
    let create = |index: u32| {
        let (name, leader) = (PartitionName::new("many", index).unwrap(), 1 + index % 3);
        let replicas = ids(&[leader, 1 + leader % 3, 1 + (leader + 1) % 3]);
        let node = cluster.node(leader);
        let created = node.ensure_partition(PartitionSpec::new(name, replicas).min_isr(3));
        created.blocking().unwrap()
    };
    let partitions = Vec::from_iter((0..24).map(create));
    let sizes = [1, 3000, 100_000, 400_000].repeat(2);
    let submit = |partition: &Partition, size| {
        let submitted = partition.submit(batch(&"x".repeat(size)), Acks::All);
        submitted.blocking().unwrap()
    };
    let writes = sizes
        .iter()
        .flat_map(|&size| partitions.iter().map(move |it| (it, size)));
    for ticket in Vec::from_iter(writes.map(|(it, size)| submit(it, size))) {
        ticket.blocking().unwrap();
    }
    for (partition, node) in partitions
        .iter()
        .flat_map(|it| [1, 2, 3].map(|node| (it, node)))
    {
        let replica = cluster.node(node).partition(partition.name()).unwrap();
        let end = Offset::new(sizes.len() as u64);
        replica.wait_for_high_watermark(end).blocking().unwrap();
    }
}
