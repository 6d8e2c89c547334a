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
fn epoch_files_are_written_1024_in_an_interval_unless_the_volume_is_idle() {
    for (is_busy, expected) in [(true, &[0, 1024, 1030][..]), (false, &[0, 1030])] {
        let disk = SimDisk::new(1);
        let engine = written(&disk, 1030);
        let log = engine.logs().remove(0);
        let has_begun = || disk.read("/data/a-0/leader-epoch-checkpoint").is_ok();
        let mut appends = (0..1)
            .filter(|_| is_busy)
            .map(|_| log.try_submit(&batch()).unwrap());
        let mut counts = Vec::from_iter((1..=5).map(|interval| {
            while engine.step_upkeep(Duration::from_secs(5 * interval)) {
                if has_begun() {
                    drop(appends.next());
                }
            }
            count_files(&disk, 1030, "leader-epoch-checkpoint")
        }));
        counts.dedup();
        assert_eq!(counts, expected);
    }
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
