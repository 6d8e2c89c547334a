//! A rolling restart onto the next release.

use std::thread;

use strandline_replicator::Start;
use strandline_replicator::sim::as_next_release;

use crate::harness::{Cluster, eventually, name, spec};

#[test]
fn the_feature_level_rises_after_the_last_node_and_no_write_fails() {
    let mut cluster = Cluster::new(3);
    cluster.create(spec(&[1, 2, 3]));
    let level = |cluster: &Cluster, node| cluster.node(node).metrics().unwrap().feature_level;
    let (former, mut sent) = (level(&cluster, 1), 0_u64);
    for node in 1..=3 {
        let other = node % 3 + 1;
        assert_eq!(level(&cluster, other), former);
        let partition = cluster.node(other).partition(&name()).unwrap();
        thread::scope(|scope| {
            let restart = scope.spawn(|| {
                cluster.stop(node);
                cluster.start_with(node, as_next_release);
                cluster.wait(other, |status| status.isr.len() == 3);
                if node == 3 {
                    eventually("the level", || {
                        (1..=3)
                            .all(|it| level(&cluster, it) == former + 1)
                            .then_some(())
                    });
                }
            });
            let mut is_over = false;
            while !is_over {
                is_over = restart.is_finished();
                partition.send(sent.to_string()).blocking().unwrap();
                sent += 1;
            }
        });
    }
    let records = cluster.at(1).reader(Start::Earliest).blocking().unwrap();
    let read = records
        .into_iter()
        .map(|record| String::from_utf8(record.unwrap().value().unwrap().to_vec()).unwrap());
    assert_eq!(
        Vec::from_iter(read),
        Vec::from_iter((0..sent).map(|it| it.to_string()))
    );
}
