//! States that only a race between threads, a panic or a hung disk leads to, set up from inside.

use std::time::Duration;

use crate::sim::SimDisk;
use crate::{Batch, Engine, Error, Log, Offset, PartitionName};

fn settle(engine: &Engine) {
    while engine.step_commit() | engine.step_upkeep(Duration::ZERO) {}
}

fn create(engine: &Engine, index: u32) -> Log {
    let mut created = engine.create_log(PartitionName::new("a", index).unwrap());
    settle(engine);
    created.try_take().unwrap().unwrap()
}

fn one_log(disk: &SimDisk) -> (Engine, Log) {
    let builder = Engine::builder("/data").journal_bytes(64 << 10);
    let (engine, _) = builder.open_simulated(disk, 1).unwrap();
    let log = create(&engine, 0);
    (engine, log)
}

fn append(log: &Log, bytes: usize) {
    let batch = Batch::builder().record(None, Some(&vec![7; bytes][..]));
    drop(log.try_submit(&batch.build().unwrap()).unwrap());
}

#[test]
fn space_that_was_reserved_while_another_appender_rolled_costs_no_segment() {
    let disk = SimDisk::new(1);
    let (engine, log) = one_log(&disk);
    append(&log, 10);
    drop(log.roll());
    settle(&engine);

    let stale = Some((Offset::ZERO, 4096));
    log.partition.update(|state| state.set_reserved(stale));
    append(&log, 10);
    settle(&engine);
    let sealed = log.partition.dir().log_path(Offset::ZERO);
    assert!(disk.files().contains(&sealed));
}

#[test]
fn a_flush_is_answered_though_a_panic_has_cut_its_write_short() {
    let (_engine, log) = one_log(&SimDisk::new(1));
    append(&log, 10);
    let (volume, mut flushed) = (log.partition.volume(), log.partition.flush());
    while volume.io().events().take(0).is_some() {}
    volume.executors().guard(|| panic!("the flusher"));
    assert!(flushed.try_take().unwrap().is_err());
}

#[test]
fn a_change_that_reaches_the_manifest_after_the_close_is_refused() {
    let (engine, log) = one_log(&SimDisk::new(1));
    engine.close().unwrap();
    let answer = log.partition.record().try_take();
    assert!(matches!(answer, Some(Err(Error::Closed))));
}

#[test]
fn no_call_that_an_acknowledgement_needs_queues_behind_creations() {
    let (engine, log) = one_log(&SimDisk::new(1));
    let volume = log.partition.volume();
    for index in 1..100 {
        drop(engine.create_log(PartitionName::new("a", index).unwrap()));
        volume.executors().jobs().run(0);
    }
    assert_eq!(volume.executors().creations().ready_count(), 1, "one group");
    assert_eq!(volume.io().blocking().ready_count(), 0);
}

#[test]
fn a_disk_that_hangs_pins_none_of_the_bytes_of_another() {
    const CACHE_BYTES: usize = 1 << 20;
    let disks = [SimDisk::new(1), SimDisk::new(2)];
    let builder = Engine::builder("/a").add_dir("/b").journal_bytes(64 << 10);
    let builder = builder.cache_bytes(CACHE_BYTES);
    let (engine, _) = builder.open_simulated_on(|it| &disks[it], 1).unwrap();
    let logs = (0..60).map(|index| create(&engine, index));
    let (hung, sound): (Vec<_>, Vec<_>) =
        logs.partition(|log| log.partition.volume().root().ends_with("a"));
    assert!(hung.len() >= 20);

    let volume = sound[0].partition.volume();
    for log in &hung {
        append(log, 10);
        append(&sound[0], 200 << 10);
        while volume.executors().step() | volume.journal().unwrap().step(volume) {}
    }
    assert!(volume.shared().batches.bytes() <= 2 * CACHE_BYTES);
}
