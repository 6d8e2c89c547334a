//! Gathers the records into batches and submits them, flat out or on a schedule.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use strandline_engine::{Batch, NewRecord, StoredBatch};

use super::meter::{Meter, Sent};
use super::options::Options;
use super::progress;
use super::schedule::Schedule;
use super::source::{Input, Source};
use crate::interrupt;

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

    /// Sees each value as it joins a batch.
    fn note(&mut self, _partition: usize, _value: &[u8]) {}

    fn submit(&mut self, partition: usize, batch: Batch, sent: Sent) -> Result<()>;

    fn is_out_of_space(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Waits for the last acknowledgement.
    fn finish(self) -> Result<Self::Summary>;
}

/// When the next batch of a fixed-rate run has its first record, and when it would be full.
#[derive(Clone, Copy)]
pub struct Turn {
    pub due: Instant,
    pub full: Instant,
}

pub struct Load<'a> {
    pub options: &'a Options,
    pub input: &'a Input,
    pub schedule: Option<Schedule>,
    pub acknowledged: Mutex<Meter>,
    start: OnceLock<Instant>,
    is_abandoned: AtomicBool,
}

/// What was appended. The partitions took the batches in turn.
#[derive(Default)]
pub struct Totals {
    pub batches: u64,
    pub records: u64,
    pub value_bytes: u64,
    pub elapsed: Duration,
    pub ran_out_of_space: bool,
}

impl<'a> Load<'a> {
    pub fn new(options: &'a Options, input: &'a Input) -> Self {
        let schedule = options.rate.map(|rate| Schedule { rate });
        Self {
            options,
            input,
            schedule,
            acknowledged: Mutex::new(Meter::new(schedule, options.duration())),
            start: OnceLock::new(),
            is_abandoned: AtomicBool::new(false),
        }
    }

    /// `None` for a timed run that goes flat out.
    pub fn planned_records(&self) -> Option<u64> {
        match (self.input, self.schedule, self.options.duration()) {
            (Input::Lines(lines), ..) => Some(lines.count),
            (_, Some(schedule), Some(duration)) => Some(schedule.records_in(duration)),
            _ => None,
        }
    }

    pub fn batch_bytes_max(&self) -> usize {
        let batch_bytes = self.options.batch_bytes as usize;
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

    /// Has the load end early, since the run has failed elsewhere.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, Relaxed);
    }

    pub fn run<S: Sink>(&self, mut sink: S) -> Result<(Totals, S::Summary)> {
        let mut source = self.input.open()?;
        let work = || anyhow::Ok((self.submit_all(&mut source, &mut sink)?, sink.finish()?));
        let (mut totals, summary) = progress::during("appending", || self.status(), work)?;
        // The last record's share of the schedule counts, or a short run would beat its rate.
        let scheduled = self.schedule.map(|schedule| schedule.due(totals.records));
        totals.elapsed = (self.acknowledged.lock().last_arrival).max(scheduled.unwrap_or_default());
        Ok((totals, summary))
    }

    fn submit_all(&self, source: &mut Source<'_>, sink: &mut impl Sink) -> Result<Totals> {
        let planned = self.planned_records().unwrap_or(u64::MAX);
        let overtime = self.schedule.map_or(Duration::ZERO, |_| OVERTIME);
        let deadline = (self.options.duration()).map_or(Duration::MAX, |end| end + overtime);
        let start = *self.start.get_or_init(Instant::now);
        let mut totals = Totals::default();
        while totals.records < planned
            && let Some(len) = source.peek_len()?
        {
            interrupt::check()?;
            let per_batch = self.options.batch_bytes as usize / (len + RECORD_FRAMING_MAX);
            sink.wait(self.schedule.map(|schedule| Turn {
                due: start + schedule.due(totals.records),
                full: start + schedule.due(totals.records + per_batch as u64),
            }))?;
            let now = start.elapsed();
            let (at, due) = match self.schedule {
                Some(schedule) => (schedule.due(totals.records), schedule.due_by(now)),
                None => (now, u64::MAX),
            };
            let records_max = due.min(planned) - totals.records;
            self.submit_batch(source, sink, at, records_max, &mut totals)?;
            if now >= deadline || self.is_abandoned.load(Relaxed) {
                break;
            }
            if totals.records < planned && sink.is_out_of_space()? {
                totals.ran_out_of_space = true;
                break;
            }
        }
        Ok(totals)
    }

    fn submit_batch(
        &self,
        source: &mut Source<'_>,
        sink: &mut impl Sink,
        at: Duration,
        records_max: u64,
        totals: &mut Totals,
    ) -> Result<()> {
        let partition = (totals.batches % u64::from(self.options.partitions)) as usize;
        let batch_bytes = self.options.batch_bytes as usize;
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
            match batch.is_empty() && self.options.readers > 0 {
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
        let (records, seconds) = (self.acknowledged.lock().records, self.now().as_secs_f64());
        let fraction = match self.options.duration() {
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
