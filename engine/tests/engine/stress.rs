//! Many threads at once, to shake out races and lost wake-ups.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use strandline_engine::{Engine, Error, Log};

use crate::fixture::records::{Contents, append, batch, contents, decode, fill, placed};
use crate::fixture::waiting::{wait, wait_until};
use crate::fixture::{Node, at, create, log};

/// Every limit is low, so that all the slow paths are busy.
fn cramped(node: &Node) -> Engine {
    let builder = node
        .builder()
        .journal_bytes(64 << 10)
        .direct_sync_bytes(4000);
    let builder = builder
        .max_queued_bytes(12_000)
        .max_queued_bytes_per_log(6000);
    let builder = builder.max_open_files(3);
    builder
        .checkpoint_interval(Duration::from_millis(2))
        .open()
        .unwrap()
        .0
}

/// Mixes blocking and pipelined appends. Returns what each log acknowledged.
fn write(logs: &[Log], seed: u64) -> Vec<Contents> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut acknowledged = vec![Contents::new(); logs.len()];
    let mut in_flight = VecDeque::new();
    for left in (0..150).rev() {
        let index = rng.usize(..logs.len());
        let batch = batch(rng.usize(1..4), *rng.choice(&[8, 100, 1200]).unwrap());
        if rng.bool() {
            acknowledged[index].extend(append(&logs[index], batch));
        } else {
            let ticket = wait(logs[index].submit(batch.clone())).unwrap();
            in_flight.push_back((index, batch, ticket));
        }
        while in_flight.len() > left.min(rng.usize(..16)) {
            let (index, batch, ticket) = in_flight.pop_front().unwrap();
            acknowledged[index].extend(placed(&batch, wait(ticket).unwrap().base_offset));
        }
    }
    acknowledged
}

/// Consumes the log as it grows, to where it ends once `done` is set.
fn consume(log: &Log, done: &AtomicBool) -> Contents {
    let mut seen = Contents::new();
    wait_until("the writers are done", || {
        let was_done = done.load(SeqCst);
        loop {
            let records = log.read(at(seen.len() as u64), 3000).unwrap();
            if records.is_empty() {
                return was_done;
            }
            let copy = |(offset, value): (u64, bytes::Bytes)| (offset, value.to_vec().into());
            seen.extend(decode(&records).into_iter().map(copy));
        }
    });
    seen
}

/// Grows and cuts a log of its own, at both ends. Returns what it should hold.
fn cut_and_grow(log: &Log) -> Contents {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut expected = Contents::new();
    for _ in 0..15 {
        expected.extend(fill(log, 40));
        let offset = at(expected[rng.usize(..expected.len())].0);
        let edit = if rng.bool() {
            Log::truncate_to
        } else {
            Log::delete_before
        };
        wait(edit(log, offset)).unwrap();
        let bounds = log.bounds();
        assert!(bounds.start == offset || bounds.end.get().abs_diff(offset.get()) < 3);
        expected.retain(|&(offset, _)| (bounds.start..bounds.end).contains(&at(offset)));
        assert_eq!(contents(log), expected);
    }
    expected
}

/// Holds handles from a log that is being cut, and checks that their bytes stay as they were.
fn read_among_cuts(log: &Log, done: &AtomicBool) {
    let mut held = VecDeque::new();
    wait_until("the cuts are done", || {
        let bounds = log.bounds();
        match log.read_to_end(at(bounds.start.get().midpoint(bounds.end.get())), 2000) {
            Ok(records) => held.push_back((decode(&records).len(), records)),
            Err(Error::OutOfRange { .. }) => {}
            Err(error) => panic!("{error}"),
        }
        if let Some((count, records)) = held.pop_front_if(|_| fastrand::bool()) {
            assert_eq!(decode(&records).len(), count);
        }
        done.load(SeqCst)
    });
    held.iter()
        .for_each(|(count, records)| assert_eq!(decode(records).len(), *count));
}

fn create_and_delete(engine: &Engine) {
    for _ in 0..8 {
        let log = create(engine, "brief-0");
        assert_eq!(fill(&log, 10), contents(&log));
        wait(log.delete()).unwrap();
    }
}

#[test]
fn writers_readers_cuts_and_checkpoints_agree() {
    for node in Node::in_every_mode() {
        let engine = cramped(&node);
        let logs = &["a-0", "a-1", "a-2"].map(|name| create(&engine, name));
        let (cut, done) = (&create(&engine, "cut-0"), &AtomicBool::new(false));
        let expected = thread::scope(|scope| {
            let consumers = logs
                .each_ref()
                .map(|log| scope.spawn(|| consume(log, done)));
            let writers = [1, 2, 3, 4, 5, 6].map(|seed| scope.spawn(move || write(logs, seed)));
            scope.spawn(|| read_among_cuts(cut, done));
            scope.spawn(|| create_and_delete(&engine));
            let after_cuts = scope.spawn(|| cut_and_grow(cut)).join();
            let acknowledged = writers.map(|writer| writer.join());
            done.store(true, SeqCst);

            let acknowledged = acknowledged.map(Result::unwrap);
            let mut expected = BTreeMap::from([(cut.name().clone(), after_cuts.unwrap())]);
            for (index, consumer) in consumers.into_iter().enumerate() {
                let mut all = acknowledged
                    .each_ref()
                    .map(|each| each[index].clone())
                    .concat();
                all.sort();
                assert!(consumer.join().unwrap() == all);
                expected.insert(logs[index].name().clone(), all);
            }
            expected
        });
        assert!(engine.metrics().checkpoints > 0);
        assert_eq!(engine.metrics().queued_bytes, 0);
        drop(engine);

        let engine = node.open();
        let found = engine
            .logs()
            .into_iter()
            .map(|log| (log.name().clone(), contents(&log)));
        assert!(found.eq(expected));
    }
}

#[test]
fn a_close_or_a_crash_among_writers_answers_each_truthfully() {
    for (node, closes) in Node::in_every_mode().zip([true, false, false, true]) {
        let engine = cramped(&node);
        let first = create(&engine, "a-0");
        let write_until_stopped = || {
            let (mut acknowledged, mut refused) = (Contents::new(), Contents::new());
            loop {
                let batch = batch(1, 1000);
                match wait(first.submit(batch.clone())).and_then(wait) {
                    Ok(appended) => acknowledged.extend(placed(&batch, appended.base_offset)),
                    Err(error) => {
                        if !error.may_be_present() {
                            refused = placed(&batch, at(0));
                        }
                        return (acknowledged, refused);
                    }
                }
            }
        };
        let outcomes = thread::scope(|scope| {
            let writers = [(); 12].map(|()| scope.spawn(write_until_stopped));
            wait_until("the writers are under way", || first.bounds().end > at(100));
            if closes {
                engine.close().unwrap();
            }
            drop(engine);
            writers.map(|writer| writer.join().unwrap())
        });

        let found = contents(&log(&node.open(), "a-0"));
        for (acknowledged, refused) in outcomes {
            assert!(acknowledged.iter().all(|record| found.contains(record)));
            assert!(
                refused
                    .iter()
                    .all(|(_, value)| found.iter().all(|record| record.1 != value))
            );
        }
    }
}
