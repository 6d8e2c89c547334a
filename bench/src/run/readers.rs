//! Readers that follow the partitions while they are written.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use strandline_engine::StoredBatch;

use super::load::{Load, SILENCE_MAX, Sink, Totals, sent_of};
use super::meter::Meter;
use super::progress;
use crate::interrupt;

/// A reader, or its part that follows one leader.
pub trait Feed: Send {
    /// The next batches, with their checksums checked, or none if `max_wait` passes first.
    fn fetch(&mut self, max_wait: Duration) -> Result<Vec<StoredBatch>>;
}

/// What a load did, and what its readers saw.
pub struct Measured {
    pub totals: Totals,
    pub consumed: Meter,
}

struct Readers<'a> {
    load: &'a Load<'a>,
    consumed: Mutex<Meter>,
    /// Over all readers. It is `u64::MAX` until the load has ended, and 0 once something failed.
    goal: AtomicU64,
}

/// Runs the load with a thread on each feed, until every reader has had every record.
pub fn beside<S: Sink>(
    load: &Load<'_>,
    sink: S,
    feeds: Vec<impl Feed>,
) -> Result<(Measured, S::Summary)> {
    let readers = Readers {
        load,
        consumed: Mutex::new(Meter::new(load.schedule, load.options.duration())),
        goal: AtomicU64::new(u64::MAX),
    };
    let (totals, summary) = thread::scope(|scope| {
        let readers = &readers;
        let threads: Vec<_> = (feeds.into_iter())
            .map(|feed| scope.spawn(move || readers.follow(feed)))
            .collect();
        let loaded = load.run(sink);
        let records = loaded.as_ref().map_or(0, |(totals, _)| totals.records);
        let goal = records * u64::from(load.options.readers);
        readers.goal.fetch_min(goal, Relaxed);
        let status = || {
            (
                readers.consumed.lock().records as f64 / goal as f64,
                String::new(),
            )
        };
        let mut joined = threads.into_iter().map(|thread| thread.join());
        let read = progress::during("catching up", status, || {
            joined.try_for_each(|result| result.map_err(|_| anyhow!("a reader panicked"))?)
        });
        interrupt::check()?;
        read.context("a reader failed").and(loaded)
    })?;
    let consumed = readers.consumed.into_inner();
    Ok((Measured { totals, consumed }, summary))
}

impl Readers<'_> {
    fn follow(&self, mut feed: impl Feed) -> Result<()> {
        let mut follow = || {
            while self.is_more_to_come()? {
                let batches = feed.fetch(interrupt::CHECK_INTERVAL)?;
                let now = self.load.now();
                for batch in batches {
                    let sent = sent_of(&batch).context("it got a batch that is not this run's")?;
                    self.consumed.lock().record(sent, now);
                }
            }
            anyhow::Ok(())
        };
        follow().inspect_err(|_| {
            self.goal.store(0, Relaxed);
            self.load.abandon();
        })
    }

    fn is_more_to_come(&self) -> Result<bool> {
        interrupt::check()?;
        let (goal, consumed) = (self.goal.load(Relaxed), self.consumed.lock());
        let missing = goal.saturating_sub(consumed.records);
        if goal < u64::MAX && missing > 0 {
            let last = (consumed.last_arrival).max(self.load.acknowledged.lock().last_arrival);
            ensure!(
                self.load.now() < last + SILENCE_MAX,
                "{missing} records never came"
            );
        }
        Ok(missing > 0)
    }
}
