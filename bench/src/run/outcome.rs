//! What a run found. Serialised, it is the output of `--json`.

use std::io::{self, Write};

use serde::{Serialize, Serializer};

use super::load::Load;
use super::meter::{Interval, Meter};
use super::readers::Measured;
use super::schedule::Schedule;
use crate::host::Host;
use crate::latency::Latencies;
use crate::units::grouped;

#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub appended: Flow,
    pub rate: Option<Rate>,
    /// Over all readers, from sending a record to reading it.
    pub readers: Option<Flow>,
    pub device: Option<DeviceUse>,
    pub io_backend: Option<String>,
    /// `None` if nothing went through a journal.
    pub appends_per_journal_write: Option<f64>,
    pub direct_syncs: Option<u64>,
    /// Where what was read back first differs from what was sent.
    #[serde(rename = "verified", serialize_with = "is_none")]
    pub difference: Option<String>,
    pub ran_out_of_space: bool,
    pub setup: Setup,
    pub host: Host,
    pub warnings: Warnings,
}

/// Records that were acknowledged, or read.
#[derive(Serialize)]
pub struct Flow {
    pub records: u64,
    pub seconds: f64,
    pub records_per_second: f64,
    /// Of record values, counted once however many replicas there are.
    pub megabytes_per_second: f64,
    #[serde(rename = "latency_us", serialize_with = "percentiles")]
    pub latencies: Latencies,
    pub timeline: Vec<Interval>,
}

#[derive(Serialize)]
pub struct Rate {
    pub target: u32,
    pub sustained: bool,
    /// Those that were due, and that the run ended without.
    pub unsent_records: u64,
}

#[derive(Serialize)]
pub struct DeviceUse {
    pub limit_megabytes_per_second: f64,
    /// The batches that all replicas stored.
    pub logs_megabytes_per_second: f64,
    pub logs_share: f64,
    /// All that the device wrote meanwhile: journals too, and other programs' files.
    pub total_megabytes_per_second: Option<f64>,
    pub total_share: Option<f64>,
}

#[derive(Serialize)]
pub struct Setup {
    pub bootstrap_server: Option<String>,
    pub topic: Option<String>,
    pub replicas: u32,
    pub partitions: u32,
    pub acks: String,
    pub durability: Option<String>,
    pub input: Option<String>,
    pub record_bytes: Option<usize>,
    pub batch_bytes: u32,
    pub in_flight: u32,
    pub readers: u32,
}

/// What a reader of the figures must know. Each goes to stderr at once, and into the results.
#[derive(Default, Serialize)]
pub struct Warnings(pub Vec<String>);

impl Warnings {
    pub fn raise(&mut self, warning: impl Into<String>) {
        let warning = warning.into();
        // With stderr gone, the results still have it.
        let _ = writeln!(io::stderr(), "warning: {warning}");
        self.0.push(warning);
    }
}

impl Outcome {
    /// Has all that does not depend on what took the load.
    pub fn new(
        load: &Load<'_>,
        measured: &Measured,
        replicas: u32,
        host: Host,
        mut warnings: Warnings,
    ) -> Self {
        let (options, Measured { totals, consumed }) = (load.options, measured);
        let flow = |meter: &Meter, copies: u32| {
            let elapsed = totals.elapsed.max(meter.last_arrival);
            let per_second = |count: u64| match count {
                0 => 0.0,
                _ => count as f64 / elapsed.as_secs_f64(),
            };
            Flow {
                records: meter.records,
                seconds: elapsed.as_secs_f64(),
                records_per_second: per_second(meter.records),
                megabytes_per_second: per_second(totals.value_bytes * u64::from(copies)) / 1e6,
                latencies: meter.latencies(),
                timeline: meter.timeline(elapsed),
            }
        };
        let appended = flow(&load.acknowledged.lock(), 1);
        if totals.ran_out_of_space {
            let seconds = appended.seconds;
            warnings.raise(format!(
                "the run stopped after {seconds:.1} s, so as not to fill the disk"
            ));
        }
        let rate = load
            .schedule
            .map(|schedule| Rate::of(schedule, load, measured));
        if let Some(warning) = rate.as_ref().and_then(|rate| rate.warning(&appended)) {
            warnings.raise(warning);
        }
        let is_local = options.bootstrap_server.is_none();
        Self {
            appended,
            rate,
            readers: (options.readers > 0).then(|| flow(consumed, options.readers)),
            device: None,
            io_backend: None,
            appends_per_journal_write: None,
            direct_syncs: None,
            difference: None,
            ran_out_of_space: totals.ran_out_of_space,
            setup: Setup {
                bootstrap_server: options.bootstrap_server.clone(),
                topic: None,
                replicas,
                partitions: options.partitions,
                acks: options.acks.to_string(),
                durability: is_local.then(|| options.durability().to_string()),
                input: options
                    .input
                    .as_ref()
                    .map(|path| path.display().to_string()),
                record_bytes: options.input.is_none().then(|| options.record_bytes()),
                batch_bytes: options.batch_bytes,
                in_flight: options.in_flight,
                readers: options.readers,
            },
            host,
            warnings,
        }
    }
}

impl Rate {
    fn of(schedule: Schedule, load: &Load<'_>, Measured { totals, .. }: &Measured) -> Self {
        let planned = load.planned_records().filter(|_| !totals.ran_out_of_space);
        let unsent_records = planned.map_or(0, |planned| planned - totals.records);
        Self {
            target: schedule.rate,
            sustained: unsent_records == 0 && schedule.is_kept(totals.records, totals.elapsed),
            unsent_records,
        }
    }

    fn warning(&self, appended: &Flow) -> Option<String> {
        let (target, reached) = (
            grouped(self.target.into()),
            grouped(appended.records_per_second),
        );
        let unsent = match self.unsent_records {
            0 => String::new(),
            count => format!(
                ", and leave out {} records that were never sent",
                grouped(count as f64)
            ),
        };
        (!self.sustained).then(|| {
            format!(
                "the rate was not sustained: {reached} records/s of {target}. \
                 The latencies show a backlog{unsent}"
            )
        })
    }
}

fn is_none<S: Serializer>(value: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(value.is_none())
}

fn percentiles<S: Serializer>(latencies: &Latencies, serializer: S) -> Result<S::Ok, S::Error> {
    latencies.percentiles().serialize(serializer)
}
