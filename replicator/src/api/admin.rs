//! Changing partitions. Each change is an edit to the record, so any node can make it.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use strandline_engine::{Epoch, LogConfig, LogId, PartitionName};

use super::client::Client;
use super::internal::padded;
use super::leader::{self, Backoff};
use super::partition::Partition;
use super::replicator::Replicator;
use super::status::Status;
use crate::error::{Cause, Error, Result};
use crate::node::{Found, Node, Threshold, Ticket, Watch};
use crate::protocol::{ClusterView, Edit, Halt, NodeId, Standing, Waiting};
use crate::store::{MetadataStore, Version};
use crate::wire::{Key, PARTITIONS_PREFIX, decode_state};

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

impl Replicator {
    /// Creates a partition. Resolves once it has a leader, or at once if no replica is running.
    ///
    /// Fails with [`Cause::Halted`] if this node is to be a replica, and holds a log of that name
    /// which the store does not account for.
    pub fn create_partition(&self, spec: PartitionSpec) -> Ticket<Partition> {
        create(self.client(), spec, false)
    }

    /// As [`create_partition`](Self::create_partition), but a partition of that name will do,
    /// whatever its replicas and settings. If the spec has a [`log_id`](PartitionSpec::log_id), one
    /// with another gives [`Cause::Replaced`].
    pub fn ensure_partition(&self, spec: PartitionSpec) -> Ticket<Partition> {
        create(self.client(), spec, true)
    }

    /// Partition 0 of `topic`, which is created if need be, with default settings and this many
    /// `replicas`. It picks running nodes, and if they stay too few for two leases, members that are down. It waits up
    /// to 30 s for the cluster to have as many members, and for a majority of that number to be running.
    /// For any other choice, use [`ensure_partition`](Self::ensure_partition).
    pub fn open_partition(&self, topic: &str, replicas: usize) -> Ticket<Partition> {
        let (client, name) = (self.client().clone(), PartitionName::new(topic, 0));
        (self.node().context()).run(async move { open(&client, name?, replicas).await })
    }

    /// Like [`Partition::wait_until_deleted`], for each log of `topic` that `is_chosen` picks.
    /// That includes those which this node has yet to hear of, and those which are deleted already
    /// but may still be served. This call blocks for one read of `store`, which is the node's own.
    pub fn wait_until_deleted(
        &self,
        store: &dyn MetadataStore,
        topic: &str,
        is_chosen: impl Fn(LogId) -> bool,
    ) -> Result<Ticket<()>> {
        const POLL: Duration = Duration::from_millis(10);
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
        let (client, node) = (self.client().clone(), self.node().clone());
        Ok(Ticket::awaiting(
            self.node().timers(),
            Error::Rejected,
            async move {
                while !node.has_followed(latest) {
                    node.context().storage().engine().ok_or(Cause::Closed)?;
                    node.timers().sleep_until(node.timers().now() + POLL).await;
                }
                for (name, id) in logs {
                    let deleted = Partition::of_log(&client, &name, id).wait_until_deleted();
                    deleted.timeout(Duration::MAX).await?;
                }
                Ok(())
            },
        ))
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

async fn open(client: &Arc<Client>, name: PartitionName, needed: usize) -> Result<Partition> {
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

impl Partition {
    /// Makes `to` the leader, losing nothing. A living leader lets its writes commit and hands
    /// over, so `to` must be in the ISR; without one, `to` must be electable.
    ///
    /// Unless [`preferred_leader_delay`](super::ReplicatorBuilder::preferred_leader_delay) is
    /// `None`, leadership later returns to the first replica: [`reassign`](Self::reassign)
    /// changes which that is.
    pub fn move_leadership(&self, to: NodeId) -> Ticket<()> {
        self.elect(to, self.edit(Edit::Nominate(to)))
    }

    /// Makes `to` the leader of a partition that has none or [waits](Status::waiting), even if it
    /// lacks committed records. Those are then lost on every replica, and the election is recorded
    /// as unclean.
    pub fn force_election(&self, to: NodeId) -> Ticket<()> {
        self.force(to, None)
    }

    /// As [`force_election`](Self::force_election), but it is refused unless the record is still
    /// at the [`version`](Status::version) that the decision was made on.
    pub fn force_election_as_of(&self, to: NodeId, version: Version) -> Ticket<()> {
        self.force(to, Some(version))
    }

    fn force(&self, to: NodeId, as_of: Option<Version>) -> Ticket<()> {
        match self.grounds_to_force() {
            Ok((epoch, waits_at)) => {
                let (edit, as_of) = (Edit::Force { node: to, epoch }, as_of.or(waits_at));
                let recorded = self.slot().request(Some(self.log_id), as_of, edit);
                self.elect(to, recorded)
            }
            Err(error) => Ticket::ready(self.node.timers(), Err(error)),
        }
    }

    /// The latest epoch, unless it has a sound leader. With a leader that waits, also the state's
    /// version, because that wait can end within the epoch.
    fn grounds_to_force(&self) -> Result<(Option<Epoch>, Option<Version>)> {
        let state = self.slot().lock();
        let (record, version) = (self.record(&state)?, state.replica().version());
        let is_waiting = Waiting::of(record, version, &self.cluster()).is_some();
        match self.last_known_leader(record, &state) {
            Some(leader) if !is_waiting => Err(Cause::ElectionNotNeeded { leader }.into()),
            leader => Ok((record.epoch, leader.map(|_| version))),
        }
    }

    /// Moves the partition to `replicas` while it takes writes. New ones copy the log and join
    /// the ISR, and only then are the others removed. Resolves when the move is over, which for
    /// a large log needs a longer [`timeout`](Ticket::timeout). A later call replaces it,
    /// and this one then fails with [`Cause::MoveReplaced`].
    pub fn reassign(&self, replicas: impl IntoIterator<Item = NodeId>) -> Ticket<()> {
        let wanted: Vec<_> = replicas.into_iter().collect();
        let recorded = self.begin_reassignment(wanted.clone());
        let is_over = |status: &Status| status.moving_to.is_none();
        self.edit_then(recorded, is_over, move |status| {
            match status.replicas == wanted {
                true => Ok(()),
                false => Err(Cause::MoveReplaced),
            }
        })
    }

    /// As [`reassign`](Self::reassign), but resolves once the move is recorded. It then goes on
    /// through any restart. To cancel one, give the replicas without those that it is
    /// [adding](Status::adding).
    pub fn begin_reassignment(&self, replicas: impl IntoIterator<Item = NodeId>) -> Ticket<()> {
        self.edit(Edit::Reassign(replicas.into_iter().collect()))
    }

    /// Deletes this partition, and never a later one of its name. Each replica removes its log
    /// when it hears, now or at its next start.
    pub fn delete(&self) -> Ticket<()> {
        self.edit(Edit::Delete)
    }

    /// Resolves once this partition is deleted and no node serves its records: each replica has
    /// removed its log, or has been unregistered for so long that it has stopped serving.
    pub fn wait_until_deleted(&self) -> Ticket<()> {
        let partition = self.clone();
        Ticket::awaiting(self.node.timers(), Error::Rejected, async move {
            let (node, mut watch) = (&partition.node, Watch::new(partition.slot()));
            loop {
                // Nothing happens to the partition when an absent node's time runs out.
                let mut timer = node
                    .timers()
                    .sleep_until(node.timers().now() + node.config().tick_interval());
                let look = poll_fn(|context| {
                    watch.arm(Threshold::AnyStep, context.waker());
                    match partition.is_served() {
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

    fn is_served(&self) -> Result<bool> {
        let state = self.slot().lock();
        if state.is_closed() {
            return Err(Cause::Closed.into());
        }
        let Some(record) = state.replica().record() else {
            return Ok(false);
        };
        let around = self.cluster();
        // A swap has brought this state, and a replica may have registered before it, unseen.
        if around.version() < state.replica().version() && !record.retiring.is_empty() {
            return Ok(true);
        }
        let are_absentees_fenced = around.are_absentees_fenced();
        let mut holders = (record.retiring.iter()).filter(|&(_, &log_id)| log_id == self.log_id);
        Ok((record.log_id == self.log_id && !record.is_tombstone())
            || holders
                .any(|(&node, _)| around.peer(node).incarnation.is_some() || !are_absentees_fenced))
    }

    /// Changes how many replicas must be in sync for anything to be committed.
    pub fn set_min_isr(&self, replicas: u32) -> Ticket<()> {
        self.edit(Edit::SetMinIsr(replicas))
    }

    /// Chooses availability over committed records, as Kafka's `unclean.leader.election.enable`
    /// does. When no replica that holds them all is running, the one with the best log is elected
    /// after half the lag limit, where the partition would otherwise [wait](Status::waiting).
    pub fn set_unclean_elections(&self, allowed: bool) -> Ticket<()> {
        self.edit(Edit::SetUncleanElections(allowed))
    }

    /// Replaces the settings of every replica's log. Resolves when they are in the record, and in
    /// force on this node's copy unless that is unsound. The others follow when they hear: now,
    /// at their next start, or once repaired.
    pub fn reconfigure(&self, config: LogConfig) -> Ticket<()> {
        if let Err(error) = config.check() {
            return Ticket::ready(self.node.timers(), Err(error.into()));
        }
        let recorded = self.edit(Edit::Reconfigure(config));
        let applied = self.wait(Threshold::AnyStep, |partition| {
            let state = partition.slot().lock();
            let recorded = partition.record(&state)?.config;
            let is_trusted = state.replica().standing() == Standing::Trusted;
            let log = state.log().filter(|_| is_trusted);
            Ok(log.is_none_or(|log| log.config() == recorded).then_some(()))
        });
        Ticket::awaiting(self.node.timers(), Error::Unconfirmed, async move {
            recorded.timeout(Duration::MAX).await?;
            take_effect(applied).await
        })
    }

    fn edit(&self, edit: Edit) -> Ticket<()> {
        self.slot().request(Some(self.log_id), None, edit)
    }

    fn elect(&self, node: NodeId, recorded: Ticket<()>) -> Ticket<()> {
        let is_decided = |status: &Status| status.successor.is_none() && status.leader.is_some();
        self.edit_then(recorded, is_decided, move |status| {
            match status.leader == Some(node) {
                true => Ok(()),
                false => Err(Cause::NotElected(node)),
            }
        })
    }

    fn edit_then(
        &self,
        recorded: Ticket<()>,
        is_over: fn(&Status) -> bool,
        judge: impl FnOnce(Status) -> Result<(), Cause> + Send + 'static,
    ) -> Ticket<()> {
        let partition = self.clone();
        Ticket::awaiting(self.node.timers(), Error::Unconfirmed, async move {
            recorded.timeout(Duration::MAX).await?;
            judge(take_effect(partition.wait_until(is_over)).await?).map_err(Error::Unconfirmed)
        })
    }
}

/// Waits on the effect of a change that has been made, which no later failure undoes.
pub(super) async fn take_effect<T>(effect: Ticket<T>) -> Result<T> {
    effect
        .timeout(Duration::MAX)
        .await
        .map_err(|error| Error::Unconfirmed(error.cause().clone()))
}
