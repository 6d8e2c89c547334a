//! Appends: their order, their syncs, and backpressure.

use std::pin::pin;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;
use std::{fs, thread};

use strandline_engine::sim::SimDisk;
use strandline_engine::{Batch, Codec, Durability, Engine, Error, Log};

use crate::fixture::records::{append, batch, contents, fill, placed, stamped};
use crate::fixture::waiting::{WAIT_LIMIT, wait, wait_until};
use crate::fixture::{JOURNAL, Node, assert_matches, at, create, create_replica, log, name};

/// A watcher that keeps the thread that wakes it.
struct Trap {
    sprung: Sender<()>,
    release: Mutex<Receiver<()>>,
}

impl Wake for Trap {
    fn wake(self: Arc<Self>) {
        let _ = self.sprung.send(());
        let _ = self.release.lock().unwrap().recv();
    }
}

/// Holds up the committer at the end of a round, until the result is dropped.
fn stall_commits(engine: &Engine) -> Sender<()> {
    let log = create_replica(engine, "trap-0");
    let ((sprung, has_sprung), (hold, release)) = (mpsc::channel(), mpsc::channel());
    let release = release.into();
    log.watch(
        Arc::new(Trap { sprung, release }).into(),
        std::task::Waker::noop().clone(),
    );
    log.try_append(&batch(1, 8)).unwrap();
    has_sprung.recv_timeout(WAIT_LIMIT).unwrap();
    hold
}

#[test]
fn appends_are_read_back_before_and_after_a_close() {
    for node in Node::in_every_mode() {
        let (engine, findings) = node.recover();
        assert_matches!(findings[..], []);
        let (first, second) = (create(&engine, "a-0"), create(&engine, "a-1"));
        let expected = [fill(&first, 200), append(&second, batch(3, 100))];
        assert_eq!([contents(&first), contents(&second)], expected);
        let (disk_id, id, config) = (engine.disk_id(), first.id(), first.config());
        engine.close().unwrap();

        let (engine, findings) = node.recover();
        assert_matches!(findings[..], []);
        let logs = engine.logs();
        assert_eq!(logs.iter().map(contents).collect::<Vec<_>>(), expected);
        assert_eq!(engine.disk_id(), disk_id);
        assert_eq!((logs[0].id(), logs[0].config()), (id, config));
        assert_eq!(logs[0].health().loss, None);
        let appended = logs[1].append(batch(2, 8)).unwrap();
        assert_eq!((appended.base_offset, appended.end_offset), (at(3), at(5)));
    }
}

#[test]
fn a_directory_moves_between_modes_without_a_close() {
    let mut node = Node::new();
    create(&node.open(), "a-0");
    let mut expected = Vec::new();
    for durability in [Durability::Fsync, Durability::PageCache].repeat(2) {
        node.durability = durability;
        let engine = node.open();
        assert_eq!(contents(&log(&engine, "a-0")), expected);
        expected.extend(fill(&log(&engine, "a-0"), 50));
    }
    assert_eq!(contents(&log(&node.open(), "a-0")), expected);
}

#[test]
fn compressed_batches_are_stored_as_they_came() {
    let node = Node::new();
    let engine = node.open();
    let log = create(&engine, "a-0");
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let builder = Batch::builder().codec(codec).record(None, Some(&[7; 9000]));
        let batch = builder.build().unwrap();
        let base = log.append(batch.clone()).unwrap().base_offset;
        assert_eq!(
            log.read(base, 1).unwrap().bytes()[16..],
            batch.bytes()[16..]
        );
    }
}

#[test]
fn appends_to_many_logs_during_one_round_share_the_next() {
    let node = Node::new();
    let engine = node.open();
    let logs: Vec<_> = (0..8)
        .map(|index| create(&engine, &format!("a-{index}")))
        .collect();
    let stall = stall_commits(&engine);
    let submit = |log: &Log| log.try_submit(&batch(1, 100)).unwrap();
    let mut tickets: Vec<_> = logs.iter().cycle().take(200).map(submit).collect();

    assert!(tickets.iter_mut().all(|ticket| ticket.try_take().is_none()));
    let bounds = logs[0].bounds();
    assert_eq!((bounds.durable_end, bounds.end), (at(0), at(25)));
    assert!(logs[0].read(at(0), 1).unwrap().is_empty());
    assert!(!logs[0].read_to_end(at(0), 1).unwrap().is_empty());

    drop(stall);
    for (index, ticket) in (0..).zip(tickets) {
        assert_eq!(wait(ticket).unwrap().base_offset, at(index / 8));
    }
    let metrics = engine.metrics();
    assert_eq!(
        (metrics.journal_writes, metrics.journalled_appends),
        (2, 201)
    );
    assert_eq!((metrics.direct_syncs, metrics.queued_bytes), (0, 0));
}

#[test]
fn a_large_append_skips_the_journal_and_survives_a_crash() {
    let node = Node::new();
    let engine = node.open();
    let large = wait(engine.create_log(name("a-0"))).unwrap();
    let mut expected = append(&large, batch(1, 100));
    expected.extend(append(&large, batch(3, 100_000)));
    expected.extend(append(&large, batch(1, 100)));
    let metrics = engine.metrics();
    assert_eq!((metrics.journalled_appends, metrics.direct_syncs), (2, 1));
    drop(engine);
    assert_eq!(contents(&log(&node.open(), "a-0")), expected);
}

#[test]
fn the_smallest_journal_is_recycled() {
    let node = Node::new();
    let (engine, _) = node.builder().journal_bytes(16 << 10).open().unwrap();
    let first = create(&engine, "a-0");
    let mut expected = Vec::new();
    wait_until("the journal has had ten laps", || {
        expected.extend(append(&first, batch(1, 100)));
        engine.metrics().journal_writes > 40
    });
    assert!(engine.metrics().checkpoints >= 9);
    drop(engine);
    assert_eq!(contents(&log(&node.open(), "a-0")), expected);
}

#[test]
fn time_or_volume_starts_a_checkpoint() {
    let (by_time, by_volume) = (Node::new(), Node::new());
    let builders = [
        by_time
            .builder()
            .checkpoint_interval(Duration::from_millis(5)),
        by_volume.builder().checkpoint_bytes(1000),
    ];
    for builder in builders {
        let (engine, _) = builder.open().unwrap();
        let log = create(&engine, "a-0");
        append(&log, batch(1, 2000));
        let segment = engine.dir().join("a-0/00000000000000000000.log");
        wait_until("the batch is in its segment and checkpointed", || {
            engine.metrics().checkpoints > 0 && fs::read(&segment).unwrap().len() > 2000
        });
    }
}

#[test]
fn page_cache_mode_has_no_journal_and_defers_nothing() {
    let mut node = Node::new();
    node.durability = Durability::PageCache;
    let engine = node.open();
    let log = create(&engine, "a-0");
    append(&log, batch(1, 100));
    let segment = fs::read(&node.segments("a-0")[0]).unwrap();
    assert_eq!(log.read(at(0), 1).unwrap().bytes(), &segment);
    assert!(!node.path(JOURNAL).exists());
}

#[test]
fn a_full_queue_hands_a_batch_back_or_makes_it_wait() {
    let node = Node::new();
    let (engine, _) = node.builder().max_queued_bytes(1000).open().unwrap();
    let (full, other) = (create(&engine, "a-0"), create(&engine, "a-1"));
    let stall = stall_commits(&engine);
    let queued = full.try_submit(&batch(1, 1000)).unwrap();

    let late = batch(1, 8);
    assert_matches!(other.try_submit(&late), Err(Error::Busy));
    let context = &mut Context::from_waker(Waker::noop());
    assert!(other.poll_room(context).is_pending());
    assert!(pin!(other.submit(late.clone())).poll(context).is_pending());
    assert_eq!(other.bounds().end, at(0));

    thread::scope(|scope| {
        let waiting = scope.spawn(|| wait(wait(other.submit(late.clone())).unwrap()));
        drop(stall);
        waiting.join().unwrap().unwrap();
    });
    wait(queued).unwrap();
    assert_eq!(contents(&other), placed(&late, at(0)));
}

#[test]
fn producers_and_leaders_cannot_crowd_each_other_out() {
    let copy = |log: &Log| {
        let end = log.bounds().end;
        log.try_append_copied(end, stamped(&batch(1, 1000), end.get(), 0))
    };
    let produce = |log: &Log| log.try_submit(&batch(1, 1000)).map(drop);
    for copies_come_first in [false, true] {
        let node = Node::new();
        let (engine, _) = node.builder().max_queued_bytes(1000).open().unwrap();
        let (led, followed) = (create(&engine, "a-0"), create_replica(&engine, "a-1"));
        let _stall = stall_commits(&engine);
        let context = &mut Context::from_waker(Waker::noop());
        if copies_come_first {
            copy(&followed).unwrap();
            produce(&led).unwrap();
        } else {
            produce(&led).unwrap();
            assert!(followed.poll_room_to_copy(context).is_ready());
            copy(&followed).unwrap();
        }
        assert_matches!(produce(&led), Err(Error::Busy));
        assert_matches!(copy(&followed), Err(Error::Busy));
        assert!(followed.poll_room_to_copy(context).is_pending());
    }
}

#[test]
fn one_log_at_its_own_limit_holds_up_no_other() {
    let node = Node::new();
    let (engine, _) = node
        .builder()
        .max_queued_bytes_per_log(1000)
        .open()
        .unwrap();
    let (full, other) = (create(&engine, "a-0"), create(&engine, "a-1"));
    let _stall = stall_commits(&engine);
    drop(full.try_submit(&batch(1, 1000)).unwrap());
    assert_matches!(full.try_submit(&batch(1, 8)), Err(Error::Busy));
    drop(other.try_submit(&batch(1, 8)).unwrap());
}

#[test]
fn a_close_finishes_what_was_accepted_and_refuses_the_rest() {
    for node in Node::in_every_mode() {
        let engine = node.open();
        let first = create(&engine, "a-0");
        let submit = |_| first.try_submit(&batch(1, 100)).unwrap();
        let tickets: Vec<_> = (0..100).map(submit).collect();
        engine.close().unwrap();
        engine.close().unwrap();
        for mut ticket in tickets {
            ticket.try_take().unwrap().unwrap();
        }
        assert_matches!(first.append(batch(1, 8)), Err(Error::Closed));
        assert_matches!(first.read(at(0), 1), Err(Error::Closed));
        assert_matches!(wait(first.flush()), Err(Error::Closed));
        assert_matches!(wait(engine.create_log(name("b-0"))), Err(Error::Closed));
        assert_eq!(contents(&log(&node.open(), "a-0")).len(), 100);
    }
}

#[test]
fn the_cache_is_emptied_once_no_batch_has_come_for_a_while() {
    let builder = Engine::builder("/data").journal_bytes(64 << 10);
    let (engine, _) = builder.open_simulated(&SimDisk::new(1), 1).unwrap();
    let run_at = |second| {
        let now = Duration::from_secs(second);
        while engine.step_commit() | engine.step_upkeep(now) {}
        engine.metrics().memory_bytes
    };
    let mut created = engine.create_log(name("a-0"));
    run_at(0);
    let log = created.try_take().unwrap().unwrap();
    let batch = Batch::builder().record(None, Some(&[7; 1000]));
    let batch = batch.build().unwrap();
    for second in 0..120 {
        // A checkpoint comes 5 s after each batch.
        if second % 60 == 0 || second % 60 == 12 {
            drop(log.try_submit(&batch).unwrap());
        }
        assert_eq!(run_at(second) > 0, second % 60 < 27, "at {second} s");
    }
    let records = log.read(at(0), 1 << 20).unwrap();
    assert_eq!(records.next_offset(), at(4));
}
