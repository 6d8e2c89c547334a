//! What a replicator needs to stream with no copy and no wait for the disk.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use strandline_engine::{Durability, Engine, LogConfig, NewLog, cork};

use crate::fixture::records::{batch, contents, stamped};
use crate::fixture::waiting::{wait, wait_until};
use crate::fixture::{Node, at, claimed, create, create_replica, name};

#[test]
fn the_appends_of_a_burst_share_one_round() {
    let node = Node::new();
    let engine = node.open();
    let logs = ["a-0", "a-1"].map(|name| create(&engine, name));
    let submit = |index: usize| logs[index % 2].try_submit(&batch(1, 8)).unwrap();
    let tickets = cork::hold(|| {
        let tickets = Vec::from_iter((0..20).map(submit));
        assert_eq!(engine.metrics().journal_writes, 0);
        tickets
    });
    assert!(tickets.into_iter().all(|it| wait(it).is_ok()));
    // The thread may begin before the second log has joined.
    assert!(engine.metrics().journal_writes <= 2);
    cork::hold(|| submit(0).blocking().unwrap());
}

#[test]
fn space_is_made_ahead_in_the_next_segment_once_the_active_one_is_full() {
    let node = Node::new();
    let engine = node.open();
    let (log, batch) = (create_replica(&engine, "a-0"), batch(1, 1000));
    let size = batch.bytes().len();
    assert_eq!(log.reserved_bytes(), 0);
    wait(log.reserve(size)).unwrap();
    while log.reserved_bytes() >= size {
        log.try_append(&batch).unwrap();
    }
    wait(log.reserve(60 << 20)).unwrap();
    assert_eq!(
        node.segments("a-0").len(),
        1,
        "no such batch would be taken"
    );
    wait(log.reserve(size)).unwrap();
    assert!(log.reserved_bytes() >= size && node.segments("a-0").len() == 2);

    let end = log.try_append(&batch).unwrap().end_offset;
    wait_until("the sync", || log.bounds().durable_end == end);
    drop(engine);
    let engine = node.open();
    let log = claimed(&engine, "a-0");
    log.raise_high_watermark(end);
    assert_eq!(contents(&log).len() as u64, end.get());
}

#[test]
fn a_follower_keeps_batches_in_the_cache_only_once_it_is_read() {
    let node = Node::new();
    let engine = node.open();
    let claim = engine.claim_for_repair().unwrap();
    let new = NewLog::new(name("a-0")).config(LogConfig::default());
    let log = wait(claim.create_log(new, None)).unwrap();
    let is_first_kept = || {
        let first = log.bounds().end;
        for base in (first.get()..).take(40) {
            (log.try_append_copied(at(base), stamped(&batch(1, 20_000), base, 0))).unwrap();
        }
        wait(log.flush()).unwrap();
        log.view_cached(first, 1).is_some()
    };
    assert!(!is_first_kept());
    log.read_to_end(at(0), 1).unwrap();
    assert!(is_first_kept());
    let (view, copy) = (log.view_cached(at(41), 1), log.read_to_end(at(41), 1));
    assert_eq!(view.unwrap().bytes(), copy.unwrap().bytes());
}

struct LastHandle(Mutex<Option<Engine>>);

impl Wake for LastHandle {
    fn wake(self: Arc<Self>) {
        self.0.lock().unwrap().take();
    }
}

#[test]
fn a_waker_on_the_engines_thread_may_drop_the_last_handle() {
    let node = Node::new();
    let engine = node.open();
    let log = create(&engine, "a-0");
    let waker = Waker::from(Arc::new(LastHandle(Some(engine).into())));
    let _ticket = cork::hold(|| {
        let mut ticket = log.try_submit(&batch(1, 8)).unwrap();
        let polled = Pin::new(&mut ticket).poll(&mut Context::from_waker(&waker));
        assert!(polled.is_pending());
        ticket
    });
    wait_until("the directory to be free", || node.builder().open().is_ok());
}

#[test]
fn a_waker_may_drop_the_last_handle_when_a_job_ends() {
    let node = Node::new();
    let engine = node.open();
    let log = create(&engine, "a-0");
    let waker = Waker::from(Arc::new(LastHandle(Some(engine).into())));
    let mut context = Context::from_waker(&waker);
    // A job that ends before its ticket is polled wakes nobody.
    let _ticket = std::iter::repeat_with(|| log.reconfigure(log.config())).find_map(|mut it| {
        Pin::new(&mut it)
            .poll(&mut context)
            .is_pending()
            .then_some(it)
    });
    wait_until("the directory to be free", || node.builder().open().is_ok());
}

#[test]
fn a_waker_may_drop_the_last_handle_when_a_write_to_the_page_cache_fails() {
    let mut node = Node::new();
    node.durability = Durability::PageCache;
    let (engine, _) = node.builder().max_open_files(1).open().unwrap();
    let logs = ["a-0", "a-1"].map(|name| create_replica(&engine, name));
    // The second closes the first one's file, which then cannot be opened again.
    logs.iter().for_each(|it| wait(it.reserve(100)).unwrap());
    std::fs::remove_file(&node.segments("a-0")[0]).unwrap();

    let waker = Waker::from(Arc::new(LastHandle(Some(engine).into())));
    logs[0].watch(Waker::noop().clone(), waker);
    logs[0].try_append(&batch(1, 8)).unwrap();
    wait_until("the directory to be free", || node.builder().open().is_ok());
}

/// Both rolled, and the second segment had no file.
#[test]
fn a_reservation_and_an_append_that_meet_at_a_roll_make_one_segment() {
    let node = Node::new();
    let engine = node.open();
    let (log, batch) = (create_replica(&engine, "a-0"), batch(1, 1000));
    std::thread::scope(|scope| {
        let appending = scope.spawn(|| {
            for _ in 0..2000 {
                wait(log.submit(batch.clone())).map(drop).unwrap();
            }
        });
        while !appending.is_finished() {
            wait(log.reserve(batch.bytes().len())).unwrap();
        }
    });
    wait(log.flush()).unwrap();
    log.raise_high_watermark(at(2000));
    assert_eq!(contents(&log).len(), 2000);
}
