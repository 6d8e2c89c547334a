//! Leaders that stop, crash, or are asked to give way.

use std::time::Duration;

use strandline_engine::{Epoch, Isolation, Offset};
use strandline_replicator::store::{MetadataStore, Version};
use strandline_replicator::{Acks, Cause, Error, LocalCluster, Refusal, Replicator, Role};

use crate::harness::{Cluster, batch, id, ids, name, spec};

#[test]
fn a_returning_leader_loses_its_uncommitted_tail_and_the_logs_end_identical() {
    let mut cluster = Cluster::tuned(3, |builder| builder.automatic_elections(false));
    cluster.create(spec(&[1, 2, 3]));
    cluster.write(1, &["a", "b"]);
    cluster.crash(2);
    cluster.crash(3);
    let doomed = cluster
        .at(1)
        .submit(batch("doomed"), Acks::All)
        .blocking()
        .unwrap();
    cluster.at(1).append(batch("lost"), Acks::Leader).unwrap();
    cluster.crash(1);
    assert!(doomed.blocking().unwrap_err().may_be_present());

    cluster.start(2);
    cluster.start(3);
    cluster.at(2).move_leadership(id(2)).blocking().unwrap();
    cluster.wait_to_lead(2, &[2, 3]);
    cluster.write(2, &["c"]);

    cluster.start(1);
    assert_eq!(cluster.read(1, 3), ["a", "b", "c"]);
    assert_eq!(cluster.wait_to_lead(2, &[1, 2, 3]).unclean_epoch, None);
    cluster.assert_identical(&[1, 2, 3]);
}

#[test]
fn a_restart_restores_the_high_watermark_and_the_epochs() {
    let mut cluster = Cluster::of_three();
    cluster.write(1, &["a"]);
    cluster.at(2).move_leadership(id(2)).blocking().unwrap();
    cluster.write(2, &["b", "c"]);
    cluster.read(3, 3);
    [3, 1, 2].into_iter().for_each(|node| cluster.stop(node));

    // Alone and outside the ISR, it can have had these from nobody.
    cluster.start(3);
    let log = cluster.engine(3).logs().remove(0);
    assert_eq!(log.bounds().high_watermark.get(), 3);
    let starts: Vec<_> = log
        .epochs()
        .iter()
        .map(|(epoch, start)| (epoch.get(), start.get()))
        .collect();
    assert_eq!(starts, [(0, 0), (1, 1)]);
    assert_eq!(
        cluster
            .at(3)
            .read(Offset::ZERO, 1)
            .unwrap_err()
            .kafka_code(),
        6
    );
}

#[test]
fn a_restarted_leader_takes_a_new_epoch_even_alone() {
    let mut cluster = Cluster::new(1);
    cluster.create(spec(&[1]).min_isr(2));
    cluster.write(1, &["a"]);
    for (epoch, end) in [
        (1, Cluster::stop as fn(&mut Cluster, u32)),
        (2, Cluster::crash),
    ] {
        end(&mut cluster, 1);
        cluster.start(1);
        let status = cluster.wait_to_lead(1, &[1]);
        assert_eq!(
            (status.epoch, status.unclean_epoch),
            (Some(Epoch::new(epoch)), None)
        );
        assert_eq!(cluster.read(1, 1), ["a"]);
    }
}

#[test]
fn a_crashed_leader_is_replaced_and_later_gets_its_place_back() {
    let mut cluster = Cluster::tuned(3, |builder| {
        builder.preferred_leader_delay(Some(Duration::ZERO))
    });
    cluster.create(spec(&[1, 2, 3]));
    cluster.write(1, &["a"]);
    cluster.crash(1);
    cluster.wait_to_lead(2, &[2, 3]);
    cluster.write(2, &["b"]);
    assert_eq!(
        cluster
            .at(2)
            .latest_offset(Isolation::ReadUncommitted)
            .unwrap()
            .get(),
        2
    );

    cluster.start(1);
    cluster.wait_to_lead(1, &[1, 2, 3]);
    assert_eq!(cluster.read(1, 2), ["a", "b"]);
}

#[test]
fn moving_leadership_under_load_fails_no_write() {
    let mut cluster = Cluster::of_three();
    let written = cluster.under_load(|cluster| {
        for node in [2, 3, 3, 1, 2] {
            cluster.at(1).move_leadership(id(node)).blocking().unwrap();
        }
    });
    assert_eq!(
        cluster.wait_to_lead(2, &[1, 2, 3]).epoch,
        Some(Epoch::new(4))
    );
    assert_eq!(cluster.read(3, written.len()), written);
    cluster.read(1, written.len());
    cluster.assert_identical(&[1, 2, 3]);
}

#[test]
fn shutting_down_a_leader_or_a_follower_under_load_fails_no_write() {
    for (stopped, isr) in [(1, [2, 3]), (3, [1, 2])] {
        let mut cluster = Cluster::of_three();
        let written = cluster.under_load(|cluster| cluster.stop(stopped));
        cluster.wait_to_lead(isr[0], &isr);
        assert_eq!(cluster.read(isr[1], written.len()), written);
    }
}

#[test]
fn a_replica_that_lacks_committed_records_leads_only_when_forced() {
    let mut cluster = Cluster::of_three();
    cluster.write(1, &["a"]);
    let needless = cluster.at(1).force_election(id(3)).blocking().unwrap_err();
    assert!(matches!(
        needless,
        Error::Rejected(Cause::ElectionNotNeeded { .. })
    ));
    cluster.stop(3);
    cluster.write(1, &["abandoned"]);
    cluster.read(2, 2);
    cluster.stop(2);
    cluster.stop(1);

    cluster.start(3);
    let refusal = cluster.at(3).move_leadership(id(3)).blocking().unwrap_err();
    assert!(matches!(
        refusal,
        Error::Rejected(Cause::Refused(Refusal::NotEligible(_)))
    ));
    cluster.at(3).force_election(id(3)).blocking().unwrap();
    let status = cluster.at(3).status().unwrap();
    assert_eq!(
        (status.role, status.unclean_epoch, status.isr),
        (Role::Leader, status.epoch, ids(&[3]))
    );

    cluster.start(1);
    cluster.start(2);
    cluster.wait_to_lead(3, &[1, 2, 3]);
    cluster.write(3, &["b"]);
    assert_eq!(cluster.read(1, 2), ["a", "b"]);
    cluster.assert_identical(&[1, 2, 3]);
}

#[test]
fn a_creation_takes_four_writes() {
    let cluster = Cluster::new(3);
    let mut watch = (cluster
        .store
        .watch("strandline/partitions/", Version::default()))
    .unwrap();
    let mut count_writes = || {
        let mut count = 0;
        while let new @ 1.. = watch.next(Duration::ZERO).unwrap().len() {
            count += new;
        }
        count
    };
    cluster.create(spec(&[1, 2, 3]));
    cluster.write(1, &["a"]);
    assert_eq!(count_writes(), 4);
}

#[test]
fn any_two_of_three_nodes_that_stopped_together_go_on() {
    for (leader, absent) in [(1, 3), (2, 3), (3, 3), (1, 1), (2, 1), (1, 2)] {
        let mut cluster = LocalCluster::in_memory(3).unwrap();
        let replicas = [leader, leader % 3 + 1, (leader + 1) % 3 + 1];
        let created = cluster.node(1).create_partition(spec(&replicas));
        let partition = created.blocking().unwrap();
        partition.send("before").blocking().unwrap();
        let in_sync = partition.wait_until(|status| status.isr.len() == 3);
        in_sync.blocking().unwrap();
        Replicator::shutdown_together(cluster.nodes()).unwrap();

        let present = Vec::from_iter((1..=3).filter(|&node| node != absent));
        for &node in &present {
            cluster.restart(node).unwrap();
        }
        let partition = cluster.node(present[0]).partition(&name()).unwrap();
        assert_eq!(partition.send("after").blocking().unwrap().get(), 1);
    }
}
