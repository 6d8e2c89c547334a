//! A line of figures for each interval of a run, while it runs.

use std::sync::mpsc::{Receiver, RecvTimeoutError};

use super::load::Load;
use super::progress;
use crate::stopwatch::Stopwatch;
use crate::units::{grouped, latency, rounded};

/// Until the sender of `ended` is dropped.
pub fn print(load: &Load<'_>, ended: &Receiver<()>) {
    let plan = load.plan;
    let (mut last, mut stopwatch) = (load.snapshot(), Stopwatch::start());
    let mut due = plan.interval;
    loop {
        let wait = due.saturating_sub(load.now());
        let has_ended = ended.recv_timeout(wait) != Err(RecvTimeoutError::Timeout);
        let (now, spent) = (load.snapshot(), stopwatch.spent());
        // A run of whole intervals may end a moment before its last line is due.
        if now.at() + plan.interval / 10 >= due {
            let period = now.since(&last);
            let rate = period.records_per_second;
            let megabytes = rate * load.input.record_bytes_mean() / 1e6;
            let [p50, p99, max] = match period.latency_us {
                Some(it) => [it.p50, it.p99, it.max].map(|micros| latency(micros as f64)),
                None => ["-"; 3].map(str::to_owned),
            };
            let figures = format!(
                "{:>6} s {:>10} records/s {megabytes:>7.1} MB/s  p50 {p50:>7}  p99 {p99:>7}  \
                 max {max:>7}  CPU {:.2}",
                rounded(now.at().as_secs_f64()),
                grouped(rate),
                spent.cpu.div_duration_f64(spent.elapsed),
            );
            let label = match last.at() < plan.warm_up {
                true => "warm-up",
                false => "interval",
            };
            progress::say(plan, label, &figures);
            // Past any that were slept through.
            while due <= now.at() + plan.interval / 10 {
                due += plan.interval;
            }
            (last, stopwatch) = (now, Stopwatch::start());
        }
        if has_ended {
            return;
        }
    }
}
