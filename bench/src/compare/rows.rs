//! What is compared with what.

use anyhow::Result;

use super::trial::{Sample, Trial};
use super::{device, ours};

pub struct Contender {
    pub name: &'static str,
    pub run: fn(&Trial) -> Result<Sample>,
}

pub struct Row {
    pub name: &'static str,
    pub unit: &'static str,
    pub writers: usize,
    pub partitions: usize,
    pub ours: Contender,
    /// The best of them counts. Empty if they were not built.
    pub peers: &'static [Contender],
}

#[cfg(feature = "peers")]
const LOGS: &[Contender] = &[
    Contender {
        name: "okaywal",
        run: super::peers::okaywal,
    },
    Contender {
        name: "raft-engine",
        run: super::peers::raft_engine,
    },
];
#[cfg(not(feature = "peers"))]
const LOGS: &[Contender] = &[];

const fn blocking_writers(name: &'static str, writers: usize, partitions: usize) -> Row {
    let ours = Contender {
        name: "strandline",
        run: ours::blocking_writers,
    };
    Row {
        name,
        unit: "appends/s",
        writers,
        partitions,
        ours,
        peers: LOGS,
    }
}

const fn bulk(name: &'static str, peers: &'static [Contender]) -> Row {
    let ours = Contender {
        name: "strandline",
        run: ours::bulk,
    };
    Row {
        name,
        unit: "MB/s",
        writers: 1,
        partitions: 1,
        ours,
        peers,
    }
}

const DEVICE: Contender = Contender {
    name: "device",
    run: device::synced_throughout,
};
const DEVICE_SYNCED_ONCE: Contender = Contender {
    name: "device, one sync",
    run: device::synced_once,
};

pub const ROWS: [Row; 6] = [
    bulk("durable-bulk", &[DEVICE]),
    bulk("bulk-ceiling", &[DEVICE_SYNCED_ONCE]),
    blocking_writers("durable-1-writer", 1, 1),
    blocking_writers("durable-64-writers-1", 64, 1),
    blocking_writers("durable-64-writers-64", 64, 64),
    blocking_writers("durable-64-writers-1000", 64, 1000),
];
