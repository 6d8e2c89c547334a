//! The clock, what is due on it, and the dice.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;

use super::event::Event;
use crate::campaign::Trace;

/// The time of day at which a history begins, in milliseconds since the Unix epoch.
const ORIGIN: i64 = 1_700_000_000_000;

pub struct Stage<'a> {
    pub now: Duration,
    /// The true time of day.
    unix_millis: Arc<AtomicI64>,
    /// What each node's clock is off by, in milliseconds.
    clock_errors: Vec<Arc<AtomicI64>>,
    pub wrong_clock: Option<WrongClock>,
    pub rng: Rng,
    pub trace: &'a mut Trace,
    /// By time, and then in the order of scheduling.
    queue: BTreeMap<(Duration, u64), Event>,
    pub scheduled: u64,
}

/// The one node whose clock goes wrong in a seed.
#[derive(Clone, Copy)]
pub struct WrongClock {
    pub node: usize,
    /// The furthest that it has been ahead and behind, in milliseconds.
    pub ahead: i64,
    pub behind: i64,
    /// It has been wrong while its node may have known of no other.
    pub was_alone: bool,
    until: Duration,
}

impl<'a> Stage<'a> {
    pub fn new(seed: u64, trace: &'a mut Trace) -> Self {
        Self {
            now: Duration::ZERO,
            unix_millis: Arc::new(AtomicI64::new(ORIGIN)),
            clock_errors: Vec::new(),
            wrong_clock: None,
            rng: Rng::with_seed(seed ^ 0x5747_4745).fork(),
            trace,
            queue: BTreeMap::new(),
            scheduled: 0,
        }
    }

    pub fn at(&mut self, moment: Duration, event: Event) {
        self.scheduled += 1;
        self.queue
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

    pub fn cancel(&mut self, is_moot: impl Fn(&Event) -> bool) {
        self.queue.retain(|_, event| !is_moot(event));
    }

    /// Moves the clock to the next event, or to `limit` if there is none until then.
    pub fn next(&mut self, limit: Duration) -> Option<Event> {
        let first = self.queue.first_entry();
        let due = first.filter(|first| first.key().0 <= limit);
        self.now = due.as_ref().map_or(limit, |due| due.key().0);
        let millis = ORIGIN + self.now.as_millis() as i64;
        self.unix_millis.store(millis, Ordering::Relaxed);
        if let Some(clock) = self.wrong_clock.filter(|clock| clock.until <= self.now) {
            self.clock_errors[clock.node].store(0, Ordering::Relaxed);
        }
        due.map(|due| due.remove())
    }

    pub fn unix_millis(&self) -> i64 {
        self.unix_millis.load(Ordering::Relaxed)
    }

    /// The time of day as the node reads it.
    pub fn clock(&mut self, node: usize) -> impl Fn() -> SystemTime + use<> {
        let parts = [self.unix_millis.clone(), self.clock_error(node).clone()];
        move || {
            let millis: i64 = parts.iter().map(|part| part.load(Ordering::Relaxed)).sum();
            UNIX_EPOCH + Duration::from_millis(millis as u64)
        }
    }

    /// Puts a clock off by `error` milliseconds: this node's, unless another's has been wrong.
    pub fn set_clock_wrong(&mut self, node: usize, error: i64, until: Duration) {
        let clock = self.wrong_clock.get_or_insert(WrongClock {
            node,
            ahead: 0,
            behind: 0,
            was_alone: false,
            until,
        });
        (clock.ahead, clock.behind) = (clock.ahead.max(error), clock.behind.max(-error));
        clock.until = until;
        let node = clock.node;
        self.clock_error(node).store(error, Ordering::Relaxed);
        self.tell(|| format!("the clock of node {node} is off by {error} ms"));
    }

    /// The node may know of no other that runs, and so have only its own clock to go by.
    pub fn note_alone(&mut self, node: usize) {
        if let Some(clock) = &mut self.wrong_clock {
            clock.was_alone |= clock.node == node && self.now < clock.until;
        }
    }

    fn clock_error(&mut self, node: usize) -> &Arc<AtomicI64> {
        let len = self.clock_errors.len().max(node + 1);
        self.clock_errors.resize_with(len, Arc::default);
        &self.clock_errors[node]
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

    pub fn tell_detail(&mut self, line: impl FnOnce() -> String) {
        if self.trace.tells_details() {
            self.tell(line);
        }
    }

    pub fn tell(&mut self, line: impl FnOnce() -> String) {
        let now = self.now.as_secs_f64();
        self.trace.tell(|| format!("{now:8.4} {}", line()));
    }
}
