//! TLS for clients and for metrics.

use std::io::ErrorKind;
use std::net::Shutdown;

use kafka_protocol::messages::ApiVersionsRequest;
use rustls::ALL_VERSIONS;
use rustls::version::{TLS12, TLS13};

use crate::certificates::Authority;
use crate::client::{Client, frame};
use crate::harness::{Cluster, eventually_eq};
use crate::keys::Keys;
use crate::requests::{batch, fetch, produce, values};
use crate::scrape::{METRICS, get, samples};

/// Whether a request gets any reply before the connection ends.
pub fn is_answered(mut client: Client, request: &[u8]) -> bool {
    let mut wire = client.wire();
    match wire.write_all(request).and_then(|()| wire.read(&mut [0])) {
        Ok(count) => count > 0,
        Err(error) => {
            assert_ne!(error.kind(), ErrorKind::WouldBlock, "it was left waiting");
            false
        }
    }
}

fn with_topic(keys: &Keys, settings: &[String], flags: &[&str]) -> (Cluster, Client) {
    let cluster = Cluster::start_with(1, settings, flags);
    let mut client = Client::connect_tls(cluster.process.addresses[0], &keys.member());
    client.create("t", 1, &[]);
    eventually_eq(
        || client.topic("t").partitions.pop().map(|p| p.leader_id.0),
        Some(1),
    );
    (cluster, client)
}

#[test]
fn only_a_certificate_from_the_clients_authority_reads_or_writes() {
    let keys = Keys::new();
    let (cluster, mut member) = with_topic(&keys, &keys.settings("required"), &METRICS);
    let address = cluster.process.addresses[0];
    member.append("t", "private");
    let write = frame(1, 8, &produce("t", 0, -1, batch("later")));
    let read = frame(1, 11, &fetch("t", 0, 0));

    let foreign = Authority::new().issue(&[]);
    let expired =
        (keys.clients).issue_with(&[], |it| it.not_after = rcgen::date_time_ymd(2020, 1, 1));
    for request in [&write, &read] {
        assert!(!is_answered(Client::connect(address), request));
        for identity in [None, Some(&foreign), Some(&expired), Some(&keys.node)] {
            for version in [&TLS12, &TLS13] {
                let stranger = Client::connect_tls(address, &keys.client(identity, &[version]));
                assert!(!is_answered(stranger, request));
            }
        }
    }
    assert_eq!(values(&member.read("t", 0)), ["private"]);
    cluster.process.wait_for_line("does not speak TLS");
    let failures = || cluster.process.scrape()["client_handshake_failures_total{node=1}"];
    eventually_eq(failures, 18.0);

    for version in [&TLS12, &TLS13] {
        let config = keys.client(Some(&keys.clients.issue(&[])), &[version]);
        for request in [&write, &read] {
            assert!(is_answered(Client::connect_tls(address, &config), request));
        }
    }
    assert_eq!(values(&member.read("t", 0)), ["private", "later", "later"]);
}

#[test]
fn the_settings_decide_who_needs_a_certificate_and_which_version() {
    let (keys, foreign) = (Keys::new(), Authority::new().issue(&[]));
    let request = frame(1, 0, &ApiVersionsRequest::default());
    for (client_auth, admits_foreign) in [("none", true), ("requested", false)] {
        let mut settings = keys.settings(client_auth);
        settings.push("ssl.enabled.protocols=TLSv1.3".into());
        let cluster = Cluster::start_with(1, &settings, &[]);
        let admits = |identity, version| {
            let config = keys.client(identity, &[version]);
            is_answered(
                Client::connect_tls(cluster.process.addresses[0], &config),
                &request,
            )
        };
        assert!(admits(None, &TLS13) && !admits(None, &TLS12));
        assert_eq!(admits(Some(&foreign), &TLS13), admits_foreign);
    }
}

#[test]
fn large_records_and_a_leaving_clients_last_writes_pass_through() {
    let keys = Keys::new();
    let (cluster, mut client) = with_topic(&keys, &keys.settings("required"), &[]);
    let expected = ["a", "b", "c"].map(|letter| letter.repeat(900_000));
    (expected.iter()).for_each(|value| _ = client.append("t", value));

    let mut leaving = Client::connect_tls(cluster.process.addresses[0], &keys.member());
    leaving.send(11, &fetch("t", 0, 3).with_max_wait_ms(50));
    leaving.send(8, &produce("t", 0, 0, batch("last")));
    leaving.stream.shutdown(Shutdown::Write).unwrap();
    eventually_eq(|| values(&client.read("t", 3)), vec!["last".to_owned()]);
    for (offset, value) in (0..).zip(expected) {
        assert!(values(&client.read("t", offset))[0] == value);
    }
}

#[test]
fn stalled_handshakes_are_closed_and_the_next_client_is_served() {
    let keys = Keys::new();
    let mut settings = keys.settings("required");
    settings.push("connections.max.stall.ms=1000".into());
    let cluster = Cluster::start_with(1, &settings, &[]);
    let address = cluster.process.addresses[0];
    let mut stalled = [(); 2].map(|()| Client::connect(address));
    stalled[1].send_bytes(&[22, 3, 1]);
    stalled.iter_mut().for_each(Client::expect_hangup);
    cluster
        .process
        .wait_for_line("handshake did not finish in time");
    let request = frame(1, 0, &ApiVersionsRequest::default());
    assert!(is_answered(
        Client::connect_tls(address, &keys.member()),
        &request
    ));
}

/// All but the end of a hello of 60 KiB, in records of 16 KiB.
fn start_of_large_hello() -> Vec<u8> {
    let mut hello = vec![0; 48 << 10];
    hello[..4].copy_from_slice(&[1, 0, 0xf0, 0]);
    let records = hello.chunks(16 << 10);
    let records = records.flat_map(|body| [&[22, 3, 1, 0x40, 0], body]);
    records.flatten().copied().collect()
}

#[test]
fn only_so_many_large_handshakes_are_held_and_they_keep_no_other_waiting() {
    let keys = Keys::new();
    let cluster = Cluster::start_with(1, &keys.settings("required"), &METRICS);
    let (address, hello) = (cluster.process.addresses[0], start_of_large_hello());
    let mut stalled = [(); 260].map(|()| Client::connect(address));
    for client in &mut stalled {
        // The node may hang up before it has read them all.
        let _ = client.wire().write_all(&hello);
    }
    let failures = || cluster.process.scrape()["client_handshake_failures_total{node=1}"];
    eventually_eq(failures, 4.0);
    let request = frame(1, 0, &ApiVersionsRequest::default());
    let member = Client::connect_tls(address, &keys.member());
    assert!(is_answered(member, &request));
}

#[test]
fn handshakes_that_stall_keep_no_other_waiting() {
    let keys = Keys::new();
    let cluster = Cluster::start_with(1, &keys.settings("required"), &METRICS);
    let address = cluster.process.addresses[0];
    let mut stalled = [(); 300].map(|()| Client::connect(address));
    stalled.iter_mut().for_each(|it| it.send_bytes(&[22]));
    let request = frame(1, 0, &ApiVersionsRequest::default());
    let member = Client::connect_tls(address, &keys.member());
    assert!(is_answered(member, &request));
    let timed_out = cluster.process.scrape()["client_handshake_failures_total{node=1}"];
    assert_eq!(timed_out, 0.0);
}

#[test]
fn metrics_over_tls_ask_for_a_clients_certificate() {
    let keys = Keys::new();
    let flags = [&METRICS[..], &["--metrics-tls"]].concat();
    let cluster = Cluster::start_with(3, &keys.settings("required"), &flags);
    let connect = |config| Client::connect_tls(cluster.process.metrics_address(), &config);
    let scrape = || samples(&get(connect(keys.member()), "/metrics").1);
    eventually_eq(|| scrape()["peers{node=3}"], 2.0);
    let stranger = connect(keys.client(None, ALL_VERSIONS));
    assert!(!is_answered(stranger, b"GET /metrics HTTP/1.1\r\n\r\n"));
}

#[test]
fn no_authority_of_the_clients_may_be_the_nodes_or_come_from_it() {
    let keys = Keys::new();
    let intermediate = keys.nodes.issue_with(&[], |it| {
        it.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained)
    });
    for of_clients in [keys.nodes.pem(), intermediate.chain_pem] {
        let (dir, settings) = (tempfile::tempdir().unwrap(), keys.settings("required"));
        keys.file("clients.pem", &of_clients);
        let process =
            crate::harness::Process::spawn(&mut crate::harness::serve(dir.path(), &settings));
        process.wait_for_line("a client could pass for a node");
    }
}
