//! After a failover, the background work of thousands of logs took the CPU from the elections.

use std::time::Duration;

use strandline_engine::sim::SimDisk;
use strandline_engine::{Engine, Epoch, Owner, PartitionName};

use crate::fixture::{batch, builder, drive};

/// Logs with a batch each, which only the journal holds so far.
fn written(disk: &SimDisk, count: u32) -> Engine {
    let builder = builder().journal_bytes(32 << 20);
    let (engine, _) = builder.open_simulated(disk, 1).unwrap();
    let create = |index| engine.create_log(PartitionName::new("a", index).unwrap());
    let mut appends = Vec::new();
    for ticket in Vec::from_iter((0..count).map(create)) {
        let log = drive(&engine, ticket).unwrap();
        log.begin_epoch(Epoch::new(3)).unwrap();
        appends.push(log.try_submit(&batch()).unwrap());
    }
    for ticket in appends {
        drive(&engine, ticket).unwrap();
    }
    engine
}

fn count_files(disk: &SimDisk, count: u32, name: &str) -> usize {
    let read = |index| disk.read(format!("/data/a-{index}/{name}")).ok();
    let files = (0..count).filter_map(read);
    files.filter(|bytes| !bytes.is_empty()).count()
}

#[test]
fn epoch_files_are_written_1024_in_an_interval_until_none_is_behind() {
    let disk = SimDisk::new(1);
    let engine = written(&disk, 1030);
    let mut counts = Vec::from_iter((1..=5).map(|interval| {
        while engine.step_upkeep(Duration::from_secs(5 * interval)) {}
        count_files(&disk, 1030, "leader-epoch-checkpoint")
    }));
    counts.dedup();
    assert_eq!(counts, [0, 1024, 1030]);
}

#[test]
fn a_checkpoint_yields_until_it_is_asked_for() {
    let disk = SimDisk::new(1);
    let engine = written(&disk, 40);
    let claim = engine.claim(Owner::new(1, 1)).unwrap();
    let flushed = || count_files(&disk, 40, "00000000000000000000.log");
    let run = |millis| {
        while engine.step_upkeep(Duration::from_millis(millis)) {
            claim.yield_background_work();
        }
    };
    run(5000);
    let first = flushed();
    assert!((1..20).contains(&first), "{first}");
    run(5050);
    assert_eq!(flushed(), first + 1);
    claim.start_checkpoint();
    run(5100);
    assert_eq!(flushed(), 40);
}
