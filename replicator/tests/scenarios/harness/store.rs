//! A store whose registrations lapse on the test's clock, and whose swaps a test can hold up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use strandline_replicator::NodeId;
use strandline_replicator::sim::protocol::{Edit, Leadership, PartitionState, transition};
use strandline_replicator::sim::{Key, PREFIX, StoreRequest, decode_state, encode_state};
use strandline_replicator::store::{MemoryStore, MetadataStore, StoreError, Swap, SwapOutcome};

use super::cluster::Cluster;
use super::name;
use super::notation::show_record;

#[derive(Default)]
pub struct Store {
    table: MemoryStore,
    /// Every value that the record has had.
    history: Vec<PartitionState>,
    /// Each registration, and when it lapses.
    leases: BTreeMap<NodeId, (Bytes, Duration)>,
    /// The nodes whose swaps wait for the test, and the swap that each has waiting.
    held: BTreeMap<NodeId, Option<Swap>>,
    deaf: BTreeSet<NodeId>,
    unreachable: BTreeSet<NodeId>,
}

impl Store {
    fn swap(&mut self, swap: &Swap) -> SwapOutcome {
        let mut outcomes = self.table.compare_and_swap(std::slice::from_ref(swap));
        let outcome = outcomes.remove(0).unwrap();
        if matches!(outcome, SwapOutcome::Applied(_))
            && Key::parse(&swap.key) == Some(Key::Partition(name()))
            && swap.value.is_some()
        {
            self.history.push(proposed_in(swap));
        }
        outcome
    }

    fn set(&mut self, key: &Key, value: Option<Bytes>) {
        let key = key.to_string();
        let version = self.table.get(&key).unwrap().map(|entry| entry.version);
        match (value, version) {
            (Some(value), _) => self.swap(&Swap::put(key, version, value)),
            (None, Some(version)) => self.swap(&Swap::delete(key, version)),
            (None, None) => return,
        };
    }

    pub fn write_record(&mut self, record: &PartitionState) {
        self.set(&Key::Partition(name()), Some(encode_state(record)));
    }

    fn latest(&self) -> &PartitionState {
        self.history.last().unwrap()
    }

    pub fn revoke(&mut self, node: NodeId) {
        self.leases.remove(&node);
        self.set(&Key::Node(node), None);
    }

    pub fn expire(&mut self, now: Duration) {
        for (node, (_, lapses)) in self.leases.clone() {
            if lapses <= now {
                self.revoke(node);
            }
        }
    }

    /// A swap that was still held never lands, and the node's next run is not held.
    pub fn forget_swap(&mut self, node: NodeId) {
        self.held.remove(&node);
    }
}

fn proposed_in(swap: &Swap) -> PartitionState {
    decode_state(swap.value.as_ref().unwrap()).unwrap()
}

impl Cluster {
    pub(super) fn register(&mut self, node: NodeId) {
        let (now, (_, value, lease)) = (self.now, self.node(node).registration());
        let former = self.store.leases.insert(node, (value.clone(), now + lease));
        if former.is_none_or(|(former, _)| former != value) {
            self.store.set(&Key::Node(node), Some(value));
        }
        self.process(node).node.handle_lease(now);
    }

    /// Renews the node's registration, and returns whether there was news for it.
    pub(super) fn keep_in_touch_with_store(&mut self, node: NodeId) -> bool {
        if self.store.unreachable.contains(&node) {
            return false;
        }
        self.register(node);
        let listing = self.store.table.list(PREFIX).unwrap();
        let is_deaf = self.store.deaf.contains(&node);
        let process = self.process(node);
        let is_news = !is_deaf && process.heard != Some(listing.version);
        if is_news {
            process.heard = Some(listing.version);
            process.node.handle_listing(listing);
        }
        is_news
    }

    pub(super) fn ask_store(&mut self, node: NodeId, request: StoreRequest) {
        match (request, self.store.held.get_mut(&node)) {
            (StoreRequest::Swap(swap, _), Some(held)) => {
                assert!(held.replace(swap).is_none(), "two swaps at once");
            }
            (StoreRequest::Swap(swap, _), None) => drop(self.carry_out(node, &swap)),
            (StoreRequest::Get(_), _) if self.store.deaf.contains(&node) => {}
            (StoreRequest::Get(key), _) => {
                let entry = self.store.table.get(&key).unwrap().unwrap();
                self.process(node).node.handle_entry(&entry);
            }
        }
    }

    fn carry_out(&mut self, node: NodeId, swap: &Swap) -> bool {
        let outcome = self.store.swap(swap);
        let is_applied = matches!(outcome, SwapOutcome::Applied(_));
        let node = &mut self.process(node).node;
        node.handle_swapped(&swap.key, Ok(outcome));
        is_applied
    }
}

/// What a test can do to the store, and learn from it.
impl Cluster {
    pub fn record(&self) -> String {
        show_record(self.store.latest())
    }

    /// Every value that the record has had, one for each version.
    pub fn history(&self) -> Vec<String> {
        self.store.history.iter().map(show_record).collect()
    }

    /// The record as the election for `epoch` left it.
    #[track_caller]
    pub fn election(&self, epoch: u32) -> String {
        let mut history = self.store.history.iter();
        let record = history.find(|record| record.epoch.unwrap().get() == epoch);
        show_record(record.expect("there was no such election"))
    }

    /// Whether the record would let `node` elect itself.
    pub fn may_win(&self, node: NodeId) -> bool {
        let incarnation = Default::default();
        let elect = Edit::Elect {
            candidate: Leadership { node, incarnation },
            has_caught_up: true,
        };
        transition(Some(self.store.latest()), &elect).is_ok()
    }

    /// Has `node` win the next election, by asking for it before anyone else can stand.
    pub fn elect(&mut self, node: NodeId) {
        let nominated = transition(Some(self.store.latest()), &Edit::Nominate(node));
        self.store.write_record(&nominated.unwrap().unwrap());
        self.settle();
    }

    /// The node's watch lags and its reads are lost, so only its swaps tell it anything.
    pub fn deafen(&mut self, node: NodeId) {
        self.store.deaf.insert(node);
    }

    /// No node reaches the store, in which nothing changes.
    pub fn stop_store(&mut self) {
        self.store.leases.clear();
        for node in self.running() {
            self.cut_off_from_store(node);
        }
    }

    /// It hears nothing from the store, and cannot renew its lease.
    pub fn cut_off_from_store(&mut self, node: NodeId) {
        self.store.unreachable.insert(node);
        self.deafen(node);
    }

    /// The node finds that its registration has lapsed, so the next one is new.
    pub fn notice_lapse(&mut self, node: NodeId) {
        self.process(node).node.handle_lapse();
    }

    pub fn undeafen(&mut self, node: NodeId) {
        self.store.deaf.remove(&node);
        self.store.unreachable.remove(&node);
    }

    pub fn hold_swaps(&mut self, node: NodeId) {
        self.store.held.insert(node, None);
    }

    /// The record in the swap of `node` that is held.
    pub fn proposal(&self, node: NodeId) -> Option<String> {
        let swap = self.store.held[&node].as_ref()?;
        Some(show_record(&proposed_in(swap)))
    }

    #[track_caller]
    fn take_swap(&mut self, node: NodeId) -> Swap {
        let held = self.store.held.get_mut(&node).unwrap();
        held.take().expect("nothing is proposed")
    }

    /// Lets the held swap reach the store and be answered. Returns whether it was applied.
    #[track_caller]
    pub fn land(&mut self, node: NodeId) -> bool {
        let swap = self.take_swap(node);
        let is_applied = self.carry_out(node, &swap);
        self.settle();
        is_applied
    }

    /// Tells `node` that its held swap timed out. The swap is returned, as it may land yet.
    #[track_caller]
    pub fn time_out(&mut self, node: NodeId) -> Swap {
        let swap = self.take_swap(node);
        let error = StoreError::Unavailable("timed out".to_owned());
        let node = &mut self.process(node).node;
        node.handle_swapped(&swap.key, Err(error));
        self.settle();
        swap
    }

    /// Lets a swap that has timed out reach the store. Returns whether it was applied.
    pub fn land_late(&mut self, swap: &Swap) -> bool {
        let outcome = self.store.swap(swap);
        self.settle();
        matches!(outcome, SwapOutcome::Applied(_))
    }

    /// Lands the held swap, if there is one, and holds no more.
    pub fn release_swaps(&mut self, node: NodeId) {
        if let Some(swap) = self.store.held.remove(&node).flatten() {
            self.carry_out(node, &swap);
        }
        self.settle();
    }
}
