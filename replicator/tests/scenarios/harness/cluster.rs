//! Runs the hosts, the network and the store on one clock.

use std::collections::BTreeMap;
use std::time::Duration;

use strandline_replicator::NodeId;
use strandline_replicator::sim::{Output, SimNode};

use super::host::{Host, Process};
use super::network::Network;
use super::store::Store;
use super::{AGES, MILLISECOND};

pub struct Cluster {
    pub(super) now: Duration,
    pub(super) hosts: BTreeMap<NodeId, Host>,
    pub(super) network: Network,
    pub(super) store: Store,
}

impl Cluster {
    pub(super) fn new(hosts: BTreeMap<NodeId, Host>) -> Self {
        Self {
            now: Duration::ZERO,
            hosts,
            network: Network::default(),
            store: Store::default(),
        }
    }

    /// Long enough for all that waits on no timer, and too short for a heartbeat or a stagger.
    pub fn settle(&mut self) {
        self.run_for(100 * MILLISECOND);
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        loop {
            let next = self.run_instant();
            if self.now == end {
                return;
            }
            self.now = next.min(end);
        }
    }

    /// Lets time pass with the scrub running, which it otherwise does not.
    pub fn scrub_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            for node in self.running() {
                self.engine(node).step_scrub(self.now);
            }
            self.settle();
        }
    }

    #[track_caller]
    pub fn run_until(&mut self, condition: impl Fn(&Self) -> bool) {
        let start = self.now;
        while !condition(self) {
            assert!(self.now < start + AGES, "stuck at: {}", self.record());
            self.run_for(10 * MILLISECOND);
        }
    }

    /// Does all that can be done now, and says when there is next something to do.
    fn run_instant(&mut self) -> Duration {
        self.store.expire(self.now);
        for _ in 0..10_000 {
            let (mut is_busy, mut next) = (false, Duration::MAX);
            for node in self.running() {
                if !self.process(node).is_paused {
                    is_busy |= self.take_turn(node);
                    let now = self.now;
                    next = next.min(self.process(node).node.advance(now));
                    is_busy |= self.work(node);
                }
            }
            if !is_busy {
                return next.min(self.network.next_arrival(self.now));
            }
        }
        panic!("the cluster spins at: {}", self.record());
    }

    fn take_turn(&mut self, node: NodeId) -> bool {
        let now = self.now;
        self.process(node).node.advance(now);
        self.keep_in_touch_with_store(node) | self.work(node) | self.deliver_to(node)
    }

    /// Steps a node and its engine until both are idle. Returns whether they did anything.
    pub(super) fn work(&mut self, node: NodeId) -> bool {
        let (now, mut worked) = (self.now, false);
        loop {
            let bounds = |cluster: &Self| cluster.hosts[&node].log().map(|log| log.bounds());
            let before = bounds(self);
            let process = self.process(node);
            let stepped = process.node.step()
                || !process.is_disk_stalled
                    && (process.engine.step_commit()
                        || process.engine.step_upkeep(now)
                        || process.engine.step_compaction());
            let outputs = process.node.take_outputs();
            if let Some((before, after)) = before.zip(bounds(self)) {
                self.network.note_cut(node, before, after);
            }
            if !stepped && outputs.is_empty() {
                return worked;
            }
            worked = true;
            for output in outputs {
                match output {
                    Output::Dial(connection, to) => self.dial(node, connection, to),
                    Output::Send(connection, frame) => self.send(node, connection, Some(frame)),
                    Output::HangUp(connection) => self.send(node, connection, None),
                    Output::Store(request) => self.ask_store(node, request),
                }
            }
        }
    }

    pub fn running(&self) -> Vec<NodeId> {
        let running = self.hosts.iter().filter(|(_, host)| host.process.is_some());
        running.map(|(&node, _)| node).collect()
    }

    pub(super) fn host(&mut self, node: NodeId) -> &mut Host {
        self.hosts.get_mut(&node).unwrap()
    }

    pub(super) fn process(&mut self, node: NodeId) -> &mut Process {
        self.host(node).process.as_mut().expect("it is down")
    }

    pub(super) fn node(&self, node: NodeId) -> &SimNode {
        &self.hosts[&node].process.as_ref().expect("it is down").node
    }
}
