//! Leaders tell a group's coordinator their high watermarks, from which it reckons the group's lag.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use strandline_engine::{Offset, PartitionName};
use strandline_replicator::{Error, Replicator};

const SERVICE: &str = "kafka.high-watermarks";
const TIMEOUT: Duration = Duration::from_secs(1);
const NAMES_AT_ONCE: usize = 2000;

/// Answers the other nodes, until this one stops.
pub fn tell_high_watermarks(replicator: Replicator) -> Result<impl Future<Output = ()>, Error> {
    let mut service = replicator.serve(SERVICE)?;
    Ok(async move {
        while let Some(request) = service.recv().await {
            let names: Vec<PartitionName> =
                serde_json::from_slice(request.body()).unwrap_or_default();
            let found = names.iter().map(|name| {
                Some(
                    replicator
                        .partition(name)
                        .ok()?
                        .bounds()
                        .ok()?
                        .high_watermark,
                )
            });
            request.reply(serde_json::to_vec(&Vec::from_iter(found)).unwrap_or_default());
        }
    })
}

/// It leaves out a partition whose leader does not answer within a second.
pub async fn ask_high_watermarks(
    replicator: &Replicator,
    names: BTreeSet<PartitionName>,
) -> BTreeMap<PartitionName, Offset> {
    let mut by_leader = BTreeMap::<_, Vec<_>>::new();
    for name in names {
        if let Some(leader) = replicator
            .partition(&name)
            .ok()
            .and_then(|it| it.status().ok()?.leader)
        {
            by_leader.entry(leader).or_default().push(name);
        }
    }
    let parts = by_leader
        .iter()
        .flat_map(|(&leader, names)| names.chunks(NAMES_AT_ONCE).map(move |it| (leader, it)));
    let asked = parts.map(async |(leader, names)| {
        let reply = replicator
            .request(leader, SERVICE, serde_json::to_vec(names).ok()?)
            .timeout(TIMEOUT);
        let found: Vec<Option<Offset>> = serde_json::from_slice(&reply.await.ok()?).ok()?;
        Some(
            names
                .iter()
                .zip(found)
                .filter_map(|(name, found)| Some((name.clone(), found?))),
        )
    });
    join_all(asked)
        .await
        .into_iter()
        .flatten()
        .flatten()
        .collect()
}
