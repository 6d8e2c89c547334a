//! Counts the records that arrive, and their latencies, over time and in bounded memory.

use std::time::Duration;

use serde::Serialize;

use super::schedule::Schedule;
use crate::latency::Latencies;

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

pub struct Meter {
    schedule: Option<Schedule>,
    width: Duration,
    slices: Vec<Latencies>,
    pub records: u64,
    pub last_arrival: Duration,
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

impl Meter {
    /// Knowing `duration` spares it any merging while the clock runs.
    pub fn new(schedule: Option<Schedule>, duration: Option<Duration>) -> Self {
        let for_duration = duration.unwrap_or_default() / SLICES_WANTED;
        let for_rate = schedule.map_or(Duration::ZERO, |it| it.due(SLICE_RECORDS_MIN));
        Self {
            schedule,
            width: for_duration.max(for_rate).max(SLICE_WIDTH_MIN),
            slices: Vec::new(),
            records: 0,
            last_arrival: Duration::ZERO,
        }
    }

    pub fn record(&mut self, sent: Sent, now: Duration) {
        self.records += sent.records;
        self.last_arrival = self.last_arrival.max(now);
        let (schedule, latency) = (self.schedule, now.saturating_sub(sent.at));
        let slice = self.slice_at(now);
        match schedule {
            None => slice.record(latency, sent.records),
            Some(schedule) => {
                let spacing = schedule.due(1);
                for place in 0..sent.records as u32 {
                    slice.record(latency.saturating_sub(spacing * place), 1);
                }
            }
        }
    }

    pub fn latencies(&self) -> Latencies {
        merged(&self.slices)
    }

    /// The run up to `end`, which no arrival is after.
    pub fn timeline(&self, end: Duration) -> Vec<Interval> {
        let (width, end) = (self.width.as_secs_f64(), end.as_secs_f64());
        // A sliver at the end would show a wild rate, so it joins the interval before it.
        let count = ((end / width).round() as usize)
            .max(1)
            .min(self.slices.len());
        let interval = |index: usize| {
            let (latencies, end_seconds) = match index + 1 == count {
                true => (merged(&self.slices[index..]), end),
                false => (
                    merged(&self.slices[index..=index]),
                    (index + 1) as f64 * width,
                ),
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

    fn slice_at(&mut self, time: Duration) -> &mut Latencies {
        while time >= self.width * SLICES_MAX as u32 {
            self.slices = self.slices.chunks(2).map(merged).collect();
            self.width *= 2;
        }
        let index = (time.as_nanos() / self.width.as_nanos()) as usize;
        if index >= self.slices.len() {
            self.slices.resize_with(index + 1, Latencies::default);
        }
        &mut self.slices[index]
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
        let mut meter = Meter::new(Some(Schedule { rate: 1_000_000 }), None);
        let (at, records) = (Duration::from_micros(1000), 100);
        meter.record(Sent { at, records }, Duration::from_micros(1200));
        let latencies = meter.latencies();
        assert_eq!(
            [0.0, 0.5, 1.0].map(|q| latencies.micros_at(q)),
            [101, 150, 200]
        );
    }

    #[test]
    fn a_long_run_takes_bounded_memory_and_keeps_its_shape() {
        let mut meter = Meter::new(None, None);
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
