//! Gathers the records into batches and submits them, flat out or on a schedule.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use strandline_engine::{Batch, NewRecord, StoredBatch};

use super::meter::{Meter, Sent, Snapshot};
use super::plan::Plan;
use super::progress;
use super::schedule::Schedule;
use super::source::{Input, Source};
use crate::interrupt;
use crate::stopwatch::{Spent, Stopwatch};

/// With readers, the first record of each batch tells them [`Sent::at`], in nanoseconds.
const SENT_HEADER: &str = "sent";
/// No record's framing is longer.
pub const RECORD_FRAMING_MAX: usize = 16;
/// Nor is a batch's, with [`SENT_HEADER`].
const BATCH_FRAMING_MAX: usize = 128;
/// For how long past its end a fixed-rate run goes on sending what is overdue.
const OVERTIME: Duration = Duration::from_secs(1);

/// How long records may fail to be acknowledged, or to be read once they are.
pub const SILENCE_MAX: Duration = Duration::from_secs(30);

/// What takes the batches, and tells [`Load::acknowledge`] of each in time.
pub trait Sink {
    type Summary;

    /// Returns once there is room for one more batch, and its turn has come.
    fn wait(&mut self, turn: Option<Turn>) -> Result<()>;

    /// The warm-up is over.
    fn start_measuring(&mut self) {}

    /// Sees each value as it joins a batch.
    fn note(&mut self, _partition: usize, _value: &[u8]) {}

    fn submit(&mut self, partition: usize, batch: Batch, sent: Sent) -> Result<()>;

    fn is_out_of_space(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Waits for the last acknowledgement.
    fn drain(&mut self) -> Result<()>;

    fn finish(self) -> Self::Summary;
}

/// When the next batch of a fixed-rate run has its first record, and when it would be full.
#[derive(Clone, Copy)]
pub struct Turn {
    pub due: Instant,
    pub full: Instant,
}

pub struct Load<'a> {
    pub plan: &'a Plan,
    pub input: &'a Input,
    pub schedule: Option<Schedule>,
    pub acknowledged: Mutex<Meter>,
    start: OnceLock<Instant>,
    /// A timed run goes on past its end while this is set, for the reader that catches up.
    is_prolonged: AtomicBool,
    has_ended: AtomicBool,
    cut_short_by: OnceLock<String>,
}

/// What was sent, with the warm-up. The partitions took the batches in turn.
#[derive(Default)]
pub struct Totals {
    pub batches: u64,
    pub records: u64,
    pub value_bytes: u64,
    pub elapsed: Duration,
    pub ran_out_of_space: bool,
    /// Since the warm-up.
    pub spent: Spent,
}

impl<'a> Load<'a> {
    pub fn new(plan: &'a Plan, input: &'a Input) -> Self {
        let schedule = plan.rate.map(|rate| Schedule { rate });
        Self {
            plan,
            input,
            schedule,
            acknowledged: Mutex::new(Meter::new(schedule, plan.warm_up, plan.duration)),
            start: OnceLock::new(),
            is_prolonged: AtomicBool::new(plan.catch_up.is_some() && plan.duration.is_some()),
            has_ended: AtomicBool::new(false),
            cut_short_by: OnceLock::new(),
        }
    }

    /// `None` for a timed run that goes flat out.
    pub fn planned_records(&self) -> Option<u64> {
        match (self.input, self.schedule, self.plan.end()) {
            (Input::Lines(lines), ..) => Some(lines.count),
            (_, Some(schedule), Some(duration)) => Some(schedule.records_in(duration)),
            _ => None,
        }
    }

    pub fn batch_bytes_max(&self) -> usize {
        let batch_bytes = self.plan.batch_bytes as usize;
        batch_bytes.max(self.input.record_bytes_max()) + BATCH_FRAMING_MAX
    }

    /// The time since the load started.
    pub fn now(&self) -> Duration {
        self.start.get().map_or(Duration::ZERO, Instant::elapsed)
    }

    pub fn acknowledge(&self, sent: Sent) {
        let now = self.now();
        self.acknowledged.lock().record(sent, now);
    }

    /// Of what has been acknowledged.
    pub fn snapshot(&self) -> Snapshot {
        self.acknowledged.lock().snapshot(self.now())
    }

    pub fn stop_prolonging(&self) {
        self.is_prolonged.store(false, Relaxed);
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    /// Takes the result of any part of the run. An error cuts the whole run short, and the
    /// figures so far are kept.
    pub fn check<T>(&self, result: Result<T>) -> Option<T> {
        let note = |error| {
            // Ctrl-C may reach a broker too, and its end is then not the cause.
            let cause = interrupt::check().err().unwrap_or(error);
            self.cut_short_by.get_or_init(|| format!("{cause:#}"));
        };
        result.map_err(note).ok()
    }

    /// Does a later part of the run, unless that has been cut short.
    pub fn go_on<T>(&self, work: impl FnOnce() -> Result<T>) -> Option<T> {
        self.check((!self.is_cut_short()).then(work)?)
    }

    pub fn cut_short_by(&self) -> Option<&str> {
        self.cut_short_by.get().map(String::as_str)
    }

    pub fn is_cut_short(&self) -> bool {
        self.cut_short_by().is_some()
    }

    pub fn run<S: Sink>(&self, mut sink: S) -> (Totals, S::Summary) {
        let (mut totals, mut stopwatch) = (Totals::default(), None);
        let work = || {
            self.check(self.submit_all(&mut sink, &mut totals, &mut stopwatch));
            self.go_on(|| sink.drain());
            totals.spent = stopwatch.map(Stopwatch::spent).unwrap_or_default();
            // The last record's share of the schedule counts, or a short run would beat its rate.
            let scheduled = self.schedule.map(|schedule| schedule.due(totals.records));
            totals.elapsed = match self.is_cut_short() {
                true => self.now(),
                false => {
                    (self.acknowledged.lock().last_arrival()).max(scheduled.unwrap_or_default())
                }
            };
            sink.finish()
        };
        let summary = progress::during("appending", || self.status(), work);
        self.has_ended.store(true, Relaxed);
        (totals, summary)
    }

    /// It starts `stopwatch` at the end of the warm-up.
    fn submit_all(
        &self,
        sink: &mut impl Sink,
        totals: &mut Totals,
        stopwatch: &mut Option<Stopwatch>,
    ) -> Result<()> {
        let mut source = self.input.open()?;
        let planned = self.planned_records().unwrap_or(u64::MAX);
        let goal = || match self.is_prolonged.load(Relaxed) {
            true => u64::MAX,
            false => planned,
        };
        let start = *self.start.get_or_init(Instant::now);
        let mut records_max = goal();
        while totals.records < records_max
            && let Some(len) = source.peek_len()?
        {
            interrupt::check()?;
            let per_batch = self.plan.batch_bytes as usize / (len + RECORD_FRAMING_MAX);
            sink.wait(self.schedule.map(|schedule| Turn {
                due: start + schedule.due(totals.records),
                full: start + schedule.due(totals.records + per_batch as u64),
            }))?;
            let now = start.elapsed();
            if stopwatch.is_none() && now >= self.plan.warm_up {
                *stopwatch = Some(Stopwatch::start());
                sink.start_measuring();
            }
            let (at, due) = match self.schedule {
                Some(schedule) => (schedule.due(totals.records), schedule.due_by(now)),
                None => (now, u64::MAX),
            };
            let records = due.min(records_max) - totals.records;
            self.submit_batch(&mut source, sink, at, records, totals)?;
            if self.is_over(now, at) {
                break;
            }
            records_max = goal();
            if totals.records < records_max && sink.is_out_of_space()? {
                totals.ran_out_of_space = true;
                break;
            }
        }
        Ok(())
    }

    /// Whether to send no more, after a batch that was due `at` has gone out `now`.
    fn is_over(&self, now: Duration, at: Duration) -> bool {
        let overtime = self.schedule.map_or(Duration::ZERO, |_| OVERTIME);
        let is_time = self.plan.end().is_some_and(|end| now >= end + overtime);
        // A search need not sit out a run that has already failed.
        let is_hopeless = self.plan.finds_rate
            && now >= self.plan.warm_up
            && now.saturating_sub(at) > self.plan.limits().stall;
        self.is_cut_short() || is_hopeless || (is_time && !self.is_prolonged.load(Relaxed))
    }

    fn submit_batch(
        &self,
        source: &mut Source<'_>,
        sink: &mut impl Sink,
        at: Duration,
        records_max: u64,
        totals: &mut Totals,
    ) -> Result<()> {
        let partition = (totals.batches % u64::from(self.plan.partitions)) as usize;
        let batch_bytes = self.plan.batch_bytes as usize;
        let record_bytes = self.input.record_bytes_max() + RECORD_FRAMING_MAX;
        let capacity = batch_bytes.min(record_bytes.saturating_mul(records_max as usize));
        let mut batch = Batch::builder()
            .capacity(capacity + BATCH_FRAMING_MAX)
            .timestamp(unix_millis());
        let stamp = (at.as_nanos() as u64).to_be_bytes();
        let headers = [(SENT_HEADER, Some(&stamp[..]))];
        while (batch.len() as u64) < records_max
            && let Some(len) = source.peek_len()?
            && (batch.is_empty() || batch.size() + len <= batch_bytes)
            && let Some(value) = source.next()?
        {
            match batch.is_empty() && self.plan.readers > 0 {
                true => batch.push_record(NewRecord::new(None, Some(value)).headers(&headers)),
                false => batch.push(None, Some(value)),
            }
            sink.note(partition, value);
            totals.value_bytes += len as u64;
        }
        let records = batch.len() as u64;
        (totals.batches, totals.records) = (totals.batches + 1, totals.records + records);
        sink.submit(partition, batch.build()?, Sent { at, records })
    }

    fn status(&self) -> (f64, String) {
        let (records, seconds) = (self.acknowledged.lock().arrived(), self.now().as_secs_f64());
        let fraction = match self.plan.end() {
            Some(duration) => seconds / duration.as_secs_f64(),
            None => records as f64 / self.planned_records().unwrap_or(1) as f64,
        };
        (
            fraction,
            format!("{:.0} records/s", records as f64 / seconds),
        )
    }
}

/// When a batch that a reader got was sent, if it says so.
pub fn sent_of(batch: &StoredBatch) -> Option<Sent> {
    let first = batch.records().next()?.ok()?;
    let (_, stamp) = first.headers().find(|(key, _)| key == SENT_HEADER)?;
    let nanos = u64::from_be_bytes(stamp?[..].try_into().ok()?);
    Some(Sent {
        at: Duration::from_nanos(nanos),
        records: batch.header().record_count().into(),
    })
}

fn unix_millis() -> i64 {
    std::time::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_millis() as i64)
}
