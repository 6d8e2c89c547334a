//! Replicas that lose data.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use strandline_engine::{Isolation, LogConfig, Offset, PartitionName};
use strandline_replicator::store::{MetadataStore, Swap};
use strandline_replicator::{Acks, Cause, Error, Fetch, Halt, PartitionSpec, Role, Standing};

use crate::harness::{Cluster, batch, eventually, id, name, spec};

const VALUES: [&str; 3] = ["first", "second", "third"];

fn rot(segment: &Path, value: &str) {
    let mut bytes = fs::read(segment).unwrap();
    let at = bytes
        .windows(value.len())
        .position(|window| window == value.as_bytes());
    bytes[at.unwrap()] ^= 1;
    fs::write(segment, bytes).unwrap();
}

#[test]
fn a_wiped_leader_gives_way_and_copies_the_log_again() {
    let mut cluster = Cluster::of_three();
    cluster.write(1, &VALUES);
    cluster.crash(1);
    fs::remove_dir_all(cluster.dir(1)).unwrap();
    cluster.start(1);

    assert_eq!(cluster.wait_to_lead(2, &[1, 2, 3]).unclean_epoch, None);
    assert_eq!(cluster.read(1, 3), VALUES);
    cluster.assert_identical(&[1, 2, 3]);
}

#[test]
fn rot_found_by_a_read_is_repaired_from_the_leader() {
    let mut cluster = Cluster::of_three();
    cluster.write(1, &VALUES);
    cluster.stop(3);
    rot(&cluster.segment(3), "second");
    cluster.start(3);

    // Whether it is this read or an earlier one that finds it, bad bytes are never served.
    eventually("the repair", || {
        let records = cluster.at(3).read(Offset::new(1), 1 << 20).ok()?;
        (records.next_offset().get() == 3).then_some(())
    });
    assert_eq!(cluster.read(3, 3), VALUES);
    cluster.assert_identical(&[1, 2, 3]);
}

#[test]
fn a_hole_of_several_megabytes_is_mended_in_place() {
    let mut cluster = Cluster::of_three();
    let values = ["a", "b", "c", "d", "e", "f"].map(|letter| letter.repeat(700_000));
    cluster.write(1, &values.each_ref().map(String::as_str));
    cluster.stop(3);
    let segment = fs::File::options().write(true).open(cluster.segment(3));
    let segment = segment.unwrap();
    segment.write_all_at(&vec![0; 2_500_000], 800_000).unwrap();
    cluster.start(3);

    let log = cluster.engine(3).log(&name()).unwrap();
    assert!(log.read(Offset::new(1), 1).is_err());
    eventually("the repair", || log.health().damage.is_none().then_some(()));
    // A salvage would have put a shorter copy in its place.
    let mended = fs::metadata(cluster.segment(3)).unwrap();
    assert_eq!(mended.ino(), segment.metadata().unwrap().ino());
    cluster.assert_identical(&[1, 2, 3]);
}

#[test]
fn a_short_log_is_repaired_from_the_leader() {
    let mut cluster = Cluster::of_three();
    cluster.write(1, &VALUES);
    cluster.stop(2);
    fs::File::options()
        .write(true)
        .open(cluster.segment(2))
        .unwrap()
        .set_len(100)
        .unwrap();
    cluster.start(2);
    assert_eq!(cluster.read(2, 3), VALUES);
    cluster.assert_identical(&[1, 2, 3]);
}

#[test]
fn a_last_copy_with_rot_is_left_whole_and_serves_the_rest() {
    let mut cluster = Cluster::new(1);
    cluster.create(spec(&[1]));
    cluster.write(1, &VALUES);
    cluster.stop(1);
    rot(&cluster.segment(1), "second");
    cluster.start(1);
    cluster.wait_to_lead(1, &[1]);

    assert_eq!(
        cluster
            .at(1)
            .read(Offset::new(1), 1)
            .unwrap_err()
            .kafka_code(),
        56
    );
    cluster.write(1, &["fourth"]);
    assert_eq!(
        cluster
            .at(1)
            .read(Offset::new(2), 1)
            .unwrap()
            .next_offset()
            .get(),
        3
    );
    assert_eq!(
        cluster
            .at(1)
            .latest_offset(Isolation::ReadUncommitted)
            .unwrap()
            .get(),
        4
    );
}

#[test]
fn a_short_last_copy_is_withheld_until_an_election_is_forced() {
    let mut cluster = Cluster::new(1);
    cluster.create(spec(&[1]));
    cluster.write(1, &VALUES);
    cluster.stop(1);
    let segment = fs::File::options()
        .write(true)
        .open(cluster.segment(1))
        .unwrap();
    segment.set_len(100).unwrap();
    cluster.start(1);

    cluster.wait(1, |status| {
        status.standing == Standing::Withheld && status.isr.is_empty()
    });
    assert_eq!(segment.metadata().unwrap().len(), 100);
    cluster.at(1).force_election(id(1)).blocking().unwrap();
    assert_eq!(cluster.read(1, 1), ["first"]);
    assert!(cluster.at(1).status().unwrap().unclean_epoch.is_some());
}

#[test]
fn a_log_is_kept_when_the_store_has_lost_its_state() {
    let mut cluster = Cluster::new(1);
    cluster.create(spec(&[1]));
    cluster.write(1, &VALUES);
    cluster.stop(1);
    let key = "strandline/partitions/orders-0";
    let version = cluster.store.get(key).unwrap().unwrap().version;
    cluster
        .store
        .compare_and_swap(&[Swap::delete(key, version)]);
    cluster.start(1);
    assert_eq!(
        cluster.node(1).partition(&name()).unwrap_err().kafka_code(),
        3
    );

    cluster.start(2);
    drop(cluster.node(2).create_partition(spec(&[1])));
    let status = cluster.wait(1, |status| matches!(status.standing, Standing::Halted(_)));
    assert_eq!(status.role, Role::None);
    let ensured = cluster.node(1).ensure_partition(spec(&[1])).blocking();
    assert!(matches!(
        ensured,
        Err(Error::Rejected(Cause::Halted(Halt::ForeignLog)))
    ));
    cluster
        .node(1)
        .partition(&name())
        .unwrap()
        .delete()
        .blocking()
        .unwrap();
    eventually("the tombstone's removal", || {
        let records = cluster.store.list("strandline/partitions/").unwrap();
        records.entries.is_empty().then_some(())
    });
    assert_eq!(
        cluster.engine(1).log(&name()).unwrap().bounds().end.get(),
        3
    );
}

#[test]
fn a_damaged_partition_stops_no_other_and_can_be_managed() {
    let mut cluster = Cluster::new(1);
    let other = PartitionName::new("other", 0).unwrap();
    cluster.create(spec(&[1]));
    let created = cluster
        .node(1)
        .create_partition(PartitionSpec::new(other.clone(), [id(1)]));
    created.blocking().unwrap();
    cluster.write(1, &VALUES);
    cluster.stop(1);
    fs::remove_file(cluster.segment(1)).unwrap();
    cluster.start(1);

    cluster.wait(1, |status| status.standing == Standing::Withheld);
    let (node, damaged) = (cluster.node(1), cluster.at(1));
    let sound = node.partition(&other).unwrap();
    sound
        .wait_until(|status| status.role == Role::Leader)
        .blocking()
        .unwrap();
    sound.append(batch("fine"), Acks::All).unwrap();
    let fetch = Fetch::new().partition(&damaged, Offset::ZERO, 1024);
    let found = node
        .fetch(fetch.partition(&sound, Offset::ZERO, 1024))
        .blocking()
        .unwrap();
    assert!(found[0].is_err() && !found[1].as_ref().unwrap().is_empty());
    assert_eq!(node.partitions().len(), 2);
    assert_eq!(node.metrics().unwrap().partitions.unsound, 1);

    let config = LogConfig::default().segment_bytes(1 << 20);
    damaged.reconfigure(config).blocking().unwrap();
    assert_eq!(damaged.status().unwrap().config, config);
    damaged.delete().blocking().unwrap();
    let dir = cluster.dir(1).join(name().to_string());
    eventually("the removal", || (!dir.exists()).then_some(()));
    cluster.create(spec(&[1]));
    cluster.write(1, &["again"]);
    assert_eq!(cluster.read(1, 1), ["again"]);
}
