//! What the client was told of every write, and the check of the logs against it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde::Serialize;
use strandline_engine::Batches;

use super::message::{NODES, Outcome, value};

#[derive(Default)]
pub struct Ledger {
    /// By partition and id. An unknown write that a check has found counts as acknowledged from
    /// then on, since it has been read.
    writes: BTreeMap<(u32, u64), Outcome>,
    /// By id.
    partitions: Vec<u32>,
    pub tally: Tally,
}

/// How many writes had each outcome.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Tally {
    pub acknowledged: u64,
    pub refused: u64,
    pub unknown: u64,
    /// Those of the unknown that turned out to be in the log.
    pub unknown_but_present: u64,
}

impl Ledger {
    /// The id of a new write.
    pub fn begin(&mut self, partition: u32) -> u64 {
        self.partitions.push(partition);
        self.partitions.len() as u64 - 1
    }

    pub fn settle(&mut self, id: u64, outcome: Outcome) {
        let partition = self.partitions[id as usize];
        self.writes.insert((partition, id), outcome);
        match outcome {
            Outcome::Acknowledged { .. } => self.tally.acknowledged += 1,
            Outcome::Refused { .. } => self.tally.refused += 1,
            Outcome::Unknown => self.tally.unknown += 1,
        }
    }

    /// Checks each node's copy of a partition. Every write must have been settled.
    pub fn check(&mut self, partition: u32, copies: &[Bytes]) -> Result<()> {
        for (node, copy) in NODES.iter().zip(copies).skip(1) {
            if copy != &copies[0] {
                let same = copy.iter().zip(&copies[0]).take_while(|(a, b)| a == b);
                let (first, position) = (NODES[0], same.count());
                bail!("the logs of nodes {first} and {node} differ from byte {position}");
            }
        }
        let mut offsets = offsets_by_id(&copies[0])?;
        let writes = (self.writes).range_mut((partition, 0)..=(partition, u64::MAX));
        for (&(_, id), outcome) in writes {
            match (*outcome, offsets.remove(&id)) {
                (Outcome::Acknowledged { offset }, None) => {
                    bail!("write {id}, acknowledged at offset {offset}, is lost")
                }
                (Outcome::Acknowledged { offset }, Some(found)) if found != offset => {
                    bail!("write {id}, acknowledged at offset {offset}, is at {found}")
                }
                (Outcome::Refused { .. }, Some(found)) => {
                    bail!("write {id} was refused, but is at offset {found}")
                }
                (Outcome::Unknown, Some(offset)) => {
                    *outcome = Outcome::Acknowledged { offset };
                    self.tally.unknown_but_present += 1;
                }
                _ => {}
            }
        }
        match offsets.values().min() {
            Some(offset) => bail!("nobody wrote the record at offset {offset}"),
            None => Ok(()),
        }
    }
}

fn offsets_by_id(log: &Bytes) -> Result<BTreeMap<u64, u64>> {
    let mut offsets = BTreeMap::new();
    for batch in Batches::new(log.clone()) {
        let batch = batch?;
        batch.verify()?;
        for record in batch.records() {
            let (record, offset) = (record?, offsets.len() as u64);
            ensure!(
                record.offset().get() == offset,
                "offset {offset} is missing"
            );
            let key = record.key().and_then(|key| key[..].try_into().ok());
            let id = key
                .map(u64::from_be_bytes)
                .filter(|&id| record.value().is_some_and(|found| *found == value(id)))
                .with_context(|| format!("the record at offset {offset} is garbled"))?;
            if let Some(first) = offsets.insert(id, offset) {
                bail!("write {id} is at both offsets {first} and {offset}");
            }
        }
    }
    Ok(offsets)
}

#[cfg(test)]
mod tests {
    use strandline_engine::Batch;

    use super::*;

    fn log(ids: &[u64]) -> Bytes {
        let mut batch = Batch::builder();
        for &id in ids {
            batch.push(Some(&id.to_be_bytes()), Some(&value(id)));
        }
        batch.build().unwrap().bytes().clone()
    }

    /// Write 0 is acknowledged at offset 0, write 1 refused, and write 2 unknown.
    fn ledger() -> Ledger {
        let mut ledger = Ledger::default();
        for outcome in [
            Outcome::Acknowledged { offset: 0 },
            Outcome::Refused { leader: None },
            Outcome::Unknown,
        ] {
            let id = ledger.begin(0);
            ledger.settle(id, outcome);
        }
        ledger
    }

    fn complaint(ledger: &mut Ledger, copies: &[Bytes]) -> String {
        ledger.check(0, copies).unwrap_err().to_string()
    }

    #[test]
    fn every_broken_promise_is_named() {
        for (ids, expected) in [
            (&[2][..], "write 0, acknowledged at offset 0, is lost"),
            (&[2, 0], "write 0, acknowledged at offset 0, is at 1"),
            (&[0, 1], "write 1 was refused, but is at offset 1"),
            (&[0, 2, 2], "write 2 is at both offsets 1 and 2"),
            (&[0, 7], "nobody wrote the record at offset 1"),
        ] {
            assert_eq!(complaint(&mut ledger(), &[log(ids)]), expected);
        }
        let copy = log(&[0]);
        let copies = [copy.clone(), copy.clone(), copy.slice(..20)];
        assert_eq!(
            complaint(&mut ledger(), &copies),
            "the logs of nodes 1 and 3 differ from byte 20"
        );
    }

    #[test]
    fn an_unknown_write_may_be_absent_until_it_has_been_read() {
        let mut ledger = ledger();
        ledger.check(0, &[log(&[0])]).unwrap();
        ledger.check(0, &[log(&[0, 2])]).unwrap();
        assert!(complaint(&mut ledger, &[log(&[0])]).starts_with("write 2"));
    }
}
