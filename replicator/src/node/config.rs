//! A node's settings, and the intervals that follow from them.

use std::time::Duration;

use bytes::Bytes;

use crate::protocol::Settings;
use crate::wire::Versions;

/// A node's settings; the builder documents them.
#[derive(Clone, Debug)]
pub struct Config {
    pub protocol: Settings,
    pub connection_window_bytes: usize,
    /// Into how many parts the partitions, timers and connections are divided, each for one thread.
    pub shards: usize,
    pub lease: Duration,
    pub address: String,
    pub rack: Option<String>,
    pub front_end: Bytes,
    /// Those of this release, unless a simulator has the node play a later one.
    pub versions: Versions,
    /// Where the data directory is, which a copy of it does not share.
    pub location: Option<String>,
}

impl Config {
    /// The pace of heartbeats and redials. It is all that an idle node does.
    pub fn tick_interval(&self) -> Duration {
        self.protocol.tick_interval()
    }

    pub(super) fn stall_limit(&self) -> Duration {
        self.tick_interval() * 4
    }

    /// How long a node can go on serving after its registration has gone. It must outlast the
    /// three ticks that a heartbeat's echo can take.
    pub fn fencing_delay(&self) -> Duration {
        self.lease.max(self.tick_interval() * 6)
    }
}
