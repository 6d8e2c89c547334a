//! Turns the records of one produce request into checked batches.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::vec;

use bytes::Bytes;
use strandline_engine::{Batch, BatchError, BatchHeader, Codec};
use strandline_replicator::{Cause, Error};

use super::broker::Broker;
use crate::refusal::Refusal;
use crate::room::{Room, Share};

/// An uncompressed batch up to this size is checked sooner than a thread could be woken for it.
const QUICK_CHECK_BYTES: usize = 128 << 10;
/// A thread begins no batch after this long, so that other requests get their turn.
const TURN: Duration = Duration::from_millis(5);

/// A result for each of `unchecked`, which are parts of one frame.
pub async fn check(
    broker: &Broker,
    mut unchecked: Vec<Bytes>,
    frame_bytes: usize,
    deadline: Instant,
) -> Vec<Result<Batch, Refusal>> {
    account_for_frame(&mut unchecked, frame_bytes, &broker.pinned);
    let mut checker = Checker {
        checked: Vec::with_capacity(unchecked.len()),
        unchecked: unchecked.into_iter(),
        bomb: None,
    };
    while let Some(next) = checker.unchecked.as_slice().first() {
        if is_quick(next) {
            checker.step();
            tokio::task::coop::consume_budget().await;
        } else if Instant::now() < deadline {
            checker = broker.checks.run(|| checker.take_turn()).await;
        } else {
            let late = Refusal::from(Error::from(Cause::TimedOut));
            (checker.checked).extend(checker.unchecked.by_ref().map(|_| Err(late.clone())));
        }
    }
    checker.checked
}

struct Checker {
    unchecked: vec::IntoIter<Bytes>,
    checked: Vec<Result<Batch, Refusal>>,
    /// A batch inflated past the limit. One request gets to waste that much time only once.
    bomb: Option<BatchError>,
}

impl Checker {
    fn take_turn(mut self) -> Self {
        let start = Instant::now();
        while self.step() && start.elapsed() < TURN {}
        self
    }

    /// Whether there was a batch left to check.
    fn step(&mut self) -> bool {
        let Some(bytes) = self.unchecked.next() else {
            return false;
        };
        let checked = match &self.bomb {
            Some(bomb) if !is_quick(&bytes) => Err(bomb.clone()),
            _ => Batch::parse(bytes),
        };
        if let Err(bomb @ BatchError::RecordsTooLarge { .. }) = &checked {
            self.bomb = Some(bomb.clone());
        }
        self.checked.push(checked.map_err(Refusal::from));
        true
    }
}

fn is_quick(bytes: &[u8]) -> bool {
    bytes.len() <= QUICK_CHECK_BYTES
        && BatchHeader::parse(bytes).is_ok_and(|header| header.codec() == Codec::None)
}

/// A batch that keeps its whole frame alive, and has paid for that.
struct Pinning {
    batch: Bytes,
    _frame: Arc<Share>,
}

impl AsRef<[u8]> for Pinning {
    fn as_ref(&self) -> &[u8] {
        &self.batch
    }
}

/// A log holds a batch until it commits, which may be never, and counts only the batch's size. So
/// a much larger frame takes `room` for as long as any such batch lives, or else they are copied.
fn account_for_frame(batches: &mut [Bytes], frame_bytes: usize, room: &Room) {
    let is_small = |batch: &&mut Bytes| batch.len() < frame_bytes / 4;
    let mut frame = None;
    for batch in batches.iter_mut().filter(is_small) {
        let take = || (frame_bytes <= room.free_bytes()).then(|| room.try_take(frame_bytes))?;
        *batch = match frame.get_or_insert_with(|| take().map(Arc::new)) {
            Some(share) => Bytes::from_owner(Pinning {
                batch: std::mem::take(batch),
                _frame: share.clone(),
            }),
            None => Bytes::copy_from_slice(batch),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_batches_are_copied_only_while_other_frames_fill_the_room() {
        let (room, frame) = (Room::new(1500), Bytes::from(vec![7; 1000]));
        let accept = || {
            let mut batches = [frame.slice(..100), frame.slice(100..200)];
            account_for_frame(&mut batches, frame.len(), &room);
            batches
        };
        let is_copy = |batch: &Bytes| !frame.as_ptr_range().contains(&batch.as_ptr());
        let [committed, stuck] = accept();
        assert!(!is_copy(&committed) && !is_copy(&stuck));
        drop(committed);
        assert!(accept().iter().all(is_copy));
        drop(stuck);
        assert!(!accept().iter().any(is_copy));
    }
}
