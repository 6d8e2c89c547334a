//! What the child tells its parent.

use serde::{Deserialize, Serialize};
use strandline_engine::{Batch, BatchError};

/// One line in the pipe.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Event {
    Opened {
        io_backend: String,
    },
    Step {
        log: usize,
        step: Step,
    },
    /// The engine's counters since it was opened.
    Counters {
        journal_writes: u64,
        direct_syncs: u64,
        checkpoints: u64,
    },
    /// The engine has returned an error, and the child is about to exit.
    Failed(String),
}

/// Each change is announced before it is asked for, and again once it is acknowledged.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Step {
    Creating,
    Created,
    Appending(Recipe),
    Appended { end: u64 },
    Truncating { offset: u64 },
    Truncated,
    RaisingStart { start: u64 },
    RaisedStart,
    Deleting,
    Deleted,
}

/// All that it takes to make a stored batch again.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Recipe {
    pub base: u64,
    pub epoch: u32,
    pub records: u32,
    pub value_bytes: usize,
    pub seed: u64,
}

impl Recipe {
    pub fn end(&self) -> u64 {
        self.base + u64::from(self.records)
    }

    pub fn batch(&self) -> Result<Batch, BatchError> {
        let pattern = self.seed.to_be_bytes();
        let value = pattern.repeat(self.value_bytes.div_ceil(pattern.len()));
        let mut builder = Batch::builder();
        for index in 0..self.records {
            builder.push(Some(&index.to_be_bytes()), Some(&value));
        }
        builder.build()
    }
}
