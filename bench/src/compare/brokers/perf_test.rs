//! One cluster's turn under Kafka's own `producer-perf-test`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::load::Load;
use super::meter::Meter;
use crate::compare::suite::{CPU_SECONDS_PER_GB, Sample};
use crate::payload::RECORD_BYTES;
use crate::scratch;
use crate::servers::{Process, java};

/// The tool takes a number of records. This many a second of the trial is about its top rate.
const RECORDS_PER_SECOND: f64 = 200_000.0;
/// Left to itself, the tool draws a random number for every byte, and is slower than any broker.
const DISTINCT_VALUES: usize = 1024;

/// Gives MB/s. A third of the records come first and do not count, as the tool's JVM is cold.
pub fn run(load: &Load, jars: &Path, scratch_in: &Path, properties: &[&str]) -> Result<Sample> {
    let dir = scratch::folder(scratch_in)?;
    let values = dir.path().join("values");
    fs::write(&values, random_lines())?;
    let records = record_count(load);
    let leader = load.topic.leaders.keys().next().context("no leader")?;

    let mut tool = java(jars, "org.apache.kafka.tools.ProducerPerformance");
    tool.args(["--bootstrap-server", leader, "--topic", &load.topic.name])
        .args(["--num-records", &records.to_string()])
        .args(["--warmup-records", &(records / 3).to_string()])
        .args(["--throughput", "-1", "--payload-file"])
        .arg(&values)
        .args(["--command-property", "acks=all"])
        .args(properties);
    let (earlier, meter) = (load.settle()?, Meter::start(load.cluster)?);
    let report = Process::start("producer-perf-test", &mut tool, dir.path())?.finish()?;
    let whole = meter.megabytes(records * RECORD_BYTES as u64)?;

    load.require_in_sync()?;
    let stored: u64 = load.topic.end_offsets()?.iter().map(|end| end.get()).sum();
    ensure!(
        stored == earlier + records,
        "{records} records were sent after {earlier}, and the topic has {stored}"
    );
    let sample = parse(&report).with_context(|| format!("cannot read this report:\n{report}"))?;
    Ok(sample.with(CPU_SECONDS_PER_GB, whole.figure(CPU_SECONDS_PER_GB)?))
}

/// How much a [`run`] writes.
pub fn bytes(load: &Load) -> u64 {
    record_count(load) * RECORD_BYTES as u64
}

fn record_count(load: &Load) -> u64 {
    let wanted = (1.5 * RECORDS_PER_SECOND * load.duration.as_secs_f64()) as u64;
    wanted.min(load.max_bytes / RECORD_BYTES as u64).max(3)
}

/// The tool reads its values as lines of text.
fn random_lines() -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut line = || Vec::from_iter((0..RECORD_BYTES).map(|_| rng.u8(b'!'..=b'~')));
    Vec::from_iter((0..DISTINCT_VALUES).map(|_| line())).join(&b'\n')
}

fn parse(report: &str) -> Option<Sample> {
    let line = report.lines().rfind(|line| line.contains("steady state"))?;
    let number_before = |unit| -> Option<f64> {
        let (before, _) = line.split_once(unit)?;
        before.split_whitespace().next_back()?.parse().ok()
    };
    let megabytes = number_before("records/sec")? * RECORD_BYTES as f64 / 1e6;
    Some(Sample::new(megabytes).p99((number_before("ms 99th")? * 1e3) as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_steady_state_counts() {
        let line = |what, rate| {
            format!(
                "9 {what} sent, {rate} records/sec (1.00 MB/sec), 5.00 ms avg latency, \
                 9.00 ms max latency, 4 ms 50th, 7 ms 95th, 8 ms 99th, 9 ms 99.9th.\n"
            )
        };
        let whole = line("records", "100.5");
        assert!(parse(&whole).is_none());
        let sample = parse(&(whole + &line("steady state records", "2000.0"))).unwrap();
        assert_eq!((sample.value, sample.p99_us), (2.048, Some(8000)));
    }
}
