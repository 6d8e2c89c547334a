//! An operator's everyday slips cost no record. Three processes on etcd, of which node 1 leads.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::{Value, json};
use strandline_replicator::store::{EtcdStore, MetadataStore, Swap};
use tempfile::TempDir;

use crate::configs::{SET, TOPIC, alter, describe};
use crate::harness::{Process, eventually, eventually_eq, serve};
use crate::processes::Processes;
use crate::requests::{fetch, fetched, metadata, text, values};

const SHORT_LAG: &str = "replica.lag.time.max.ms=3000";
const NODES: [i32; 3] = [1, 2, 3];

/// The cluster, and the values that it has acknowledged.
struct Scene {
    cluster: Processes,
    written: Vec<String>,
    shelf: TempDir,
}

impl Scene {
    fn new(settings: &[&str]) -> Self {
        let mut scene = Self {
            cluster: Processes::start(&[&[SHORT_LAG], settings].concat()),
            written: Vec::new(),
            shelf: tempfile::tempdir().unwrap(),
        };
        scene.write(10, 1);
        scene
    }

    /// Writes `count` values of at least `len` bytes to node 1, and waits until all hold them.
    fn write(&mut self, count: usize, len: usize) {
        let mut client = self.cluster.connect(1);
        for _ in 0..count {
            let value = self.written.len().to_string() + &".".repeat(len);
            client.append("t", &value);
            self.written.push(value);
        }
        self.expect_everything();
    }

    /// Each is the last in sync when it stops.
    fn stop_in_turn(&mut self) {
        for node in [3, 2, 1] {
            assert!(self.cluster.nodes[node - 1].stop(Signal::TERM).success());
        }
    }

    /// At one moment, so that none takes over from another.
    fn kill_all(&mut self) {
        self.cluster.nodes.iter().for_each(Process::freeze);
        NODES.into_iter().for_each(|node| self.cluster.kill(node));
    }

    fn shelved(&self, node: i32) -> PathBuf {
        self.shelf.path().join(node.to_string())
    }

    /// Leaves a stopped node an empty directory.
    fn unmount(&self, node: i32) {
        fs::rename(self.cluster.dir(node), self.shelved(node)).unwrap();
        fs::create_dir(self.cluster.dir(node)).unwrap();
    }

    fn mount(&self, node: i32) {
        fs::remove_dir_all(self.cluster.dir(node)).unwrap();
        fs::rename(self.shelved(node), self.cluster.dir(node)).unwrap();
    }

    /// The partition as `describe` shows it through `node`.
    fn described(&self, node: i32) -> Value {
        let json = self.cluster.ask(node, "describe --json --topic t").unwrap();
        serde_json::from_str::<Value>(&json).unwrap()["partitions"][0].take()
    }

    /// Waits until each node is in sync and serves just what was written.
    #[track_caller]
    fn expect_everything(&self) {
        eventually_eq(|| self.described(1)["isr"].take(), json!(NODES));
        for node in NODES {
            eventually(|| {
                let (mut client, mut all) = (self.cluster.connect(node), Vec::new());
                loop {
                    // A follower serves only a client that names a rack.
                    let request = fetch("t", 0, all.len() as i64).with_rack_id(text("any"));
                    match values(&fetched(client.call(11, &request))) {
                        some if !some.is_empty() => all.extend(some),
                        _ if all == self.written => return Ok(()),
                        _ => return Err(format!("node {node} serves {} records", all.len())),
                    }
                }
            });
        }
    }

    #[track_caller]
    fn expect_no_loss(&self) {
        self.expect_everything();
        assert_eq!(self.described(1)["unclean_epoch"], Value::Null);
    }
}

fn copy_dir(from: &Path, to: &Path) {
    let status = Command::new("cp").arg("-a").args([from, to]).status();
    assert!(status.unwrap().success());
}

#[test]
#[ignore = "needs etcd"]
fn nodes_that_start_on_empty_directories_wait_for_their_real_ones() {
    let mut scene = Scene::new(&[]);
    scene.stop_in_turn();
    for node in NODES {
        scene.unmount(node);
        scene.cluster.start_again(node);
    }
    scene
        .cluster
        .node(3)
        .wait_for_line("has lost data or its disk");
    assert_eq!(scene.described(3)["leader"], Value::Null);
    for node in [3, 2, 1] {
        scene.cluster.nodes[node as usize - 1].stop(Signal::TERM);
        scene.mount(node);
        scene.cluster.start_again(node);
    }
    scene.expect_no_loss();
}

#[test]
#[ignore = "needs etcd"]
fn when_the_electable_disks_are_lost_the_operator_is_shown_the_best_copy() {
    let mut scene = Scene::new(&[]);
    scene.stop_in_turn();
    scene.unmount(1);
    scene.unmount(2);
    NODES
        .into_iter()
        .for_each(|node| scene.cluster.start_again(node));

    let command = format!(
        "elect t-0 --unclean --bootstrap-server {}",
        scene.cluster.address(3)
    );
    scene
        .cluster
        .node(3)
        .wait_for_line(&format!("`strandline {command}`"));
    let described = scene.described(3);
    assert_eq!(described["leader"], Value::Null);
    assert_eq!(described["waiting"]["best_replica"], 3);
    assert_eq!(
        described["waiting"]["command"],
        format!("strandline {command}")
    );

    let elected = scene.cluster.ask(3, "elect t-0 --unclean --yes").unwrap();
    assert!(elected.ends_with("t-0: node 3 leads\n"), "{elected}");
    scene.expect_everything();
}

#[test]
#[ignore = "needs etcd"]
fn an_old_copy_of_the_leaders_directory_truncates_nobody() {
    let mut scene = Scene::new(&[]);
    scene.cluster.node(1).freeze();
    copy_dir(scene.cluster.dir(1), &scene.shelved(1));
    scene.cluster.node(1).signal(Signal::CONT);
    scene.write(50, 1);
    scene.kill_all();
    scene.mount(1);

    scene.cluster.start_again(1);
    scene.cluster.node(1).wait_for_line("must compare its log");
    assert_ne!(scene.cluster.connect(1).offset_at(5, "t", -1).error_code, 0);
    scene.cluster.start_again(2);
    scene.cluster.start_again(3);
    scene.expect_no_loss();
}

#[test]
#[ignore = "needs etcd"]
fn two_damaged_logs_do_not_truncate_the_sound_one_that_starts_last() {
    // With so large a journal, there is no checkpoint, and recovery reads every segment.
    let mut scene = Scene::new(&["log.segment.bytes=1100000", "journal.bytes=33554432"]);
    scene.write(10, 500_000);
    scene.kill_all();
    for (node, segment) in [(1, 1), (2, 2)] {
        let files = fs::read_dir(scene.cluster.dir(node).join("t-0")).unwrap();
        let mut files = Vec::from_iter(files.map(|file| file.unwrap().path()));
        files.retain(|file| file.extension().is_some_and(|it| it == "log"));
        files.sort();
        let mut bytes = fs::read(&files[segment]).unwrap();
        bytes[1000] ^= 1;
        fs::write(&files[segment], bytes).unwrap();
    }
    for node in NODES {
        scene.cluster.start_again(node);
        // The gap is the fault: it gives the damaged logs the time to win.
        thread::sleep(Duration::from_secs(2));
    }
    scene.expect_no_loss();
}

#[test]
#[ignore = "needs etcd and faketime"]
fn a_leader_whose_clock_is_a_year_ahead_deletes_nothing() {
    let mut scene = Scene::new(&[
        "log.retention.check.interval.ms=20",
        "log.segment.bytes=200",
    ]);
    scene.cluster.nodes[0].stop(Signal::TERM);
    // The program forks, so it is only asked where its library is.
    let arguments = ["-m", "-f", "+0", "printenv", "LD_PRELOAD"];
    let library = Command::new("faketime")
        .args(arguments)
        .output()
        .unwrap()
        .stdout;
    let mut ahead = scene.cluster.command(1, &scene.cluster.etcd.endpoints());
    ahead.env("LD_PRELOAD", str::from_utf8(&library).unwrap().trim());
    ahead.envs([("FAKETIME", "+365d"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
    scene.cluster.nodes[0] = Process::start(&mut ahead);
    eventually(|| scene.cluster.ask(1, "elect t-0 --to 1"));
    scene.cluster.node(1).wait_for_line("clock skew");

    // Retention leaves no sign of having looked, so it is given many turns.
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(2) {
        scene.expect_no_loss();
    }
    assert_eq!(scene.described(1)["leader"], 1);
}

#[test]
#[ignore = "needs etcd"]
fn removing_a_topics_key_from_a_running_cluster_deletes_nothing() {
    let scene = Scene::new(&[]);
    let store = EtcdStore::new(scene.cluster.etcd.endpoints()).unwrap();
    let entry = store.get("kafka/topics/t").unwrap().unwrap();
    let removal = Swap::delete(entry.key, entry.version);
    store.compare_and_swap(&[removal]).remove(0).unwrap();
    scene
        .cluster
        .node(1)
        .wait_for_line("`strandline restore-topic t ");
    let mut client = scene.cluster.connect(2);
    eventually_eq(
        || client.call(9, &metadata("t", true)).topics[0].error_code,
        5,
    );
    assert_eq!(client.read("t", 0).error_code, 6);
    scene.cluster.ask(2, "restore-topic t").unwrap();
    scene.expect_no_loss();
}

#[test]
#[ignore = "needs etcd"]
fn a_second_process_cannot_take_a_running_nodes_id() {
    let mut scene = Scene::new(&[]);
    let mut twin = serve(&scene.shelved(1), &[""; 0]);
    twin.args(["--node-id", "1", "--etcd", &scene.cluster.etcd.endpoints()]);
    twin.args(["--listen", "127.0.0.1:0", "--peer-listen", "127.0.0.1:0"]);
    let mut twin = Process::spawn(&mut twin);
    assert_eq!(twin.wait().code(), Some(1));
    assert!(!twin.stderr().contains("ready on"));
    assert_eq!(scene.cluster.node(1).get("/ready").0, 200);
    scene.write(1, 1);
    scene.expect_no_loss();
}

#[test]
#[ignore = "needs etcd"]
fn in_a_rolling_restart_retention_grows_with_the_first_node_and_shrinks_with_the_last() {
    let mut scene = Scene::new(&["log.retention.check.interval.ms=20"]);
    let restart = |scene: &mut Scene, node: i32, setting: &str| {
        let (index, cluster) = (node as usize - 1, &mut scene.cluster);
        cluster.nodes[index].stop(Signal::TERM);
        let mut command = cluster.command(node, &cluster.etcd.endpoints());
        cluster.nodes[index] = Process::start(command.args(["--set", setting]));
    };
    let retention =
        |scene: &Scene| describe(&mut scene.cluster.connect(2), 2, TOPIC, "retention.ms");

    restart(&mut scene, 3, "log.retention.hours=720");
    eventually_eq(|| retention(&scene), "2592000000 from 4".into());
    scene
        .cluster
        .node(1)
        .wait_for_line("retention_time_ms: Some(2592000000)");
    scene
        .cluster
        .node(2)
        .wait_for_line("2592000000 on node 3; topics use 2592000000");

    scene.cluster.nodes[2].stop(Signal::TERM);
    restart(&mut scene, 1, "log.retention.ms=1");
    restart(&mut scene, 2, "log.retention.ms=1");
    // The reply comes once the partition has all its topic's settings.
    let mut client = scene.cluster.connect(2);
    assert_eq!(alter(&mut client, TOPIC, &[(SET, "segment.ms", "9999")]), 0);
    assert_eq!(retention(&scene), "2592000000 from 4");
    assert_eq!(scene.described(2)["replicas"][1]["log_start_offset"], 0);

    let mut command = scene.cluster.command(3, &scene.cluster.etcd.endpoints());
    scene.cluster.nodes[2] = Process::start(command.args(["--set", "log.retention.ms=1"]));
    let start = || scene.described(2)["replicas"][1]["log_start_offset"].take();
    eventually_eq(start, json!(scene.written.len()));
}

#[test]
#[ignore = "needs etcd"]
fn a_topic_that_allows_it_goes_on_with_the_best_log_that_is_left() {
    let mut scene = Scene::new(&[]);
    let allow = [(SET, "unclean.leader.election.enable", "true")];
    assert_eq!(alter(&mut scene.cluster.connect(1), TOPIC, &allow), 0);
    scene.stop_in_turn();
    scene.cluster.start_again(3);
    eventually_eq(|| scene.described(3)["leader"].take(), json!(3));
    assert_ne!(scene.described(3)["unclean_epoch"], Value::Null);
    scene.cluster.start_again(1);
    scene.cluster.start_again(2);
    scene.expect_everything();
}

#[test]
#[ignore = "needs etcd"]
fn a_leader_that_does_not_know_what_is_committed_gives_an_error_that_every_consumer_retries() {
    let mut scene = Scene::new(&[]);
    scene.kill_all();
    scene.cluster.start_again(1);
    let mut client = scene.cluster.connect(1);
    eventually_eq(|| client.offset_at(5, "t", -1).error_code, 78);
    assert_eq!(client.read("t", 10).error_code, 6);
    // What it had recorded as committed it may serve, but it must not call the log empty.
    let from_start = client.read("t", 0);
    assert!(from_start.error_code == 6 || !values(&from_start).is_empty());

    scene.cluster.start_again(2);
    scene.cluster.start_again(3);
    scene.expect_no_loss();
}
