//! Waiting until no node serves a deleted partition's records.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use strandline_engine::LogId;

use super::client::Client;
use super::partition::Partition;
use crate::error::{Cause, Error, Result};
use crate::node::{Threshold, Ticket, Watch};
use crate::protocol::ClusterView;
use crate::store::{MetadataStore, Version};
use crate::wire::{Key, PARTITIONS_PREFIX, decode_state};

const POLL: Duration = Duration::from_millis(10);

pub(super) fn wait_for_topic(
    client: &Arc<Client>,
    store: &dyn MetadataStore,
    topic: &str,
    is_chosen: impl Fn(LogId) -> bool,
) -> Result<Ticket<()>> {
    let (mut logs, mut latest) = (BTreeSet::new(), Version::default());
    for entry in store.list(&format!("{PARTITIONS_PREFIX}{topic}-"))?.entries {
        // No node serves a partition whose state it cannot read.
        if let Some(Key::Partition(name)) = Key::parse(&entry.key)
            && name.topic() == topic
            && let Ok(record) = decode_state(&entry.value)
        {
            let ids = record.retiring.into_values().chain([record.log_id]);
            for id in ids.filter(|&id| is_chosen(id)) {
                logs.insert((name.clone(), id));
                latest = latest.max(entry.version);
            }
        }
    }
    let (timers, client) = (client.node().timers(), client.clone());
    Ok(Ticket::awaiting(timers, Error::Rejected, async move {
        let node = client.node();
        while !node.has_followed(latest) {
            node.context().storage().engine().ok_or(Cause::Closed)?;
            node.timers().sleep_until(node.timers().now() + POLL).await;
        }
        for (name, id) in logs {
            let deleted = Partition::of_log(&client, &name, id).wait_until_deleted();
            deleted.timeout(Duration::MAX).await?;
        }
        Ok(())
    }))
}

pub(super) fn wait_for_partition(partition: &Partition) -> Ticket<()> {
    let (timers, partition) = (partition.node.timers(), partition.clone());
    Ticket::awaiting(timers, Error::Rejected, async move {
        let (node, mut watch) = (&partition.node, Watch::new(partition.slot()));
        loop {
            // Nothing happens to the partition when an absent node's time runs out.
            let mut timer = node
                .timers()
                .sleep_until(node.timers().now() + node.config().tick_interval());
            let look = poll_fn(|context| {
                watch.arm(Threshold::AnyStep, context.waker());
                match is_served(&partition) {
                    Ok(true) => Pin::new(&mut timer).poll(context).map(|()| Ok(true)),
                    over => Poll::Ready(over),
                }
            });
            if !look.await? {
                return Ok(());
            }
        }
    })
}

fn is_served(partition: &Partition) -> Result<bool> {
    let state = partition.slot().lock();
    if state.is_closed() {
        return Err(Cause::Closed.into());
    }
    let Some(record) = state.replica().record() else {
        return Ok(false);
    };
    let around = partition.cluster();
    // A swap has brought this state, and a replica may have registered before it, unseen.
    if around.version() < state.replica().version() && !record.retiring.is_empty() {
        return Ok(true);
    }
    let are_absentees_fenced = around.are_absentees_fenced();
    let mut holders = (record.retiring.iter()).filter(|&(_, &log_id)| log_id == partition.log_id());
    Ok(
        (record.log_id == partition.log_id() && !record.is_tombstone())
            || holders
                .any(|(&node, _)| around.peer(node).incarnation.is_some() || !are_absentees_fenced),
    )
}
