//! Named positions in a partition, which outlast their readers and any node.

mod table;

use std::fmt;
use std::sync::Arc;

use strandline_engine::Offset;

use self::table::Table;
use super::client::Client;
use super::internal::{self, Internal};
use super::leader::{self, Backoff};
use super::partition::Partition;
use crate::error::{Cause, Error, Result};
use crate::node::Ticket;
use crate::wire::{CursorCommand, CursorKey, CursorReply};

const NAME_BYTES_MAX: usize = 255;

pub(super) fn host_table(client: &Arc<Client>) {
    Internal::CURSORS.host(client, Table::new);
}

/// A saved offset of one partition, from [`Partition::cursor`]. Every node sees the same, and it
/// goes when the partition is deleted. Each call waits out a failover, for up to 30 s.
#[derive(Clone)]
pub struct Cursor {
    partition: Partition,
    name: String,
}

impl Cursor {
    pub(super) fn new(partition: Partition, name: String) -> Self {
        Self { partition, name }
    }

    /// The offset that was saved last, if any was.
    pub fn load(&self) -> Ticket<Option<Offset>> {
        let loaded = self.clone().call(CursorCommand::Load);
        let loaded = async { loaded.await.map_err(Error::into_rejected) };
        self.partition.node.context().run(loaded)
    }

    /// Saves where to go on, which is a reader's [`position`](super::Reader::position). Resolves
    /// once that is committed. Wait for one save before you make the next.
    pub fn save(&self, offset: Offset) -> Ticket<()> {
        self.change(Some(offset))
    }

    /// Saves `offset` only if the cursor is still at `expected`, and resolves with whether it was.
    /// Of several clients that have loaded the same offset, one wins. If the leader fails with the
    /// call in hand, the outcome is unknown.
    pub fn save_if(&self, expected: Option<Offset>, offset: Offset) -> Ticket<bool> {
        let found = self.clone().call(move |key| CursorCommand::SaveIf {
            key,
            expected,
            offset,
        });
        (self.partition.node.context()).run(async move { Ok(found.await? == expected) })
    }

    /// Forgets the offset.
    pub fn delete(&self) -> Ticket<()> {
        self.change(None)
    }

    fn change(&self, offset: Option<Offset>) -> Ticket<()> {
        let saved = self
            .clone()
            .call(move |key| CursorCommand::Save(key, offset));
        self.partition
            .node
            .context()
            .run(async { saved.await.map(drop) })
    }

    async fn call(
        self,
        command: impl FnOnce(CursorKey) -> CursorCommand,
    ) -> Result<Option<Offset>> {
        let Self { partition, name } = self;
        if name.len() > NAME_BYTES_MAX {
            return Err(Error::invalid(
                "a cursor's name",
                "may have at most 255 bytes",
            ));
        }
        let command = command(CursorKey {
            partition: partition.name().clone(),
            log_id: partition.log_id(),
            name,
        });
        let (deadline, mut backoff) = (leader::deadline(&partition.node), Backoff::new());
        let is_idempotent = !matches!(command, CursorCommand::SaveIf { .. });
        let users = [partition.clone()];
        let table = Internal::CURSORS.ensure(&partition.client, &users).await?;
        loop {
            match internal::send(&table, &command, is_idempotent, deadline).await? {
                CursorReply::At(offset) => return Ok(offset),
                CursorReply::TooMany => {
                    return Err(Error::invalid(
                        "a cluster",
                        "may have at most 1,000,000 cursors",
                    ));
                }
                CursorReply::NotUnderstood => return Err(internal::not_understood()),
                // An earlier try may have reached a leader that had heard of it.
                CursorReply::UnknownPartition => {
                    partition.role()?;
                    let failure = Error::Unconfirmed(Cause::TimedOut);
                    backoff.retry(&partition.node, deadline, failure).await?;
                }
            }
        }
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cursor({:?} of {})", self.name, self.partition.name())
    }
}
