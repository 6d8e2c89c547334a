//! Moves that are throttled, cancelled, or away from a node that never returns.

use std::num::NonZeroU64;

use strandline_replicator::store::{MemoryStore, MetadataStore};
use strandline_replicator::{LocalCluster, Offset, Replicator, Status};

use crate::harness::{eventually, id, ids, spec};

#[test]
fn a_throttled_move_holds_up_no_write_and_ends_once_the_limit_is_lifted() {
    let cluster = LocalCluster::in_memory(3).unwrap();
    let log = cluster
        .node(1)
        .create_partition(spec(&[1, 2]))
        .blocking()
        .unwrap();
    log.wait_until(|status| status.isr.len() == 2)
        .blocking()
        .unwrap();
    let write = || log.send([0; 10_000]).blocking().unwrap();
    (0..5).for_each(|_| _ = write());
    cluster.node(1).throttle_reassignments(NonZeroU64::new(1));
    log.begin_reassignment(ids(&[1, 3])).blocking().unwrap();

    let copied = |status: &Status| status.followers.iter().find(|it| it.node == id(3))?.acked;
    let one_batch = Some(Offset::new(1));
    log.wait_until(move |status| copied(status) >= one_batch)
        .blocking()
        .unwrap();
    (0..50).for_each(|_| _ = write());
    let status = log.status().unwrap();
    assert_eq!((copied(&status), status.adding), (one_batch, ids(&[3])));

    cluster.node(1).throttle_reassignments(None);
    log.wait_until(|status| status.replicas == ids(&[1, 3]))
        .blocking()
        .unwrap();
}

#[test]
fn a_node_is_forgotten_only_once_it_is_gone_and_is_no_replica() {
    let (dir, store) = (tempfile::tempdir().unwrap(), MemoryStore::new());
    let [stays, goes] = [1, 2].map(|node| {
        let engine = strandline_engine::Engine::builder(dir.path().join(node.to_string()));
        let (engine, _) = engine.journal_bytes(1 << 20).open().unwrap();
        Replicator::builder(id(node), &engine)
            .store(store.clone())
            .start()
            .unwrap()
    });
    let log = stays
        .create_partition(spec(&[1, 2]).min_isr(1))
        .blocking()
        .unwrap();
    log.wait_until(|status| status.isr.len() == 2)
        .blocking()
        .unwrap();
    let refusal = || stays.forget_node(&store, id(2)).unwrap_err().to_string();
    assert_eq!(refusal(), "the node is running");
    goes.shutdown().unwrap();
    eventually("its leaving", || (stays.nodes().len() == 1).then_some(()));
    assert_eq!(refusal(), "the node is still a replica of a partition");

    log.delete().blocking().unwrap();
    let is_named = || (store.list("").unwrap().entries.iter()).any(|it| it.key.contains("orders"));
    log.wait_until_deleted().blocking().unwrap();
    assert!(is_named());
    stays
        .forget_node(&store, id(2))
        .unwrap()
        .blocking()
        .unwrap();
    eventually("the key's removal", || (!is_named()).then_some(()));
}
