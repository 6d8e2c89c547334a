//! A cluster does with TLS what it does without.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use strandline_replicator::Acks;

use super::{member, presenting};
use crate::certificates::Authority;
use crate::harness::{Cluster, batch, ids, spec};

#[test]
fn three_nodes_replicate_batches_of_every_size_and_fail_over() {
    let (authority, mut cluster) = (Authority::new(), Cluster::new(0));
    let start = |cluster: &mut Cluster, node| {
        cluster.start_with(node, |builder| builder.tls(member(&authority)));
    };
    (1..=3).for_each(|node| start(&mut cluster, node));
    cluster.create(spec(&[1, 2, 3]));

    // Around a TLS record, the read buffer and the write buffer, and in all more than a socket holds.
    let sizes = [1, 100, 3000, 16_300, 16_384, 65_536, 270_000, 900_000, 7];
    let sized = |(index, size): (usize, usize)| (index % 10).to_string().repeat(size);
    let mut values: Vec<_> = sizes.repeat(8).into_iter().enumerate().map(sized).collect();
    let submit = |value: &String| {
        cluster
            .at(1)
            .submit(batch(value), Acks::All)
            .blocking()
            .unwrap()
    };
    for ticket in values.iter().map(submit).collect::<Vec<_>>() {
        ticket.blocking().unwrap();
    }

    cluster.crash(1);
    cluster.wait_to_lead(2, &[2, 3]);
    values.extend(["after".into(), "z".repeat(900_000)]);
    for value in &values[values.len() - 2..] {
        cluster.write(2, &[value]);
    }
    start(&mut cluster, 1);
    for node in 1..=3 {
        assert!(cluster.read(node, values.len()) == values, "on node {node}");
    }
    cluster.assert_identical(&[1, 2, 3]);
}

#[test]
fn a_node_may_advertise_a_host_name() {
    let (authority, mut cluster) = (Authority::new(), Cluster::new(0));
    let named = presenting(&authority, &authority.issue(&["localhost"]));
    cluster.start_with(1, |builder| builder.tls(member(&authority)));
    let free = TcpListener::bind("127.0.0.1:0").unwrap();
    cluster.start_with(2, |builder| {
        let address = free.local_addr().unwrap();
        drop(free);
        let advertised = format!("localhost:{}", address.port());
        builder.tls(named).listen(address).advertise(advertised)
    });
    cluster.create(spec(&[1, 2]));
    cluster.write(1, &["a"]);
    assert_eq!(cluster.read(2, 1), ["a"]);
}

/// Sends the start of a handshake record, and no more.
fn stall(cluster: &Cluster, node: u32) -> TcpStream {
    let mut socket = TcpStream::connect(cluster.address(node)).unwrap();
    socket
        .write_all(&[0x16, 0x03, 0x01, 0x02, 0x00, 0x01])
        .unwrap();
    socket
}

#[test]
fn a_stalled_handshake_holds_up_no_other_connection() {
    let (authority, mut cluster) = (Authority::new(), Cluster::new(0));
    let start = |cluster: &mut Cluster, node| {
        cluster.start_with(node, |builder| {
            let patient = builder.lag_limit(Duration::from_secs(100));
            patient.threads(1).tls(member(&authority))
        });
    };
    start(&mut cluster, 2);
    let stalled = stall(&cluster, 2);
    start(&mut cluster, 1);
    cluster.create(spec(&[1, 2]));
    cluster.write(1, &["a"]);
    assert_eq!(cluster.at(1).status().unwrap().isr, ids(&[1, 2]));

    stalled.set_nonblocking(true).unwrap();
    let still_open = stalled.peek(&mut [0]).unwrap_err();
    assert_eq!(still_open.kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn a_stalled_handshake_is_hung_up_on() {
    let (tls, mut cluster) = (member(&Authority::new()), Cluster::new(0));
    cluster.start_with(1, |builder| {
        builder.lag_limit(Duration::from_secs(1)).tls(tls)
    });
    let mut stalled = stall(&cluster, 1);
    stalled
        .set_read_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    assert_eq!(stalled.read(&mut [0]).unwrap(), 0);
}
