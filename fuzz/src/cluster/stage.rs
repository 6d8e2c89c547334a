//! The clock, what is due on it, and the dice.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;

use super::event::Event;
use crate::campaign::Trace;

/// The time of day at which a history begins, in milliseconds since the Unix epoch.
const ORIGIN: u64 = 1_700_000_000_000;

pub struct Stage<'a> {
    pub now: Duration,
    /// The time of day, as the engines read it.
    unix_millis: Arc<AtomicU64>,
    pub rng: Rng,
    pub trace: &'a mut Trace,
    /// By time, and then in the order of scheduling.
    agenda: BTreeMap<(Duration, u64), Event>,
    pub scheduled: u64,
}

impl<'a> Stage<'a> {
    pub fn new(seed: u64, trace: &'a mut Trace) -> Self {
        Self {
            now: Duration::ZERO,
            unix_millis: Arc::new(AtomicU64::new(ORIGIN)),
            rng: Rng::with_seed(seed ^ 0x5747_4745).fork(),
            trace,
            agenda: BTreeMap::new(),
            scheduled: 0,
        }
    }

    pub fn at(&mut self, moment: Duration, event: Event) {
        self.scheduled += 1;
        self.agenda
            .insert((moment.max(self.now), self.scheduled), event);
    }

    pub fn after(&mut self, delay: Duration, event: Event) {
        self.at(self.now + delay, event);
    }

    /// Schedules `event` up to `limit` from now.
    pub fn within(&mut self, limit: Duration, event: Event) {
        let delay = self.up_to(limit);
        self.after(delay, event);
    }

    /// Moves the clock to the next event, or to `limit` if there is none until then.
    pub fn next(&mut self, limit: Duration) -> Option<Event> {
        let first = self.agenda.first_entry();
        let due = first.filter(|first| first.key().0 <= limit);
        self.now = due.as_ref().map_or(limit, |due| due.key().0);
        let millis = ORIGIN + self.now.as_millis() as u64;
        self.unix_millis.store(millis, Ordering::Relaxed);
        due.map(|due| due.remove())
    }

    pub fn unix_millis(&self) -> i64 {
        self.unix_millis.load(Ordering::Relaxed) as i64
    }

    pub fn clock(&self) -> impl Fn() -> SystemTime + use<> {
        let millis = self.unix_millis.clone();
        move || UNIX_EPOCH + Duration::from_millis(millis.load(Ordering::Relaxed))
    }

    pub fn up_to(&mut self, limit: Duration) -> Duration {
        Duration::from_micros(self.rng.u64(1..=limit.as_micros().max(1) as u64))
    }

    pub fn chance(&mut self, share: f32) -> bool {
        share > 0.0 && self.rng.f32() < share
    }

    pub fn fault(&mut self, kind: &'static str) {
        self.trace.fault(kind, 1);
    }

    pub fn case(&mut self, kind: &'static str) {
        self.trace.case(kind, 1);
    }

    pub fn tell(&mut self, line: impl FnOnce() -> String) {
        let now = self.now.as_secs_f64();
        self.trace.tell(|| format!("{now:8.4} {}", line()));
    }
}
