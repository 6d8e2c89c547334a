//! Our side of each row: the engine with its default settings. All is read back and checked.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Result, ensure};
use strandline_engine::{Batch, Engine, Log, Offset, PartitionName};

use super::suite::Sample;
use super::trial::{BULK_BYTES, BULK_WINDOW, RECORD_BYTES, Trial};
use crate::payload::{Digest, Values};

/// Distinct batches to cycle through.
const BULK_BATCHES: usize = 8;

pub fn blocking_writers(trial: &Trial) -> Result<Sample> {
    let (engine, logs) = open(trial)?;
    let (sample, written) = trial.run_writers(|_, partition, value| {
        let batch = Batch::builder()
            .capacity(value.len() + 16)
            .record(None, Some(value));
        logs[partition].append(batch.build()?)?;
        Ok(())
    })?;
    finish(&engine, sample, written)
}

pub fn bulk(trial: &Trial) -> Result<Sample> {
    let (engine, logs) = open(trial)?;
    let mut values = Values::new(RECORD_BYTES, 0);
    let batches = (0..BULK_BATCHES)
        .map(|_| bulk_batch(&mut values))
        .collect::<Result<Vec<_>>>()?;
    let (mut written, mut bytes, mut tickets) = (Digest::default(), 0, VecDeque::new());
    let started = Instant::now();
    for (batch, digest) in batches
        .iter()
        .cycle()
        .take_while(|_| started.elapsed() < trial.duration)
    {
        // Validated anew each time, as a batch from a producer would be.
        tickets.push_back(
            logs[0]
                .submit(Batch::parse(batch.bytes().clone())?)
                .blocking()?,
        );
        written.merge(*digest);
        bytes += batch.bytes().len() as u64;
        if tickets.len() >= BULK_WINDOW {
            tickets
                .pop_front()
                .map(|ticket| ticket.blocking())
                .transpose()?;
        }
    }
    tickets
        .into_iter()
        .try_for_each(|ticket| ticket.blocking().map(drop))?;
    finish(
        &engine,
        Sample::new(bytes as f64 / 1e6 / started.elapsed().as_secs_f64()),
        written,
    )
}

fn bulk_batch(values: &mut Values) -> Result<(Batch, Digest)> {
    let (mut batch, mut digest) = (Batch::builder(), Digest::default());
    while batch.size() + 2 * RECORD_BYTES < BULK_BYTES {
        let value = values.draw();
        batch.push(None, Some(value));
        digest.add(value);
    }
    Ok((batch.build()?, digest))
}

fn open(trial: &Trial) -> Result<(Engine, Vec<Log>)> {
    let (engine, _) = Engine::builder(trial.dir()).open()?;
    let create = |index| anyhow::Ok(engine.create_log(PartitionName::new("bench", index)?));
    let tickets = (0..trial.partitions as u32)
        .map(create)
        .collect::<Result<Vec<_>>>()?;
    let logs = tickets
        .into_iter()
        .map(|ticket| ticket.blocking())
        .collect::<Result<_, _>>()?;
    Ok((engine, logs))
}

/// Reads back from a reopened engine, so that nothing comes from the tails in memory.
fn finish(engine: &Engine, sample: Sample, written: Digest) -> Result<Sample> {
    let checkpoints = engine.metrics().checkpoints;
    engine.close()?;
    let (engine, _) = Engine::builder(engine.dir()).open()?;
    let mut read = Digest::default();
    for log in engine.logs() {
        let mut next = Offset::ZERO;
        while next < log.bounds().end {
            let records = log.read(next, 4 << 20)?;
            read.add_records(&records)?;
            next = records.next_offset();
        }
    }
    ensure!(read == written, "wrote {written:?}, but read back {read:?}");
    engine.close()?;
    Ok(sample.with("checkpoints", checkpoints as f64))
}
