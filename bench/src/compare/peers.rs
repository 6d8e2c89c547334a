//! Other Rust logs, each making the same promise as ours in its row. What they keep is read back
//! after the timed part.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use anyhow::{Result, ensure};
use commitlog::message::{MessageBuf, MessageSet};
use commitlog::{LogOptions, ReadLimit};
use okaywal::{Entry, EntryId, LogManager, SegmentReader, WriteAheadLog};
use parking_lot::Mutex;
use raft_engine::{Config, Engine, LogBatch, ReadableSize};

use super::cached::{CachedLog, READ_BYTES};
use super::suite::Sample;
use super::trial::Trial;
use super::writers::Writers;
use crate::payload::{BATCH_RECORDS, Digest, RECORD_BYTES, Values};

/// raft-engine prepares half as much again.
const PREFILL_BYTES: u64 = 512 << 20;

/// okaywal has one log and no partitions, and here throws away what it checkpoints, so its
/// files are reused. Both are in its favour. Only the entries after its last checkpoint can be
/// read back.
pub fn okaywal(trial: &Trial, writers: Writers) -> Result<Sample> {
    // With its default files of 1 MiB it spends its time on checkpoints.
    let file_bytes = trial.segment_bytes().min(64 << 20);
    let config = okaywal::Configuration::default_for(trial.dir())
        .preallocate_bytes(file_bytes)
        .checkpoint_after_bytes((file_bytes / 16 * 15).into())
        .buffer_bytes(256 << 10);
    let keeper = Keeper::default();
    let wal = config.clone().open(keeper.clone())?;
    // It fills its second file with zeros when it first needs it, which should not be timed.
    let mut entry = wal.begin_entry()?;
    entry.write_chunk(b"first")?;
    entry.commit()?;
    wal.checkpoint_active()?;
    let ids: Vec<Mutex<Vec<EntryId>>> = (0..writers.count).map(|_| Mutex::default()).collect();
    let (sample, written) = writers.run(trial, |writer, _, value| {
        let mut entry = wal.begin_entry()?;
        entry.write_chunk(value)?;
        ids[writer].lock().push(entry.commit()?);
        Ok(())
    })?;
    wal.shutdown()?;

    let discarded_to = keeper.0.lock().discarded_to;
    let mut ids = ids.into_iter().flat_map(Mutex::into_inner);
    let mut kept = Digest::default();
    written.replay(|_, _, value| {
        if ids.next() > discarded_to {
            kept.add(value);
        }
    });
    config.open(keeper.clone())?.shutdown()?;
    let read = keeper.0.lock().recovered;
    ensure!(read == kept, "it should keep {kept:?}, but has {read:?}");
    Ok(sample.with("records_read_back", read.values as f64))
}

#[derive(Clone, Debug, Default)]
struct Keeper(Arc<Mutex<Kept>>);

#[derive(Debug, Default)]
struct Kept {
    discarded_to: Option<EntryId>,
    recovered: Digest,
}

impl LogManager for Keeper {
    fn recover(&mut self, entry: &mut Entry) -> io::Result<()> {
        for value in entry.read_all_chunks()?.unwrap_or_default() {
            self.0.lock().recovered.add(&value);
        }
        Ok(())
    }

    fn checkpoint_to(
        &mut self,
        last: EntryId,
        _: &mut SegmentReader,
        _: &WriteAheadLog,
    ) -> io::Result<()> {
        let discarded_to = &mut self.0.lock().discarded_to;
        *discarded_to = Some(last).max(*discarded_to);
        Ok(())
    }
}

/// A partition is a Raft group. Each writer reuses one key, which keeps raft-engine's tables in
/// memory small while its log takes every value. So only a key's last value can be compared; the
/// others are read from its files, under its own checksums, and counted.
pub fn raft_engine(trial: &Trial, writers: Writers) -> Result<Sample> {
    let config = Config {
        dir: trial.dir().to_string_lossy().into_owned(),
        batch_compression_threshold: ReadableSize(0),
        // Like our journal, its files are written once beforehand, so that a sync allocates nothing.
        enable_log_recycle: true,
        prefill_for_recycle: true,
        prefill_limit: Some(ReadableSize(trial.max_bytes.min(PREFILL_BYTES))),
        ..Config::default()
    };
    let key = |writer: usize| writer.to_be_bytes().to_vec();
    let engine = Engine::open(config.clone())?;
    let (sample, written) = writers.run(trial, |writer, partition, value| {
        let mut batch = LogBatch::default();
        batch.put(partition as u64, key(writer), value.to_vec())?;
        engine.write(&mut batch, true)?;
        Ok(())
    })?;
    drop(engine);

    let (mut counts, mut last_values) = (HashMap::new(), HashMap::new());
    written.replay(|writer, partition, value| {
        *counts.entry(partition as u64).or_insert(0_u64) += 1;
        last_values.insert((partition as u64, writer), value.to_vec());
    });
    let mut found = HashMap::new();
    for item in Engine::dump(trial.dir())? {
        *found.entry(item?.raft_group_id).or_insert(0) += 1;
    }
    ensure!(
        found == counts,
        "its files have other entries than were written"
    );
    let engine = Engine::open(Config {
        prefill_for_recycle: false,
        prefill_limit: None,
        ..config
    })?;
    for ((group, writer), value) in last_values {
        let is_intact = engine.get(group, &key(writer)) == Some(value);
        ensure!(
            is_intact,
            "group {group} lacks the last value of writer {writer}"
        );
    }
    Ok(sample)
}

/// It never syncs a segment. Its one buffer is reused, as its interface allows.
pub struct Commitlog {
    log: commitlog::CommitLog,
    batch: MessageBuf,
}

impl CachedLog for Commitlog {
    fn open(trial: &Trial) -> Result<Self> {
        let segment_bytes = trial.segment_bytes() as usize;
        let mut options = LogOptions::new(trial.dir());
        options.segment_max_bytes(segment_bytes);
        // So that its index never has to grow.
        options.index_max_items(segment_bytes / RECORD_BYTES);
        Ok(Self {
            log: commitlog::CommitLog::new(options)?,
            batch: MessageBuf::default(),
        })
    }

    fn append(&mut self, values: &mut Values) -> Result<()> {
        self.batch.clear();
        for _ in 0..BATCH_RECORDS {
            ensure!(
                self.batch.push(values.draw()).is_ok(),
                "a record is refused"
            );
        }
        self.log.append(&mut self.batch)?;
        Ok(())
    }

    fn end(&self) -> u64 {
        self.log.next_offset()
    }

    fn read(&self, from: u64, visit: &mut impl FnMut(&[u8])) -> Result<u64> {
        // This checks every record's CRC.
        let messages = self.log.read(from, ReadLimit::max_bytes(READ_BYTES))?;
        ensure!(!messages.is_empty(), "it serves nothing at {from}");
        messages.iter().for_each(|message| visit(message.payload()));
        Ok(from + messages.len() as u64)
    }

    fn close(mut self) -> Result<()> {
        Ok(self.log.flush()?)
    }
}
