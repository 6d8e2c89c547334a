//! Logs each partition that waits, with the command that ends the wait.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use strandline_engine::PartitionName;
use strandline_replicator::Replicator;

use crate::waiting::{Wait, command_line};

const INTERVAL_MIN: Duration = Duration::from_secs(1);
/// The pause is at least this many times as long as a look takes, which bounds its share of a core.
const PAUSE_FACTOR: u32 = 500;
/// How many partitions are named at once.
const LINES_MAX: usize = 20;

/// Never returns. `address` is where clients reach the node.
pub fn report(replicator: &Replicator, address: &str) {
    let flags = format!("--unclean --bootstrap-server {address}");
    let (mut former, mut logged) = (BTreeMap::new(), BTreeMap::new());
    loop {
        let began = Instant::now();
        let current = waits(replicator);
        let pause = (began.elapsed() * PAUSE_FACTOR).clamp(INTERVAL_MIN, 30 * INTERVAL_MIN);

        logged.retain(|name, wait| current.get(name) == Some(wait));
        // Nodes that start together wait for each other for a moment, which needs no remedy.
        let lasting = current
            .iter()
            .filter(|&(name, wait)| former.get(name) == Some(wait));
        let new = Vec::from_iter(lasting.filter(|(name, _)| !logged.contains_key(*name)));
        for (partition, wait) in new.iter().take(LINES_MAX) {
            let why = wait.explain(Some(&command_line("elect", partition, &flags)));
            tracing::warn!(node = %replicator.id(), %partition, "the partition waits: {why}");
        }
        // Those that began to wait together may be seen a look apart.
        if !new.is_empty() && logged.len() + new.len() > 1 {
            tracing::warn!(
                node = %replicator.id(),
                "{} partitions wait; `strandline describe` shows each, and `strandline elect --all \
                 {flags}` shows what going on would lose",
                current.len()
            );
        }
        logged.extend(
            new.into_iter()
                .map(|(name, wait)| (name.clone(), wait.clone())),
        );
        former = current;
        thread::sleep(pause);
    }
}

/// Those of this node's replicas. A node that is cut off cannot tell.
fn waits(replicator: &Replicator) -> BTreeMap<PartitionName, Wait> {
    let partitions = replicator.health().map(|()| replicator.hosted_partitions());
    let waits = partitions.into_iter().flatten().filter_map(|partition| {
        let status =
            (partition.status().ok()).filter(|it| it.replicas.contains(&replicator.id()))?;
        Some((partition.name().clone(), Wait::from(&status.waiting?)))
    });
    waits.collect()
}
