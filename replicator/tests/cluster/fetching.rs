//! Long polls over several partitions, with real threads.

use std::thread;
use std::time::Duration;

use strandline_engine::{Offset, PartitionName, Records};
use strandline_replicator::{Acks, Cause, Error, Fetch, Partition, PartitionSpec};

use crate::harness::{Cluster, batch, id, spec};

const LONG: Duration = Duration::from_secs(20);

fn lone(count: u32) -> (Cluster, Vec<Partition>) {
    let cluster = Cluster::new(1);
    let name = |index| PartitionName::new("many", index).unwrap();
    let create = |index| {
        cluster
            .node(1)
            .create_partition(PartitionSpec::new(name(index), [id(1)]))
    };
    let tickets: Vec<_> = (0..count).map(create).collect();
    let partitions = tickets.into_iter().map(|ticket| ticket.blocking().unwrap());
    (cluster, partitions.collect())
}

fn all(partitions: &[Partition], max_bytes: usize) -> Fetch {
    let add = |fetch: Fetch, partition| fetch.partition(partition, Offset::ZERO, max_bytes);
    partitions.iter().fold(Fetch::new(), add)
}

fn write(partition: &Partition, count: usize) {
    for _ in 0..count {
        partition.append(batch("x"), Acks::All).unwrap();
    }
}

fn next_offsets(found: Vec<Result<Records, Error>>) -> Vec<u64> {
    let next = found
        .into_iter()
        .map(|result| result.unwrap().next_offset());
    next.map(Offset::get).collect()
}

#[test]
fn only_the_first_batch_of_a_fetch_may_exceed_a_limit() {
    let (mut cluster, partitions) = lone(4);
    partitions[1..]
        .iter()
        .for_each(|partition| write(partition, 3));
    let size = batch("x").bytes().len();
    // From memory at first, and after the restart from the disk.
    for _ in 0..2 {
        let partitions = cluster.node(1).partitions();
        for partition in &partitions {
            partition
                .wait_until(|status| status.leader.is_some())
                .blocking()
                .unwrap();
        }
        let fetch = |each, total| {
            let fetch = all(&partitions, each).max_bytes(total);
            next_offsets(cluster.node(1).fetch(fetch).blocking().unwrap())
        };
        assert_eq!(fetch(9 * size, 9 * size), [0, 3, 3, 3]);
        assert_eq!(fetch(2 * size, 5 * size), [0, 2, 2, 1]);
        assert_eq!(fetch(9 * size, 4 * size - 1), [0, 3, 0, 0]);
        assert_eq!(fetch(1, 9 * size), [0, 1, 0, 0]);
        assert_eq!(fetch(9 * size, 0), [0, 1, 0, 0]);
        cluster.stop(1);
        cluster.start(1);
    }
}

#[test]
fn min_bytes_is_not_waited_for_when_a_segment_ends_with_more_behind_it() {
    let cluster = Cluster::new(1);
    cluster.create(spec(&[1]));
    let partition = cluster.at(1);
    write(&partition, 1);
    let log = cluster.engine(1).log(partition.name()).unwrap();
    log.roll().blocking().unwrap();
    write(&partition, 1);

    let fetch = all(&[partition], 1 << 20)
        .min_bytes(1 << 20)
        .max_wait(Duration::MAX);
    let found = cluster
        .node(1)
        .fetch(fetch)
        .timeout(LONG)
        .blocking()
        .unwrap();
    assert_eq!(next_offsets(found), [1]);
}

#[test]
fn a_reader_that_races_with_writers_misses_no_wake_up() {
    const WRITES: usize = 100;
    let (cluster, partitions) = lone(3);
    let mut set = cluster.node(1).watch_set();
    thread::scope(|scope| {
        for partition in &partitions {
            scope.spawn(|| write(partition, WRITES));
        }
        let (mut fetch, mut seen) = (all(&partitions, 1 << 20), 0);
        while seen < 3 * WRITES {
            let found = set.fetch_blocking(fetch.max_wait(LONG));
            let before = seen;
            fetch = Fetch::new();
            for (name, records) in found {
                let (partition, records) = (cluster.node(1).partition(&name), records.unwrap());
                seen += records.data().count();
                fetch = fetch.partition(&partition.unwrap(), records.next_offset(), 1 << 20);
            }
            assert!(seen > before, "it slept to its deadline");
        }
        assert_eq!(seen, 3 * WRITES);
    });
}

#[test]
fn a_watch_set_leaves_out_the_idle_and_has_the_busy_take_turns() {
    let (cluster, partitions) = lone(5);
    let mut set = cluster.node(1).watch_set();
    assert_eq!(set.fetch_blocking(all(&partitions, 1 << 20)).len(), 5);
    assert!(set.fetch_blocking(Fetch::new()).is_empty());

    partitions[2..]
        .iter()
        .for_each(|partition| write(partition, 1));
    let mut served = || {
        let found = set.fetch_blocking(Fetch::new().max_bytes(1));
        assert_eq!(found.len(), 3);
        let served = found
            .into_iter()
            .filter(|(_, result)| !result.as_ref().unwrap().is_empty());
        served
            .map(|(name, _)| name.to_string())
            .collect::<Vec<_>>()
            .concat()
    };
    assert_eq!(
        [(); 4].map(|()| served()),
        ["many-2", "many-3", "many-4", "many-2"]
    );

    assert!(
        partitions[2..]
            .iter()
            .all(|partition| set.forget(partition.name()))
    );
    partitions[0].delete().blocking().unwrap();
    let found = set.fetch_blocking(Fetch::new().max_wait(LONG));
    assert!(matches!(
        found[..],
        [(_, Err(Error::Rejected(Cause::UnknownPartition(_))))]
    ));
}

#[test]
fn a_shutdown_ends_a_fetch() {
    let (mut cluster, partitions) = lone(1);
    let fetch = all(&partitions, 1).max_wait(Duration::MAX);
    let mut ticket = cluster.node(1).fetch(fetch).timeout(LONG);
    assert!(ticket.try_take().is_none());
    cluster.stop(1);
    let found = ticket.blocking().unwrap();
    assert!(matches!(found[..], [Err(Error::Rejected(Cause::Closed))]));
}
