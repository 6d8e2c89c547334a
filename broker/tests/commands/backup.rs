use std::io::{BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::net::{SocketAddr, UnixListener};
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::json;

use crate::fixture::{Outcome, files};
use crate::group_requests::NO_MEMBER;
use crate::harness::eventually_eq;
use crate::rebuild::setting;
use crate::site::{Site, VALUES};

const SETTINGS: [(&str, &str); 3] = [
    ("retention.ms", "-1"),
    ("segment.bytes", "100"),
    ("min.insync.replicas", "3"),
];

fn back_up(site: &Site, to: &Site, flags: &str) -> Outcome {
    let to = to.path("backup");
    site.run(&format!("backup --to {} {flags}", to.display()))
}

#[test]
fn a_new_cluster_starts_from_a_backup_of_a_running_stopped_or_killed_one() {
    for signal in [None, Some(Signal::TERM), Some(Signal::KILL)] {
        let (mut old, mut new) = (Site::with_records(3, &SETTINGS), Site::new());
        old.connect().coordinator().commit_first(NO_MEMBER, 2);
        signal.into_iter().for_each(|signal| old.stop(signal));
        let outcome = back_up(&old, &new, "--data-dir .").succeeds();
        assert_eq!(outcome.prints("node 3: 2 logs, ").stderr, "");
        if signal.is_none() {
            old.append("t", "too late");
        }

        let before = files(&new.path("backup"));
        new.run("verify backup/node-2").succeeds();
        new.run("restore --from backup --data-dir data")
            .succeeds()
            .prints("restored 2 topics, 2 partitions\nserve it with --data-dir data --nodes 3\n");
        for dir in ["backup", "data"] {
            assert_eq!(fs::metadata(new.path(dir)).unwrap().mode() & 0o777, 0o700);
        }
        new.start_with("--nodes 3", "data");
        new.wait_for_isr(&[1, 2, 3]);
        assert_eq!(new.append("t", "new"), 3);
        new.expect_values("t", &[&VALUES[..], &["new"]].concat());
        assert_eq!(new.connect().coordinator().committed(), 2);
        for (name, value) in SETTINGS {
            assert_eq!(setting(&new, "t", name), value);
        }
        eventually_eq(|| new.described(&["/min_isr"]), json!([3]));
        new.stop(Signal::TERM);
        assert!(files(&new.path("backup")) == before);
    }
}

#[test]
fn one_nodes_backup_is_restored_onto_more_nodes_and_disks() {
    let (old, mut new) = (Site::with_records(3, &[]), Site::new());
    old.create("u", &[2], &[]);
    old.append("u", "left out");
    (back_up(&old, &new, "--data-dir node-2 --leave-out u-0").succeeds()).prints("node 2: 1 log, ");
    new.run("restore --from backup --data-dir a --data-dir b --replication-factor 3")
        .succeeds()
        .prints("topic t: 1 partition of 3 replicas")
        .prints("so they are not restored: u\n");
    new.start_with("--nodes 3 --data-dir b", "a");
    new.wait_for_isr(&[1, 2, 3]);
    new.expect_values("t", &VALUES);
}

#[test]
fn nothing_is_overwritten_and_no_part_passes_for_the_whole() {
    let (old, new) = (Site::with_records(2, &[]), Site::new());
    back_up(&old, &new, "--data-dir nowhere").fails(2, "nowhere does not exist");
    back_up(&old, &new, "--data-dir metadata").fails(2, "holds no logs");
    back_up(&old, &new, "--data-dir .").succeeds();
    let before = files(new.dir.path());
    back_up(&old, &new, "--data-dir .").fails(1, "backup is not empty");
    let live = format!("--data-dir {}", old.dir.path().display());
    for (flags, code, reason) in [
        (&live[..], 1, "is not empty"),
        ("--data-dir backup/new", 2, "inside a backup"),
        ("--data-dir new --from backup", 2, "two of the backups"),
        ("--data-dir new --from backup/node-1", 2, "no backup.json"),
    ] {
        (new.run(&format!("restore --from backup {flags}"))).fails(code, reason);
    }
    (new.run("serve --data-dir backup --nodes 2 --listen 127.0.0.1:0")).fails(2, "is a backup");
    assert!(files(new.dir.path()) == before);

    let restore = || new.run("restore --from backup --data-dir new");
    fs::remove_dir_all(new.path("backup/node-2")).unwrap();
    restore().fails(1, "node-2");
    fs::remove_file(new.path("backup/backup.json")).unwrap();
    restore().fails(2, "was interrupted");
    assert!(!new.path("new").exists());
}

#[test]
fn what_is_left_out_costs_neither_the_other_replicas_nor_the_topics_size() {
    let (old, mut new) = (Site::with_records(2, &[]), Site::new());
    old.connect().create("wide", 3, &[]);
    old.append("wide", "first");
    back_up(&old, &new, "--data-dir . --leave-out x:t-0").fails(2, "x is no node id");
    let flags = "--data-dir . --leave-out 1:t-0 --leave-out wide-2 --leave-out 9:t-0";
    let outcome = back_up(&old, &new, flags).succeeds();
    assert!(
        outcome.stderr.contains("9:t-0 names no node"),
        "{outcome:?}"
    );
    new.run("restore --from backup --data-dir data --replication-factor 2")
        .succeeds()
        .prints("topic wide: 3 partitions")
        .prints("wide-2\n");
    assert!(!new.path("backup/node-1/t-0").exists());
    new.start_with("--nodes 2", "data");
    new.expect_values("t", &VALUES);
    eventually_eq(|| new.connect().topic("wide").partitions.len(), 3);
}

#[test]
fn a_restore_names_the_topics_whose_settings_no_backup_has() {
    let (mut old, new) = (Site::with_records(1, &SETTINGS[..1]), Site::new());
    old.stop(Signal::TERM);
    let outcome = back_up(&old, &new, "--data-dir node-1").succeeds();
    assert!(outcome.stderr.contains("no metadata store"), "{outcome:?}");
    (new.run("restore --from backup --data-dir data").succeeds())
        .prints("no backup.json has these topics")
        .prints("that has a log: t\n");
}

#[test]
fn a_backup_that_lacks_a_node_gets_no_catalog() {
    let (mut old, new) = (Site::with_records(2, &[]), Site::new());
    back_up(&old, &new, "--data-dir node-1 --data-dir node-2")
        .fails(1, "node-2 is not a directory of node 1");

    // This stands in for a node whose part goes to another mount namespace.
    old.stop(Signal::TERM);
    let dir = fs::metadata(old.path("node-1")).unwrap();
    let name = format!("strandline/{:x}/{:x}", dir.dev(), dir.ino());
    let node = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    let node = thread::spawn(move || {
        let (mut stream, _) = node.accept().unwrap();
        BufReader::new(&stream)
            .read_line(&mut String::new())
            .unwrap();
        let made = json!({"node": 1, "logs": 1, "linked_bytes": 0, "copied_bytes": 0});
        writeln!(stream, "{}", json!({ "Ok": made })).unwrap();
    });
    back_up(&old, &new, "--data-dir node-1").fails(1, "has made its part, but not here");
    node.join().unwrap();
    assert!(files(new.dir.path()).is_empty());
}

#[test]
#[ignore = "needs root"]
fn another_users_directory_is_refused() {
    let (old, new) = (Site::with_records(1, &[]), Site::new());
    fs::create_dir(new.path("theirs")).unwrap();
    chown(new.path("theirs"), Some(4242), None).unwrap();
    let to = format!("--to {}", new.path("theirs").display());
    (old.run(&format!("backup --data-dir . {to}"))).fails(1, "user 4242 owns");
    back_up(&old, &new, "--data-dir .").succeeds();
    (new.run("restore --from backup --data-dir theirs")).fails(1, "user 4242 owns");
    assert!(files(&new.path("theirs")).is_empty());
}
