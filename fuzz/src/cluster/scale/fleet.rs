//! Many nodes with default settings, run in rounds, on a network and a store that never fail.
//!
//! A round costs what happens in it and one look at each node. It never visits idle partitions.

use std::mem;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use strandline_engine::Engine;
use strandline_engine::sim::SimDisk;
use strandline_replicator::Replicator;
use strandline_replicator::sim::{Key, Output, SimNode, StoreRequest};
use strandline_replicator::store::{Change, Version};

use super::census::Census;
use super::report::Counts;
use crate::campaign::Trace;
use crate::cluster::event::Event;
use crate::cluster::network::Network;
use crate::cluster::setup::{node_id, node_index};
use crate::cluster::stage::Stage;
use crate::cluster::store::{LeaseId, Store};

/// A frame, a call to the store, and all that a node has for its disk each take one round.
const ROUND: Duration = Duration::from_millis(2);
/// The simulated disks are in memory, which the default would fill.
const JOURNAL_BYTES: u64 = 512 << 10;
const RENEWALS_PER_LEASE: u32 = 4;

struct Process {
    node: SimNode,
    engine: Engine,
    lease: LeaseId,
    time_to_live: Duration,
    renewed_at: Duration,
    /// Its watches begin after this version.
    listed: Version,
    /// What it has asked of the store in the last round.
    requests: Vec<StoreRequest>,
}

pub struct Fleet<'a> {
    stage: Stage<'a>,
    network: Network,
    store: Store,
    disks: Vec<SimDisk>,
    processes: Vec<Option<Process>>,
    /// The leases of the processes that were killed, until they lapse.
    orphans: Vec<LeaseId>,
    /// The watches and the census have heard of everything up to here.
    published: Version,
    census: Census,
    /// While it is set, only a partition's replicas hear of the steps by which it becomes whole.
    /// The others hear of the result. That spares the simulator most of the work of a start.
    is_abridged: bool,
    counts: Counts,
}

impl<'a> Fleet<'a> {
    /// No node runs yet.
    pub fn new(nodes: usize, partitions: usize, seed: u64, trace: &'a mut Trace) -> Self {
        let mut stage = Stage::new(seed, trace);
        Self {
            disks: (0..nodes)
                .map(|_| SimDisk::new(stage.rng.u64(..)))
                .collect(),
            stage,
            network: Network::new(ROUND),
            store: Store::default(),
            processes: (0..nodes).map(|_| None).collect(),
            orphans: Vec::new(),
            published: Version::default(),
            census: Census::new(nodes, partitions),
            is_abridged: true,
            counts: Counts::default(),
        }
    }

    pub fn now(&self) -> Duration {
        self.stage.now
    }

    pub fn census(&self) -> &Census {
        &self.census
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn node(&self, node: usize) -> Result<&SimNode> {
        let process = self.processes[node].as_ref();
        Ok(&process
            .with_context(|| format!("node {node} is down"))?
            .node)
    }

    /// From now on, every watch brings every change.
    pub fn end_abridgement(&mut self) {
        self.is_abridged = false;
    }

    /// What has been counted since the last call.
    pub fn take_counts(&mut self) -> Counts {
        mem::take(&mut self.counts)
    }

    pub fn start(&mut self, id: usize) -> Result<()> {
        let (stage, store) = (&mut self.stage, &mut self.store);
        let builder = Engine::builder("/data").journal_bytes(JOURNAL_BYTES);
        let (engine, _) =
            (builder.clock(stage.clock(id))).open_simulated(&self.disks[id], stage.rng.u64(..))?;
        let builder = Replicator::builder(node_id(id), &engine);
        let (seed, now, admitted_on) = (stage.rng.u64(..), stage.now, store.list());
        let mut node = SimNode::join(builder, seed, now, &admitted_on, |it| store.swap(&it))?;
        let (key, value, time_to_live) = node.registration();
        let lease = store.register(key, value, now + time_to_live);
        node.handle_lease(now);

        let listing = store.list();
        let listed = listing.version;
        self.counts.note_reads(&admitted_on.entries);
        self.counts.note_reads(&listing.entries);
        node.handle_listing(listing);
        self.processes[id] = Some(Process {
            node,
            engine,
            lease,
            time_to_live,
            renewed_at: now,
            listed,
            requests: Vec::new(),
        });
        Ok(())
    }

    /// As SIGKILL does: its connections close at once, and its lease lapses in time.
    pub fn kill(&mut self, node: usize) {
        self.disks[node].crash_process();
        (self.orphans).extend(self.processes[node].take().map(|process| process.lease));
        self.network.abandon(node, true, &mut self.stage);
    }

    pub fn run_round(&mut self) -> Result<()> {
        let end = self.stage.now + ROUND;
        for process in self.processes.iter_mut().flatten() {
            process.node.advance(end);
        }
        while let Some(Event::Packet(lane)) = self.stage.next(end) {
            let process = self.processes[self.network.destination(lane)].as_mut();
            (self.network).arrive(lane, process.map(|it| &mut it.node), &mut self.stage);
        }
        self.serve_store();
        self.publish()?;
        (0..self.processes.len()).try_for_each(|node| self.run_node(node))
    }

    fn serve_store(&mut self) {
        let (store, now) = (&mut self.store, self.stage.now);
        self.orphans.retain(|&lease| {
            let stands = store.expires_at(lease) > Some(now);
            if !stands {
                store.revoke(lease);
            }
            stands
        });
        for process in self.processes.iter_mut().flatten() {
            if now >= process.renewed_at + process.time_to_live / RENEWALS_PER_LEASE
                && store.renew(process.lease, now + process.time_to_live)
            {
                process.renewed_at = now;
                process.node.handle_lease(now);
            }
            for request in process.requests.drain(..) {
                match request {
                    StoreRequest::Swap(swap, _) => {
                        let outcome = store.swap(&swap);
                        self.counts.note_swap(&outcome);
                        process.node.handle_swapped(&swap.key, Ok(outcome));
                    }
                    StoreRequest::Get(key) => {
                        let found = store.get(&key);
                        self.counts.note_reads(found.as_slice());
                        found.inspect(|entry| process.node.handle_entry(entry));
                    }
                }
            }
        }
    }

    /// Gives the new changes to each node's two watches.
    fn publish(&mut self) -> Result<()> {
        let after = mem::replace(&mut self.published, self.store.version());
        let changes = self.store.changes_after(after);
        // For each change, the only nodes that hear of it, unless all do.
        let mut audiences = Vec::new();
        for change in changes {
            let partition = self.census.note(change)?;
            self.counts.note_write(change, partition.is_some());
            let unfinished = partition.filter(|&it| self.is_abridged && !self.census.is_whole(it));
            audiences.push(unfinished.map(|partition| self.census.replicas(partition)));
        }
        let is_registration = |it: &&Change| matches!(Key::parse(&it.key), Some(Key::Node(_)));
        let registrations = Vec::from_iter(changes.iter().filter(is_registration).cloned());

        for (id, process) in self.processes.iter_mut().enumerate() {
            let Some(Process { node, listed, .. }) = process else {
                continue;
            };
            let abridged: Vec<_>;
            let mut changes = changes;
            if self.is_abridged {
                let heard = (changes.iter().zip(&audiences))
                    .filter(|(_, only)| only.is_none_or(|only| only.contains(&id)));
                abridged = heard.map(|(change, _)| change.clone()).collect();
                changes = &abridged;
            }
            let [registrations, changes] = [&registrations[..], changes]
                .map(|all| &all[all.partition_point(|change| change.version <= *listed)..]);
            if !changes.is_empty() {
                node.handle_registrations(registrations);
                node.handle_changes(changes);
                self.counts.note_events(id, registrations);
                self.counts.note_events(id, changes);
            }
        }
        Ok(())
    }

    fn run_node(&mut self, id: usize) -> Result<()> {
        let (network, stage) = (&mut self.network, &mut self.stage);
        let Some(process) = &mut self.processes[id] else {
            return Ok(());
        };
        let (node, engine) = (&mut process.node, &process.engine);
        while engine.step_commit() || engine.step_upkeep(stage.now) {}
        while node.step() {}
        if let Some(error) = node.failure() {
            bail!("node {id} has stopped: {error}");
        }
        for output in node.take_outputs() {
            match output {
                Output::Dial(connection, to) => network.dial(id, connection, node_index(to), stage),
                Output::Send(connection, frame) => network.send(id, connection, frame, stage),
                Output::HangUp(connection) => network.hang_up(id, connection, stage),
                Output::Store(request) => process.requests.push(request),
            }
        }
        Ok(())
    }
}
