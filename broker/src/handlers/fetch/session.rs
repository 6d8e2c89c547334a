//! The partitions that a client fetches, with what it has been told of each (KIP-227).
//!
//! A fetch names only the partitions whose offsets have moved, and hears only of those with news. So
//! an idle partition costs it nothing. A fetch without a session has one that ends with it.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use strandline_engine::{Offset, PartitionName};
use strandline_replicator::{Fetch, NodeId, Partition, Role, WatchSet};

use super::encode::{Fetched, Key, shown};
use super::read::read;
use super::size;
use crate::access::Operation;
use crate::connection::{ReplyMemory, Reservation};
use crate::error::ApiError;
use crate::handlers::context::{GrantedTopic, RequestContext, TopicKey};
use crate::handlers::shared::partitions::{fenced, not_leader};
use crate::metrics::Direction;

/// About what a partition holds, here and in the replicator.
const PARTITION_BYTES: usize = 512;

pub struct FetchSession {
    id: i32,
    next_epoch: i32,
    uses_ids: bool,
    next_rank: u64,
    partitions: BTreeMap<Key, Wanted>,
    /// Those that are to be looked up and checked at the next fetch, in their turn for its bytes.
    unplanned: Vec<Key>,
    watched: WatchSet,
    /// Those that are in `watched`.
    sources: HashMap<PartitionName, Source>,
    memory: Option<Reserved>,
}

/// The memory of a session with so many partitions.
struct Reserved {
    reservation: Reservation,
    partitions: usize,
    bytes: usize,
}

#[derive(Default)]
struct Wanted {
    /// Its place in a reply, by when the client first named it.
    rank: u64,
    offset: i64,
    epoch: i32,
    max_bytes: usize,
    is_planned: bool,
    /// Its name, while it is watched.
    watched_as: Option<PartitionName>,
    /// The offsets of the last reply that had it.
    told: Option<[i64; 3]>,
}

struct Source {
    key: Key,
    partition: Partition,
    is_leader: bool,
    /// The session's epoch when it was planned.
    planned_in: i32,
}

impl FetchSession {
    pub(super) fn new(watched: WatchSet, uses_ids: bool) -> Self {
        Self {
            id: fastrand::i32(1..),
            next_epoch: 1,
            uses_ids,
            next_rank: 0,
            partitions: BTreeMap::new(),
            unplanned: Vec::new(),
            watched,
            sources: HashMap::new(),
            memory: None,
        }
    }

    pub(super) fn id(&self) -> i32 {
        self.id
    }

    /// After any of these errors, a client begins a new session.
    pub(super) fn resume(
        mut self,
        id: i32,
        epoch: i32,
        uses_ids: bool,
    ) -> Result<Self, ResponseError> {
        if id != self.id {
            return Err(ResponseError::FetchSessionIdNotFound);
        } else if epoch != self.next_epoch {
            return Err(ResponseError::InvalidFetchSessionEpoch);
        } else if uses_ids != self.uses_ids {
            return Err(ResponseError::FetchSessionTopicIdError);
        }
        self.next_epoch = epoch.checked_add(1).unwrap_or(1);
        Ok(self)
    }

    /// As in Kafka, a partition that is named several times is answered once.
    pub(super) fn update(&mut self, request: &FetchRequest) {
        for topic in &request.forgotten_topics_data {
            let topic_key = TopicKey::new(self.uses_ids, &topic.topic, topic.topic_id);
            for &index in &topic.partitions {
                let key = (topic_key.clone(), index);
                self.unwatch(&key);
                self.partitions.remove(&key);
            }
        }
        for topic in &request.topics {
            let topic_key = TopicKey::new(self.uses_ids, &topic.topic, topic.topic_id);
            for given in &topic.partitions {
                let key = (topic_key.clone(), given.partition);
                let (rank, wanted) = (self.next_rank, self.partitions.entry(key.clone()));
                let wanted = wanted.or_insert_with(|| {
                    self.memory = None;
                    Wanted {
                        rank,
                        ..Wanted::default()
                    }
                });
                self.next_rank += 1;
                (wanted.offset, wanted.epoch) = (given.fetch_offset, given.current_leader_epoch);
                (wanted.max_bytes, wanted.is_planned) = (size(given.partition_max_bytes), false);
                self.unplanned.push(key);
            }
        }
    }

    /// Takes the memory for as many partitions as it has now, and says whether there was that much.
    pub(super) fn reserve(&mut self, memory: &ReplyMemory) -> bool {
        let count = self.partitions.len();
        self.memory.take_if(|it| it.partitions != count);
        if self.memory.is_none() {
            // A name that no topic has can be of any length.
            let mut topics = Vec::from_iter(self.partitions.keys().map(|(topic, _)| topic));
            topics.dedup();
            let names: usize = topics.iter().map(|topic| topic.fields().0.len()).sum();
            let bytes = count * PARTITION_BYTES + names;
            self.memory = memory.try_for_long_poll(bytes).map(|reservation| Reserved {
                reservation,
                partitions: count,
                bytes,
            });
        }
        self.memory.is_some()
    }

    /// False if it holds shared memory mostly for partitions that it was refused, which any client can name.
    pub(super) fn is_worth_keeping(&self) -> bool {
        let pooled = self.memory.as_ref().filter(|it| it.reservation.is_pooled());
        pooled.is_none_or(|it| it.bytes <= 2 * PARTITION_BYTES * self.sources.len())
    }

    /// The partitions that have news, in order, and the memory of their records. Without a `max_wait`,
    /// it gives no records.
    pub(super) async fn fetch(
        &mut self,
        context: &RequestContext<'_>,
        terms: Fetch,
        max_wait: Option<Duration>,
        rack: &str,
    ) -> (Vec<(Key, Fetched)>, Reservation) {
        let (mut named, mut outcomes) = (terms.clone(), Vec::new());
        let (node, mut topics) = (context.node_id(), Grants::new(context));
        for key in mem::take(&mut self.unplanned) {
            let Some(wanted) = self.partitions.get_mut(&key).filter(|it| !it.is_planned) else {
                continue;
            };
            wanted.is_planned = true;
            let partition = topics.get(&key.0).and_then(|it| it.partition(key.1));
            match partition
                .map_err(Fetched::from)
                .and_then(|it| plan(node, it, wanted, rack))
            {
                Ok((partition, from, is_leader)) => {
                    named = named.partition(&partition, from, wanted.max_bytes);
                    let name = wanted.watched_as.insert(partition.name().clone()).clone();
                    let planned_in = self.next_epoch;
                    self.sources.insert(
                        name,
                        Source {
                            key,
                            partition,
                            is_leader,
                            planned_in,
                        },
                    );
                }
                Err(outcome) => {
                    self.unwatch(&key);
                    outcomes.push((key, outcome));
                }
            }
        }
        // The client must hear of an error or of a nearer replica at once.
        let max_wait = if outcomes.is_empty() {
            max_wait
        } else {
            max_wait.and(Some(Duration::ZERO))
        };
        let read = read(
            context.reply_memory(),
            &mut self.watched,
            named,
            terms,
            max_wait,
        )
        .await;
        let (found, records) = read.unwrap_or_else(|| {
            let failed = || Fetched::Failed(ResponseError::KafkaStorageError.code());
            let all = self.sources.keys().map(|name| (name.clone(), failed()));
            (all.collect(), Reservation::default())
        });
        // The ACLs may have changed since a partition was planned, or during the wait.
        let mut topics = Grants::new(context);
        for (name, fetched) in found {
            let Some(source) = self.sources.get(&name) else {
                continue;
            };
            // What has woken a partition that stood still may be a change of role.
            let is_stale = source.planned_in != self.next_epoch;
            let key = source.key.clone();
            let outcome = topics.get(&key.0).map_or_else(Fetched::from, |topic| {
                topic.count_records(Direction::Sent, fetched.record_bytes());
                source.outcome(node, fetched)
            });
            if is_stale {
                self.plan_again(&key);
            }
            outcomes.push((key, outcome));
        }
        outcomes.retain(|(key, outcome)| self.is_news(key, outcome));
        outcomes.sort_by_cached_key(|(key, _)| self.partitions.get(key).map(|it| it.rank));
        (outcomes, records)
    }

    /// Notes what the client is about to be told.
    fn is_news(&mut self, key: &Key, outcome: &Fetched) -> bool {
        let (bounds, has_records) = match outcome {
            Fetched::Read(found) => (
                Some(found.bounds()),
                !found.is_empty() || found.filler().is_some(),
            ),
            Fetched::Withheld(bounds) => (Some(*bounds), false),
            Fetched::Nearer(..) | Fetched::Leader(_) | Fetched::Failed(_) => {
                self.unwatch(key);
                self.plan_again(key);
                (None, false)
            }
        };
        let (wanted, told) = (self.partitions.get_mut(key), bounds.map(shown));
        let was_told = wanted.is_some_and(|it| mem::replace(&mut it.told, told) == told);
        has_records || told.is_none() || !was_told
    }

    fn plan_again(&mut self, key: &Key) {
        if self
            .partitions
            .get_mut(key)
            .is_some_and(|it| mem::take(&mut it.is_planned))
        {
            self.unplanned.push(key.clone());
        }
    }

    fn unwatch(&mut self, key: &Key) {
        let name = self
            .partitions
            .get_mut(key)
            .and_then(|it| it.watched_as.take());
        // A topic that was made again has another id, and its partitions have the same names.
        if let Some(name) =
            name.filter(|name| self.sources.get(name).is_some_and(|it| it.key == *key))
        {
            self.sources.remove(&name);
            self.watched.forget(&name);
        }
    }
}

/// Asks for leave to read each topic once, if its partitions come together.
struct Grants<'a, 'c> {
    context: &'c RequestContext<'a>,
    last: Option<(TopicKey, Result<GrantedTopic<'a>, ResponseError>)>,
}

impl<'a, 'c> Grants<'a, 'c> {
    fn new(context: &'c RequestContext<'a>) -> Self {
        Self {
            context,
            last: None,
        }
    }

    fn get(&mut self, key: &TopicKey) -> Result<&GrantedTopic<'a>, ApiError> {
        self.last.take_if(|(last, _)| last != key);
        let (_, granted) = self
            .last
            .get_or_insert_with(|| (key.clone(), self.context.topic_by(key, Operation::Read)));
        granted.as_ref().map_err(|&error| error.into())
    }
}

/// Where to read from and whether this node leads, or else what to tell the client.
fn plan(
    node: NodeId,
    partition: Partition,
    wanted: &Wanted,
    rack: &str,
) -> Result<(Partition, Offset, bool), Fetched> {
    let partition = fenced(partition, wanted.epoch);
    let is_leader = partition.role()? == Role::Leader;
    // Only a client that names a rack can have been sent to a follower.
    if !is_leader && rack.is_empty() {
        return Err(not_leader().into());
    }
    let from = wanted.offset.try_into().map(Offset::new);
    let from = from.or(Err(Fetched::Failed(ResponseError::OffsetOutOfRange.code())))?;
    if is_leader && !rack.is_empty() {
        let replica = partition.select_replica(rack, from)?;
        if replica != node {
            return Err(Fetched::Nearer(replica, partition.bounds()?));
        }
    }
    Ok((partition, from, is_leader))
}

impl Source {
    fn outcome(&self, node: NodeId, fetched: Fetched) -> Fetched {
        // Only the leader can call an offset out of range: a client that is told so loses its place.
        let for_leader = [
            ResponseError::OffsetOutOfRange,
            ResponseError::NotLeaderOrFollower,
        ];
        let is_for_leader = |code| for_leader.iter().any(|error| error.code() == code);
        match fetched {
            Fetched::Failed(code) if !self.leads() && is_for_leader(code) => {
                self.back_to_leader(node)
            }
            fetched => fetched,
        }
    }

    /// One that has stood still since it was planned may have changed its role meanwhile.
    fn leads(&self) -> bool {
        self.is_leader
            && !self
                .partition
                .role()
                .is_ok_and(|role| role == Role::Follower)
    }

    /// After a mere error, librdkafka 2.0 keeps asking its follower unless the leader has changed.
    fn back_to_leader(&self, node: NodeId) -> Fetched {
        match self.partition.status().map(|status| status.leader) {
            Ok(Some(leader)) if !self.is_leader && leader != node => Fetched::Leader(leader),
            _ => not_leader().into(),
        }
    }
}
