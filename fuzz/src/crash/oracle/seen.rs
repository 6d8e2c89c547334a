//! What a log shows through the public API.

use fastrand::Rng;
use strandline_engine::Isolation::{self, ReadCommitted, ReadUncommitted};
use strandline_engine::{
    Bounds, Epoch, Epochs, Error, Health, Log, LogConfig, LogId, Offset, Records, TimedOffset,
};

use crate::campaign::pick;

pub(in crate::crash) struct Seen {
    pub id: LogId,
    pub config: LogConfig,
    pub bounds: Bounds,
    pub health: Health,
    pub epochs: Epochs,
    pub last_epoch: Option<Epoch>,
    pub compacted_to: Offset,
    pub knows_producers: bool,
    pub reads: Vec<Read>,
    pub searches: Vec<Search>,
    /// Whether the reads show every batch.
    pub is_whole: bool,
}

pub(in crate::crash) struct Read {
    pub from: Offset,
    /// `None` reads to the log's end.
    pub isolation: Option<Isolation>,
    pub answer: Result<Records, Error>,
}

#[derive(Debug)]
pub(in crate::crash) struct Search {
    /// `None` asks for the greatest timestamp.
    pub millis: Option<i64>,
    pub isolation: Isolation,
    pub answer: Result<Option<TimedOffset>, Error>,
}

impl Seen {
    /// All but the records.
    pub fn outline(log: &Log) -> Self {
        Self {
            id: log.id(),
            config: log.config(),
            bounds: log.bounds(),
            health: log.health(),
            epochs: log.epochs(),
            last_epoch: log.last_epoch(),
            compacted_to: log.compacted_to(),
            knows_producers: !log.producers().is_empty(),
            reads: Vec::new(),
            searches: Vec::new(),
            is_whole: false,
        }
    }

    /// Reads the whole log, up to any error, and then at places that take each index to find.
    pub fn whole(log: &Log, rng: &mut Rng) -> Self {
        let mut seen = Self::outline(log);
        let Bounds { start, end, .. } = seen.bounds;
        let max_bytes = pick(rng, &[1500, 1 << 20, 1 << 20, 1 << 20]);
        seen.read_on(log, max_bytes, None);
        seen.is_whole = seen.reads.iter().all(|read| read.answer.is_ok());
        let reads = seen.reads.iter().flat_map(|read| &read.answer);
        let batches = reads.flat_map(Records::batches).flatten();
        let headers: Vec<_> = batches.map(|batch| *batch.header()).collect();
        if headers.iter().any(|header| header.is_transactional()) {
            seen.read_on(log, max_bytes, Some(ReadCommitted));
        }
        for _ in 0..2 {
            let back = rng.u64(..=(end.get() - start.get()).min(200));
            let from = Offset::new(end.get() - back);
            seen.reads.push(Read::ask(log, from, 1, None));
        }
        let near = rng.choice(headers).and_then(|own| own.max_timestamp());
        seen.searches.push(Search::ask(log, rng, near.unwrap_or(0)));
        seen
    }

    fn read_on(&mut self, log: &Log, max_bytes: usize, isolation: Option<Isolation>) {
        let (mut from, end) = (self.bounds.start, self.limit(isolation));
        while from < end {
            let read = Read::ask(log, from, max_bytes, isolation);
            let next = read.answer.as_ref().map_or(from, Records::next_offset);
            self.reads.push(read);
            from = if next > from { next } else { end };
        }
    }

    /// Where a read at `isolation` has to stop.
    pub fn limit(&self, isolation: Option<Isolation>) -> Offset {
        match isolation {
            Some(ReadCommitted) => self.bounds.last_stable,
            Some(ReadUncommitted) => self.bounds.high_watermark,
            None => self.bounds.end,
        }
    }

    pub fn errors(&self) -> impl Iterator<Item = &Error> {
        let of_reads = self.reads.iter().map(|read| read.answer.as_ref().err());
        let of_searches = self.searches.iter().map(|own| own.answer.as_ref().err());
        of_reads.chain(of_searches).flatten()
    }
}

impl Read {
    pub const ISOLATIONS: [Option<Isolation>; 3] =
        [None, Some(ReadUncommitted), Some(ReadCommitted)];

    pub fn ask(log: &Log, from: Offset, max_bytes: usize, isolation: Option<Isolation>) -> Self {
        let answer = match isolation {
            Some(isolation) => log.read_isolated(from, max_bytes, isolation),
            None => log.read_to_end(from, max_bytes),
        };
        Self {
            from,
            isolation,
            answer,
        }
    }
}

impl Search {
    /// Searches for a time `near` the given one, or for the greatest.
    pub fn ask(log: &Log, rng: &mut Rng, near: i64) -> Self {
        let isolation = pick(rng, &[ReadUncommitted, ReadCommitted]);
        let millis = (rng.u8(..3) > 0).then(|| near + rng.i64(-1..=1));
        let answer = match millis {
            Some(millis) => log.offset_at_time(millis, isolation),
            None => log.max_timestamp(isolation),
        };
        Self {
            millis,
            isolation,
            answer,
        }
    }
}
