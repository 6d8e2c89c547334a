//! A leader's snapshot of its producers, on its way into a follower.

use std::sync::LazyLock;

use bytes::Bytes;
use strandline_engine::sim::{SimDisk, Unsynced};
use strandline_engine::{Batch, Error, Isolation, Marker, ProducerError, ProducerStatus};

use super::checksums::seal_snapshot;
use super::directory::{PRODUCERS, Sample, Stop, claim_log, drive, open, settle};
use super::input::Input;

/// A follower that has been reset to the offset of the snapshot.
struct Follower {
    disk: SimDisk,
    snapshot: Bytes,
    leaders_producers: Vec<ProducerStatus>,
}

static FOLLOWER: LazyLock<Follower> = LazyLock::new(|| {
    let disk = Sample::new(Stop::ClosedInTransaction).disk;
    let (engine, _) = open(&disk, 2).unwrap();
    let (_claim, log) = claim_log(&engine);
    let (end, leaders_producers) = (log.bounds().end, log.producers());
    let snapshot = log.producer_snapshot(end).unwrap();
    drive(&engine, log.reset_to(end)).unwrap();
    engine.close().unwrap();
    Follower {
        disk,
        snapshot,
        leaders_producers,
    }
});

/// A snapshot is refused whole, unless it passes its checksum. One that passes may say anything,
/// and still the log takes appends and comes back as it was.
pub fn snapshot(input: &[u8]) {
    let mut input = Input(input);
    let (repairs, disk) = (input.flag(), FOLLOWER.disk.fork());
    let edited = input.edit(&FOLLOWER.snapshot);
    let mut sealed = edited.clone();
    seal_snapshot(&mut sealed);
    let bytes = if repairs { &sealed } else { &edited };

    let (engine, _) = open(&disk, 3).unwrap();
    let (_claim, log) = claim_log(&engine);
    match drive(&engine, log.inherit_producers(bytes)) {
        Err(Error::Producer(ProducerError::BadSnapshot)) => assert_eq!(log.producers(), []),
        taken => assert!(taken.is_ok() && *bytes == sealed, "{taken:?}"),
    }
    if *bytes == FOLLOWER.snapshot {
        assert_eq!(log.producers(), FOLLOWER.leaders_producers);
    }
    let known = log.producers().into_iter();
    let known = known.map(|own| (own.producer_id.max(0), own.epoch.max(0)));
    for (id, epoch) in known.chain(PRODUCERS.map(|id| (id, 0))) {
        let data = Batch::builder().producer(id, epoch, 1).transactional(true);
        let data = data.record(None, None).build().unwrap();
        for batch in [data, Batch::marker(Marker::abort(id, epoch, 1))] {
            let appended = log.try_append(&batch);
            assert!(matches!(appended, Ok(_) | Err(Error::Producer(_))));
        }
    }
    settle(&engine);
    log.raise_high_watermark(log.bounds().end);
    drive(&engine, log.flush()).unwrap();
    let (bounds, producers) = (log.bounds(), log.producers());
    assert!([bounds.start, bounds.last_stable, bounds.end].is_sorted());
    drop(engine);
    disk.lose_power_with(Unsynced::Lost);

    let (engine, _) = open(&disk, 4).unwrap();
    let log = engine.logs().remove(0);
    assert_eq!((log.bounds(), log.producers()), (bounds, producers));
    (log.read_isolated(bounds.start, usize::MAX, Isolation::ReadCommitted)).unwrap();
}
