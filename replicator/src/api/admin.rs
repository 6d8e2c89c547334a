//! Changing partitions. Each change is an edit to the record, so any node can make it.

use std::sync::Arc;
use std::time::Duration;

use strandline_engine::{Epoch, LogConfig, LogId, PartitionName};

use super::client::Client;
use super::internal::padded;
use super::leader::{self, Backoff};
use super::partition::Partition;
use super::status::Status;
use crate::error::{Cause, Error, Result};
use crate::node::{Found, Node, Threshold, Ticket};
use crate::protocol::{Edit, Halt, NodeId, Standing, Waiting};
use crate::store::Version;

/// A partition to create.
#[derive(Clone, Debug)]
#[must_use]
pub struct PartitionSpec {
    name: PartitionName,
    replicas: Vec<NodeId>,
    min_isr: Option<u32>,
    unclean_elections: bool,
    config: LogConfig,
    log_id: Option<LogId>,
}

impl PartitionSpec {
    /// A partition kept by `replicas`, of which the first is the preferred leader. They need not
    /// be running.
    pub fn new(name: PartitionName, replicas: impl IntoIterator<Item = NodeId>) -> Self {
        let replicas = replicas.into_iter().collect();
        Self {
            name,
            replicas,
            min_isr: None,
            unclean_elections: false,
            config: LogConfig::default(),
            log_id: None,
        }
    }

    /// How many replicas must be in sync for anything to be committed, but never more than there
    /// are. Default: a majority.
    pub fn min_isr(mut self, replicas: u32) -> Self {
        self.min_isr = Some(replicas);
        self
    }

    /// See [`Partition::set_unclean_elections`]. Default: off.
    pub fn unclean_elections(mut self, allowed: bool) -> Self {
        self.unclean_elections = allowed;
        self
    }

    /// The settings of its logs.
    pub fn config(mut self, config: LogConfig) -> Self {
        self.config = config;
        self
    }

    /// Its [`Partition::log_id`], by which a front-end can tell which topic it was made for. No
    /// partition of the cluster may ever have had this id, so keep part of it random.
    /// Default: a random one.
    pub fn log_id(mut self, id: LogId) -> Self {
        self.log_id = Some(id);
        self
    }
}

pub(super) fn create(
    client: &Arc<Client>,
    spec: PartitionSpec,
    may_exist: bool,
) -> Ticket<Partition> {
    let PartitionSpec {
        name,
        replicas,
        min_isr,
        unclean_elections,
        config,
        log_id,
    } = spec;
    let (own, node) = (client.clone(), client.node().clone());
    if replicas.contains(&node.id()) && node.partitions().has_unrecorded_log(&name) {
        return Ticket::ready(
            node.timers(),
            Err(Cause::Halted(Halt::RecordMissing).into()),
        );
    }
    let edit = Edit::Create {
        log_id: log_id.unwrap_or_else(|| node.context().fresh_log_id()),
        config,
        replicas,
        min_isr,
        unclean_elections,
    };
    let queued = config.check().map_err(Error::from).map(|()| {
        let slot = node.partitions().load(&name);
        let created = slot.request(None, None, edit);
        (slot, created)
    });

    Ticket::awaiting(client.node().timers(), Error::Unconfirmed, async move {
        let (slot, created) = queued?;
        let failure = match created.timeout(Duration::MAX).await {
            Ok(()) => Error::Unconfirmed,
            Err(Error::Rejected(Cause::PartitionExists(_))) if may_exist => Error::Rejected,
            Err(error) => return Err(error),
        };
        let partition = Partition::open(&own, &name, Found::Slot(slot));
        let partition = partition.ok_or_else(|| failure(Cause::UnknownPartition(name)))?;
        if log_id.is_some_and(|meant| meant != partition.log_id()) {
            return Err(failure(Cause::Replaced(partition.name().clone())));
        }
        let is_settled = move |status: &Status| {
            let is_halted = matches!(status.standing, Standing::Halted(_));
            status.leader.is_some() || is_halted || !can_elect(&node, status)
        };
        let status = take_effect(partition.wait_until(is_settled)).await?;
        match (status.leader, status.standing) {
            (None, Standing::Halted(halt)) => Err(failure(Cause::Halted(halt))),
            _ => Ok(partition),
        }
    })
}

pub(super) async fn open(
    client: &Arc<Client>,
    name: PartitionName,
    needed: usize,
) -> Result<Partition> {
    let (node, mut backoff) = (client.node(), Backoff::new());
    let deadline = leader::deadline(node);
    // A member that is down may be gone for good, so one that is restarting gets a head start.
    let pads_from = node.context().now() + 2 * node.config().lease;
    loop {
        if let Ok(partition) = client.partition(&name) {
            return Ok(partition);
        }
        let mut nodes = Vec::from_iter(node.context().cluster().registered().keys().copied());
        let running = nodes.len();
        // By the name, so that the leaders of many topics are spread over the nodes.
        nodes.rotate_left(crc32c::crc32c(name.topic().as_bytes()) as usize % running.max(1));
        if running > needed / 2 && node.context().now() >= pads_from {
            nodes = padded(nodes, node.membership().members(), needed);
        }
        if nodes.len() >= needed.max(1) {
            if running < needed {
                let down = &nodes[running..];
                tracing::warn!(%name, ?down, "a new partition has replicas on nodes that are down");
            }
            let nodes = nodes.into_iter().take(needed);
            return create(client, PartitionSpec::new(name, nodes), true).await;
        }
        backoff
            .retry(
                node,
                deadline,
                Cause::NotEnoughNodes { running, needed }.into(),
            )
            .await?;
    }
}

fn can_elect(node: &Node, status: &Status) -> bool {
    let cluster = node.context().cluster();
    let mut candidates = status.isr.iter().chain(&status.eligible);
    candidates.any(|candidate| cluster.registered().contains_key(candidate))
}

pub(super) fn edit(partition: &Partition, edit: Edit) -> Ticket<()> {
    partition
        .slot()
        .request(Some(partition.log_id()), None, edit)
}

pub(super) fn edit_then(
    partition: &Partition,
    recorded: Ticket<()>,
    is_over: fn(&Status) -> bool,
    judge: impl FnOnce(Status) -> Result<(), Cause> + Send + 'static,
) -> Ticket<()> {
    let (timers, partition) = (partition.node.timers(), partition.clone());
    Ticket::awaiting(timers, Error::Unconfirmed, async move {
        recorded.timeout(Duration::MAX).await?;
        judge(take_effect(partition.wait_until(is_over)).await?).map_err(Error::Unconfirmed)
    })
}

pub(super) fn elect(partition: &Partition, node: NodeId, recorded: Ticket<()>) -> Ticket<()> {
    let is_decided = |status: &Status| status.successor.is_none() && status.leader.is_some();
    edit_then(partition, recorded, is_decided, move |status| {
        match status.leader == Some(node) {
            true => Ok(()),
            false => Err(Cause::NotElected(node)),
        }
    })
}

pub(super) fn force(partition: &Partition, to: NodeId, as_of: Option<Version>) -> Ticket<()> {
    match grounds_to_force(partition) {
        Ok((epoch, waits_at)) => {
            let (edit, as_of) = (Edit::Force { node: to, epoch }, as_of.or(waits_at));
            let recorded = partition
                .slot()
                .request(Some(partition.log_id()), as_of, edit);
            elect(partition, to, recorded)
        }
        Err(error) => Ticket::ready(partition.node.timers(), Err(error)),
    }
}

/// The latest epoch, unless it has a sound leader. With a leader that waits, also the state's
/// version, because that wait can end within the epoch.
fn grounds_to_force(partition: &Partition) -> Result<(Option<Epoch>, Option<Version>)> {
    let state = partition.slot().lock();
    let (record, version) = (partition.record(&state)?, state.replica().version());
    let is_waiting = Waiting::of(record, version, &partition.cluster()).is_some();
    match partition.last_known_leader(record, &state) {
        Some(leader) if !is_waiting => Err(Cause::ElectionNotNeeded { leader }.into()),
        leader => Ok((record.epoch, leader.map(|_| version))),
    }
}

pub(super) fn reconfigure(partition: &Partition, config: LogConfig) -> Ticket<()> {
    if let Err(error) = config.check() {
        return Ticket::ready(partition.node.timers(), Err(error.into()));
    }
    let recorded = edit(partition, Edit::Reconfigure(config));
    let applied = partition.wait(Threshold::AnyStep, |partition| {
        let state = partition.slot().lock();
        let recorded = partition.record(&state)?.config;
        let is_trusted = state.replica().standing() == Standing::Trusted;
        let log = state.log().filter(|_| is_trusted);
        Ok(log.is_none_or(|log| log.config() == recorded).then_some(()))
    });
    Ticket::awaiting(partition.node.timers(), Error::Unconfirmed, async move {
        recorded.timeout(Duration::MAX).await?;
        take_effect(applied).await
    })
}

/// Waits on the effect of a change that has been made, which no later failure undoes.
pub(super) async fn take_effect<T>(effect: Ticket<T>) -> Result<T> {
    effect
        .timeout(Duration::MAX)
        .await
        .map_err(|error| Error::Unconfirmed(error.cause().clone()))
}
