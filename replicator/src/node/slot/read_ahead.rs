//! Has a reader thread bring in what a follower needs next, so that no step waits for the disk.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use strandline_engine::{Log, Offset};

use super::Slot;
use crate::node::{NodeContext, Task};
use crate::protocol::{NodeId, Replica};

const READ_AHEAD_BYTES: usize = 4 << 20;

/// At most one read for each follower. The bytes are dropped, and the stream reads them again
/// from memory, so nothing here can be stale.
#[derive(Default)]
pub(super) struct ReadAhead(BTreeMap<NodeId, oneshot::Receiver<usize>>);

impl ReadAhead {
    pub fn start(&mut self, node: &NodeContext, log: &Log, follower: NodeId, from: Offset) {
        self.0.entry(follower).or_insert_with(|| {
            let log = log.clone();
            node.start_read(Task::ReadAhead, move || {
                let records = log.read_to_end(from, READ_AHEAD_BYTES);
                records.map_or(0, |records| records.bytes().len())
            })
        });
    }

    /// Tells the replica of the reads that have ended, and says whether there was one. After a
    /// failure the stream reads for itself, and so finds the cause.
    pub fn finish(&mut self, slot: &Arc<Slot>, replica: &mut Replica) -> bool {
        let running = self.0.len();
        self.0.retain(|&follower, read| {
            match Pin::new(read).poll(&mut Context::from_waker(&slot.waker())) {
                Poll::Ready(bytes) => replica.handle_read_ahead(follower, bytes.unwrap_or(0)),
                Poll::Pending => return true,
            }
            false
        });
        self.0.len() < running
    }
}
