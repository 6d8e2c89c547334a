//! Starting and stopping.

use std::fs;
use std::net::TcpListener;

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use strandline_engine::Finding;

use crate::harness::{Cluster, eventually_eq, serve};
use crate::requests::{batch, fetch, metadata, produce, values, written};

#[test]
fn a_signal_closes_every_log_and_the_cluster_comes_back() {
    let mut cluster = Cluster::start(3, &[]);
    cluster.connect(1).create("t", 6, &[]);
    let mut expected = Vec::new();
    for signal in [Signal::TERM, Signal::INT, Signal::KILL] {
        let mut client = cluster.leader("t", 0);
        expected.push(format!("before {signal:?}"));
        let value = batch(expected.last().unwrap());
        eventually_eq(|| client.write("t", value.clone()).error_code, 0);
        // Neither a waiting client nor an idle one holds up the stop.
        client.send(
            11,
            &fetch("t", 0, expected.len() as i64).with_max_wait_ms(i32::MAX),
        );
        let _idle = cluster.connect(1);

        let is_clean = signal != Signal::KILL;
        assert_eq!(cluster.process.stop(signal).success(), is_clean);
        assert!(!cluster.process.stderr().contains("did not finish"));
        cluster.start_again();
        let unclean = cluster
            .process
            .stderr()
            .matches(&Finding::UncleanStop.to_string())
            .count();
        assert_eq!(unclean, if is_clean { 0 } else { 3 });
        eventually_eq(
            || values(&cluster.leader("t", 0).read("t", 0)),
            expected.clone(),
        );
        let mut client = cluster.connect(1);
        let mut in_sync = || {
            let partitions = client.topic("t").partitions;
            partitions.iter().map(|p| p.isr_nodes.len()).sum::<usize>()
        };
        eventually_eq(&mut in_sync, 18);
    }
}

#[test]
fn clients_are_told_the_advertised_addresses() {
    let advertised = "advertised.listeners=PLAINTEXT://broker.invalid:19092";
    let cluster = Cluster::start(2, &[advertised]);
    let brokers = cluster.connect(2).call(9, &metadata("t", false)).brokers;
    let told = brokers.iter().map(|b| format!("{}:{}", b.host, b.port));
    assert_eq!(
        Vec::from_iter(told),
        ["broker.invalid:19092", "broker.invalid:19093"]
    );
}

#[test]
fn wrong_usage_exits_with_2_and_creates_nothing() {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("data");
    // It is never reached, but no test names an address that is not its own.
    let etcd = TcpListener::bind("127.0.0.1:0").unwrap();
    let etcd = format!("--node-id 1 --etcd {}", etcd.local_addr().unwrap());
    for (arguments, reason) in [
        ("--nodes 0".to_owned(), "--nodes"),
        ("--node-id 1".to_owned(), "--etcd"),
        (etcd.clone(), "--peer-listen"),
        (
            format!("{etcd} --peer-listen 127.0.0.1:0 --nodes 3"),
            "--nodes",
        ),
        (
            format!("{etcd} --peer-listen 0.0.0.0:0"),
            "advertised.peer.address",
        ),
        // No host has this address, so trying to bind it first would exit with 1.
        (
            "--metrics-listen 192.0.2.1:0".to_owned(),
            "--allow-plaintext",
        ),
        ("--set num.partition=3".to_owned(), "num.partitions"),
        (
            "--config missing.properties".to_owned(),
            "missing.properties",
        ),
        (
            "--nodes 2 --set advertised.listeners=PLAINTEXT://a:65535".to_owned(),
            "do not fit",
        ),
    ] {
        let mut command = serve(&dir, &[""; 0]);
        command
            .args(["--listen", "127.0.0.1:0"])
            .args(arguments.split(' '));
        let output = command.output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{arguments}: {stderr}");
        assert!(stderr.contains(reason), "{arguments}: {stderr}");
        assert!(!dir.exists());
    }
}

#[test]
fn a_port_or_a_directory_in_use_exits_with_1() {
    let (cluster, mut client) = Cluster::with_topic(&[]);
    let (other, taken) = (tempfile::tempdir().unwrap(), cluster.process.addresses[0]);
    for (dir, listen) in [
        (&other, taken.to_string()),
        (&cluster.dir, "127.0.0.1:0".into()),
    ] {
        let mut command = serve(dir.path(), &[""; 0]);
        let output = command.args(["--listen", &listen]).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{stderr}");
        assert!(stderr.contains("in use"), "{stderr}");
    }
    assert_eq!(client.append("t", "unharmed"), 0);
}

#[test]
fn a_failed_engine_ends_the_process_with_an_error() {
    let (mut cluster, mut client) = Cluster::with_topic(&[]);
    client.append("t", "x");
    // From here on, every write to a file fails.
    let limit = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    let id = Pid::from_raw(cluster.process.id() as i32);
    prlimit(id, Resource::Fsize, limit).unwrap();
    let reply = written(client.call(8, &produce("t", 0, 1, batch("x"))));
    assert_ne!(reply.error_code, 0);
    assert_eq!(cluster.process.wait().code(), Some(1));
    cluster.process.wait_for_line("the disk of node 1 failed");
}

#[test]
fn the_manual_lists_the_versions_that_clients_are_offered() {
    let cluster = Cluster::start(1, &[]);
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/broker.md");
    let manual = fs::read_to_string(path).unwrap();
    let rows = manual
        .lines()
        .skip_while(|line| !line.starts_with("| API |"))
        .skip(2);
    let rows = rows.take_while(|line| line.starts_with('|'));
    let listed = rows.map(|row| row.split('|').skip(1).take(2).collect::<String>());
    let listed = Vec::from_iter(listed);
    for version in 0..=5 {
        let offered = cluster
            .connect(1)
            .call(version, &ApiVersionsRequest::default());
        let offered = offered.api_keys.iter().map(|api| {
            let key = ApiKey::try_from(api.api_key).unwrap();
            format!(" {key:?}  {}–{} ", api.min_version, api.max_version)
        });
        assert_eq!(Vec::from_iter(offered), listed);
    }
}
