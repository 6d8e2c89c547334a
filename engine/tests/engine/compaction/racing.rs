//! The engine's own threads compact real files, under a writer and readers.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use strandline_engine::inspect::Inspector;
use strandline_engine::{Batch, Log, NewLog, Records};

use super::rig::{config, entry, offsets};
use crate::fixture::waiting::{wait, wait_until};
use crate::fixture::{Node, at, log, name};

const KEYS: u64 = 10;
const RECORDS: u64 = 400;

/// The record at each offset is known, so any byte of a replaced file would show.
fn record_at(offset: u64) -> (String, Option<String>) {
    ((offset % KEYS).to_string(), Some(format!("{offset:040}")))
}

/// Reads the whole log, and returns what it held on to.
fn read_all(log: &Log) -> Vec<Records> {
    let (mut held, mut next, mut seen) = (Vec::new(), at(0), Vec::new());
    loop {
        let records = log.read(next, 500).unwrap();
        next = records.next_offset();
        if records.is_empty() {
            break;
        }
        seen.extend(records.data().map(|record| record.unwrap().offset().get()));
        held.push(records);
    }
    assert!(seen.is_sorted_by(|a, b| a < b));
    let newest = next.get().saturating_sub(KEYS)..next.get();
    assert!(seen.ends_with(&newest.collect::<Vec<_>>()));
    held
}

#[test]
fn readers_see_every_newest_record_and_keep_what_they_hold() {
    for node in Node::in_every_mode().take(3) {
        let builder = node
            .builder()
            .maintenance_interval(Duration::from_millis(2));
        let (engine, _) = builder.open().unwrap();
        let own = wait(engine.create_log(NewLog::new(name("a-0")).config(config()))).unwrap();
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    let mut earlier = Vec::new();
                    while !is_done.load(SeqCst) {
                        let held = std::mem::replace(&mut earlier, read_all(&own));
                        for record in held.iter().flat_map(Records::data) {
                            let (offset, found) = entry(&record.unwrap());
                            assert_eq!(found, record_at(offset));
                        }
                        thread::yield_now();
                    }
                });
            }
            let writer = scope.spawn(|| {
                for offset in 0..RECORDS {
                    let (key, value) = record_at(offset);
                    let value = value.as_deref().map(str::as_bytes);
                    let batch = Batch::builder().record(Some(key.as_bytes()), value);
                    own.append(batch.build().unwrap()).unwrap();
                    if offset % 100 == 99 {
                        wait_until("it compacts", || own.compacted_to() > at(offset - 50));
                    }
                }
            });
            let written = writer.join();
            is_done.store(true, SeqCst);
            written.unwrap();
        });
        wait(own.roll()).unwrap();
        wait(engine.maintain()).unwrap();
        engine.close().unwrap();
        assert!(Inspector::new().verify(node.dir()).unwrap().is_sound());
        let newest: Vec<_> = (RECORDS - KEYS..RECORDS).collect();
        assert_eq!(offsets(&log(&node.open(), "a-0")), newest);
    }
}
