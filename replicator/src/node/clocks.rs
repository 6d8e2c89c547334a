//! The other nodes' times of day, which keep one wrong clock from deleting anything.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use crate::protocol::NodeId;

/// Clocks that differ by more than this are warned of.
const SKEW_MAX: Duration = Duration::from_secs(60);

/// Milliseconds since 1970. Logs read it under their own locks.
type Reading = Arc<AtomicU64>;

#[derive(Default)]
pub struct Clocks {
    peers: Mutex<BTreeMap<NodeId, PeerClock>>,
    /// The latest time that any other running node has reported. It protects a log whose only
    /// replica is here.
    second_opinion: Reading,
}

#[derive(Default)]
struct PeerClock {
    /// It stands still while that node is silent.
    reported: Reading,
    is_skewed: bool,
}

impl Clocks {
    /// Notes the time of day that `peer` has reported, when this node's was `own`.
    pub fn note(&self, me: NodeId, own: Duration, peer: NodeId, theirs: Duration) {
        let mut peers = self.peers.lock();
        let clock = peers.entry(peer).or_default();
        let millis = theirs.as_millis().try_into().unwrap_or(u64::MAX);
        clock.reported.store(millis, Ordering::Relaxed);

        let skew = own.abs_diff(theirs);
        let was_skewed = std::mem::replace(&mut clock.is_skewed, skew > SKEW_MAX);
        if clock.is_skewed && !was_skewed {
            let (seconds, side) = (
                skew.as_secs(),
                if own > theirs { "ahead of" } else { "behind" },
            );
            tracing::warn!(
                node = %me, %peer,
                "clock skew: this node's clock is {seconds} s {side} that of node {peer}; \
                 retention goes by the earlier"
            );
        }
    }

    /// Takes the second opinion from `others`, the nodes that are running. A lone node has only
    /// its own clock to go by. It looks at every node, so call it once a tick and not for each heartbeat.
    pub fn review(&self, others: impl Iterator<Item = NodeId>) {
        let peers = self.peers.lock();
        let reported = |node| Some(peers.get(&node)?.reported.load(Ordering::Relaxed));
        let latest = others.map(|node| reported(node).unwrap_or(0)).max();
        (self.second_opinion).store(latest.unwrap_or(u64::MAX), Ordering::Relaxed);
    }

    /// A clock that shows the earliest time of `nodes`, or with `None`, stands at 1970.
    pub fn earliest(&self, nodes: Option<&[NodeId]>) -> Arc<dyn Fn() -> SystemTime + Send + Sync> {
        let Some(nodes) = nodes else {
            return Arc::new(|| UNIX_EPOCH);
        };
        let mut peers = self.peers.lock();
        let mut readings = vec![self.second_opinion.clone()];
        readings
            .extend((nodes.iter()).map(|&node| peers.entry(node).or_default().reported.clone()));
        Arc::new(move || {
            let times = readings.iter().map(|it| it.load(Ordering::Relaxed));
            UNIX_EPOCH + Duration::from_millis(times.min().unwrap_or(0))
        })
    }
}
