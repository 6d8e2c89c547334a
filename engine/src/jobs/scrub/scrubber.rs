//! When the scrub reads, and which log.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::cursor::Cursor;
use super::turn::Turn;
use crate::ids::Offset;
use crate::volume::{Partition, Volume};

/// The logs looked at in one step. One with nothing to read costs a lock, and no I/O.
const LOOKS_MAX: usize = 1024;
/// What a smaller read is charged, so that the rate also bounds how many files are opened.
const CHARGE_BYTES_MIN: u64 = 64 << 10;
/// The rate, in bytes a second, for logs too small to fill the period.
const RATE_MIN: u64 = 4 << 20;
/// How often a pass saves its cursor, and adapts its rate to the size of the logs.
const REVIEW_INTERVAL: Duration = Duration::from_secs(30);

/// A sequence of steps that a thread or a simulator drives.
#[derive(Default)]
pub(crate) struct Scrubber {
    /// When the next step is due; `None` before the first.
    due: Option<Duration>,
    pass: Option<Pass>,
}

/// One reading of all logs, in the order of their names.
struct Pass {
    /// The logs still to come, the next one last, each with the offset to begin at.
    remaining: Vec<(Weak<Partition>, Offset)>,
    turn: Option<Turn>,
    /// In bytes a second.
    rate: u64,
    review_at: Duration,
    /// What the cursor's file holds.
    saved: Option<Cursor>,
}

impl Scrubber {
    /// When it next has a step to take, if ever.
    pub fn due(&self) -> Option<Duration> {
        self.due
    }

    /// Takes the next step at the time `now`, with at most one read of a segment. Returns whether
    /// there was one.
    pub fn step(&mut self, volume: &Volume, now: Duration) -> bool {
        let settings = volume.settings();
        let is_off = settings.scrub_bytes_per_second == Some(0);
        if is_off || volume.check_open().is_err() {
            self.due = None;
            return false;
        }
        if now < *(self.due).get_or_insert(now.saturating_add(settings.scrub_delay)) {
            return false;
        }
        let pass = self.pass.get_or_insert_with(|| Pass::resume(volume, now));
        match pass.step(volume, now) {
            // From now, and not from when it was due, so that no burst makes up for a stall.
            Some(pause) => self.due = Some(now.saturating_add(pause)),
            None => {
                (self.pass, self.due) = (None, Some(now.saturating_add(settings.scrub_rest)));
                volume.counters().scrub_passes.add(1);
            }
        }
        true
    }
}

impl Pass {
    /// Goes on with the pass that an earlier run left unfinished, or else begins one.
    fn resume(volume: &Volume, now: Duration) -> Self {
        let saved = Cursor::load(volume.disk(), volume.root());
        let remaining = volume.logs().into_iter().rev().filter_map(|log| {
            let from = match &saved {
                Some(cursor) if *log.name() < cursor.log => return None,
                Some(cursor) if *log.name() == cursor.log => cursor.from,
                _ => Offset::ZERO,
            };
            Some((Arc::downgrade(&log), from))
        });
        Self {
            remaining: remaining.collect(),
            turn: None,
            rate: rate(volume),
            review_at: now.saturating_add(REVIEW_INTERVAL),
            saved,
        }
    }

    /// Returns the pause before the next step, or `None` if the pass is over.
    fn step(&mut self, volume: &Volume, now: Duration) -> Option<Duration> {
        if now >= self.review_at {
            (self.rate, self.review_at) = (rate(volume), now.saturating_add(REVIEW_INTERVAL));
            if let Some(turn) = &self.turn {
                self.save(volume, Some(turn.cursor()));
            }
        }
        for _ in 0..LOOKS_MAX {
            if let Some(bytes) = self.turn.as_mut().and_then(|turn| turn.step(volume)) {
                let nanos = bytes.max(CHARGE_BYTES_MIN) * 1_000_000_000 / self.rate;
                return Some(Duration::from_nanos(nanos));
            }
            let Some((next, from)) = self.remaining.pop() else {
                self.save(volume, None);
                return None;
            };
            self.turn = next.upgrade().map(|log| Turn::new(log, from));
        }
        Some(Duration::ZERO)
    }

    fn save(&mut self, volume: &Volume, cursor: Option<Cursor>) {
        // A close does not wait for a slow read, so the directory may be another engine's by now.
        if cursor == self.saved || volume.check_open().is_err() {
            return;
        }
        let saved = match &cursor {
            Some(cursor) => cursor.save(volume.disk(), volume.root()),
            None => Cursor::remove(volume.disk(), volume.root()),
        };
        match saved {
            Ok(()) => self.saved = cursor,
            Err(error) => tracing::warn!(%error, "the scrub cannot save its place"),
        }
    }
}

/// The rate that is set, or else one at which all logs are read within the period.
fn rate(volume: &Volume) -> u64 {
    let settings = volume.settings();
    settings.scrub_bytes_per_second.unwrap_or_else(|| {
        let charge = |log: &Arc<Partition>| -> u64 {
            let state = log.state();
            let lens = state.meta().segments().map(|it| u64::from(it.len));
            lens.filter(|&len| len > 0)
                .map(|len| len + CHARGE_BYTES_MIN)
                .sum()
        };
        let bytes: u64 = volume.logs().iter().map(charge).sum();
        ((bytes as f64 / settings.scrub_period.as_secs_f64()).ceil() as u64).max(RATE_MIN)
    })
}
