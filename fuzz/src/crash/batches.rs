//! Batches of random bytes, and the form in which a log must store them.

use bytes::Bytes;
use fastrand::Rng;
use strandline_engine::{Batch, Epoch, Offset};

/// A batch with its place in a log.
#[derive(Clone)]
pub(super) struct Stored {
    pub base: Offset,
    pub end: Offset,
    pub epoch: Epoch,
    pub bytes: Bytes,
}

impl Stored {
    /// Stamps `batch` by Kafka's layout, without the engine's help.
    pub fn new(batch: &Batch, base: Offset, epoch: Epoch) -> Self {
        let mut bytes = batch.bytes().to_vec();
        bytes[..8].copy_from_slice(&base.get().to_be_bytes());
        bytes[12..16].copy_from_slice(&epoch.get().to_be_bytes());
        Self {
            base,
            end: Offset::new(base.get() + u64::from(batch.header().record_count())),
            epoch,
            bytes: bytes.into(),
        }
    }
}

/// No two are alike, so a stale batch cannot pass for a new one.
pub(super) fn draw(rng: &mut Rng, value_bytes: usize) -> Batch {
    let mut builder = Batch::builder().timestamp(rng.i64(0..1 << 41));
    let stretch = if rng.u8(..16) == 0 { 12 } else { 1 };
    // Batches of one size fall on the boundaries of those that a cut has dropped.
    let is_regular = rng.u8(..3) == 0;
    for _ in 0..if is_regular { 1 } else { rng.u8(1..=3) } {
        let len = match is_regular {
            true => value_bytes,
            false => rng.usize(..=value_bytes * stretch),
        };
        let mut value = vec![0; len];
        rng.fill(&mut value);
        builder.push(None, Some(&value));
    }
    builder.build().expect("the batch is small and not empty")
}
