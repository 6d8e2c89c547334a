//! The state machine that holds every transactional id of a cluster, and keeps their time.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use strandline_engine::{NewRecord, Record, tagged};

use super::markers::Delivery;
use super::rules;
use crate::api::machine::{Context, StateMachine};
use crate::api::partition::Partition;
use crate::wire::{TransactionCommand, TransactionReply, TransactionState, TransactionStep};

const IDS_MAX: usize = 1_000_000;
/// An id is forgotten once it has been idle for this long, as in Kafka.
const ID_EXPIRY_MILLIS: i64 = 7 * 24 * 3600 * 1000;
/// A node makes a new id whenever it needs one, so its old ones can go much sooner.
const OWNED_ID_EXPIRY_MILLIS: i64 = 600 * 1000;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(600);
/// What one timeout appends beyond its last record. The rest waits for the next.
const TIMEOUT_BYTES: usize = 1 << 20;
/// How many ids and partitions one page of a listing has, beyond its last id's.
const PAGE_WEIGHT: usize = 4096;

pub struct Coordinator {
    own: Partition,
    ids: BTreeMap<String, Entry>,
    /// Since when this leader has known each transaction to be open. No other clock is trusted.
    open: BTreeMap<String, Option<Duration>>,
    /// Those that are decided, and whose markers this leader has yet to begin writing.
    undelivered: BTreeSet<String>,
    next_review: Duration,
    next_expiry: Duration,
    /// How many passes of expiry this leader has finished.
    passes: u64,
    /// The deliveries end with this.
    term: Arc<()>,
}

struct Entry {
    state: TransactionState,
    changed_at: i64,
    /// The count of passes when this leader applied it.
    passes: u64,
}

impl Coordinator {
    pub fn new(own: Partition) -> Self {
        Self {
            own,
            ids: BTreeMap::new(),
            open: BTreeMap::new(),
            undelivered: BTreeSet::new(),
            next_review: Duration::ZERO,
            next_expiry: Duration::ZERO,
            passes: 0,
            term: Arc::default(),
        }
    }

    fn answer(&self, command: TransactionCommand, context: &mut Context) -> TransactionReply {
        let TransactionCommand { id, step } = command;
        let state = self.ids.get(&id).map(|entry| &entry.state);
        match &step {
            TransactionStep::Init { .. } if state.is_none() && self.ids.len() >= IDS_MAX => {
                return TransactionReply::TooManyIds;
            }
            TransactionStep::Add(_, added)
                if added
                    .iter()
                    .any(|(name, id)| self.own.client.log(name, *id).is_err()) =>
            {
                return TransactionReply::UnknownPartition;
            }
            TransactionStep::Describe => {
                return TransactionReply::States(Vec::from_iter(state.map(|it| (id, it.clone()))));
            }
            TransactionStep::List => return TransactionReply::States(self.list_after(&id)),
            _ => {}
        }
        let (reply, changed) = rules::decide(state, step, context.unix_millis(), context.random());
        if let Some(state) = changed {
            save(&id, Some(&state), context);
        }
        reply
    }

    fn list_after(&self, id: &str) -> Vec<(String, TransactionState)> {
        let later = self.ids.range::<str, _>((Excluded(id), Unbounded));
        let mut weight = 0;
        let page = later.take_while(|(_, entry)| {
            let before = weight;
            weight += 1 + entry.state.participants.len();
            before < PAGE_WEIGHT
        });
        page.map(|(id, entry)| (id.clone(), entry.state.clone()))
            .collect()
    }

    fn deliver_markers(&mut self, context: &mut Context) {
        for id in mem::take(&mut self.undelivered) {
            let (own, term) = (self.own.clone(), Arc::downgrade(&self.term));
            let state = self.ids[&id].state.clone();
            let delivery = Delivery::new(own, term, id, state);
            context.after_commit(move || delivery.start());
        }
    }

    /// Aborts the transactions that have timed out, or whose producers have died with their nodes.
    fn review(&mut self, context: &mut Context) {
        let (node, mut written) = (&self.own.node, 0);
        let (now, cluster) = (context.now(), node.context().cluster());
        for (id, since) in &mut self.open {
            let (state, age) = (&self.ids[id].state, now - *since.get_or_insert(now));
            let is_orphan = state.owner.is_some_and(|(owner, run)| {
                cluster
                    .registered()
                    .get(&owner)
                    .is_none_or(|entry| entry.incarnation != run)
            });
            // This node may have yet to hear of a node that has just started.
            let is_overdue = age >= state.timeout || (is_orphan && age >= node.config().lease / 4);
            if is_overdue && written < TIMEOUT_BYTES {
                written += save(
                    id,
                    Some(&rules::end(state, false, context.random())),
                    context,
                );
            }
        }
        self.next_review = now + node.config().tick_interval();
    }

    /// An id must also have been idle since the last pass. Otherwise a wrong clock could erase how a
    /// transaction has ended while its producer is still asking.
    fn expire(&mut self, context: &mut Context) {
        let (now, mut written) = (context.unix_millis(), 0);
        let is_idle = |Entry {
                           state,
                           changed_at,
                           passes,
                       }: &Entry| {
            let expiry = state
                .owner
                .map_or(ID_EXPIRY_MILLIS, |_| OWNED_ID_EXPIRY_MILLIS);
            *passes < self.passes
                && state.participants.is_empty()
                && now.saturating_sub(*changed_at) >= expiry
        };
        for (id, _) in self.ids.iter().filter(|(_, entry)| is_idle(entry)) {
            if written >= TIMEOUT_BYTES {
                return;
            }
            written += save(id, None, context);
        }
        self.next_expiry = context.now() + EXPIRY_INTERVAL;
        self.passes += 1;
    }
}

/// Returns about how many bytes it has appended.
fn save(id: &str, state: Option<&TransactionState>, context: &mut Context) -> usize {
    let value = state.map(tagged::encode);
    let record = NewRecord::new(Some(id.as_bytes()), value.as_deref());
    context.append(record);
    record.size_max()
}

impl StateMachine for Coordinator {
    fn apply(&mut self, record: &Record) -> Result<(), Box<dyn std::error::Error>> {
        let id = str::from_utf8(record.key().ok_or("it has no key")?)?.to_owned();
        let state = record
            .value()
            .map(|value| tagged::decode::<TransactionState>(value));
        let state = state.transpose()?;
        match state.as_ref().is_some_and(rules::is_open) {
            true => _ = self.open.entry(id.clone()).or_default(),
            false => _ = self.open.remove(&id),
        }
        match state.as_ref().is_some_and(|state| state.is_writing_markers) {
            true => self.undelivered.insert(id.clone()),
            false => self.undelivered.remove(&id),
        };
        let (changed_at, passes) = (record.timestamp().unwrap_or_default(), self.passes);
        match state {
            Some(state) => self.ids.insert(
                id,
                Entry {
                    state,
                    changed_at,
                    passes,
                },
            ),
            None => self.ids.remove(&id),
        };
        Ok(())
    }

    fn handle(&self, command: &[u8], context: &mut Context) -> Vec<u8> {
        let reply = tagged::decode(command).map(|command| self.answer(command, context));
        tagged::encode(&reply.unwrap_or(TransactionReply::NotUnderstood))
    }

    fn next_timeout(&self) -> Option<Duration> {
        let delivery = self.undelivered.first().map(|_| Duration::ZERO);
        let review = self.open.first_key_value().map(|_| self.next_review);
        delivery
            .into_iter()
            .chain(review)
            .chain([self.next_expiry])
            .min()
    }

    /// Deliveries go alone, so that a log which refuses appends does not hold them up.
    fn handle_timeout(&mut self, context: &mut Context) {
        if !self.undelivered.is_empty() {
            self.deliver_markers(context);
        } else if context.now() >= self.next_expiry {
            self.expire(context);
        } else {
            self.review(context);
        }
    }
}
