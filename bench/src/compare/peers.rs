//! Other Rust logs, each making the same promise as ours: synced before the call returns.

use anyhow::Result;
use raft_engine::{Config, Engine, LogBatch, ReadableSize};

use super::suite::Sample;
use super::trial::Trial;

/// okaywal has one log and no partitions, and here throws away what it checkpoints, so its
/// files are reused. Both are in its favour.
pub fn okaywal(trial: &Trial) -> Result<Sample> {
    // With its default files of 1 MiB it spends its time on checkpoints.
    let config = okaywal::Configuration::default_for(trial.dir())
        .preallocate_bytes(64 << 20)
        .checkpoint_after_bytes(60 << 20)
        .buffer_bytes(256 << 10);
    let wal = config.open(okaywal::LogVoid)?;
    let (sample, _) = trial.run_writers(|_, _, value| {
        let mut entry = wal.begin_entry()?;
        entry.write_chunk(value)?;
        entry.commit()?;
        Ok(())
    })?;
    wal.shutdown()?;
    Ok(sample)
}

/// A partition is a Raft group. Each writer reuses one key, which keeps raft-engine's tables in
/// memory small while its log takes every value.
pub fn raft_engine(trial: &Trial) -> Result<Sample> {
    let engine = Engine::open(Config {
        dir: trial.dir().to_string_lossy().into_owned(),
        batch_compression_threshold: ReadableSize(0),
        ..Config::default()
    })?;
    let (sample, _) = trial.run_writers(|writer, partition, value| {
        let mut batch = LogBatch::default();
        batch.put(
            partition as u64,
            format!("w{writer}").into_bytes(),
            value.to_vec(),
        )?;
        engine.write(&mut batch, true)?;
        Ok(())
    })?;
    Ok(sample)
}
