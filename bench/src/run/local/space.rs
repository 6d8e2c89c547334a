//! How much free space the nodes need, to start and to go on.

use strandline_engine::Durability;

use crate::run::load::{Load, RECORD_FRAMING_MAX};
use crate::run::source::Input;

/// Left free for other programs.
pub const RESERVE_BYTES: u64 = 128 << 20;
pub const JOURNAL_BYTES: u64 = 256 << 20;
/// A log's folder, its index, and the first space that its segment reserves.
const EMPTY_LOG_BYTES: u64 = 80 << 10;
/// A segment doubles the space that it has reserved, by up to this much at once.
const LOG_STEP_BYTES_MAX: u64 = 32 << 20;
const BATCH_HEADER_BYTES: u64 = 61;

#[derive(Clone, Copy)]
pub struct Needs {
    pub replicas: u64,
    pub partitions: u64,
    pub batch_bytes_max: u64,
}

impl Needs {
    /// A file must fit whole, unless retention deletes some. Any other run need only get going,
    /// since it can stop early.
    pub fn to_start(self, load: &Load<'_>, durability: Durability) -> u64 {
        let journal = match durability {
            Durability::Fsync => JOURNAL_BYTES,
            _ => 0,
        };
        let batch_bytes = match load.input {
            Input::Generated { .. } => 0,
            Input::Lines(_) if load.plan.retention_bytes.is_some() => 0,
            Input::Lines(lines) => {
                let records = lines.value_bytes + lines.count * RECORD_FRAMING_MAX as u64;
                let batches = lines
                    .count
                    .min(records / u64::from(load.plan.batch_bytes) + 1);
                records + batches * BATCH_HEADER_BYTES
            }
        };
        self.replicas * (journal + self.partitions * EMPTY_LOG_BYTES)
            + self.to_go_on(batch_bytes, 0)
    }

    /// Once batches of `submitted` bytes have gone out, and the replicas together hold `stored`.
    pub fn to_go_on(self, submitted: u64, stored: u64) -> u64 {
        let owed = (submitted * self.replicas).saturating_sub(stored);
        // The partitions grow alike, so they all take their next step at the same moment.
        let step = submitted.min(self.partitions * LOG_STEP_BYTES_MAX);
        RESERVE_BYTES + owed + self.replicas * (step + self.batch_bytes_max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_kept_for_lagging_followers_and_for_segments_to_grow() {
        let needs = Needs {
            replicas: 3,
            partitions: 10,
            batch_bytes_max: 0,
        };
        let extra_mib = |submitted: u64, stored: u64| {
            (needs.to_go_on(submitted << 20, stored << 20) - RESERVE_BYTES) >> 20
        };
        assert_eq!(extra_mib(100, 300), 300);
        assert_eq!(extra_mib(5000, 15_000), 960);
        assert_eq!(extra_mib(5000, 11_000), 4960);
    }
}
