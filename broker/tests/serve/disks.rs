//! A node with several disks.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::client::Client;
use crate::etcd_server::EtcdCluster;
use crate::harness::{Process, eventually_eq, serve};
use crate::requests::{batch, values};
use crate::scrape::METRICS;

fn on_two_disks(root: &Path) -> Command {
    let mut command = serve(&root.join("a"), &["offsets.topic.num.partitions=1"]);
    command.arg("--data-dir").arg(root.join("b"));
    command.args(["--listen", "127.0.0.1:0"]).args(METRICS);
    command
}

/// Runs a command in `root`, and returns whether it succeeded and all that it printed.
fn run(root: &Path, line: &str) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_strandline"));
    let output = command.current_dir(root).args(line.split(' ')).output();
    let output = output.unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat());
    (output.status.success(), text.unwrap())
}

/// Leaves one topic on each disk, and returns them in the order of the disks.
fn fill(root: &Path, command: &mut Command, logs_of_a: &str) -> [&'static str; 2] {
    let mut node = Process::start(command);
    let (mut client, mut topics) = (Client::connect(node.addresses[0]), ["s", "t"]);
    for topic in topics {
        client.create(topic, 1, &[]);
        eventually_eq(|| client.write(topic, batch(topic)).error_code, 0);
    }
    assert!(node.stop(Signal::TERM).success());
    let is_on_a = |topic: &str| root.join(format!("{logs_of_a}/{topic}-0")).exists();
    topics.sort_by_key(|topic| !is_on_a(topic));
    assert_eq!(topics.map(is_on_a), [true, false]);
    topics
}

fn expect_all(command: &mut Command) {
    let node = Process::start(command);
    let mut client = Client::connect(node.addresses[0]);
    for topic in ["s", "t"] {
        eventually_eq(|| values(&client.read(topic, 0)), vec![topic.to_owned()]);
    }
}

#[test]
fn a_node_serves_without_a_disk_and_loses_nothing_once_it_is_back() {
    let root = tempfile::tempdir().unwrap();
    let (root, mut command) = (root.path(), on_two_disks(root.path()));
    let [on_a, on_b] = fill(root, &mut command, "a/node-1");
    let (is_sound, report) = run(root, "verify a/node-1 b/node-1");
    assert!(
        is_sound && report.matches("ok: 1 record").count() == 2,
        "{report}"
    );

    fs::rename(root.join("b"), root.join("away")).unwrap();
    let mut node = Process::start(&mut command);
    node.wait_for_line("strandline-new-disk");
    let offline = [0, 1].map(|disk| node.scrape()[&format!("disk_offline{{node=1,disk={disk}}}")]);
    assert_eq!(offline, [0.0, 1.0]);
    let mut client = Client::connect(node.addresses[0]);
    eventually_eq(|| values(&client.read(on_a, 0)), vec![on_a.to_owned()]);
    assert_ne!(client.write(on_b, batch("lost")).error_code, 0);
    assert!(node.stop(Signal::TERM).success());

    fs::rename(root.join("away"), root.join("b")).unwrap();
    expect_all(&mut command);
}

#[test]
fn a_store_that_is_not_found_is_rebuilt_from_all_disks_and_never_made_anew() {
    let root = tempfile::tempdir().unwrap();
    let (root, mut command) = (root.path(), on_two_disks(root.path()));
    fill(root, &mut command, "a/node-1");
    fs::remove_dir_all(root.join("a/metadata")).unwrap();
    Process::spawn(&mut command).wait_for_line("mount its disk");

    let (is_done, refusal) = run(root, "store rebuild --yes --data-dir a");
    assert!(!is_done && refusal.contains("one of 2"), "{refusal}");
    let (is_done, report) = run(root, "store rebuild --yes --data-dir a --data-dir b");
    assert!(is_done, "{report}");
    expect_all(&mut command);
}

#[test]
#[ignore = "needs etcd"]
fn a_file_can_say_all_that_a_node_needs() {
    let (etcd, root) = (EtcdCluster::start(1), tempfile::tempdir().unwrap());
    let settings = format!(
        "node.id=7\nlog.dirs=a,b\netcd={}\nlisteners=PLAINTEXT://127.0.0.1:0\n\
         journal.bytes=1048576\noffsets.topic.num.partitions=1\n",
        etcd.endpoints()
    );
    fs::write(root.path().join("server.properties"), settings).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_strandline"));
    command.current_dir(root.path());
    command.args([
        "serve",
        "--config",
        "server.properties",
        "--etcd-prefix",
        "p",
    ]);
    fill(root.path(), &mut command, "a");
    expect_all(&mut command);
    Process::spawn(command.args(["--node-id", "8"])).wait_for_line("node 7");
}
