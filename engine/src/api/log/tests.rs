//! What waits for reads, and which reads can wait, seen from inside.

use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::Duration;

use crate::sim::SimDisk;
use crate::{Batch, Claim, Engine, Isolation, Marker, NewLog, Offset, PartitionName, ReplicaLog};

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

#[test]
fn a_read_from_memory_does_not_wait_for_a_change_to_the_files() {
    let (_engine, log) = with_an_abort();
    let (reader, (sender, receiver)) = (log.clone(), mpsc::channel());
    let _cutting = log.core.files_stay.write();
    assert!(log.is_warm_isolated(Offset::ZERO, Isolation::ReadCommitted));
    thread::spawn(move || {
        drop(sender.send(reader.read_isolated(Offset::ZERO, 1 << 20, Isolation::ReadCommitted)));
    });
    let records = receiver.recv_timeout(Duration::from_secs(60));
    assert_eq!(records.unwrap().unwrap().aborted().len(), 1);
}

#[test]
fn a_read_that_needs_the_index_of_aborts_or_changing_files_is_not_warm() {
    let ((engine, _claim), log) = with_an_abort();
    drop(log.roll());
    settle(&engine);
    // As if no checkpoint had passed since they were written.
    log.core.state().synced.offset = Offset::ZERO;
    assert!(log.is_warm(Offset::ZERO));
    assert!(!log.is_warm_isolated(Offset::ZERO, Isolation::ReadCommitted));

    let _cutting = log.core.files_stay.write();
    assert!(!log.is_warm(Offset::ZERO));
}

#[test]
fn a_slow_read_holds_up_the_deletion_of_its_records_and_no_other_log() {
    let ((engine, _claim), log) = with_an_abort();
    let reading = log.core.files_stay.read();
    let mut deleted = log.delete_before(Offset::new(2));
    let mut created = engine.create_log(NewLog::new(PartitionName::new("b", 0).unwrap()));
    while created.try_take().is_none() {
        assert!(engine.step_commit() | engine.step_upkeep(Duration::ZERO));
    }
    assert!(deleted.try_take().is_none());
    assert_eq!(log.bounds().start, Offset::ZERO);

    drop(reading);
    settle(&engine);
    deleted.try_take().unwrap().unwrap();
    assert_eq!(log.bounds().start, Offset::new(2));
}

#[test]
fn a_run_of_slow_reads_does_not_keep_records_from_being_deleted() {
    let ((engine, _claim), log) = with_an_abort();
    let mut deleted = log.delete_before(Offset::new(2));
    let is_deleted = (0..20).any(|_| {
        let begun = Barrier::new(2);
        thread::scope(|scope| {
            scope.spawn(|| {
                let _reading = log.core.files_stay.read();
                begun.wait();
                // The read itself, which outlasts the first wait.
                thread::sleep(Duration::from_millis(150));
            });
            begun.wait();
            engine.step_commit();
            engine.step_upkeep(Duration::ZERO);
        });
        deleted.try_take().is_some()
    });
    assert!(is_deleted);
}
