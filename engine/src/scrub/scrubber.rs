//! When the scrub reads, and which log.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::turn::Turn;
use crate::log::{LogCore, Shared};

/// The logs looked at in one step. One with nothing to read costs a lock, and no I/O.
const LOOKS_MAX: usize = 1024;
/// What a smaller read is charged, so that the rate also bounds how many files are opened.
const CHARGE_BYTES_MIN: u64 = 64 << 10;

/// A sequence of steps that a thread or a simulator drives.
pub(crate) struct Scrubber {
    /// Decides the log that a pass starts at. Always the first, and a node that restarts before
    /// its pass is over would never come to the last.
    seed: u64,
    /// When the next step is due; `None` before the first.
    due: Option<Duration>,
    /// The logs still to come in the pass under way.
    remaining: Option<Vec<Weak<LogCore>>>,
    turn: Option<Turn>,
}

impl Scrubber {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            due: None,
            remaining: None,
            turn: None,
        }
    }

    /// When it next has a step to take, if ever.
    pub fn due(&self) -> Option<Duration> {
        self.due
    }

    /// Takes the next step at the time `now`, with at most one read. Returns whether there was one.
    pub fn step(&mut self, shared: &Shared, now: Duration) -> bool {
        let settings = &shared.settings;
        let rate = settings.scrub_bytes_per_second;
        if rate == 0 || shared.is_closing() || shared.stopped().is_some() {
            self.due = None;
            return false;
        }
        if now < *(self.due).get_or_insert(now.saturating_add(settings.scrub_delay)) {
            return false;
        }
        let remaining = (self.remaining).get_or_insert_with(|| in_turn(shared, self.seed));
        for _ in 0..LOOKS_MAX {
            if let Some(bytes) = self.turn.as_mut().and_then(|turn| turn.step(shared)) {
                // From now, and not from when it was due, so that no burst makes up for a stall.
                let nanos = bytes.max(CHARGE_BYTES_MIN) * 1_000_000_000 / rate;
                self.due = Some(now.saturating_add(Duration::from_nanos(nanos)));
                break;
            }
            let Some(next) = remaining.pop() else {
                (self.remaining, self.turn) = (None, None);
                self.due = Some(now.saturating_add(settings.scrub_rest));
                shared.counters.scrub_passes.add(1);
                break;
            };
            self.turn = next.upgrade().map(Turn::new);
        }
        true
    }
}

fn in_turn(shared: &Shared, seed: u64) -> Vec<Weak<LogCore>> {
    let mut logs: Vec<_> = shared.logs.read().values().map(Arc::downgrade).collect();
    let first = seed.checked_rem(logs.len() as u64).unwrap_or(0);
    logs.rotate_left(first as usize);
    logs
}
