//! Writes and reads on a cluster at rest.

use std::time::Duration;

use strandline_engine::{Batch, Engine, Epoch, Offset, PartitionName};
use strandline_replicator::{Acks, Cause, Error, PartitionSpec, Role};

use crate::harness::{Cluster, batch, eventually, id, ids, spec};

#[test]
fn every_acks_setting_reaches_every_replica() {
    let cluster = Cluster::of_three();
    for (offset, acks) in [Acks::None, Acks::Leader, Acks::All]
        .into_iter()
        .enumerate()
    {
        let appended = cluster
            .at(1)
            .append(batch(&acks.to_string()), acks)
            .unwrap();
        assert_eq!(appended.base_offset.get(), offset as u64);
    }
    for node in 1..=3 {
        let durable_end = cluster
            .at(node)
            .status()
            .unwrap()
            .bounds
            .unwrap()
            .durable_end;
        assert_eq!(
            durable_end.get(),
            3,
            "acks=all was answered before node {node} had it"
        );
    }
    for node in 1..=3 {
        assert_eq!(cluster.read(node, 3), ["0", "1", "all"]);
    }
    cluster.assert_identical(&[1, 2, 3]);
}

#[test]
fn a_follower_serves_reads_and_refuses_writes() {
    let mut cluster = Cluster::of_three();
    let (leader, follower) = (cluster.at(1), cluster.at(2));
    let mut arrival = follower.wait_for_high_watermark(Offset::new(1));
    assert!(arrival.try_take().is_none());
    cluster.write(1, &["a"]);
    assert_eq!(pollster::block_on(arrival).unwrap().high_watermark.get(), 1);

    assert!(follower.read(Offset::new(1), 1024).unwrap().is_empty());
    assert_eq!(
        follower
            .read(Offset::new(2), 1024)
            .unwrap_err()
            .kafka_code(),
        1
    );
    let refusal = follower.append(batch("b"), Acks::All).unwrap_err();
    assert!(
        matches!(refusal, Error::Rejected(Cause::NotLeader { leader }) if leader == Some(id(1)))
    );

    let select = |rack, offset| {
        leader
            .select_replica(rack, Offset::new(offset))
            .unwrap()
            .get()
    };
    assert_eq!(
        [
            select("rack-2", 0),
            select("rack-2", 5),
            select("elsewhere", 0)
        ],
        [2, 1, 1]
    );

    // As a former leader's can, the follower's start gets ahead. Its next ack follows the news.
    cluster.stop(2);
    let (engine, _) = Engine::builder(cluster.dir(2))
        .journal_bytes(1 << 20)
        .open()
        .unwrap();
    let claim = engine.claim_for_repair().unwrap();
    let log = claim.log(leader.name()).unwrap();
    log.delete_before(Offset::new(1)).blocking().unwrap();
    engine.close().unwrap();
    cluster.start(2);
    cluster.wait_to_lead(1, &[1, 2, 3]);
    cluster.write(1, &["b"]);
    assert_eq!([0, 1].map(|offset| select("rack-2", offset)), [1, 2]);
}

#[test]
fn a_fenced_handle_works_only_in_its_epoch() {
    let cluster = Cluster::of_three();
    cluster.at(2).move_leadership(id(2)).blocking().unwrap();
    let code = |epoch| {
        let fenced = cluster.at(2).in_epoch(Epoch::new(epoch));
        let errors = [
            fenced.read(Offset::ZERO, 1).err(),
            fenced.append(batch("a"), Acks::All).err(),
        ];
        errors.map(|error| error.map_or(0, |error| error.kafka_code()))
    };
    assert_eq!([code(0), code(1), code(2)], [[74; 2], [0; 2], [75; 2]]);
}

#[test]
fn below_min_isr_nothing_commits_until_a_follower_returns() {
    let mut cluster = Cluster::of_three();
    cluster.stop(2);
    cluster.crash(3);
    let leader = cluster.at(1);
    let stuck = leader.submit(batch("x"), Acks::All).blocking().unwrap();
    assert_eq!(cluster.wait_to_lead(1, &[1]).eligible, [id(3)]);
    let timed_out = pollster::block_on(stuck.timeout(Duration::from_millis(10)));
    assert!(matches!(
        timed_out,
        Err(Error::Unconfirmed(Cause::TimedOut))
    ));

    let refusal = leader.append(batch("refused"), Acks::All).unwrap_err();
    assert!(matches!(
        refusal,
        Error::Rejected(Cause::NotEnoughReplicas {
            in_sync: 1,
            needed: 2
        })
    ));
    leader.append(batch("y"), Acks::Leader).unwrap();
    assert!(leader.read(Offset::ZERO, 1024).unwrap().is_empty());
    assert_eq!(
        leader.select_replica("rack-2", Offset::ZERO).unwrap(),
        id(1)
    );

    cluster.start(2);
    assert_eq!(cluster.read(1, 2), ["x", "y"]);
}

#[test]
fn an_awaited_ticket_wakes_at_its_timeout() {
    let cluster = Cluster::of_three();
    let never = cluster.at(1).wait_for_high_watermark(Offset::new(1));
    let result = pollster::block_on(never.timeout(Duration::from_millis(20)));
    assert!(matches!(result, Err(Error::Rejected(Cause::TimedOut))));
}

#[test]
fn a_node_that_is_no_replica_knows_the_record_and_serves_nothing() {
    let cluster = Cluster::new(2);
    cluster.create(spec(&[1]));
    let status = cluster.wait(2, |status| status.leader.is_some());
    assert_eq!(
        (status.role, status.leader, status.isr),
        (Role::None, Some(id(1)), ids(&[1]))
    );
    assert_eq!(
        cluster
            .at(2)
            .read(Offset::ZERO, 1)
            .unwrap_err()
            .kafka_code(),
        6
    );
    assert!(cluster.engine(2).logs().is_empty());
}

#[test]
fn the_log_start_is_replicated_even_from_inside_a_batch() {
    let mut cluster = Cluster::of_three();
    cluster.stop(3);
    cluster.write(1, &["a"]);
    let pair = Batch::builder()
        .record(None, Some(b"b"))
        .record(None, Some(b"c"));
    cluster
        .at(1)
        .append(pair.build().unwrap(), Acks::All)
        .unwrap();
    assert!(
        cluster
            .at(1)
            .delete_before(Offset::new(4))
            .blocking()
            .is_err()
    );
    cluster
        .at(1)
        .delete_before(Offset::new(2))
        .blocking()
        .unwrap();

    cluster.start(3);
    for node in 1..=3 {
        cluster.wait(node, |status| {
            status.bounds.is_some_and(|bounds| bounds.start.get() == 2)
        });
        assert_eq!(cluster.read(node, 3), ["c"]);
    }
}

#[test]
fn many_partitions_take_turns_in_a_small_window() {
    let cluster = Cluster::tuned(3, |builder| {
        builder
            .threads(3)
            .connection_window_bytes(200_000)
            .partition_window_bytes(150_000)
    });
    let specs = (0..20).map(|index| {
        PartitionSpec::new(PartitionName::new("many", index).unwrap(), ids(&[1, 2, 3]))
    });
    let created: Vec<_> = specs
        .map(|spec| cluster.node(1).create_partition(spec))
        .collect();
    let partitions: Vec<_> = created
        .into_iter()
        .map(|ticket| ticket.blocking().unwrap())
        .collect();

    let large = batch(&"x".repeat(70_000));
    let mut tickets = Vec::new();
    for partition in partitions.iter().cycle().take(200) {
        partition.move_leadership(id(1)).blocking().unwrap();
        tickets.push(
            partition
                .submit(large.clone(), Acks::All)
                .blocking()
                .unwrap(),
        );
    }
    for ticket in tickets {
        ticket.blocking().unwrap();
    }
    eventually("every copy", || {
        let logs = cluster.engine(3).logs();
        (logs.len() == 20
            && logs
                .iter()
                .all(|log| log.bounds().high_watermark.get() == 10))
        .then_some(())
    });
}

#[test]
fn bad_settings_and_specs_are_named() {
    let cluster = Cluster::new(1);
    let builder = || strandline_replicator::Replicator::builder(id(9), cluster.engine(1));
    let errors = [
        builder().start().map(drop),
        builder().threads(0).start().map(drop),
        builder().advertise("nowhere").start().map(drop),
        cluster
            .node(1)
            .create_partition(spec(&[1, 1]))
            .blocking()
            .map(drop),
    ];
    assert_eq!(
        errors.map(|error| error.unwrap_err().to_string()),
        [
            "the setting store is required",
            "the setting threads must be from 1 to 256",
            "the setting advertise must be HOST:PORT",
            "a node is named twice among the replicas",
        ]
    );
}
