//! What a log shows through the public API.

use fastrand::Rng;
use strandline_engine::{Bounds, Epoch, Epochs, Error, Health, Log, LogId, Offset, Records};

use crate::crash::setup::one_of;

pub(in crate::crash) struct Seen {
    pub id: LogId,
    pub bounds: Bounds,
    pub health: Health,
    pub epochs: Epochs,
    pub last_epoch: Option<Epoch>,
    /// Each read that was made, with the offset that it asked for.
    pub reads: Vec<(Offset, Result<Records, Error>)>,
}

impl Seen {
    /// All but the records.
    pub fn outline(log: &Log) -> Self {
        Self {
            id: log.id(),
            bounds: log.bounds(),
            health: log.health(),
            epochs: log.epochs(),
            last_epoch: log.last_epoch(),
            reads: Vec::new(),
        }
    }

    /// Reads the whole log, up to any error, and then at two places that take the index to find.
    pub fn whole(log: &Log, rng: &mut Rng) -> Self {
        let mut seen = Self::outline(log);
        let Bounds { start, end, .. } = seen.bounds;
        let max_bytes = one_of(rng, &[1500, 1 << 20, 1 << 20, 1 << 20]);
        let mut from = start;
        while from < end {
            let read = log.read_to_end(from, max_bytes);
            let next = read.as_ref().map_or(from, Records::next_offset);
            seen.reads.push((from, read));
            from = if next > from { next } else { end };
        }
        for _ in 0..2 {
            let back = rng.u64(..=(end.get() - start.get()).min(200));
            let from = Offset::new(end.get() - back);
            seen.reads.push((from, log.read_to_end(from, 1)));
        }
        seen
    }

    pub fn met_damage(&self) -> bool {
        self.reads.iter().any(|(_, read)| read.is_err())
    }
}
