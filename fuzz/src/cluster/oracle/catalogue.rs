//! Every batch that was submitted, and every place in a log where one was ever seen.

use std::collections::BTreeMap;

use bytes::Bytes;
use strandline_engine::{Batch, Epoch, StoredBatch};

use crate::campaign::Violation;
use crate::cluster::{Checked, ensure};

/// Numbers the batches that clients submit. Each carries its number as its timestamp.
pub type WriteId = usize;

/// The leader fills in the offset and the epoch, which lie before this.
const PRODUCED_FROM: usize = 16;

pub struct Write {
    bytes: Bytes,
    pub is_refused: bool,
    /// The epoch and base offset that it was given.
    pub place: Option<(Epoch, u64)>,
}

#[derive(Default)]
pub struct Writes(pub Vec<Write>);

impl Writes {
    pub fn push(&mut self, batch: &Batch) {
        self.0.push(Write {
            bytes: batch.bytes().clone(),
            is_refused: false,
            place: None,
        });
    }
}

pub struct Placed {
    pub write: WriteId,
    pub end: u64,
    /// The epoch of the offset before it, once some log has shown that.
    follows: Option<Epoch>,
    /// One bit for each node that has ever had it durably.
    pub durable_on: u32,
    /// A leader has committed it with enough copies, if only in a history since abandoned.
    pub was_committed: bool,
}

/// One log's batches, by epoch and base offset, whether or not they were ever committed.
#[derive(Default)]
pub struct Catalogue(BTreeMap<(Epoch, u64), Placed>);

impl Catalogue {
    /// The batch of `epoch` that holds `offset`.
    pub fn holding(&mut self, epoch: Epoch, offset: u64) -> Option<&mut Placed> {
        let (_, placed) = self.0.range_mut((epoch, 0)..=(epoch, offset)).next_back()?;
        (offset < placed.end).then_some(placed)
    }

    /// Takes in a batch that the node's log holds after one of the epoch `follows`.
    pub fn see(
        &mut self,
        node: usize,
        batch: &StoredBatch,
        follows: Option<Epoch>,
        writes: &mut Writes,
    ) -> Checked<Epoch> {
        let header = batch.header();
        let (base, end) = (header.base_offset().get(), header.end_offset().get());
        let id = header.max_timestamp().unwrap_or(-1) as WriteId;
        let write = (writes.0.get_mut(id))
            .filter(|write| write.bytes[PRODUCED_FROM..] == batch.bytes()[PRODUCED_FROM..]);
        let (Some(write), Some(epoch)) = (write, header.epoch()) else {
            let detail = format!("node {node} has bytes at offset {base} that nobody wrote");
            return Err(Violation::new("invented_record", detail));
        };
        ensure!(
            !write.is_refused,
            "refused_write_appeared",
            "write {id} was refused, yet node {node} has it at offset {base}"
        );
        let place = *write.place.get_or_insert((epoch, base));
        ensure!(
            place == (epoch, base),
            "record_moved",
            "write {id} was at {place:?}, and node {node} has it at offset {base} in epoch {epoch}"
        );

        let last_overlapping = self.0.range((epoch, 0)..(epoch, end)).next_back();
        let rival = last_overlapping.filter(|(_, other)| other.end > base && other.write != id);
        ensure!(
            rival.is_none(),
            "offset_reused",
            "offset {base} of epoch {epoch} holds write {id} on node {node}, and held another"
        );
        let placed = self.0.entry(place).or_insert(Placed {
            write: id,
            end,
            follows,
            durable_on: 0,
            was_committed: false,
        });
        placed.follows = placed.follows.or(follows);
        ensure!(
            follows <= Some(epoch) && (follows.is_none() || follows == placed.follows),
            "logs_forked",
            "offset {base} of epoch {epoch} follows {:?}, but on node {node} it follows {follows:?}",
            placed.follows
        );
        Ok(epoch)
    }
}
