//! Readers that follow the partitions while they are written, and all else beside the load.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use strandline_engine::StoredBatch;

use super::catch_up::{self, Backlog, CatchUp};
use super::load::{Load, SILENCE_MAX, Sink, Totals, sent_of};
use super::meter::Meter;
use super::{intervals, progress};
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
    pub catch_up: Option<CatchUp>,
}

struct Readers<'a> {
    load: &'a Load<'a>,
    consumed: Mutex<Meter>,
    /// Over all readers. It is `u64::MAX` until the load has ended.
    goal: AtomicU64,
}

/// Runs the load with a thread on each feed, until every reader has had every record.
pub fn beside<S: Sink>(
    load: &Load<'_>,
    sink: S,
    feeds: Vec<impl Feed>,
    backlog: impl Backlog,
) -> (Measured, S::Summary) {
    let plan = load.plan;
    let readers = Readers {
        load,
        consumed: Mutex::new(Meter::new(load.schedule, plan.warm_up, plan.duration)),
        goal: AtomicU64::new(u64::MAX),
    };
    let mut catch_up = None;
    let (totals, summary) = thread::scope(|scope| {
        let (readers, catch_up) = (&readers, &mut catch_up);
        let failure = match plan.retention_bytes {
            Some(_) => "a reader failed, perhaps as --retention-bytes overtook it",
            None => "a reader failed",
        };
        let mut threads: Vec<_> = (feeds.into_iter())
            .map(|feed| scope.spawn(move || _ = load.check(readers.follow(feed).context(failure))))
            .collect();
        threads.extend(plan.catch_up.map(|start| {
            scope.spawn(move || {
                let measured = catch_up::measure(load, start, backlog);
                *catch_up = load
                    .check(measured.context("the cold reader failed"))
                    .flatten();
                load.stop_prolonging();
            })
        }));
        let (loading, ended) = channel();
        scope.spawn(move || intervals::print(load, &ended));
        let (totals, summary) = load.run(sink);
        drop(loading);

        let goal = totals.records * u64::from(plan.readers);
        readers.goal.store(goal, Relaxed);
        let status = || {
            let fraction = readers.consumed.lock().arrived() as f64 / goal.max(1) as f64;
            (fraction, String::new())
        };
        progress::during("reading", status, || {
            for thread in threads {
                load.check(thread.join().ok().context("a reader panicked"));
            }
        });
        (totals, summary)
    });
    let measured = Measured {
        totals,
        consumed: readers.consumed.into_inner(),
        catch_up,
    };
    (measured, summary)
}

impl Readers<'_> {
    fn follow(&self, mut feed: impl Feed) -> Result<()> {
        while !self.load.is_cut_short() && self.is_more_to_come()? {
            let batches = feed.fetch(interrupt::CHECK_INTERVAL)?;
            let now = self.load.now();
            for batch in batches {
                let sent = sent_of(&batch).context("it got a batch that is not this run's")?;
                self.consumed.lock().record(sent, now);
            }
        }
        Ok(())
    }

    fn is_more_to_come(&self) -> Result<bool> {
        interrupt::check()?;
        let (goal, consumed) = (self.goal.load(Relaxed), self.consumed.lock());
        let missing = goal.saturating_sub(consumed.arrived());
        if goal < u64::MAX && missing > 0 {
            let last = (consumed.last_arrival()).max(self.load.acknowledged.lock().last_arrival());
            ensure!(
                self.load.now() < last + SILENCE_MAX,
                "{missing} records never came"
            );
        }
        Ok(missing > 0)
    }
}
