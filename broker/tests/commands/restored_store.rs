//! A metadata store that is restored from a backup.

use std::fs;

use rustix::process::Signal;
use serde_json::json;
use strandline_replicator::store::{EtcdStore, MetadataStore, Swap};

use crate::etcd_server::EtcdCluster;
use crate::harness::eventually_eq;
use crate::site::{Site, VALUES};

const REMEDY: &str = "run `strandline store rebuild`";

fn serve_flags(node: i32, store: &str) -> String {
    format!("{store} --node-id {node} --peer-listen 127.0.0.1:0")
}

fn refused(site: &Site, node: i32, store: &str) {
    let flags = serve_flags(node, store);
    let serve = site.run(&format!(
        "serve --data-dir node-{node} --listen 127.0.0.1:0 {flags}"
    ));
    serve.fails(1, "the metadata store has gone back");
}

/// Three processes with [`VALUES`] in `t-0`, which node 3 leads.
fn on_etcd(store: &str) -> Site {
    let mut site = Site::new();
    for node in [1, 2, 3] {
        site.start_with(&serve_flags(node, store), &format!("node-{node}"));
    }
    site.create("t", &[3, 1, 2], &[]);
    for value in VALUES {
        site.append("t", value);
    }
    site
}

#[test]
fn nodes_refuse_an_older_copy_of_the_embedded_store_until_it_is_rebuilt() {
    let mut site = Site::with_records(2, &[]);
    site.stop(Signal::KILL);
    let file = site.path("metadata/metadata.redb");
    let backup = fs::read(&file).unwrap();
    site.start(2);
    site.append("t", "new");
    site.stop(Signal::TERM);

    fs::write(&file, backup).unwrap();
    // Each opening moves its versions on, past those of the store that was lost.
    for _ in 0..3 {
        let serve = site.run("serve --data-dir . --nodes 2 --listen 127.0.0.1:0");
        serve.fails(1, REMEDY);
    }
    let into_the_same = site.run("store rebuild --data-dir . --yes");
    into_the_same.fails(1, "it is a store that has gone back");
    fs::rename(site.path("metadata"), site.path("metadata.lost")).unwrap();
    site.run("store rebuild --data-dir . --yes").succeeds();
    site.start(2);
    site.expect_values("t", &[&VALUES[..], &["new"]].concat());
}

#[test]
#[ignore = "needs etcd and etcdctl"]
fn a_restored_etcd_costs_no_record_even_if_the_short_replica_starts_first() {
    let mut etcd = EtcdCluster::start(1);
    let flags = format!("--etcd {}", etcd.endpoints());
    let store = EtcdStore::new(etcd.endpoints()).unwrap();
    let mut site = on_etcd(&flags);
    site.take_process(2).stop(Signal::KILL);
    etcd.save_snapshot();
    site.wait_for_isr(&[1, 2]);
    site.append("t", "new");
    site.stop(Signal::KILL);

    let lost = store.list("").unwrap().version;
    etcd.restore_snapshot();
    for key in 0..lost.get() {
        store.compare_and_swap(&[Swap::put(format!("other/{key}"), None, "".into())]);
    }
    assert!(store.list("").unwrap().version > lost);

    // Node 3 saw nothing after the snapshot, so it is the others that stop it.
    site.start_with(&serve_flags(3, &flags), "node-3");
    for node in [1, 2] {
        refused(&site, node, &flags);
    }
    site.process(0).wait_for_line(REMEDY);
    site.stop(Signal::KILL);
    refused(&site, 3, &flags);

    let flags = format!("{flags} --etcd-prefix rebuilt");
    for node in [1, 2, 3] {
        let nodes = format!("--data-dir node-{node} --node-id {node} --all-nodes 1,2,3");
        site.run(&format!("store rebuild --yes {nodes} {flags}"))
            .succeeds();
    }
    for node in [3, 1, 2] {
        site.start_with(&serve_flags(node, &flags), &format!("node-{node}"));
    }
    site.expect_values("t", &[&VALUES[..], &["new"]].concat());
}

#[test]
#[ignore = "needs etcd and etcdctl"]
fn running_nodes_stop_when_etcd_is_restored_under_them() {
    let mut etcd = EtcdCluster::start(1);
    let mut site = on_etcd(&format!("--etcd {}", etcd.endpoints()));
    etcd.save_snapshot();
    site.ask("elect t-0 --to 1").succeeds();
    site.append("t", "new");
    eventually_eq(|| site.described(&["/leader"]), json!([1]));

    etcd.restore_snapshot();
    for _ in 0..3 {
        let mut process = site.take_process(0);
        process.wait_for_line(REMEDY);
        assert_eq!(process.wait().code(), Some(1));
    }
}
