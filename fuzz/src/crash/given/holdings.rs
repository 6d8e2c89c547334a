//! What a user's logs hold, and so must hold after any crash.

use std::collections::BTreeMap;
use std::fmt;

use strandline_engine::{Bounds, Engine, Error, Log, LogConfig, LogId, Offset, PartitionName};

use crate::campaign::{Violation, require};

const READ_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub(super) struct Holdings(BTreeMap<PartitionName, Held>);

#[derive(Clone, Debug)]
struct Held {
    identity: (LogId, LogConfig, bool),
    bounds: Bounds,
    digest: Digest,
    /// The offset and value of each record that has been acknowledged since.
    appended: Vec<(Offset, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Digest {
    records: u64,
    bytes: u64,
    crc: u32,
}

fn identity(log: &Log) -> (LogId, LogConfig, bool) {
    (log.id(), log.config(), log.is_replicated())
}

/// Of the batches that begin before `end`.
fn digest(log: &Log, end: Offset) -> Result<Digest, Error> {
    log.health().offline.map_or(Ok(()), Err)?;
    let (mut digest, mut from) = (Digest::default(), log.bounds().start);
    while from < end.min(log.bounds().end) {
        let records = log.read_to_end(from, READ_BYTES)?;
        for batch in records.batches() {
            let batch = batch?;
            if batch.header().base_offset() < end {
                digest.records += u64::from(batch.header().record_count());
                digest.bytes += batch.bytes().len() as u64;
                digest.crc = crc32c::crc32c_append(digest.crc, batch.bytes());
            }
        }
        from = records.next_offset().max(from + 1);
    }
    Ok(digest)
}

impl Holdings {
    /// Reads every log. The error names the first that cannot be read, and why.
    pub fn of(engine: &Engine) -> Result<Self, String> {
        let read = |log: Log| {
            let (name, bounds) = (log.name().clone(), log.bounds());
            let held = Held {
                identity: identity(&log),
                bounds,
                digest: digest(&log, bounds.end).map_err(|error| format!("{name}: {error}"))?,
                appended: Vec::new(),
            };
            Ok((name, held))
        };
        let logs = engine.logs().into_iter().map(read);
        logs.collect::<Result<_, _>>().map(Self)
    }

    pub fn note_append(&mut self, name: &PartitionName, offset: Offset, value: Vec<u8>) {
        if let Some(held) = self.0.get_mut(name) {
            held.appended.push((offset, value));
        }
    }

    pub fn check(&self, engine: &Engine) -> Result<(), Violation> {
        for log in engine.logs() {
            let name = log.name();
            require!(self.0.contains_key(name), "undead_log", "{name} is new");
        }
        for (name, held) in &self.0 {
            let gone = || Violation::new("lost_log", format!("{name} is gone"));
            held.check(&engine.log(name).ok_or_else(gone)?)?;
        }
        Ok(())
    }
}

impl Held {
    fn check(&self, log: &Log) -> Result<(), Violation> {
        let (name, was, now) = (log.name(), self.bounds, log.bounds());
        let unreadable = |error: Error| Violation::new("offline", format!("{name}: {error}"));
        let found = digest(log, was.end).map_err(unreadable)?;
        require!(
            now.start == was.start
                && now.end >= was.end
                && now.high_watermark >= was.high_watermark,
            "wrong_bounds",
            "{name} had {was:?}, and has {now:?}"
        );
        let (digest, own) = (self.digest, identity(log));
        require!(
            found == digest && own == self.identity,
            "wrong_data",
            "{name} had {digest:?} and {:?}, and has {found:?} and {own:?}",
            self.identity
        );
        for (offset, value) in &self.appended {
            let record = (log.read_to_end(*offset, 1).ok()).and_then(|it| it.data().next()?.ok());
            require!(
                record.is_some_and(|it| it.value().is_some_and(|found| found == value)),
                "lost_record",
                "{name} lacks the record that it acknowledged at offset {offset}"
            );
        }
        Ok(())
    }
}

impl fmt::Display for Holdings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sum = |of: fn(Digest) -> u64| self.0.values().map(|it| of(it.digest)).sum::<u64>();
        let (logs, records, bytes) = (self.0.len(), sum(|it| it.records), sum(|it| it.bytes));
        let noun = if logs == 1 { "log" } else { "logs" };
        write!(f, "{logs} {noun} with {records} records in {bytes} bytes")
    }
}

#[cfg(test)]
mod tests {
    use strandline_engine::Batch;
    use strandline_engine::sim::SimDisk;

    use super::*;

    /// The engine holds one log with these values.
    fn engine(topic: &str, values: &[&[u8]]) -> Engine {
        let (engine, _) = super::super::open(&SimDisk::new(1), 1).unwrap();
        let settle = || while engine.step_commit() | engine.step_upkeep(Default::default()) {};
        drop(engine.create_log(PartitionName::new(topic, 0).unwrap()));
        settle();
        for value in values {
            let batch = Batch::builder().timestamp(1).record(None, Some(value));
            drop(engine.logs()[0].try_submit(&batch.build().unwrap()));
            settle();
        }
        engine
    }

    #[test]
    fn each_kind_of_loss_is_noticed() {
        let mut holdings = Holdings::of(&engine("t", &[b"a"])).unwrap();
        holdings.note_append(&"t-0".parse().unwrap(), Offset::new(1), b"b".into());
        for (found, rule) in [
            (engine("t", &[b"a", b"b", b"c"]), None),
            (engine("t", &[b"a", b"x"]), Some("lost_record")),
            (engine("t", &[b"a"]), Some("lost_record")),
            (engine("t", &[b"x", b"b"]), Some("wrong_data")),
            (engine("t", &[]), Some("wrong_bounds")),
            (engine("u", &[]), Some("undead_log")),
        ] {
            assert_eq!(holdings.check(&found).err().map(|it| it.rule), rule);
        }
    }
}
