//! A cluster of three on etcd.
//!
//! `t-0` and `t-1` got three records each, which the group `g` read. Then node 3 was killed, each
//! partition got three more, and the other two nodes were killed. `etcd.txt` has each key and its
//! value in base 64, from just before that, so nodes 1 and 2 are registered.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use kafka_protocol::messages::MetadataRequest;
use strandline_replicator::store::{EtcdStore, MetadataStore, Swap};

use crate::client::Client;
use crate::etcd_server::EtcdCluster;
use crate::harness::{Process, eventually, eventually_eq, serve};
use crate::open::copy_tree;
use crate::requests::{batch, fetch, fetched, produce, text, values, written};

fn load(store: &EtcdStore, keys: &Path, lease: Duration) {
    for line in fs::read_to_string(keys).unwrap().lines() {
        let (key, value) = line.split_once(' ').unwrap();
        let value = Bytes::from(BASE64_STANDARD.decode(value).unwrap());
        match key.starts_with("strandline/nodes/") {
            true => drop(store.register(key, value, lease).unwrap()),
            false => drop(
                store
                    .compare_and_swap(&[Swap::put(key, None, value)])
                    .remove(0)
                    .unwrap(),
            ),
        }
    }
}

fn node(dir: &Path, id: u32, store: &[&str]) -> Command {
    let settings = [
        "offsets.topic.num.partitions=1",
        "offsets.retention.minutes=500000000",
    ];
    let mut command = serve(dir, &settings);
    command.args(["--node-id", &id.to_string()]).args(store);
    command.args(["--listen", "127.0.0.1:0", "--peer-listen", "127.0.0.1:0"]);
    command
}

fn read_all(client: &mut Client, partition: i32) -> Vec<String> {
    let mut all = Vec::new();
    loop {
        // A follower serves only a client that names a rack.
        let request = fetch("t", partition, all.len() as i64).with_rack_id(text("any"));
        match values(&fetched(client.call(11, &request))) {
            none if none.is_empty() => return all,
            some => all.extend(some),
        }
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_cluster_on_etcd_serves_everything_and_writes_on() {
    let (copy, etcd) = (tempfile::tempdir().unwrap(), EtcdCluster::start(1));
    let frozen = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format_v1/on_etcd");
    copy_tree(&frozen, copy.path());
    let (endpoints, dir) = (etcd.endpoints(), |id: u32| {
        copy.path().join(format!("node-{id}"))
    });
    let (store, flags) = (EtcdStore::new(&endpoints).unwrap(), ["--etcd", &endpoints]);

    // These directories name no owner yet, and must not take a wrong one.
    let mut on_empty_store = Process::spawn(&mut node(&dir(1), 1, &flags));
    on_empty_store.wait_for_line("store rebuild");
    assert_eq!(on_empty_store.wait().code(), Some(1));
    assert_eq!(store.list("").unwrap().entries, []);
    load(&store, &frozen.join("etcd.txt"), Duration::from_secs(2));
    let mut swapped = Process::spawn(&mut node(&dir(2), 3, &flags));
    swapped.wait_for_line("belongs to node 2");
    assert_eq!(swapped.wait().code(), Some(1));

    let nodes = [1, 2, 3].map(|id| Process::spawn(&mut node(&dir(id), id, &flags)));
    let mut clients = nodes.each_ref().map(|process| {
        let ready = process.wait_for_line("ready on ");
        Client::connect(ready.trim_start_matches("ready on ").parse().unwrap())
    });
    let metadata = clients[2].call(9, &MetadataRequest::default().with_topics(None));
    assert_eq!(
        metadata.cluster_id.as_deref(),
        Some("ivRlRQE2op--4ZGgfGsKew")
    );
    for partition in [0, 1] {
        let request = produce("t", partition, -1, batch("record 6"));
        let offset = eventually(|| {
            let mut replies = clients.iter_mut().map(|it| written(it.call(8, &request)));
            replies
                .find(|it| it.error_code == 0)
                .ok_or("no node takes it")
        });
        assert_eq!(offset.base_offset, 6);
        for client in &mut clients {
            let expected = (0..7).map(|offset| format!("record {offset}")).collect();
            eventually_eq(|| read_all(client, partition), expected);
        }
    }
    assert_eq!(clients[0].coordinator().committed(), 3);

    let entries = store.list("strandline/").unwrap().entries;
    assert!(
        entries.iter().all(|entry| entry.value[0] == 2),
        "{entries:?}"
    );
}

/// An operator who tries a rolling upgrade must be able to go back to the last release.
#[test]
#[ignore = "needs etcd"]
fn a_node_that_is_refused_for_its_older_peers_leaves_its_directory_as_it_was() {
    let (copy, etcd) = (tempfile::tempdir().unwrap(), EtcdCluster::start(1));
    let frozen = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format_v1/on_etcd");
    copy_tree(&frozen.join("node-3"), copy.path());
    let store = EtcdStore::new(etcd.endpoints()).unwrap();
    load(&store, &frozen.join("etcd.txt"), Duration::from_secs(600));

    let mut early = Process::spawn(&mut node(copy.path(), 3, &["--etcd", &etcd.endpoints()]));
    early.wait_for_line("nodes 1,2 still run a release with format version 1");
    assert_eq!(early.wait().code(), Some(1));
    for file in [
        "strandline.state-a",
        "strandline.state-b",
        "strandline.journal",
    ] {
        let read = |dir: &Path| fs::read(dir.join(file)).unwrap();
        assert!(read(copy.path()) == read(&frozen.join("node-3")), "{file}");
    }
}
