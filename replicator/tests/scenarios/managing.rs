//! Settings, events, metrics and look-ups by time.

use std::iter;

use strandline_engine::{Batch, Epoch, Isolation, LogConfig};
use strandline_replicator::{Acks, Event, Events, NodeId, Role};

use crate::harness::{A, B, C, Cluster, SECOND, Scene, Task, code, failure, success};

fn three() -> Cluster {
    let mut cluster = Scene::new().replicas(&[A, B, C], "0-1:0", 2).led_by(A, 0);
    cluster.settle();
    cluster
}

#[test]
fn every_replica_takes_new_settings_also_one_that_was_down() {
    let mut cluster = three();
    let config = LogConfig::default().max_batch_bytes(100);
    cluster.die(C);
    cluster.stall_disk(B);
    let mut reconfigured = cluster.partition(B).reconfigure(config);
    cluster.settle();
    assert_eq!(cluster.engine_log(A).config(), config);
    assert!(reconfigured.try_take().is_none());
    cluster.resume(B);
    cluster.settle();
    success(reconfigured);

    cluster.start(C);
    assert_ne!(cluster.engine_log(C).config(), config);
    cluster.run_for(SECOND);
    cluster.elect(C);
    let refused = cluster.submit(C, &"x".repeat(100), Acks::All).unwrap_err();
    assert_eq!(refused.kafka_code(), 10);

    let invalid = cluster.partition(A).reconfigure(config.segment_bytes(0));
    assert_eq!(failure(invalid).kafka_code(), 40);
    assert_eq!(cluster.partition(A).status().unwrap().config, config);
}

fn unread(events: &mut Events) -> Vec<Event> {
    iter::from_fn(|| events.try_recv()).collect()
}

#[test]
fn a_failover_shows_in_events_and_metrics() {
    let mut cluster = three();
    let mut events = cluster.replicator(B).events();
    cluster.write(A, 1);
    assert_eq!(unread(&mut events), []);
    let pushed = cluster.replicator(A).metrics().unwrap().pushed_bytes;
    let copied = cluster.replicator(B).metrics().unwrap().copied_bytes;
    assert!(copied > 0 && pushed == 2 * copied);

    cluster.die(A);
    cluster.elect(B);
    let name = || cluster.partition(B).name().clone();
    let (partition, epoch) = (name(), Some(Epoch::new(1)));
    let seen = unread(&mut events);
    let expected = [
        Event::Node { node: A },
        Event::Leader {
            partition,
            leader: Some(B),
            epoch,
        },
        Event::Isr {
            partition: name(),
            isr: vec![B, C],
        },
        Event::Role {
            partition: name(),
            role: Role::Leader,
            epoch,
        },
    ];
    let found = seen.iter().filter(|event| {
        !matches!(
            event,
            Event::Role {
                role: Role::None,
                ..
            }
        )
    });
    assert!(found.eq(&expected), "{seen:?}");

    cluster.hold_acks_above(C, 3);
    let _waiting = cluster.submit(B, "x", Acks::All).unwrap();
    let metrics = cluster.replicator(B).metrics().unwrap();
    assert_eq!(
        (metrics.elections_won, metrics.isr_shrinks, metrics.peers),
        (1, 1, 1)
    );
    let census = metrics.partitions;
    assert_eq!(
        (census.led, census.under_replicated, census.below_min_isr),
        (1, 1, 0)
    );
    assert_eq!((census.waiting_writes, census.max_follower_lag), (1, 1));

    let partition = cluster.partition(B);
    drop(partition.delete());
    cluster.settle();
    let partition = partition.name().clone();
    assert!(unread(&mut events).contains(&Event::Deleted { partition }));
    cluster.crash(B);
    assert_eq!(events.recv_blocking(), None);
}

#[test]
fn a_follower_far_behind_is_read_for_off_the_streaming_path() {
    let mut cluster = Scene::new()
        .replica(A, "0-99:0", 100)
        .replica(B, "", 0)
        .isr(&[A])
        .led_by(A, 0);
    cluster.settle();
    cluster.assert_all_committed("0-99:0");
    let cold_reads = |cluster: &Cluster| cluster.replicator(A).metrics().unwrap().cold_reads;
    assert_eq!(cold_reads(&cluster), 1);
    cluster.write(A, 3);
    assert_eq!(cold_reads(&cluster), 1);
}

/// The offset at a time, or else of the newest record; or the Kafka error code.
fn find(cluster: &mut Cluster, node: NodeId, millis: Option<i64>) -> Result<Option<u64>, i16> {
    let (partition, isolation) = (cluster.partition(node), Isolation::ReadUncommitted);
    let mut task = Task::new(match millis {
        Some(millis) => partition.offset_at_time(millis, isolation),
        None => partition.max_timestamp(isolation),
    });
    let result = task.run().or_else(|| {
        cluster.settle();
        task.run()
    });
    let found = result.unwrap().map_err(|error| error.kafka_code());
    found.map(|found| found.map(|found| found.offset.get()))
}

#[test]
fn a_new_leader_does_not_deny_a_time_that_may_be_committed() {
    let mut cluster = Scene::new().replicas(&[A, B, C], "", 0).led_by(A, 0);
    cluster.settle();
    for timestamp in [100, 300, 200, 400] {
        if timestamp == 400 {
            cluster.hold_acks_above(C, 3);
        }
        let batch = Batch::builder()
            .timestamp(timestamp)
            .record(None, None)
            .build();
        drop(cluster.submit_batch(A, &batch.unwrap(), Acks::All).unwrap());
    }
    cluster.die(A);
    cluster.stop(B);
    cluster.start(B);
    cluster.elect(B);

    assert_eq!(find(&mut cluster, B, Some(150)), Ok(Some(1)));
    for millis in [Some(350), None] {
        assert_eq!(
            find(&mut cluster, B, millis),
            Err(code::OFFSET_NOT_AVAILABLE)
        );
    }
    assert_eq!(
        find(&mut cluster, C, Some(150)),
        Err(code::NOT_LEADER_OR_FOLLOWER)
    );

    cluster.release(C);
    cluster.run_for(SECOND);
    assert_eq!(find(&mut cluster, B, Some(350)), Ok(Some(3)));
    assert_eq!(find(&mut cluster, B, Some(401)), Ok(None));
    assert_eq!(find(&mut cluster, B, None), Ok(Some(3)));
}
