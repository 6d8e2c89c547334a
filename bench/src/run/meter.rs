//! Counts the records that arrive, and their latencies, over time and in bounded memory.

use std::time::Duration;

use serde::Serialize;

use super::schedule::Schedule;
use crate::latency::{Latencies, Percentiles};

/// At this many, neighbours merge.
const SLICES_MAX: usize = 256;
const SLICES_WANTED: u32 = 100;
/// With fewer, a steady rate would be drawn as a comb.
const SLICE_RECORDS_MIN: u64 = 20;
/// Likewise, since a sync acknowledges many records at once.
const SLICE_WIDTH_MIN: Duration = Duration::from_millis(50);

/// A batch on its way.
#[derive(Clone, Copy)]
pub struct Sent {
    /// When it was submitted, or on a schedule, when its first record was due.
    pub at: Duration,
    pub records: u64,
}

/// What arrives during the warm-up, or is due in it, counts only in [`arrived`](Self::arrived) and in snapshots.
pub struct Meter {
    schedule: Option<Schedule>,
    warm_up: Duration,
    width: Duration,
    /// From the end of the warm-up.
    slices: Vec<Latencies>,
    all: Latencies,
    last_arrival: Duration,
    longest_gap: Duration,
}

/// All that had arrived at some time.
pub struct Snapshot {
    at: Duration,
    all: Latencies,
}

/// What arrived between two snapshots.
#[derive(Serialize)]
pub struct Period {
    pub records_per_second: f64,
    /// `None` if no record arrived.
    pub latency_us: Option<Percentiles>,
}

/// A stretch of the run, from the end of the one before it.
#[derive(Serialize)]
pub struct Interval {
    pub end_seconds: f64,
    pub records_per_second: f64,
    /// `None` if no record arrived.
    pub p50_us: Option<u64>,
    pub p99_us: Option<u64>,
}

impl Snapshot {
    pub fn at(&self) -> Duration {
        self.at
    }

    pub fn since(&self, earlier: &Self) -> Period {
        let latencies = self.all.since(&earlier.all);
        let records = latencies.count();
        Period {
            records_per_second: per_second(records as f64, self.at - earlier.at),
            latency_us: (records > 0).then(|| latencies.percentiles()),
        }
    }
}

impl Meter {
    /// Knowing `duration` spares it any merging while the clock runs.
    pub fn new(schedule: Option<Schedule>, warm_up: Duration, duration: Option<Duration>) -> Self {
        let for_duration = duration.unwrap_or_default() / SLICES_WANTED;
        let for_rate = schedule.map_or(Duration::ZERO, |it| it.due(SLICE_RECORDS_MIN));
        Self {
            schedule,
            warm_up,
            width: for_duration.max(for_rate).max(SLICE_WIDTH_MIN),
            slices: Vec::new(),
            all: Latencies::default(),
            last_arrival: Duration::ZERO,
            longest_gap: Duration::ZERO,
        }
    }

    pub fn record(&mut self, sent: Sent, now: Duration) {
        let gap = now.saturating_sub(self.last_arrival.max(self.warm_up));
        self.longest_gap = self.longest_gap.max(gap);
        self.last_arrival = self.last_arrival.max(now);
        let slice = (now.checked_sub(self.warm_up)).map(|time| self.slice_at(time));
        let warm_up = self.warm_up;
        let mut note = |latency, records, is_counted| {
            self.all.record(latency, records);
            if let Some(index) = slice.filter(|_| is_counted) {
                self.slices[index].record(latency, records);
            }
        };
        let latency = now.saturating_sub(sent.at);
        match self.schedule {
            None => note(latency, sent.records, true),
            Some(schedule) => {
                let spacing = schedule.due(1);
                for place in 0..sent.records as u32 {
                    // The warm-up's backlog would pass for a rate above the target.
                    let is_counted = sent.at + spacing * place >= warm_up;
                    note(latency.saturating_sub(spacing * place), 1, is_counted);
                }
            }
        }
    }

    pub fn arrived(&self) -> u64 {
        self.all.count()
    }

    pub fn last_arrival(&self) -> Duration {
        self.last_arrival
    }

    pub fn snapshot(&self, at: Duration) -> Snapshot {
        let all = self.all.clone();
        Snapshot { at, all }
    }

    pub fn latencies(&self) -> Latencies {
        merged(&self.slices)
    }

    /// On a schedule, the longest that a record waited. Flat out, every record waits in a queue,
    /// so it is the longest time in which none arrived.
    pub fn longest_stall(&self) -> Duration {
        match self.schedule {
            Some(_) => Duration::from_micros(self.latencies().micros_at(1.0)),
            None => self.longest_gap,
        }
    }

    /// For how long records have been held up at `now`, if the load has more to send.
    pub fn stall_at(&self, now: Duration) -> Duration {
        now.saturating_sub(match self.schedule {
            Some(schedule) => schedule.due(self.arrived()),
            None => self.last_arrival.max(self.warm_up),
        })
    }

    /// From the end of the warm-up to `end` after it, which no arrival is after.
    pub fn timeline(&self, end: Duration) -> Vec<Interval> {
        let (width, end) = (self.width.as_secs_f64(), end.as_secs_f64());
        // A sliver at the end would show a wild rate, so it joins the interval before it.
        let count = ((end / width).round() as usize).clamp(1, SLICES_MAX);
        let count = if self.slices.is_empty() { 0 } else { count };
        let interval = |index: usize| {
            let (latencies, end_seconds) = {
                // A run that is cut short in a stall goes on past its last slice.
                let rest = self.slices.get(index..).unwrap_or_default();
                match index + 1 == count {
                    true => (merged(rest), end),
                    false => (
                        rest.first().cloned().unwrap_or_default(),
                        (index + 1) as f64 * width,
                    ),
                }
            };
            let at = |quantile| (latencies.count() > 0).then(|| latencies.micros_at(quantile));
            Interval {
                end_seconds,
                records_per_second: latencies.count() as f64 / (end_seconds - index as f64 * width),
                p50_us: at(0.5),
                p99_us: at(0.99),
            }
        };
        (0..count).map(interval).collect()
    }

    fn slice_at(&mut self, time: Duration) -> usize {
        while time >= self.width * SLICES_MAX as u32 {
            self.slices = self.slices.chunks(2).map(merged).collect();
            self.width *= 2;
        }
        let index = (time.as_nanos() / self.width.as_nanos()) as usize;
        if index >= self.slices.len() {
            self.slices.resize_with(index + 1, Latencies::default);
        }
        index
    }
}

pub fn per_second(count: f64, time: Duration) -> f64 {
    match time {
        Duration::ZERO => 0.0,
        _ => count / time.as_secs_f64(),
    }
}

fn merged(slices: &[Latencies]) -> Latencies {
    let mut all = Latencies::default();
    slices.iter().for_each(|slice| all.merge(slice));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_record_is_late_by_its_own_due_time() {
        let mut meter = Meter::new(Some(Schedule { rate: 1_000_000 }), Duration::ZERO, None);
        let (at, records) = (Duration::from_micros(1000), 100);
        meter.record(Sent { at, records }, Duration::from_micros(1200));
        let latencies = meter.latencies();
        assert_eq!(
            [0.0, 0.5, 1.0].map(|q| latencies.micros_at(q)),
            [101, 150, 200]
        );
    }

    #[test]
    fn the_warm_up_and_its_stalls_are_left_out_of_the_figures_but_not_of_snapshots() {
        let seconds = Duration::from_secs;
        for (schedule, stall, open_stall) in [(None, 3, 6), (Some(Schedule { rate: 1 }), 2, 17)] {
            let mut meter = Meter::new(schedule, seconds(10), None);
            let start = meter.snapshot(Duration::ZERO);
            for (sent, now) in [(0, 6), (10, 11), (12, 14)] {
                let (at, records) = (seconds(sent), 1);
                meter.record(Sent { at, records }, seconds(now));
            }
            assert_eq!((meter.arrived(), meter.latencies().count()), (3, 2));
            assert_eq!(meter.longest_stall().as_secs(), stall);
            assert_eq!(meter.stall_at(seconds(20)).as_secs(), open_stall);

            let end = meter.snapshot(seconds(15));
            let whole = end.since(&start);
            assert_eq!(whole.records_per_second, 0.2);
            assert_eq!(whole.latency_us.unwrap().max / 1_000_000, 6);
            assert!(meter.snapshot(seconds(16)).since(&end).latency_us.is_none());
        }
    }

    #[test]
    fn the_warm_ups_backlog_is_not_measured_however_late_it_arrives() {
        let seconds = Duration::from_secs;
        let mut meter = Meter::new(Some(Schedule { rate: 1 }), seconds(10), None);
        let (at, records) = (seconds(4), 8);
        meter.record(Sent { at, records }, seconds(12));
        assert_eq!((meter.arrived(), meter.latencies().count()), (8, 2));
    }

    #[test]
    fn a_long_run_takes_bounded_memory_and_keeps_its_shape() {
        let mut meter = Meter::new(None, Duration::ZERO, None);
        let stall = 40_000..50_000;
        for second in (0..100_000).filter(|second| !stall.contains(second)) {
            let at = Duration::from_secs(second);
            meter.record(Sent { at, records: 7 }, at + Duration::from_micros(90));
            assert!(meter.slices.len() <= SLICES_MAX);
        }
        assert_eq!(meter.latencies().count(), 90_000 * 7);
        let timeline = meter.timeline(Duration::from_secs(100_000));
        assert!(timeline.len() >= SLICES_MAX / 2);
        for interval in timeline {
            let found = (interval.records_per_second.round(), interval.p99_us);
            match interval.end_seconds as u64 {
                41_000..50_000 => assert_eq!(found, (0.0, None)),
                ..40_000 | 51_000.. => assert_eq!(found, (7.0, Some(90))),
                _ => {}
            }
        }
    }
}
