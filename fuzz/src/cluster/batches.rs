//! Draws the batches that clients write.

use strandline_engine::{Batch, BatchBuilder, Codec, NewRecord};

use super::Checked;
use super::oracle::label;
use super::world::World;
use crate::campaign::{Violation, pick};

/// How far a record's timestamp is from the clock, in milliseconds.
const SKEWS: &[i64] = &[0, 0, 0, 0, 0, 0, -40, -700, 300, FAR_AHEAD];
const FAR_AHEAD: i64 = 1_000_000;

impl World<'_> {
    pub(super) fn draw_record_count(&mut self) -> u32 {
        pick(&mut self.stage.rng, &[1, 1, 2, 3])
    }

    /// Adds `count` records, labelled as the oracle's next write.
    pub(super) fn fill(&mut self, mut builder: BatchBuilder, count: u32) -> Checked<Batch> {
        let (now, label) = (self.stage.unix_millis(), label(self.oracle.next_write()));
        let headers = [("", Some(&label[..]))];
        let (rng, keys) = (&mut self.stage.rng, self.setup.workload.keys);
        if keys.is_some() {
            let codecs = [Codec::None, Codec::None, Codec::Lz4, Codec::Snappy];
            builder = builder.codec(pick(rng, &codecs));
        }
        let skew_max = if self.setup.has_slow_clock {
            300
        } else {
            FAR_AHEAD
        };
        for _ in 0..count {
            let mut value = vec![0; pick(rng, &[4, 4, 60, 900])];
            rng.fill(&mut value);
            let key = keys.map(|keys| [rng.u8(..keys)]);
            let is_tombstone = key.is_some() && rng.u8(..6) == 0;
            let value = (!is_tombstone).then_some(&value[..]);
            let record = NewRecord::new(key.as_ref().map(|key| &key[..]), value);
            builder.push_record(
                record
                    .headers(&headers)
                    .timestamp(now + pick(rng, SKEWS).min(skew_max)),
            );
        }
        (builder.build()).map_err(|error| Violation::new("bad_batch", error.to_string()))
    }
}
