//! A cluster's data directory, which outlives the processes that serve it.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use kafka_protocol::messages::InitProducerIdRequest;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::client::Client;
use crate::fixture::{FIRST_SEGMENT, Outcome, run_in};
use crate::harness::{Process, eventually, eventually_eq, serve};
use crate::requests::{batch, fetch, fetched, new_topic, text, values};

/// Of one length, so that their batches are too.
pub const VALUES: [&str; 3] = ["one", "two", "six"];
pub const SETTINGS: [&str; 2] = [
    "offsets.topic.num.partitions=1",
    "log.retention.check.interval.ms=20",
];

pub struct Site {
    pub dir: TempDir,
    processes: Vec<Process>,
}

impl Site {
    pub fn new() -> Self {
        Self {
            dir: tempfile::tempdir().unwrap(),
            processes: Vec::new(),
        }
    }

    /// Runs `nodes` nodes, with [`VALUES`] in `t-0` on all of them. Node 1 leads it.
    pub fn with_records(nodes: i32, settings: &[(&str, &str)]) -> Self {
        let mut site = Self::new();
        site.start(nodes);
        site.create("t", &Vec::from_iter(1..=nodes), settings);
        for value in VALUES {
            site.append("t", value);
        }
        site
    }

    /// Nodes 1 to `nodes`, in one process.
    pub fn start(&mut self, nodes: i32) {
        self.start_with(&format!("--nodes {nodes}"), "");
    }

    /// One more process, on `dir` within this one's.
    pub fn start_with(&mut self, flags: &str, dir: &str) {
        let mut command = serve(&self.path(dir), &SETTINGS);
        command
            .current_dir(&self.dir)
            .args(["--listen", "127.0.0.1:0"]);
        (self.processes).push(Process::start(command.args(flags.split_whitespace())));
    }

    pub fn stop(&mut self, signal: Signal) {
        for mut process in self.processes.drain(..) {
            process.stop(signal);
        }
    }

    pub fn process(&self, index: usize) -> &Process {
        &self.processes[index]
    }

    pub fn take_process(&mut self, index: usize) -> Process {
        self.processes.remove(index)
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        let processes = self.processes.iter();
        processes.flat_map(|it| it.addresses.clone()).collect()
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.addresses()[0])
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Runs a command in the data directory.
    pub fn run(&self, arguments: &str) -> Outcome {
        run_in(self.dir.path(), arguments)
    }

    /// Runs a command that asks the first node.
    pub fn ask(&self, arguments: &str) -> Outcome {
        self.run(&format!(
            "{arguments} --bootstrap-server {}",
            self.addresses()[0]
        ))
    }

    /// What `describe` says of `t-0`, at these JSON pointers.
    pub fn described(&self, pointers: &[&str]) -> Value {
        let all = self.ask("describe --json --topic t").succeeds().json();
        let at = |pointer: &&str| all["partitions"][0].pointer(pointer).cloned().unwrap();
        pointers.iter().map(at).collect()
    }

    #[track_caller]
    pub fn wait_for_isr(&self, isr: &[i32]) {
        let look = || {
            let found = self.described(&["/leader", "/isr"]);
            (found[0].is_null(), found[1].clone())
        };
        eventually_eq(look, (false, json!(isr)));
    }

    pub fn create(&self, topic: &str, replicas: &[i32], settings: &[(&str, &str)]) {
        let replicas = replicas.iter().map(|&id| id.into()).collect();
        let partition = CreatableReplicaAssignment::default().with_broker_ids(replicas);
        let topic = new_topic(topic, -1, settings).with_assignments(vec![partition]);
        assert_eq!(self.connect().try_create(topic).error_code, 0);
    }

    /// With acks=all, on whichever node takes it.
    #[track_caller]
    pub fn append(&self, topic: &str, value: &str) -> i64 {
        eventually(|| {
            let nodes = self.addresses().into_iter();
            let mut written = nodes.map(|node| Client::connect(node).write(topic, batch(value)));
            let taken = written.find(|written| written.error_code == 0);
            taken
                .map(|taken| taken.base_offset)
                .ok_or("no node takes it")
        })
    }

    /// Waits for every running node to serve just these from partition 0.
    #[track_caller]
    pub fn expect_values(&self, topic: &str, expected: &[&str]) {
        for node in self.addresses() {
            let mut client = Client::connect(node);
            let read = || {
                let mut all = Vec::new();
                loop {
                    // A follower serves only a client that names a rack.
                    let request = fetch(topic, 0, all.len() as i64).with_rack_id(text("any"));
                    match values(&fetched(client.call(11, &request))) {
                        none if none.is_empty() => return all,
                        some => all.extend(some),
                    }
                }
            };
            eventually_eq(read, expected.iter().map(|&it| it.to_owned()).collect());
        }
    }

    pub fn producer_id(&self) -> i64 {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let response = self.connect().call(4, &request);
        assert_eq!(response.error_code, 0);
        response.producer_id.0
    }

    /// Changes a stopped node's copy of `t-0`, and returns the bytes as they are then.
    pub fn damage(&self, node: i32, edit: fn(&mut Vec<u8>)) -> Vec<u8> {
        let path = self.path(&format!("node-{node}/{FIRST_SEGMENT}"));
        let mut bytes = fs::read(&path).unwrap();
        edit(&mut bytes);
        fs::write(path, &bytes).unwrap();
        bytes
    }
}

/// Both spoil the second of [`VALUES`].
pub fn rot(segment: &mut Vec<u8>) {
    let at = 2 * batch(VALUES[0]).len() - 2;
    segment.splice(at..=at, [b'?']);
}

pub fn shorten(segment: &mut Vec<u8>) {
    segment.truncate(batch(VALUES[0]).len() + 10);
}
