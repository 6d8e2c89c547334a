//! `--catch-up`: times a reader of all that is stored, and what it does to the writers.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;
use strandline_engine::StoredBatch;

use super::load::{Load, SILENCE_MAX};
use super::meter::Period;
use crate::interrupt;

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// When the reader starts. It never does during the warm-up.
#[derive(Clone, Copy)]
pub enum Start {
    Halfway,
    /// Of values that have been acknowledged.
    AfterBytes(u64),
}

/// Reads every partition from its start, up to where it ended when this was opened.
pub trait Backlog: Send {
    /// Notes the ends, and makes the records cold if it can.
    fn open(&mut self) -> Result<()>;

    /// Some more batches, with their checksums checked, or `None` at the end. It passes over what
    /// retention deletes meanwhile.
    fn read(&mut self) -> Result<Option<Vec<StoredBatch>>>;

    /// A count of the bytes read from the device, if there is one.
    fn device_bytes(&self) -> Option<u64> {
        None
    }
}

#[derive(Serialize)]
pub struct CatchUp {
    /// From the end of the warm-up.
    pub start_seconds: f64,
    pub seconds: f64,
    pub records: u64,
    pub megabytes_per_second: f64,
    pub share_from_device: Option<f64>,
    pub writers_before: Period,
    pub writers_during: Period,
}

/// `None` if the load stops first.
pub fn measure(
    load: &Load<'_>,
    start: Start,
    mut backlog: impl Backlog,
) -> Result<Option<CatchUp>> {
    let warm_up = load.plan.warm_up;
    if !wait_until(load, || load.now() >= warm_up) {
        return Ok(None);
    }
    let warm = load.snapshot();
    if !wait_until(load, || is_due(load, start)) {
        return Ok(None);
    }
    let writers_before = load.snapshot().since(&warm);
    backlog.open()?;

    let (began, device_bytes) = (load.snapshot(), backlog.device_bytes());
    let (mut records, mut batch_bytes, mut last_batch) = (0, 0, began.at());
    while let Some(batches) = backlog.read()? {
        interrupt::check()?;
        if load.is_cut_short() {
            return Ok(None);
        }
        for batch in batches {
            records += u64::from(batch.header().record_count());
            batch_bytes += batch.header().size() as u64;
            last_batch = load.now();
        }
        ensure!(
            load.now() < last_batch + SILENCE_MAX,
            "it has got nothing for {SILENCE_MAX:?}"
        );
    }
    let ended = load.snapshot();
    let seconds = (ended.at() - began.at()).as_secs_f64();
    // Reading ahead can fetch more than was asked for.
    let share = |(from, to): (u64, u64)| ((to - from) as f64 / batch_bytes.max(1) as f64).min(1.0);
    Ok(Some(CatchUp {
        start_seconds: (began.at() - warm_up).as_secs_f64(),
        seconds,
        records,
        megabytes_per_second: records as f64 * load.input.record_bytes_mean() / 1e6 / seconds,
        share_from_device: device_bytes.zip(backlog.device_bytes()).map(share),
        writers_before,
        writers_during: ended.since(&began),
    }))
}

fn is_due(load: &Load<'_>, start: Start) -> bool {
    let records = load.acknowledged.lock().arrived();
    let is_due = match (start, load.plan.duration) {
        (Start::AfterBytes(bytes), _) => {
            records as f64 * load.input.record_bytes_mean().max(1.0) >= bytes as f64
        }
        (Start::Halfway, Some(duration)) => load.now() >= load.plan.warm_up + duration / 2,
        (Start::Halfway, None) => Some(2 * records) >= load.planned_records(),
    };
    is_due && records > 0
}

/// Says whether `condition` came to hold before the load had ended.
fn wait_until(load: &Load<'_>, condition: impl Fn() -> bool) -> bool {
    while !load.has_ended() && !condition() {
        thread::sleep(POLL_INTERVAL);
    }
    !load.is_cut_short() && condition()
}
