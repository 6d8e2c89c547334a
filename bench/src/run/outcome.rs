//! What a run found. Serialised, it is the output of `--json`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::{Serialize, Serializer};

use super::baseline::Comparison;
use super::catch_up::CatchUp;
use super::load::{Load, Totals};
use super::meter::{Interval, Meter, per_second};
use super::plan::Target;
use super::readers::Measured;
use super::schedule::Schedule;
use super::search::Search;
use super::verdict::{Facts, Pace, Verdict};
use crate::host::Host;
use crate::latency::Latencies;
use crate::units::percent;

/// A reader that gets less of its backlog from the device is not cold.
const COLD_SHARE_MIN: f64 = 0.5;

#[derive(Serialize)]
pub struct Outcome {
    pub verdict: Verdict,
    /// When the load started.
    pub time: String,
    pub version: &'static str,
    #[serde(flatten)]
    pub appended: Flow,
    pub rate: Option<Rate>,
    pub search: Option<Search>,
    /// Over all readers, from sending a record to reading it.
    pub readers: Option<Flow>,
    pub catch_up: Option<CatchUp>,
    pub cpu: Cpu,
    pub syncs: Option<Syncs>,
    pub device: Option<DeviceUse>,
    pub io_backend: Option<String>,
    /// `None` if nothing went through a journal.
    pub appends_per_journal_write: Option<f64>,
    pub direct_syncs: Option<u64>,
    #[serde(flatten)]
    pub read_back: ReadBack,
    #[serde(skip)]
    pub cut_short: Option<String>,
    pub ran_out_of_space: bool,
    pub baseline: Option<Comparison>,
    pub setup: Setup,
    pub host: Host,
    pub warnings: Warnings,
}

/// The default is that of a run that was cut short before its records were read back.
#[derive(Default, Serialize)]
pub struct ReadBack {
    pub verified: bool,
    pub verified_records: u64,
    /// Where they first differ from what was sent.
    #[serde(skip)]
    pub difference: Option<String>,
}

/// Of this process: the load, the readers, and any nodes.
#[derive(Serialize)]
pub struct Cpu {
    pub seconds: f64,
    /// How many were busy, on average.
    pub cores: f64,
    pub seconds_per_gigabyte: Option<f64>,
}

/// The nodes' waits for the device, each for a sync or a durable write.
#[derive(Serialize)]
pub struct Syncs {
    pub count: u64,
    pub mean_us: f64,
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
    pub longest_stall_us: u64,
    pub timeline: Vec<Interval>,
}

#[derive(Serialize)]
pub struct Rate {
    pub target: u32,
    /// Only if the whole run has passed.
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
    #[serde(skip)]
    pub label: String,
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
    pub workload: Option<String>,
    pub warm_up_seconds: f64,
    pub retention_bytes: Option<u64>,
    pub catch_up: bool,
    pub max_p99_us: Option<u64>,
    pub max_stall_us: u64,
}

/// What a reader of the figures must know. Each goes to stderr at once, and into the results.
#[derive(Clone, Default, Serialize)]
pub struct Warnings(pub Vec<String>);

impl Warnings {
    pub fn raise(&mut self, warning: impl Into<String>) {
        // The runs of a list or a search would repeat each other.
        static PRINTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let warning = warning.into();
        if PRINTED.lock().insert(warning.clone()) {
            // With stderr gone, the results still have it.
            let _ = writeln!(io::stderr(), "warning: {warning}");
        }
        self.0.push(warning);
    }
}

impl ReadBack {
    pub fn of(records: u64, difference: Option<String>) -> Self {
        Self {
            verified: difference.is_none(),
            verified_records: if difference.is_none() { records } else { 0 },
            difference,
        }
    }
}

impl Outcome {
    /// Has all that does not depend on what took the load.
    pub fn new(
        load: &Load<'_>,
        measured: Measured,
        read_back: ReadBack,
        replicas: u32,
        host: Host,
        mut warnings: Warnings,
    ) -> Self {
        let (plan, totals) = (load.plan, &measured.totals);
        let acknowledged = load.acknowledged.lock();
        let mut appended = Flow::of(&acknowledged, totals, plan.warm_up);
        if load.is_cut_short() && appended.seconds > 0.0 {
            let unfinished = acknowledged.stall_at(totals.elapsed).as_micros() as u64;
            appended.longest_stall_us = appended.longest_stall_us.max(unfinished);
        }
        let readers =
            (plan.readers > 0).then(|| Flow::of(&measured.consumed, totals, plan.warm_up));
        let no_space = "the disk was nearly full (--retention-bytes bounds what a run keeps)";
        let cut_short = (load.cut_short_by()).or(totals.ran_out_of_space.then_some(no_space));
        let pace = |schedule: Schedule| {
            let planned = load.planned_records().unwrap_or_default();
            let due = match cut_short {
                Some(_) => planned.min(schedule.records_in(totals.elapsed)),
                None => planned,
            };
            Pace {
                target: schedule.rate,
                reached: appended.records_per_second,
                unsent_records: due.saturating_sub(totals.records),
                ended_on_time: schedule.is_kept(totals.records, totals.elapsed, load.plan.warm_up),
            }
        };
        let stall = |flow: &Flow| Duration::from_micros(flow.longest_stall_us);
        let facts = Facts {
            cut_short,
            difference: read_back.difference.as_deref(),
            pace: load.schedule.map(pace),
            p99: (appended.records > 0)
                .then(|| Duration::from_micros(appended.latencies.micros_at(0.99))),
            stall: stall(&appended),
            reader_stall: readers.as_ref().map(stall).unwrap_or_default(),
        };
        let verdict = Verdict::of(facts, plan.limits());
        let rate = facts.pace.map(|pace| Rate {
            target: pace.target,
            sustained: verdict.passed(),
            unsent_records: pace.unsent_records,
        });

        let from_device = (measured.catch_up.as_ref()).and_then(|it| it.share_from_device);
        if let Some(share) = from_device.filter(|&share| share < COLD_SHARE_MIN) {
            warnings.raise(format!(
                "the reader that caught up was not cold: {} of its backlog came from the device. \
                 Give it a --backlog of some gigabytes",
                percent(share)
            ));
        }
        let (cpu, elapsed) = (totals.spent.cpu.as_secs_f64(), totals.spent.elapsed);
        let gigabytes = appended.megabytes_per_second * appended.seconds / 1e3;
        Self {
            verdict,
            time: humantime::format_rfc3339_seconds(SystemTime::now() - load.now()).to_string(),
            version: env!("CARGO_PKG_VERSION"),
            appended,
            rate,
            search: None,
            readers,
            cpu: Cpu {
                seconds: cpu,
                cores: per_second(cpu, elapsed),
                seconds_per_gigabyte: (gigabytes > 0.0).then(|| cpu / gigabytes),
            },
            syncs: None,
            device: None,
            io_backend: None,
            appends_per_journal_write: None,
            direct_syncs: None,
            read_back,
            cut_short: cut_short.map(str::to_owned),
            ran_out_of_space: totals.ran_out_of_space,
            catch_up: measured.catch_up,
            baseline: None,
            setup: Setup::of(load, replicas),
            host,
            warnings,
        }
    }

    /// Fails a finished run, since the search that it belongs to could not go on.
    pub fn cut_short(&mut self, cause: &str) {
        self.verdict.cut_short(cause);
        self.cut_short = Some(cause.to_owned());
        self.rate.iter_mut().for_each(|rate| rate.sustained = false);
    }
}

impl Flow {
    fn of(meter: &Meter, totals: &Totals, warm_up: Duration) -> Self {
        let elapsed = (totals.elapsed.max(meter.last_arrival())).saturating_sub(warm_up);
        let latencies = meter.latencies();
        let records_per_second = per_second(latencies.count() as f64, elapsed);
        let record_bytes = totals.value_bytes as f64 / totals.records.max(1) as f64;
        Self {
            records: latencies.count(),
            seconds: elapsed.as_secs_f64(),
            records_per_second,
            megabytes_per_second: records_per_second * record_bytes / 1e6,
            latencies,
            longest_stall_us: meter.longest_stall().as_micros() as u64,
            timeline: meter.timeline(elapsed),
        }
    }
}

impl Setup {
    fn of(load: &Load<'_>, replicas: u32) -> Self {
        let plan = load.plan;
        let (bootstrap_server, durability) = match &plan.target {
            Target::Nodes(nodes) => (None, Some(nodes.durability.to_string())),
            Target::Brokers { servers, .. } => (Some(servers.clone()), None),
        };
        Self {
            label: plan.label(),
            bootstrap_server,
            topic: None,
            replicas,
            partitions: plan.partitions,
            acks: plan.acks.to_string(),
            durability,
            input: plan.input.as_ref().map(|path| path.display().to_string()),
            record_bytes: plan.input.is_none().then_some(plan.record_bytes),
            batch_bytes: plan.batch_bytes,
            in_flight: plan.in_flight,
            readers: plan.readers,
            workload: plan.workload.clone(),
            warm_up_seconds: plan.warm_up.as_secs_f64(),
            retention_bytes: plan.retention_bytes,
            catch_up: plan.catch_up.is_some(),
            max_p99_us: plan.max_p99.map(|bound| bound.as_micros() as u64),
            max_stall_us: plan.limits().stall.as_micros() as u64,
        }
    }
}

fn percentiles<S: Serializer>(latencies: &Latencies, serializer: S) -> Result<S::Ok, S::Error> {
    latencies.percentiles().serialize(serializer)
}
