//! A close of many logs synced each index and each of Kafka's checkpoints by itself. They now
//! share their syncs, and must be as durable as before.

use strandline_engine::sim::{Fault, SimDisk, Unsynced};
use strandline_engine::{Batch, Engine, Epoch, PartitionName};

use crate::fixture::{builder, drive};

const LOGS: u32 = 40;
const EPOCHS: &[u8] = b"0\n1\n3 0\n";

/// Logs that were created together, each with a batch in epoch 3.
fn written(disk: &SimDisk) -> Engine {
    let (engine, _) = builder().open_simulated(disk, 1).unwrap();
    let dated = Batch::builder().timestamp(1);
    let batch = dated.record(None, Some(b"v")).build().unwrap();
    let create = |index| engine.create_log(PartitionName::new("a", index).unwrap());
    for ticket in Vec::from_iter((0..LOGS).map(create)) {
        let log = drive(&engine, ticket).unwrap();
        log.begin_epoch(Epoch::new(3)).unwrap();
        drive(&engine, log.try_submit(&batch).unwrap()).unwrap();
    }
    engine
}

fn files(disk: &SimDisk, name: &str) -> Vec<Option<Vec<u8>>> {
    let read = |index| disk.read(format!("/data/a-{index}/{name}")).ok();
    (0..LOGS).map(read).collect()
}

fn check_records(disk: &SimDisk) {
    let (engine, _) = builder().open_simulated(disk, 2).unwrap();
    let ends = Vec::from_iter(engine.logs().iter().map(|log| log.bounds().end.get()));
    assert_eq!(ends, [1; LOGS as usize]);
    assert!(engine.logs().iter().all(|it| it.health().offline.is_none()));
}

#[test]
fn the_files_for_kafka_survive_a_power_cut_after_a_close() {
    let disk = SimDisk::new(1);
    written(&disk).close().unwrap();
    disk.lose_power_with(Unsynced::Lost);
    for epochs in files(&disk, "leader-epoch-checkpoint") {
        assert_eq!(epochs.unwrap(), EPOCHS);
    }
    for index in files(&disk, "00000000000000000000.timeindex") {
        assert_eq!(index.unwrap().len(), 12);
    }
    check_records(&disk);
}

#[test]
fn a_power_cut_during_a_close_leaves_no_torn_checkpoint() {
    let disk = SimDisk::new(1);
    let engine = written(&disk);
    disk.keep_crash_points(0.2);
    engine.close().unwrap();
    let crashes = disk.take_crash_points();
    assert!(crashes.len() > 20);
    for crashed in crashes {
        crashed.lose_power_with(Unsynced::Torn);
        let present = files(&crashed, "leader-epoch-checkpoint")
            .into_iter()
            .flatten();
        present.for_each(|epochs| assert_eq!(epochs, EPOCHS));
        check_records(&crashed);
    }
}

#[test]
fn each_checkpoint_is_synced_by_itself_if_the_shared_sync_fails() {
    let disk = SimDisk::new(1);
    let engine = written(&disk);
    disk.set_fault_rate_on(Fault::FailedSync, "/data", 1.0);
    engine.close().unwrap();
    assert!(disk.fault_count(Fault::FailedSync) >= 2);
    disk.clear_faults();
    disk.lose_power_with(Unsynced::Lost);
    for epochs in files(&disk, "leader-epoch-checkpoint") {
        assert_eq!(epochs.unwrap(), EPOCHS);
    }
    check_records(&disk);
}

/// The second shared sync failed after the renames, and the close passed for clean.
#[test]
fn a_close_succeeds_only_if_every_checkpoint_is_durable() {
    let mut refused = 0;
    for seed in 0..12 {
        let disk = SimDisk::new(seed);
        let engine = written(&disk);
        disk.set_fault_rate_on(Fault::FailedSync, "/data", 0.5);
        let closed = engine.close();
        disk.clear_faults();
        disk.lose_power_with(Unsynced::Lost);
        let mut epochs = files(&disk, "leader-epoch-checkpoint").into_iter();
        assert!(closed.is_err() || epochs.all(|it| it.as_deref() == Some(EPOCHS)));
        refused += usize::from(closed.is_err());
        check_records(&disk);
    }
    assert!((1..12).contains(&refused));
}

#[test]
fn a_failed_sync_refuses_only_that_log_of_those_created_together() {
    let disk = SimDisk::new(1);
    let (engine, _) = builder().open_simulated(&disk, 1).unwrap();
    disk.inject_on(Fault::FailedSync, "a-7");
    let create = |index| engine.create_log(PartitionName::new("a", index).unwrap());
    for (index, ticket) in Vec::from_iter((0..LOGS).map(create))
        .into_iter()
        .enumerate()
    {
        assert_eq!(drive(&engine, ticket).is_ok(), index != 7);
    }
    disk.lose_power_with(Unsynced::Lost);
    drop(engine);
    let (engine, _) = builder().open_simulated(&disk, 2).unwrap();
    let logs = engine.logs();
    let sound = logs.iter().filter(|log| log.health().offline.is_none());
    assert_eq!(sound.count(), LOGS as usize - 1);
}

#[test]
fn each_of_many_logs_keeps_a_little_reserved_space_and_ends_with_its_last_batch() {
    let disk = SimDisk::new(1);
    written(&disk).close().unwrap();
    assert!(disk.used_bytes() >= u64::from(LOGS) * (64 << 10));
    for segment in files(&disk, "00000000000000000000.log") {
        assert!((61..100).contains(&segment.unwrap().len()));
    }
    check_records(&disk);
}
