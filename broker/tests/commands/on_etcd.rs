//! The commands on a cluster of one node to a process.

use rustix::process::Signal;
use serde_json::json;

use crate::etcd_server::EtcdCluster;
use crate::group_requests::NO_MEMBER;
use crate::harness::eventually_eq;
use crate::requests::{batch, produce, written};
use crate::site::{Site, VALUES, shorten};

fn start_on(site: &mut Site, store: &str, settings: &str) {
    for node in [1, 2] {
        let flags = format!("{store} {settings} --node-id {node} --peer-listen 127.0.0.1:0");
        site.start_with(&flags, &format!("node-{node}"));
    }
    site.wait_for_isr(&[1, 2]);
}

fn epoch(site: &Site) -> u64 {
    site.described(&["/epoch"])[0].as_u64().unwrap()
}

#[test]
#[ignore = "needs etcd"]
fn a_cluster_moves_to_etcd_and_cannot_go_back() {
    let etcd = EtcdCluster::start(1);
    let store = |prefix| format!("--etcd {} --etcd-prefix {prefix}", etcd.endpoints());
    let move_to =
        |site: &Site, prefix| site.run(&format!("store move --data-dir . {}", store(prefix)));
    let mut other = Site::with_records(1, &[]);
    other.stop(Signal::KILL);
    move_to(&other, "taken").succeeds();

    let mut site = Site::with_records(2, &[("retention.ms", "-1")]);
    site.connect().coordinator().commit_first(NO_MEMBER, 2);
    let cluster_id = |site: &Site| site.ask("describe --json").json()["cluster_id"].clone();
    let before = (epoch(&site), site.producer_id(), cluster_id(&site));
    move_to(&site, "new").fails(1, "is in use");
    site.stop(Signal::KILL);
    let rebuild = site.run(&format!("store rebuild --data-dir . {}", store("new")));
    rebuild.fails(1, "is not lost; use strandline store move");
    move_to(&site, "taken").fails(1, "the target is not empty");
    let moved = move_to(&site, "new").succeeds();
    moved.prints("serve node 2 with --data-dir ./node-2 --node-id 2");
    let embedded = site.run("serve --data-dir . --nodes 2 --listen 127.0.0.1:0");
    embedded.fails(1, "has been moved to another store");
    move_to(&site, "elsewhere").fails(1, "is out of date");

    start_on(&mut site, &store("new"), "");
    move_to(&site, "new").succeeds();
    assert!(epoch(&site) > before.0 && site.producer_id() != before.1);
    assert_eq!(cluster_id(&site), before.2);
    assert_eq!(site.append("t", "new"), 3);
    site.expect_values("t", &[&VALUES[..], &["new"]].concat());
    assert_eq!(site.connect().coordinator().committed(), 2);
}

#[test]
#[ignore = "needs etcd"]
fn each_node_is_backed_up_and_restored_by_itself() {
    let etcd = EtcdCluster::start(1);
    let store = |prefix| format!("--etcd {} --etcd-prefix {prefix}", etcd.endpoints());
    let (mut old, mut new) = (
        Site::with_records(2, &[("min.insync.replicas", "1")]),
        Site::new(),
    );
    old.stop(Signal::TERM);
    (old.run(&format!("store move --data-dir . {}", store("old")))).succeeds();
    start_on(&mut old, &store("old"), "");
    let back_up = |old: &Site, node: i32, flags: &str| {
        let to = new.path(&format!("backup-{node}"));
        let flags = format!("--data-dir node-{node} --to {} {flags}", to.display());
        old.run(&format!("backup {flags}")).succeeds().stderr
    };
    assert_eq!(back_up(&old, 1, ""), "");
    old.stop(Signal::KILL);
    assert_eq!(back_up(&old, 2, &store("old")), "");
    std::fs::remove_dir_all(new.path("backup-2")).unwrap();
    // So the run that finishes has the topic's settings only from the other.
    assert!(back_up(&old, 2, "").contains("no metadata store could be read"));

    let restore = |node: i32, prefix| {
        let flags = format!("--from backup-{node} --data-dir node-{node} --node-id {node}");
        new.run(&format!(
            "restore {flags} --all-nodes 1,2 {}",
            store(prefix)
        ))
    };
    restore(1, "old").fails(1, "the target is not empty");
    (restore(1, "new").succeeds()).prints("not finished: run this for node 2 too\n");
    (restore(2, "new").succeeds()).prints("restored 1 topic, 1 partition\n");
    start_on(&mut new, &store("new"), "");
    new.expect_values("t", &VALUES);
    eventually_eq(|| new.described(&["/min_isr"]), json!([1]));
}

#[test]
#[ignore = "needs etcd"]
fn a_store_is_rebuilt_one_node_at_a_time_and_then_serves_the_other_commands() {
    let etcd = EtcdCluster::start(1);
    let store = format!("--etcd {}", etcd.endpoints());
    let mut site = Site::with_records(2, &[]);
    site.stop(Signal::TERM);
    let rebuild = |site: &Site, dir: i32, node: i32, all: &str| {
        let flags = format!("--data-dir node-{dir} --node-id {node} --all-nodes {all} {store}");
        site.run(&format!("store rebuild --yes {flags}"))
    };
    rebuild(&site, 1, 1, "2").fails(2, "--all-nodes must include 1");
    let first = rebuild(&site, 1, 1, "1,2").succeeds();
    first.prints("not finished: run this for node 2 too\n");
    rebuild(&site, 1, 2, "1,2").fails(1, "that is the directory of node 1");
    rebuild(&site, 2, 2, "2").fails(1, "from nodes 1,2 is not finished");
    rebuild(&site, 2, 2, "2,1")
        .succeeds()
        .prints("rebuilt the store: 1 topic, 1 partition\n");

    site.damage(2, shorten);
    let repair = site.run(&format!("repair node-2 --yes {store}"));
    repair.fails(1, "all that is committed is on node 1");
    start_on(&mut site, &store, "--set broker.session.timeout.ms=600000");
    site.expect_values("t", &VALUES);

    site.process(1).freeze();
    let unreplicated = site.connect().call(8, &produce("t", 0, 1, batch("new")));
    assert_eq!(written(unreplicated).base_offset, 3);
    let table = site
        .ask("describe --timeout 1")
        .succeeds()
        .prints("-    -   -    -      unreachable\n");
    assert!(table.stderr.contains("cannot ask node 2"), "{table:?}");
    site.process(1).signal(Signal::CONT);
    eventually_eq(
        || site.described(&["/replicas/1/log_end_offset"]),
        json!([4]),
    );
}
