//! Nodes tell each other how far their logs go, so that an unclean election loses the least.

use std::time::Duration;

use futures_util::future::join_all;
use strandline_engine::{Epoch, Offset, PartitionName};
use strandline_replicator::{Error, NodeId, Reach, Replicator, Standing};

const SERVICE: &str = "kafka.reach";
const TIMEOUT: Duration = Duration::from_secs(5);

/// Its last epoch that counts and where that ends, unless the replica could not be elected.
type Answer = Option<(Option<Epoch>, Offset)>;

/// Answers the other nodes, until this one stops.
pub fn tell_reach(replicator: Replicator) -> Result<impl Future<Output = ()>, Error> {
    let mut service = replicator.serve(SERVICE)?;
    Ok(async move {
        while let Some(request) = service.recv().await {
            let name = serde_json::from_slice(request.body()).ok();
            let reach: Answer = name.and_then(|name: PartitionName| {
                let status = replicator.partition(&name).ok()?.status().ok()?;
                let can_lead = matches!(status.standing, Standing::Trusted | Standing::Withheld);
                status
                    .reach
                    .filter(|_| can_lead)
                    .map(|it| (it.epoch, it.end))
            });
            request.reply(serde_json::to_vec(&reach).unwrap_or_default());
        }
    })
}

/// The running one of `replicas` whose log goes furthest. It fails if one that runs does not answer.
pub async fn best_replica(
    replicator: &Replicator,
    name: &PartitionName,
    replicas: &[NodeId],
) -> anyhow::Result<Option<NodeId>> {
    let (body, nodes) = (serde_json::to_vec(name)?, replicator.nodes());
    let running = replicas
        .iter()
        .filter(|&&id| nodes.iter().any(|node| node.id == id));
    let asked = running.map(async |&node| {
        let reply = replicator
            .request(node, SERVICE, body.clone())
            .timeout(TIMEOUT)
            .await?;
        anyhow::Ok(serde_json::from_slice::<Answer>(&reply)?.map(|reach| (reach, node)))
    });
    let answers = join_all(asked)
        .await
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?;
    let logs = answers
        .into_iter()
        .flatten()
        .map(|((epoch, end), node)| (Reach { epoch, end }, node));
    let best = logs.reduce(|best, other| {
        if other.0.outranks(best.0) {
            other
        } else {
            best
        }
    });
    Ok(best.map(|(_, node)| node))
}
