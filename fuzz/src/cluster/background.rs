//! Each node's dealings with the store, as the pool's threads conduct them, and what goes wrong
//! on the way.

use std::mem;
use std::time::Duration;

use bytes::Bytes;
use strandline_replicator::sim::{Key, field_of_next_release};
use strandline_replicator::store::{Change, StoreError, Swap, SwapOutcome, Version};

use super::Checked;
use super::event::{Call, Cue, Event, Reply, Run};
use super::host::Process;
use super::setup::node_id;
use super::store::LeaseId;
use super::world::World;
use crate::campaign::below;

const TIMEOUT: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
pub const LATENESS_MAX: Duration = Duration::from_millis(600);
const WATCH_LAG_MAX: Duration = Duration::from_millis(300);
const RENEWALS_PER_LEASE: u32 = 4;

/// What one process remembers of the store.
#[derive(Default)]
pub struct BackgroundTasks {
    pub lease: Option<LeaseId>,
    /// Until when its lease cannot have lapsed.
    pub lease_until: Duration,
    renewal_sent_at: Duration,
    rounds_unseen: u32,
    was_registered: bool,
    /// The version and the time at which its registration last went, whether or not it knows.
    pub lapse: Option<(Version, Duration)>,
    is_registered: bool,
    /// How far it has followed the store.
    pub followed: Version,
    /// Its registration has been the only one at some time.
    pub has_run_alone: bool,
    pub has_listed: bool,
    /// How far its watch has come, while it has one.
    watched: Option<Version>,
    is_watch_due: bool,
}

fn is_registration(change: &Change) -> bool {
    matches!(Key::parse(&change.key), Some(Key::Node(_)))
}

impl World<'_> {
    pub(super) fn call(&mut self, run: Run, call: Call) {
        self.stage
            .within(self.setup.store_latency, Event::Call(run, call));
    }

    fn reply(&mut self, run: Run, within: Duration, reply: Reply) {
        self.stage
            .within(within, Event::Process(run, Cue::Reply(reply)));
    }

    pub(super) fn reaches_store(&self, node: usize) -> bool {
        self.stage.now >= self.store.down_until.max(self.hosts[node].cut_off_until)
    }

    /// A call has come to the store, or as far as it gets.
    pub(super) fn serve(&mut self, run: Run, call: Call) -> Checked {
        if self.is_withdrawn(run, &call) {
            self.stage.case("swap_withdrawn");
            return self.follow_up(run.node);
        }
        let (now, before) = (self.stage.now, self.store.version());
        let is_reached = self.reaches_store(run.node);
        let host = &mut self.hosts[run.node];
        let reply = match call {
            Call::Swap(swap) => self.serve_swap(run, swap, is_reached),
            Call::LateSwap(swap, reads) => {
                if let SwapOutcome::Applied(_) = self.store.swap(&swap) {
                    self.stage.fault("swap_landed_late");
                    let was_read = u64::from(host.store_reads > reads);
                    self.stage.trace.fault("swap_landed_after_read", was_read);
                }
                None
            }
            Call::Register(key, value) if self.stage.chance(self.store.trouble) => {
                self.stage.fault("registration_landed_late");
                let late = Call::LateRegister(key, value);
                self.stage.within(LATENESS_MAX, Event::Call(run, late));
                Some(Reply::NotRenewed)
            }
            Call::LateRegister(key, value) => {
                self.register(key, value);
                None
            }
            Call::Register(..) | Call::Renew(_) if !is_reached => Some(Reply::NotRenewed),
            Call::List if !is_reached => Some(Reply::Listed(None)),
            _ if !is_reached => None,
            Call::Register(key, value) => Some(Reply::Leased(self.register(key, value))),
            Call::Renew(lease) => Some(match self.store.renew(lease, now + self.setup.lease) {
                true => Reply::Leased(lease),
                false => Reply::Lapsed,
            }),
            Call::Revoke(lease) => {
                self.store.revoke(lease);
                None
            }
            Call::List => {
                host.store_reads += 1;
                Some(Reply::Listed(Some(self.store.list())))
            }
            Call::Get(key) => {
                host.store_reads += 1;
                self.store.get(&key).map(Reply::Found)
            }
        };
        if let Some(reply) = reply {
            let within = if is_reached {
                self.setup.store_latency
            } else {
                TIMEOUT
            };
            self.reply(run, within, reply);
        }
        self.publish(before)
    }

    /// With a front-end, a swap spends its delay in the node's queue, and not on the way.
    fn is_withdrawn(&mut self, run: Run, call: &Call) -> bool {
        let (Call::Swap(swap), Some(_)) = (call, &self.application) else {
            return false;
        };
        let process = self.hosts[run.node].enter(self.stage.now);
        process.is_some_and(|it| it.run == run && it.node.withdraw_if_outdated(swap))
    }

    /// A node that has just joined registers before anything else happens to the store.
    pub(super) fn register_first(&mut self, run: Run) {
        let Some(process) = &mut self.hosts[run.node].process else {
            return;
        };
        process.background.renewal_sent_at = self.stage.now;
        let (key, value, _) = process.node.registration();
        let lease = self.register(key, value);
        // A real start writes the cluster key back after that, which voids any raise of the
        // feature level that was decided without this node.
        if let Some(entry) = self.store.get(&Key::Cluster.to_string()) {
            (self.store).swap(&Swap::put(entry.key, Some(entry.version), entry.value));
        }
        self.take_reply(run, Reply::Leased(lease));
    }

    fn register(&mut self, key: String, value: Bytes) -> LeaseId {
        let expires_at = self.stage.now + self.setup.lease;
        let lease = self.store.register(key, value, expires_at);
        self.stage.at(expires_at, Event::Expiry(lease));
        lease
    }

    fn serve_swap(&mut self, run: Run, swap: Swap, is_reached: bool) -> Option<Reply> {
        let host = &self.hosts[run.node];
        let (key, reads) = (swap.key.clone(), host.store_reads);
        let keeps_field = swap
            .value
            .as_deref()
            .and_then(field_of_next_release)
            .is_some();
        (self.stage.trace).case(
            "unknown_field_kept",
            (keeps_field && !host.is_upgraded).into(),
        );
        let is_late = self.stage.now < host.swaps_late_until;
        if is_reached && !is_late && !self.stage.chance(self.store.trouble) {
            return Some(Reply::Swapped(key, Ok(self.store.swap(&swap))));
        }
        self.stage.fault("swap_timed_out");
        match self.stage.rng.u8(..4) {
            0 => {}
            1 if is_reached => {
                self.stage.fault("swap_reply_lost");
                self.store.swap(&swap);
            }
            _ => (self.stage).within(LATENESS_MAX, Event::Call(run, Call::LateSwap(swap, reads))),
        }
        let error = StoreError::Unavailable("it did not answer in time".to_owned());
        self.reply(run, TIMEOUT, Reply::Swapped(key, Err(error)));
        None
    }

    pub(super) fn expire(&mut self, lease: LeaseId) -> Checked {
        let before = self.store.version();
        match self.store.expires_at(lease) {
            Some(at) if at.max(self.store.down_until) > self.stage.now => {
                (self.stage).at(at.max(self.store.down_until), Event::Expiry(lease));
            }
            Some(_) => {
                self.stage.fault("lease_lapsed");
                self.store.revoke(lease);
            }
            None => {}
        }
        self.publish(before)
    }

    /// Shows the oracle, and in time the watches, what has changed since `before`.
    pub(super) fn publish(&mut self, before: Version) -> Checked {
        if self.store.version() > before {
            if !self.is_store_restored {
                for change in self.store.changes_after(before) {
                    self.oracle.see_change(change, &mut self.stage)?;
                    if let Some(Key::Partition(name)) = Key::parse(&change.key)
                        && !self.names.contains(&name)
                    {
                        self.names.push(name);
                    }
                }
            }
            let mut registered = Vec::from_iter(0..self.hosts.len());
            registered.retain(|&node| {
                self.store
                    .get(&Key::Node(node_id(node)).to_string())
                    .is_some()
            });
            let is_liveness_news = self.store.changes_after(before).iter().any(is_registration);
            for node in 0..self.hosts.len() {
                if let Some(Process {
                    background, run, ..
                }) = &mut self.hosts[node].process
                {
                    // That watch can fail by itself.
                    if is_liveness_news && !self.stage.chance(0.25) {
                        let event = Event::Process(*run, Cue::Liveness);
                        self.stage.within(self.setup.store_latency, event);
                    }
                    let is_registered = registered.contains(&node);
                    if mem::replace(&mut background.is_registered, is_registered) && !is_registered
                    {
                        background.lapse = Some((self.store.version(), self.stage.now));
                    }
                    background.has_run_alone |= registered.iter().all(|&other| other == node);
                }
                self.rouse_watch(node);
            }
        }
        Ok(())
    }

    fn rouse_watch(&mut self, node: usize) {
        let host = &mut self.hosts[node];
        let Some(process) = &mut host.process else {
            return;
        };
        let background = &mut process.background;
        let is_behind = background
            .watched
            .is_some_and(|at| at < self.store.version());
        if is_behind && !mem::replace(&mut background.is_watch_due, true) {
            let mut lag = self.stage.up_to(self.setup.store_latency);
            if self.stage.chance(self.store.trouble) {
                self.stage.fault("watch_lagged");
                lag += self.stage.up_to(WATCH_LAG_MAX);
            }
            let due = host.watch_stalled_until.max(self.stage.now) + lag;
            self.stage.at(due, Event::Process(process.run, Cue::Watch));
        }
    }

    pub(super) fn watch(&mut self, run: Run) {
        let is_reached = self.reaches_store(run.node);
        let Some(process) = &mut self.hosts[run.node].process else {
            return;
        };
        process.background.is_watch_due = false;
        let Some(watched) = process.background.watched.take() else {
            return;
        };
        let is_compacted = is_reached && self.stage.chance(self.store.trouble / 2.0);
        if is_compacted {
            self.stage.fault("watch_compacted");
            return (self.stage).after(RETRY_PAUSE, Event::Process(run, Cue::List));
        }
        if !is_reached {
            // It resumes from where it was.
            (process.background.watched, process.background.is_watch_due) = (Some(watched), true);
            return (self.stage).after(TIMEOUT, Event::Process(run, Cue::Watch));
        }
        let changes = self.store.changes_after(watched);
        let last = below(&mut self.stage.rng, changes.len());
        process.node.handle_changes(&changes[..=last]);
        process.background.watched = Some(changes[last].version);
        process.background.followed = changes[last].version;
        self.rouse_watch(run.node);
    }

    pub(super) fn watch_liveness(&mut self, run: Run) {
        let is_reached = self.reaches_store(run.node);
        if let Some(process) = &mut self.hosts[run.node].process
            && let Some(watched) = process.background.watched.filter(|_| is_reached)
        {
            let changes = self.store.changes_after(watched);
            if let Some(last) = changes.iter().rposition(is_registration) {
                process.node.handle_registrations(&changes[..=last]);
            }
        }
    }

    pub(super) fn renew(&mut self, run: Run) {
        let Some(process) = &mut self.hosts[run.node].process else {
            return;
        };
        let background = &mut process.background;
        // A late write by an earlier run can take the key with it while this lease lives on.
        let nodes = process.node.replicator().nodes();
        let is_seen = nodes.iter().any(|node| node.id == node_id(run.node));
        background.rounds_unseen = match is_seen {
            true if process.node.is_superseded() => RENEWALS_PER_LEASE + 1,
            true => 0,
            false => background.rounds_unseen + 1,
        };
        background.renewal_sent_at = self.stage.now;
        let call = match background.lease {
            Some(lease) if background.rounds_unseen <= RENEWALS_PER_LEASE => Call::Renew(lease),
            _ => {
                (background.lease, background.rounds_unseen) = (None, 0);
                process.node.handle_lapse();
                let (key, value, _) = process.node.registration();
                Call::Register(key, value)
            }
        };
        self.call(run, call);
    }

    pub(super) fn take_reply(&mut self, run: Run, reply: Reply) {
        let Some(process) = &mut self.hosts[run.node].process else {
            return;
        };
        let (node, background) = (&mut process.node, &mut process.background);
        let mut cue = |delay, cue| self.stage.after(delay, Event::Process(run, cue));
        match reply {
            Reply::Leased(lease) => {
                background.lease = Some(lease);
                background.lease_until = background.renewal_sent_at + self.setup.lease;
                node.handle_lease(background.renewal_sent_at);
                cue(self.setup.lease / RENEWALS_PER_LEASE, Cue::Renew);
                if !mem::replace(&mut background.was_registered, true) {
                    cue(Duration::ZERO, Cue::List);
                }
            }
            Reply::Lapsed => {
                background.lease = None;
                cue(Duration::ZERO, Cue::Renew);
            }
            Reply::NotRenewed => cue(RETRY_PAUSE, Cue::Renew),
            Reply::Listed(None) => cue(RETRY_PAUSE, Cue::List),
            Reply::Listed(Some(listing)) => {
                (background.watched, background.has_listed) = (Some(listing.version), true);
                background.followed = background.followed.max(listing.version);
                node.handle_listing(listing);
                self.rouse_watch(run.node);
            }
            Reply::Found(entry) => node.handle_entry(&entry),
            Reply::Swapped(key, result) => node.handle_swapped(&key, result),
        }
    }
}
