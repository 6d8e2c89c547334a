//! What a node reads on stdin and writes on stdout, as one line of JSON each.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use strandline_engine::{InvalidName, PartitionName};

pub const NODES: [u32; 3] = [1, 2, 3];

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Append the record that `id` stands for, with acks=all.
    Write { id: u64, partition: u32 },
    /// Create a partition for each of these preferred leaders, with a replica on every node.
    Create { leaders: Vec<u32> },
    /// Take over every partition.
    Lead,
    /// Force the election of this node, once every replica has reported a loss.
    Force,
    /// Say how every partition stands.
    Survey,
    /// Copy all that a reader is served into a file.
    Export { partition: u32, to: PathBuf },
    /// Shut down gracefully, and exit.
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The node has started.
    Ready,
    Written {
        id: u64,
        outcome: Outcome,
    },
    /// To any request but a write or a stop. Only a survey gives views.
    Answered(Result<Vec<View>, String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Acknowledged { offset: u64 },
    Refused { leader: Option<u32> },
    Unknown,
}

/// One partition, as one node sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    pub partition: u32,
    pub leads: bool,
    /// Trusted, in the ISR, and leading or following.
    pub is_in_sync: bool,
    pub is_unclean: bool,
    pub high_watermark: u64,
    pub end: u64,
    /// For whoever reads a failure.
    pub detail: String,
}

pub fn partition_name(partition: u32) -> Result<PartitionName, InvalidName> {
    PartitionName::new("load", partition)
}

/// The value of write `id`. A rare one is large enough to go past the journal.
pub fn value(id: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(id);
    let length = match random.u32(..5000) {
        0 => 300_000,
        _ => random.usize(..100),
    };
    let mut value = vec![0; length];
    random.fill(&mut value);
    value
}
