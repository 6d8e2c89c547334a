//! What racing threads almost never hit: a change between the look at a segment and its read.

use std::time::Duration;

use super::Turn;
use crate::sim::SimDisk;
use crate::{Batch, Cleanup, Engine, Log, LogConfig, NewLog, Offset, Ticket};

fn finish<T>(engine: &Engine, mut ticket: Ticket<T>) -> T {
    while engine.step_commit() || engine.step_upkeep(Duration::ZERO) || engine.step_compaction() {}
    ticket.try_take().unwrap().unwrap()
}

fn seal(engine: &Engine, log: &Log, value: &[u8]) {
    for _ in 0..4 {
        let batch = Batch::builder().record(Some(b"key"), Some(value));
        drop(log.try_submit(&batch.build().unwrap()).unwrap());
    }
    finish(engine, log.roll());
}

#[test]
fn a_segment_that_changes_under_a_read_is_neither_marked_nor_written() {
    let changes: [fn(&Engine, &Log); 6] = [
        |engine, log| finish(engine, log.truncate_to(Offset::new(1))),
        |engine, log| {
            finish(engine, log.truncate_to(Offset::new(1)));
            seal(engine, log, b"a longer value");
        },
        |engine, _| finish(engine, engine.maintain()),
        |engine, log| finish(engine, log.delete_before(Offset::new(4))),
        |engine, log| finish(engine, log.reset_to(Offset::new(2))),
        |engine, log| finish(engine, log.delete()),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let disk = SimDisk::new(1);
        let builder = Engine::builder("/data").journal_bytes(16 << 10);
        let (engine, _) = builder.open_simulated(&disk, 1).unwrap();
        let config = LogConfig::default().cleanup(Cleanup::Compact);
        let new = NewLog::new("a-0".parse().unwrap()).config(config);
        let log = finish(&engine, engine.create_log(new));
        seal(&engine, &log, b"value");

        let volume = engine.volume();
        let mut turn = Turn::new(volume.logs().remove(0), Offset::ZERO);
        let (seen, walk) = turn.resume(volume).unwrap();
        change(&engine, &log);
        let operations = disk.operations();
        turn.check_piece(volume, &seen, walk);
        let walk = turn.walk.as_ref().map(|(_, walk)| walk);
        let was_stopped = walk.is_some_and(|walk| !walk.is_over(seen.extent));
        while turn.step(volume).is_some() {}

        assert_eq!(log.health().damage, None, "change {index}");
        assert!(was_stopped, "change {index} did not show in the read");
        assert_eq!(disk.operations(), operations, "change {index}");
        assert_eq!(engine.metrics().scrub_failures, 0, "change {index}");
    }
}
