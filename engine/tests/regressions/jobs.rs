//! Work that held up other logs, and things that were never let go.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use strandline_engine::sim::SimDisk;
use strandline_engine::{Engine, Log, LogConfig, NewLog, Offset, PartitionName};

use crate::fixture::{Node, batch, builder};

#[test]
fn a_long_salvage_leaves_other_logs_their_turns() {
    let disk = SimDisk::new(1);
    let node = Node::open(&disk, builder().checkpoint_bytes(16).direct_sync_bytes(1));
    let new = NewLog::new(PartitionName::new("long", 0).unwrap());
    let one_batch_each = LogConfig::default().segment_bytes(200);
    let long = node
        .wait(node.engine.create_log(new.config(one_batch_each)))
        .unwrap();
    for _ in 0..20 {
        node.wait(long.try_submit(&batch()).unwrap()).unwrap();
    }
    disk.flip_bit("/data/long-0/00000000000000000018.log", 100, 0)
        .unwrap();

    let mut salvage = long.salvage();
    while long.health().loss.is_none() {
        assert!(node.engine.step_upkeep(Duration::ZERO));
    }
    let _ticket = node.log.try_submit(&batch()).unwrap();
    while node.log.bounds().durable_end == Offset::ZERO {
        assert!(node.engine.step_upkeep(Duration::ZERO));
    }
    assert!(
        salvage.try_take().is_none(),
        "the append waited for the salvage"
    );
    node.wait(salvage).unwrap();
    assert_eq!(long.bounds().end, Offset::new(18));
    assert_eq!(
        long.read(Offset::new(17), 0).unwrap().next_offset(),
        Offset::new(18)
    );
}

struct Holder {
    _log: Log,
}

impl Wake for Holder {
    fn wake(self: Arc<Self>) {}
}

#[test]
fn a_deleted_log_lets_go_of_a_watcher_that_holds_it() {
    let node = Node::open(&SimDisk::new(1), builder());
    let claim = node.engine.claim_for_repair().unwrap();
    let log = claim.log(node.log.name()).unwrap();
    let holder = Arc::new(Holder {
        _log: node.log.clone(),
    });
    log.watch(Arc::clone(&holder).into(), Arc::clone(&holder).into());
    assert_eq!(Arc::strong_count(&holder), 3);
    node.wait(node.log.delete()).unwrap();
    assert_eq!(Arc::strong_count(&holder), 1);
    log.watch(Arc::clone(&holder).into(), Arc::clone(&holder).into());
    assert_eq!(Arc::strong_count(&holder), 1);
}

#[test]
fn a_close_gives_back_reserved_space() {
    let disk = SimDisk::new(1);
    let node = Node::open(&disk, builder());
    let before = disk.used_bytes();
    node.append();
    assert!(disk.used_bytes() >= before + (64 << 10));
    node.engine.close().unwrap();
    assert!(disk.used_bytes() < before + (32 << 10));
}

struct Panicker;

impl Wake for Panicker {
    fn wake(self: Arc<Self>) {
        panic!("a caller's waker");
    }
}

#[test]
fn a_waker_that_panics_on_an_engine_thread_leaves_nobody_waiting() {
    let dir = tempfile::tempdir().unwrap();
    let (engine, _) = Engine::builder(dir.path())
        .journal_bytes(64 << 10)
        .open()
        .unwrap();
    let log = engine
        .create_log(crate::fixture::name())
        .blocking()
        .unwrap();
    let waker = Waker::from(Arc::new(Panicker));
    // Until a ticket is still open when it is polled, and so is woken by the committer.
    loop {
        let mut ticket = log.try_submit(&batch()).unwrap();
        if std::pin::Pin::new(&mut ticket)
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
        {
            std::mem::forget(ticket);
            break;
        }
    }
    let append = || log.submit(batch()).blocking()?.blocking();
    let mut errors = std::iter::repeat_with(append).filter_map(Result::err);
    let refusal = errors.find(|error| !error.may_be_present()).unwrap();
    assert!(refusal.to_string().contains("panicked"), "{refusal}");
}
