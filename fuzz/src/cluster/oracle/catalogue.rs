//! Every place in a log where a batch was ever seen.

use std::collections::BTreeMap;

use strandline_engine::{Epoch, StoredBatch};

use super::writes::{WriteId, Writes};
use crate::campaign::{Violation, require};
use crate::cluster::Checked;

/// What a record can grow by when compaction encodes it again.
const GROWTH_MAX: u64 = 16;

pub struct Placed {
    pub write: WriteId,
    pub end: u64,
    /// The timestamp that the leader gave its records, if it gave any.
    pub append_time: Option<i64>,
    most_bytes: u64,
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

    /// No replica can have held more bytes than this from `offset` on.
    pub fn most_bytes_from(&self, offset: u64) -> u64 {
        let later = self.0.values().filter(|placed| placed.end > offset);
        later.map(|placed| placed.most_bytes).sum()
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
        let invented = || {
            let detail = format!("node {node} has bytes at offset {base} that nobody wrote");
            Violation::new("invented_record", detail)
        };
        let epoch = header.epoch().ok_or_else(invented)?;
        if header.is_filler() {
            let mut is_known = |offset| self.holding(epoch, offset).is_some();
            return ((base..end).all(&mut is_known).then_some(epoch)).ok_or_else(invented);
        }
        let known = self.0.get(&(epoch, base));
        let stamped = (header.max_timestamp()).filter(|_| header.is_log_append_time());
        let append_time = known.map_or(stamped, |known| known.append_time);
        let id = writes
            .find(batch, known.map(|known| known.write))
            .ok_or_else(invented)?;
        let write = (writes.get_mut(id))
            .filter(|write| write.matches(batch, append_time))
            .ok_or_else(invented)?;
        require!(
            !write.is_refused,
            "refused_write_appeared",
            "write {id} was refused, yet node {node} has it at offset {base}"
        );
        let place = *write.place.get_or_insert((epoch, base));
        require!(
            place == (epoch, base),
            "record_moved",
            "write {id} was at {place:?}, and node {node} has it at offset {base} in epoch {epoch}"
        );

        let last_overlapping = self.0.range((epoch, 0)..(epoch, end)).next_back();
        let rival = last_overlapping.filter(|(_, other)| other.end > base && other.write != id);
        require!(
            rival.is_none(),
            "offset_reused",
            "offset {base} of epoch {epoch} holds write {id} on node {node}, and held another"
        );
        let placed = self.0.entry(place).or_insert(Placed {
            write: id,
            end,
            append_time,
            most_bytes: header.size() as u64 + GROWTH_MAX * (end - base),
            follows,
            durable_on: 0,
            was_committed: false,
        });
        placed.follows = placed.follows.or(follows);
        require!(
            follows <= Some(epoch) && (follows.is_none() || follows == placed.follows),
            "logs_forked",
            "offset {base} of epoch {epoch} follows {:?}, but on node {node} it follows {follows:?}",
            placed.follows
        );
        Ok(epoch)
    }
}
