//! A cluster changes its authority and every certificate while it is written to.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use super::program::confluent;
use crate::certificates::Authority;
use crate::client::Client;
use crate::etcd_server::EtcdCluster;
use crate::harness::{Process, eventually_eq, serve};
use crate::keys::Keys;
use crate::processes::Port;
use crate::requests::values;

/// Sets its flag when it is dropped, also by a panic.
struct Finished<'a>(&'a AtomicBool);

impl Drop for Finished<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
#[ignore = "needs etcd and confluent-kafka"]
fn a_rolling_restart_onto_a_new_authority_fails_no_write() {
    let (mut keys, etcd, dir) = (
        Keys::new(),
        EtcdCluster::start(1),
        tempfile::tempdir().unwrap(),
    );
    let (settings, ports) = (keys.settings("none"), [(); 3].map(|()| Port::reserve()));
    let start = |node: usize| {
        let mut command = serve(&dir.path().join(node.to_string()), &settings);
        command.args([
            "--node-id",
            &node.to_string(),
            "--etcd",
            &etcd.endpoints(),
            "--peer-listen",
            "127.0.0.1:0",
        ]);
        Process::start(command.args([
            "--listen",
            &ports[node].address().to_string(),
            "--set",
            "broker.session.timeout.ms=10000",
        ]))
    };
    let connect = |keys: &Keys, node: usize| {
        Client::connect_tls(
            ports[node].address(),
            &keys.client(None, rustls::ALL_VERSIONS),
        )
    };
    let mut nodes = [0, 1, 2].map(start);
    eventually_eq(
        || {
            connect(&keys, 0)
                .call(9, &crate::requests::metadata("t", false))
                .brokers
                .len()
        },
        3,
    );
    connect(&keys, 0).create("t", 1, &[]);
    let new = Authority::new();
    let both = keys.nodes.pem() + &new.pem();
    let trusted = keys.file("both.pem", &both);
    let mut producer = confluent(
        ports[0].address(),
        &format!(
            "produce t security.protocol=SSL ssl.ca.location={trusted} enable.idempotence=true"
        ),
    );
    let (is_done, mut sent) = (AtomicBool::new(false), Vec::new());

    thread::scope(|scope| {
        let _finished = Finished(&is_done);
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                sent.push(sent.len().to_string());
                producer.feed(&sent[sent.len() - 1..]);
                thread::sleep(Duration::from_millis(2));
            }
        });
        let reloaded = |nodes: &[Process; 3], change: &dyn Fn()| {
            let count = |node: &Process| node.stderr().matches("have been read again").count();
            let before = nodes.each_ref().map(count);
            change();
            eventually_eq(
                || {
                    nodes
                        .iter()
                        .zip(before)
                        .all(|(node, before)| count(node) > before)
                },
                true,
            );
        };
        // A file that cannot be used harms nothing.
        keys.file("node.pem", "cut short");
        nodes
            .iter()
            .for_each(|node| _ = node.wait_for_line("the former certificates stay in use"));
        reloaded(&nodes, &|| {
            _ = (
                keys.keystore("node.pem", &keys.node),
                keys.file("nodes.pem", &both),
            )
        });
        reloaded(&nodes, &|| {
            _ = keys.keystore("node.pem", &new.issue(&["127.0.0.1"]))
        });
        reloaded(&nodes, &|| _ = keys.file("nodes.pem", &new.pem()));
        keys.nodes = new;
        // Each comes back to peers that have never been restarted, and trusts only the new authority.
        for (node, process) in nodes.iter_mut().enumerate() {
            assert!(process.stop(Signal::TERM).success());
            *process = start(node);
            eventually_eq(
                || {
                    connect(&keys, (node + 1) % 3).topic("t").partitions[0]
                        .isr_nodes
                        .len()
                },
                3,
            );
        }
    });
    assert_eq!(producer.succeeds().len(), sent.len());
    let leader = connect(&keys, 0).topic("t").partitions[0].leader_id.0 as usize;
    let (mut reader, mut read) = (connect(&keys, leader), Vec::new());
    while let more @ [_, ..] = &values(&reader.read("t", read.len() as i64))[..] {
        read.extend_from_slice(more);
    }
    assert!(
        read == sent,
        "{} were sent and {} read",
        sent.len(),
        read.len()
    );
}
