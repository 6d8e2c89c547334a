//! One node to a process, with TLS on every link and a password for etcd.

use std::fs;
use std::process::Command;

use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::client::Client;
use crate::etcd_server::EtcdCluster;
use crate::harness::{Process, eventually, eventually_eq, serve};
use crate::keys::Keys;
use crate::processes::NO_FAILURE_DETECTION;
use crate::requests::{text, values};
use crate::scrape::METRICS;

const PASSWORD: &str = "correct horse battery";

struct Site {
    keys: Keys,
    etcd: EtcdCluster,
    dir: TempDir,
}

impl Site {
    fn new() -> Self {
        let keys = Keys::new();
        let own = keys.nodes.issue(&["127.0.0.1"]);
        let etcd = EtcdCluster::with_tls(&keys.nodes.pem(), &own.chain_pem, &own.key_pem, None);
        etcd.require_login("broker", PASSWORD);
        let dir = tempfile::tempdir().unwrap();
        Self { keys, etcd, dir }
    }

    fn node(&self, id: u32, password: &str) -> Command {
        let Self { keys, etcd, dir } = self;
        let mut settings = keys.settings("required");
        settings.extend(NO_FAILURE_DETECTION.map(String::from));
        let mut command = serve(&dir.path().join(id.to_string()), &settings);
        let config = format!("ssl.key.password={password}");
        for (flag, value) in [
            ("--node-id", id.to_string()),
            ("--peer-listen", "127.0.0.1:0".into()),
            ("--config", keys.file("server.properties", &config)),
            ("--etcd", etcd.tls_endpoint()),
            ("--etcd-prefix", "orders".into()),
            ("--etcd-cacert", keys.file("etcd.pem", &keys.nodes.pem())),
            ("--etcd-cert", keys.file("node.crt", &keys.node.chain_pem)),
            ("--etcd-key", keys.file("node.key", &keys.node.key_pem)),
            ("--etcd-user", "broker".into()),
            (
                "--etcd-password-file",
                keys.file("password", &format!("{password}\n")),
            ),
        ] {
            command.args([flag, &value]);
        }
        command.args(METRICS);
        command
    }

    fn connect(&self, node: &Process) -> Client {
        Client::connect_tls(node.addresses[0], &self.keys.member())
    }

    #[track_caller]
    fn expect_no_secret(&self, text: &str) {
        let key = self.keys.node.key_pem.lines();
        for secret in key.filter(|line| line.len() > 30).chain([PASSWORD]) {
            assert!(!text.contains(secret), "{secret} is in:\n{text}");
        }
    }
}

#[test]
#[ignore = "needs etcd"]
fn three_nodes_replicate_and_hand_over_and_show_no_secret() {
    let site = Site::new();
    let mut nodes = [1, 2, 3].map(|id| Process::start(&mut site.node(id, PASSWORD)));
    let mut client = site.connect(&nodes[2]);
    client.create("t", 1, &[]);
    let leader = eventually(|| {
        let partition = client.topic("t").partitions.pop().ok_or("no topic")?;
        let is_whole = partition.isr_nodes.len() == 3 && partition.leader_id.0 > 0;
        (is_whole.then(|| partition.leader_id.0 as usize - 1)).ok_or("not in sync")
    });
    site.connect(&nodes[leader]).append("t", "on all three");

    for (id, node) in (1..).zip(&nodes) {
        let command_line = fs::read_to_string(format!("/proc/{}/cmdline", node.id())).unwrap();
        assert!(command_line.contains("--etcd-password-file"));
        let itself = DescribeConfigsResource::default().with_resource_type(4);
        let itself = itself.with_resource_name(text(&format!("{id}")));
        let request = DescribeConfigsRequest::default().with_resources(vec![itself]);
        let described = format!("{:?}", site.connect(node).call(2, &request));
        assert!(described.contains("node.pem"), "{described}");
        site.expect_no_secret(&[command_line, described, node.get("/metrics").1].concat());
    }
    assert!(nodes[leader].stop(Signal::TERM).success());
    let mut survivors = [1, 2].map(|step| site.connect(&nodes[(leader + step) % 3]));
    eventually(|| {
        let mut found = survivors.iter_mut().map(|node| values(&node.read("t", 0)));
        (found.find(|found| found == &["on all three"])).ok_or("no survivor serves it")
    });
    (nodes.iter()).for_each(|node| site.expect_no_secret(&node.stderr()));
}

#[test]
#[ignore = "needs etcd"]
fn neither_a_wrong_password_nor_a_clients_certificate_makes_a_node() {
    let site = Site::new();
    let output = site.node(1, &format!("{PASSWORD}!")).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    assert!(
        stderr.lines().last().unwrap().contains("password"),
        "{stderr}"
    );
    site.expect_no_secret(&stderr);

    let honest = [2, 3].map(|id| Process::start(&mut site.node(id, PASSWORD)));
    let clients = site.keys.clients.issue(&["127.0.0.1"]);
    let clients = site.keys.keystore("client.pem", &clients);
    let clients = format!("peer.ssl.keystore.location={clients}");
    let impostor = Process::start(site.node(4, PASSWORD).args(["--set", &clients]));
    honest[0].wait_for_line("not from a trusted authority");
    eventually_eq(|| honest[0].scrape()["peers{node=2}"], 1.0);
    assert_eq!(impostor.scrape()["peers{node=4}"], 0.0);
}
