//! What the peer port does with connections that misbehave.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use strandline_engine::{Offset, PartitionName};
use strandline_replicator::sim::protocol::Incarnation;
use strandline_replicator::sim::{ClusterId, Frame, Hello, Versions, cluster_id_in};
use strandline_replicator::store::MetadataStore;
use strandline_replicator::{Acks, PartitionSpec};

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
    encoded(&Frame::Hello(Hello {
        cluster,
        from: id(0),
        incarnation: Incarnation::new(1),
        to: id(to),
        versions,
    }))
}

fn encoded(frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes);
    bytes
}

/// Sends `bytes` to the node, and returns all that it says before it hangs up.
fn until_hang_up(cluster: &Cluster, node: u32, bytes: &[u8]) -> Vec<u8> {
    let mut socket = TcpStream::connect(cluster.address(node)).unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    socket.write_all(bytes).unwrap();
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
    let hello = hello_with(cluster_id(&cluster), 1, versions);
    let mut socket = TcpStream::connect(cluster.address(1)).unwrap();
    socket
        .write_all(&[hello.clone(), encoded(&Frame::Unknown)].concat())
        .unwrap();
    // The node's hello is no longer than twice ours, so the rest are heartbeats of later ticks.
    let mut said = vec![0; 2 * hello.len() + encoded(&Frame::Heartbeat(Default::default())).len()];
    socket.read_exact(&mut said).unwrap();
}

#[test]
fn a_silent_peer_is_hung_up_on() {
    let cluster = Cluster::tuned(1, |builder| builder.lag_limit(Duration::from_secs(1)));
    assert_eq!(until_hang_up(&cluster, 1, &[]), b"");
    let greeted = until_hang_up(&cluster, 1, &hello(cluster_id(&cluster), 1));
    assert!(!greeted.is_empty());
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
