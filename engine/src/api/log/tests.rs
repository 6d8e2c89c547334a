//! What waits for reads, and which reads can wait, seen from inside.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::sim::SimDisk;
use crate::{Batch, Claim, Engine, Isolation, Marker, Offset, PartitionName, ReplicaLog, Ticket};

fn settle(engine: &Engine) {
    while engine.step_commit() | engine.step_upkeep(Duration::ZERO) {}
}

/// Offsets 0 and 1 are an aborted transaction, and are in memory.
fn with_an_abort() -> ((Engine, Claim), ReplicaLog) {
    let builder = Engine::builder("/data").journal_bytes(64 << 10);
    let (engine, _) = builder.open_simulated(&SimDisk::new(1), 1).unwrap();
    let name = PartitionName::new("a", 0).unwrap();
    let claim = engine.claim_for_repair().unwrap();
    drop(claim.create_log(name.clone(), None));
    settle(&engine);
    let log = claim.log(&name).unwrap();
    let data = Batch::builder().producer(1, 0, 0).transactional(true);
    let data = data.record(None, Some(b"x")).build().unwrap();
    for batch in [data, Batch::marker(Marker::abort(1, 0, 0))] {
        log.try_append(&batch).unwrap();
    }
    log.raise_high_watermark(Offset::new(2));
    ((engine, claim), log)
}

/// Runs `meanwhile` while a read of the first segment is under way. Returns whether that counted.
fn during_a_read(log: &ReplicaLog, meanwhile: impl FnOnce()) -> bool {
    let files = log.partition.state().segment_files(Offset::ZERO);
    files.read(meanwhile).is_some()
}

#[test]
fn a_read_from_memory_does_not_wait_for_a_change_to_the_files() {
    let (_engine, log) = with_an_abort();
    let (reader, (sender, receiver)) = (log.clone(), mpsc::channel());
    let _changing = log.partition.lock_files();
    assert!(log.is_warm_isolated(Offset::ZERO, Isolation::ReadCommitted));
    thread::spawn(move || {
        drop(sender.send(reader.read_isolated(Offset::ZERO, 1 << 20, Isolation::ReadCommitted)));
    });
    let records = receiver.recv_timeout(Duration::from_secs(60));
    assert_eq!(records.unwrap().unwrap().aborted().len(), 1);
}

#[test]
fn a_read_that_needs_the_index_of_aborts_is_not_warm() {
    let ((engine, _claim), log) = with_an_abort();
    drop(log.roll());
    settle(&engine);
    assert!(log.is_warm(Offset::ZERO));
    assert!(!log.is_warm_isolated(Offset::ZERO, Isolation::ReadCommitted));
}

#[test]
fn no_deletion_waits_for_a_read_and_the_read_then_counts_for_nothing() {
    let deletions: [fn(&ReplicaLog) -> Ticket<()>; 2] =
        [|log| log.delete_before(Offset::new(2)), |log| log.delete()];
    for delete in deletions {
        let ((engine, _claim), log) = with_an_abort();
        assert!(during_a_read(&log, || settle(&engine)));
        assert!(!during_a_read(&log, || {
            let mut deleted = delete(&log);
            settle(&engine);
            deleted.try_take().unwrap().unwrap();
        }));
    }
}
