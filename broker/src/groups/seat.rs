//! One partition of `__consumer_offsets`: whoever leads it coordinates its groups.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use strandline_engine::{Epoch, Isolation, LogId, PartitionName};
use strandline_replicator::{Cause, Partition, Replicator, Role, Status};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout_at};

use super::log;
use super::record::Committed;
use super::shard::{Memory, Now, Shard};
use super::waiter::Outcome;
use crate::lane::Lane;
use crate::settings::Settings;
use crate::topics::Topics;

/// Between two looks for a partition that is yet to be created.
const POLL: Duration = Duration::from_millis(50);
/// After a failure that no change of leader explains.
const PAUSE: Duration = Duration::from_secs(1);

/// What a node's seats share.
pub struct Surroundings {
    pub replicator: Replicator,
    pub topics: Arc<Topics>,
    pub settings: Arc<Settings>,
    pub memory: Memory,
    pub loads: Lane,
}

impl Surroundings {
    /// From the replicator's view of the store, which can be older than our own election.
    pub fn log_id(&self, name: &PartitionName) -> Option<LogId> {
        Some(self.replicator.partition(name).ok()?.log_id())
    }

    /// The logs of those `offsets` that this node does not see, for [`Topics::deleted`] to judge.
    pub fn unseen<'a>(
        &self,
        offsets: impl Iterator<Item = (&'a PartitionName, &'a Committed)>,
    ) -> BTreeSet<(PartitionName, LogId)> {
        let unseen = offsets.filter(|(name, offset)| self.log_id(name) != Some(offset.log_id));
        (unseen.map(|(name, offset)| (name.clone(), offset.log_id))).collect()
    }
}

pub struct Seat {
    name: PartitionName,
    node: Arc<Surroundings>,
    term: Mutex<Option<Term>>,
    has_writes: Notify,
    has_new_alarm: Notify,
}

/// This node's time as the coordinator.
struct Term {
    /// Fenced by the epoch in which the shard was loaded.
    partition: Partition,
    shard: Shard,
}

pub fn now() -> Now {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Now {
        instant: Instant::now(),
        unix_millis: since_epoch.as_millis() as i64,
    }
}

/// A leader that is cut off names no leader, as the cluster may have elected another.
fn led_epoch(status: &Status) -> Option<Epoch> {
    (status.epoch).filter(|_| status.role == Role::Leader && status.leader.is_some())
}

impl Seat {
    pub fn new(name: PartitionName, node: Arc<Surroundings>) -> Self {
        Self {
            name,
            node,
            term: Mutex::default(),
            has_writes: Notify::new(),
            has_new_alarm: Notify::new(),
        }
    }

    pub fn status(&self) -> Option<Status> {
        let partition = self.node.replicator.partition(&self.name);
        partition.and_then(|partition| partition.status()).ok()
    }

    /// Runs a request's `step` on the shard, if this node is its coordinator.
    pub fn serve<T>(&self, step: impl FnOnce(&mut Shard, Now) -> Outcome<T>) -> Outcome<T> {
        // A leader that may have been deposed could give offsets that its successor has passed.
        let is_assured = |term: &Term| term.partition.latest_offset(Isolation::default()).is_ok();
        let served = self.visit(|term, now| match is_assured(term) {
            true => step(&mut term.shard, now),
            false => Err(ResponseError::NotCoordinator),
        });
        served.unwrap_or_else(|| match self.status().as_ref().and_then(led_epoch) {
            Some(_) => Err(ResponseError::CoordinatorLoadInProgress),
            None => Err(ResponseError::NotCoordinator),
        })
    }

    fn visit<T>(&self, step: impl FnOnce(&mut Term, Now) -> T) -> Option<T> {
        let mut term = self.term.lock();
        let term = term.as_mut()?;
        let alarm = term.shard.next_alarm();
        let result = step(term, now());
        if term.shard.has_writes() {
            self.has_writes.notify_one();
        }
        if term.shard.next_alarm() != alarm {
            self.has_new_alarm.notify_one();
        }
        Some(result)
    }

    /// Coordinates whenever this node leads the partition, until the node stops.
    pub async fn run(self: Arc<Self>) {
        loop {
            let Ok(partition) = self.node.replicator.partition(&self.name) else {
                sleep(POLL).await;
                continue;
            };
            let elected = partition.wait_until(|status| led_epoch(status).is_some());
            let epoch = match elected.timeout(Duration::MAX).await {
                Ok(status) => status.epoch,
                Err(error) if matches!(error.cause(), Cause::Closed) => return,
                Err(_) => None,
            };
            let Some(epoch) = epoch else {
                sleep(PAUSE).await;
                continue;
            };

            let deposed = partition.wait_until(move |status| led_epoch(status) != Some(epoch));
            let failure = tokio::select! {
                biased;
                _ = deposed.timeout(Duration::MAX) => None,
                Err(error) = self.hold_office(partition.in_epoch(epoch)) => Some(error),
            };
            // Every request that waits now hears NOT_COORDINATOR.
            drop(self.term.lock().take());
            let still_leads = self.status().as_ref().and_then(led_epoch) == Some(epoch);
            if let Some(error) = failure.filter(|_| still_leads) {
                let (partition, error) = (&self.name, format!("{error:#}"));
                tracing::error!(%partition, error, "cannot coordinate this partition's groups");
                sleep(PAUSE).await;
            }
        }
    }

    async fn hold_office(&self, partition: Partition) -> anyhow::Result<Infallible> {
        // Only we write here, so this is the epoch's start, or the end of what we wrote in it
        // before a failure. All that a coordinator has acknowledged lies below.
        let end = partition.status()?.bounds.context("there is no log")?.end;
        let committed = partition.wait_for_high_watermark(end);
        committed.timeout(Duration::MAX).await?;

        let mut term = Term {
            partition: partition.clone(),
            shard: Shard::new(self.node.memory.share()),
        };
        let load = move || log::load(&term.partition, end, &mut term.shard, now).map(|()| term);
        let term = self.node.loads.run(load).await?;
        *self.term.lock() = Some(term);

        tokio::select! {
            failure = self.write(&partition) => failure,
            never = self.keep_time() => match never {},
            never = self.expire() => match never {},
        }
    }

    /// One round at a time. A round is whatever arrived during the last.
    async fn write(&self, partition: &Partition) -> anyhow::Result<Infallible> {
        loop {
            self.has_writes.notified().await;
            let writes = self.visit(|term, _| term.shard.take_writes());
            let writes = writes.unwrap_or_default();
            let outcomes = log::append(partition, &writes, now()).await?;
            self.visit(|term, now| {
                for (write, outcome) in writes.into_iter().zip(outcomes) {
                    term.shard.written(now, write, outcome);
                }
            });
        }
    }

    async fn keep_time(&self) -> Infallible {
        loop {
            let alarm = self.visit(|term, now| {
                term.shard.tick(now);
                term.shard.next_alarm()
            });
            let changed = self.has_new_alarm.notified();
            match alarm.flatten() {
                Some(at) => timeout_at(at.into(), changed).await.unwrap_or_default(),
                None => changed.await,
            }
        }
    }

    async fn expire(&self) -> Infallible {
        let settings = &self.node.settings;
        loop {
            sleep(settings.offsets_check_interval).await;
            let unseen = self.visit(|term, _| self.node.unseen(term.shard.all_offsets()));
            let deleted = self.node.topics.deleted(unseen.unwrap_or_default()).await;
            // Without the store, they are left for the next time.
            let deleted = deleted.unwrap_or_default();
            self.visit(|term, now| term.shard.expire(now, settings.offsets_retention, &deleted));
        }
    }
}
