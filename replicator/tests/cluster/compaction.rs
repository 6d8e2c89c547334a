//! Replicas that compact their own copies, each in its own time.

use strandline_engine::{Batch, Cleanup, LogConfig, Offset};
use strandline_replicator::Acks;

use crate::harness::{Cluster, id, spec};

fn put(cluster: &Cluster, leader: u32, keys: &[&str]) {
    for key in keys {
        let batch = Batch::builder().record(Some(key.as_bytes()), Some(b"value"));
        let partition = cluster.at(leader);
        partition.append(batch.build().unwrap(), Acks::All).unwrap();
    }
}

/// Compacts a node's copy once that is committed up to `end`, and returns the offsets left.
fn compact(cluster: &Cluster, node: u32, end: u64) -> Vec<u64> {
    let committed = cluster.at(node).wait_for_high_watermark(Offset::new(end));
    committed.blocking().unwrap();
    let log = cluster.engine(node).logs().remove(0);
    log.roll().blocking().unwrap();
    cluster.engine(node).maintain().blocking().unwrap();
    let (mut offsets, mut next) = (Vec::new(), Offset::ZERO);
    while next.get() < end {
        let records = log.read(next, 1 << 20).unwrap();
        offsets.extend(records.data().map(|record| record.unwrap().offset().get()));
        next = records.next_offset();
    }
    offsets
}

#[test]
fn a_follower_that_ends_inside_the_leaders_filler_catches_up_and_can_lead() {
    let mut cluster = Cluster::new(3);
    let config = LogConfig::default().cleanup(Cleanup::Compact);
    cluster.create(spec(&[1, 2, 3]).config(config.min_dirty_ratio(0.0)));
    put(&cluster, 1, &["a", "b", "b"]);
    cluster.stop(3);
    put(&cluster, 1, &["b", "b", "c"]);
    assert_eq!(compact(&cluster, 1, 6), [0, 4, 5]);

    cluster.start(3);
    cluster.wait_to_lead(1, &[1, 2, 3]);
    cluster.at(1).move_leadership(id(3)).blocking().unwrap();
    cluster.wait_to_lead(3, &[1, 2, 3]);
    put(&cluster, 3, &["c"]);
    for node in 1..=3 {
        assert_eq!(compact(&cluster, node, 7), [0, 4, 6]);
    }
}
