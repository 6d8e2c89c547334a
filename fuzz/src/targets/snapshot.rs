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

#[cfg(test)]
mod tests {
    /// Ending one of them left a state that the next open refused.
    #[test]
    fn transactions_that_begin_at_one_offset_are_refused() {
        let hex = "01910091917691919191919191919111919191919191919191910006e400009191919160cfcf01009191\
            9176919191919191912591919100787e7e7e7e7e7eec7eaea87e060100cee4e4ff00002cce00ffe4ff00\
            000b7e7e7e7e7e7e7e7ecf0024ff7e7e7e7e7e7e7e7eff00bb7edc847e7e7e91919191919191910006e4\
            000006e47e0100ffffff090103e4e4ce01e48effff01000006cee4ff9191230006e40000067e7e7e7e01\
            010101010101010101010101010101010101010101010101010101010101030101010101010101010101\
            0101010101010101010101010101";
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        super::snapshot(&(0..hex.len()).step_by(2).map(byte).collect::<Vec<_>>());
    }
}
