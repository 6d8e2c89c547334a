//! One node's part in one partition.

mod disk;
mod messages;
mod role;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use strandline_engine::{Epoch, LogId, Offset};

use self::disk::Disk;
use self::role::{Promotion, Role};
use super::action::{Action, DiskOp, RepairOutcome};
use super::cached_state::{CachedState, EditOutcome, SwapResult};
use super::election::Candidate;
use super::expiry::Expiry;
use super::fitness::Fitness;
use super::handshake::Offer;
use super::ids::NodeId;
use super::leader::Leader;
use super::mending::{Lender, Mender};
use super::message::Channel;
use super::partition_state::PartitionState;
use super::repair::{Halt, Repair, Standing, clear_stranded};
use super::settings::Settings;
use super::step_context::StepContext;
use super::transition::{Edit, Refusal};
use super::views::ClusterView;
use crate::store::Version;

/// The protocol for one partition on one node, whether or not that node keeps a copy.
///
/// After each `handle_*` call, carry out the turn's actions and call [`step`](Self::step) before
/// any other. Step too whenever the log or the cluster has changed, and at the deadline. After a push,
/// an acknowledgement, an append or a sync, [`stream`](Self::stream) may do in its place.
pub struct Replica {
    cached: CachedState,
    repair: Repair,
    mender: Mender,
    lender: Lender,
    standing: Standing,
    role: Role,
    disk: Disk,
    /// Each follower's latest offer, kept until the record is new enough to judge it by.
    offers: BTreeMap<NodeId, (Channel, Offer)>,
    memory: Memory,
    sessions: u64,
    candidate: Candidate,
    fitness: Fitness,
    /// Since when it has had no sign that its view of the partition is current.
    adrift_since: Option<Duration>,
    /// Whether the latest step found it [fenced](Self::is_fenced).
    was_fenced: bool,
    /// Whether the latest step found nothing to do but stream.
    is_steady: bool,
    expiry: Expiry,
}

/// What this run has learnt of one log. A later partition of the same name starts afresh.
#[derive(Default)]
struct Memory {
    log_id: Option<LogId>,
    /// An epoch is led once: its leader's memory of pending swaps and positions goes with it.
    led: Option<Epoch>,
    /// The latest epoch that a peer has named before the store did.
    heard_epoch: Option<Epoch>,
    /// The latest epoch in which the log was shown to hold all that was committed.
    caught_up_in: Option<Epoch>,
    /// Whether the log has been shown to start no lower than the partition does. Until then it may be
    /// an old copy, with records that have since been deleted.
    knows_start: bool,
}

impl Replica {
    /// A replica with no role, which has yet to see the record. Tokens are drawn from `seed`.
    pub fn new(seed: u64) -> Self {
        Self {
            cached: CachedState::default(),
            repair: Repair::new(seed),
            mender: Mender::default(),
            lender: Lender::default(),
            standing: Standing::NotReplica,
            role: Role::None,
            disk: Disk::default(),
            offers: BTreeMap::new(),
            memory: Memory::default(),
            sessions: 0,
            candidate: Candidate::default(),
            fitness: Fitness::default(),
            adrift_since: None,
            was_fenced: false,
            is_steady: false,
            expiry: Expiry::default(),
        }
    }

    /// The latest record seen.
    pub fn record(&self) -> Option<&Arc<PartitionState>> {
        self.cached.record.as_ref()
    }

    /// That record, unless it is the tombstone of a deleted partition.
    pub(crate) fn live_state(&self) -> Option<&Arc<PartitionState>> {
        self.record().filter(|record| !record.is_tombstone())
    }

    /// The version of the latest record, or of its removal.
    pub fn version(&self) -> Version {
        self.cached.version
    }

    /// Whether its log is trusted.
    pub fn standing(&self) -> Standing {
        match &self.role {
            Role::Following(follower) => follower.halt().map_or(self.standing, Standing::Halted),
            _ => self.standing,
        }
    }

    /// Its state as leader, if it leads.
    pub fn leader(&self) -> Option<&Leader> {
        self.role.leader()
    }

    /// Whether its log has been shown to start no lower than the partition does.
    #[cfg(feature = "sim")]
    pub fn knows_start(&self) -> bool {
        self.memory.knows_start
    }

    /// Whether it follows a leader whose log its own is known to be a prefix of.
    pub fn is_matched(&self) -> bool {
        matches!(&self.role, Role::Following(follower) if follower.is_matched())
    }

    /// What it does for the partition.
    pub fn role(&self) -> super::Role {
        match self.leader() {
            _ if self.was_fenced => super::Role::None,
            Some(_) => super::Role::Leader,
            None if self.is_matched() => super::Role::Follower,
            None => super::Role::None,
        }
    }

    /// Whether a swap is under way.
    pub fn is_proposing(&self) -> bool {
        self.cached.is_proposing()
    }

    /// Whether the partition may have gone on without this replica. It then serves no read, takes
    /// no write and names no leader.
    pub fn is_fenced(&self, now: Duration, cluster: &dyn ClusterView, settings: &Settings) -> bool {
        let is_adrift = |since| now >= since + settings.adrift_limit(false);
        self.is_outdated()
            || cluster.is_cut_off()
            || (self.leader().is_some() && self.adrift_since.is_some_and(is_adrift))
    }

    /// Whether a peer has named a later epoch than the latest record has.
    fn is_outdated(&self) -> bool {
        (self.record()).is_some_and(|record| self.memory.heard_epoch > record.epoch)
    }

    /// Whether readers are served here. A follower that may be stale sends them back.
    pub fn serves_reads(
        &self,
        me: NodeId,
        now: Duration,
        cluster: &dyn ClusterView,
        settings: &Settings,
    ) -> bool {
        let is_recent = |since| now < since + settings.adrift_limit(cluster.has_lease());
        self.standing() == Standing::Trusted
            && self.record().is_some_and(|record| {
                let is_current =
                    self.memory.knows_start || self.leader().is_some() || record.epoch.is_none();
                is_current && record.isr.contains(&me)
            })
            && self.adrift_since.is_none_or(is_recent)
            && !self.is_fenced(now, cluster, settings)
    }

    /// Whether a reader that finds nothing below `high_watermark` may take it that nothing more
    /// is committed, or on a follower, that nothing more was a moment ago.
    pub fn knows_committed(&self, high_watermark: Offset) -> bool {
        self.record().is_some_and(|record| match &self.role {
            Role::Leading(leader) => leader.knows_committed(record, high_watermark),
            _ => record.epoch.is_none() || self.memory.caught_up_in.is_some(),
        })
    }

    /// Whether a stopping node can leave now without holding up this partition's writes.
    pub fn is_released(&self, me: NodeId, cluster: &dyn ClusterView) -> bool {
        match &self.role {
            _ if self.is_proposing() => return false,
            Role::BecomingLeader(..) => return false,
            Role::Leading(leader) => return leader.is_finished(),
            Role::None | Role::Following(_) => {}
        }
        let Some(record) = self.record().filter(|record| record.isr.contains(&me)) else {
            return true;
        };
        let next = record.successor.map(|successor| successor.node);
        let dismisser = record.leader.map(|leader| leader.node).or(next);
        !dismisser
            .map(|node| cluster.peer(node))
            .is_some_and(|p| p.is_live() && p.link.is_some())
    }

    /// Takes in a record that was in the store at `version`, from whatever source.
    pub fn handle_record(&mut self, version: Version, record: Option<Arc<PartitionState>>) {
        let before = self.cached.version;
        self.cached.observe(version, record);
        self.note_version(before);
    }

    /// The store held a value at `version` that does not decode. That halts it until a later one does.
    pub fn handle_unreadable(&mut self, version: Version) {
        self.cached.observe_unreadable(version);
    }

    /// Whether the latest value in the store does not decode.
    pub fn is_unreadable(&self) -> bool {
        self.cached.is_unreadable
    }

    /// Takes in the reply to the latest [`Action::Swap`].
    pub fn handle_swapped(&mut self, result: SwapResult, context: &mut StepContext) -> EditOutcome {
        let before = self.cached.version;
        let settled = self.cached.settle(result, context);
        self.note_version(before);
        if let Role::Leading(leader) = &mut self.role {
            leader.handle_settled(settled, context);
        }
        settled
    }

    fn note_version(&mut self, before: Version) {
        let log_id = self.record().map(|record| record.log_id);
        if log_id != self.memory.log_id {
            self.memory = Memory {
                log_id,
                ..Memory::default()
            };
        }
        if let Role::Leading(leader) = &mut self.role
            && self.cached.version > before
        {
            leader.handle_new_version();
        }
    }

    /// Takes in the end of the latest [`Action::Disk`].
    pub fn handle_disk_done(&mut self, succeeded: bool, context: &mut StepContext) {
        let op = self.disk.finish(succeeded, context);
        match (op, &mut self.role, context.log) {
            (Some(DiskOp::Probe(_)), ..) => self.fitness.handle_probed(succeeded, context),
            (Some(DiskOp::Reopen), ..) => self.mender.handle_reopened(succeeded),
            _ if !succeeded => {}
            (Some(DiskOp::InheritProducers(_)), Role::Following(follower), _) => {
                follower.has_inherited = true
            }
            (Some(DiskOp::Flush), Role::BecomingLeader(_, promotion), _) => {
                *promotion = Promotion::BeginEpoch
            }
            (Some(DiskOp::BeginEpoch(begun)), &mut Role::BecomingLeader(epoch, _), Some(log))
                if begun == epoch =>
            {
                self.memory.led = Some(epoch);
                self.role = Role::Leading(Leader::new(epoch, log.extent().end, context.now));
            }
            _ => {}
        }
    }

    /// Takes in the end of the latest [`Action::Repair`].
    pub fn handle_repair_done(&mut self, outcome: RepairOutcome, context: &StepContext) {
        self.mender.handle_done(outcome, context);
    }

    /// Takes in the end of an [`Action::ReadForRepair`]. One that failed has no batches.
    pub fn handle_read_for_repair(
        &mut self,
        peer: NodeId,
        batches: Bytes,
        context: &mut StepContext,
    ) {
        self.lender.handle_read(peer, batches, context);
    }

    /// Takes in the end of an [`Action::ReadAhead`].
    pub fn handle_read_ahead(&mut self, follower: NodeId, bytes: usize) {
        if let Role::Leading(leader) = &mut self.role {
            leader.handle_read_ahead(follower, bytes);
        }
    }

    /// Since when an append has been waiting for its space, if one is.
    pub fn handle_reserving(&mut self, since: Option<Duration>) {
        self.disk.reserving_since = since;
    }

    /// The disk had no room for an append of this size, or cannot be written.
    pub fn handle_disk_refused(&mut self, bytes: usize) {
        self.fitness.handle_refused(bytes);
    }

    /// The log's disk has failed. From the next turn on it has no log, or another copy.
    pub fn handle_log_lost(&mut self, context: &mut StepContext) {
        self.leave_role(self.record().and_then(|record| record.epoch), context);
        self.repair.forget_log();
        self.mender = Mender::default();
        (self.standing, self.fitness) = (Standing::Repairing, Fitness::default());
        self.memory.caught_up_in = None;
    }

    /// The log refused the latest [`Action::Append`].
    pub fn handle_append_failed(&mut self, context: &mut StepContext) {
        if let Role::Following(follower) = &mut self.role {
            follower.close(Some(follower.epoch), context);
        }
    }

    /// Proposes an operator's edit. No swap may be under way.
    pub fn propose(&mut self, edit: &Edit, context: &mut StepContext) -> Result<(), Refusal> {
        if self.cached.went_back {
            return Err(Refusal::Outdated);
        }
        if is_superseded(context) {
            return Err(Refusal::Superseded);
        }
        self.cached.propose(edit, context)
    }

    /// Whether [`stream`](Self::stream) may stand in for a step.
    pub fn is_steady(&self) -> bool {
        self.is_steady
    }

    /// Does just the part of a step that pushes, acknowledges and commits, and asks for a whole one
    /// within a tick. Returns false if a whole step is needed now.
    pub fn stream(&mut self, context: &mut StepContext) -> bool {
        self.is_steady &= !self.is_outdated() && !context.cluster.is_cut_off();
        self.is_steady = self.is_steady
            && match (&mut self.role, &self.cached.record, context.log) {
                (Role::Leading(leader), Some(record), Some(log)) => {
                    leader.stream(record, log, context)
                }
                (Role::Following(follower), _, Some(log)) => follower.stream(log, context),
                _ => false,
            };
        context.is_due(context.now + context.settings.tick_interval());
        self.is_steady
    }

    /// Does whatever the record, the log, the cluster and the time now call for.
    pub fn step(&mut self, context: &mut StepContext) {
        self.cached.step(context);
        let record = self.cached.record.clone();
        let verdict = match self.cached.went_back {
            true => Standing::Halted(Halt::RecordBehind).into(),
            false if self.is_unreadable() => Standing::Halted(Halt::RecordUnreadable).into(),
            false if is_superseded(context) => {
                let halted = context.log.map(|_| Standing::Halted(Halt::Superseded));
                halted.unwrap_or_default().into()
            }
            false => {
                let (record, running) = (record.as_deref(), self.disk.running.as_ref());
                (self.repair).judge(record, running, &mut self.mender, context)
            }
        };
        self.standing = verdict.standing;

        let edit = match (record.as_deref(), context.log) {
            (Some(record), Some(log)) if self.standing == Standing::Trusted => {
                let probe = (self.fitness).step(log.extent(), self.disk.busy_since(), context);
                self.take_role(record, context);
                let edit = self.play_role(record, log, context);
                // Settings that a restored store could take back unnoticed are not yet in force.
                let is_outdated =
                    log.config() != record.config && context.cluster.is_proven(self.cached.version);
                let reconfigure = is_outdated.then_some(DiskOp::Reconfigure(record.config));
                self.disk.try_start(reconfigure.or(probe), context);
                edit
            }
            (record, _) => {
                self.leave_role(record.and_then(|record| record.epoch), context);
                self.candidate.withdraw();
                self.memory.caught_up_in = None;
                self.disk.try_start(verdict.disk, context);
                let by = context.me.leadership();
                let is_named = record.is_some_and(|record| record.leader == Some(by));
                verdict.edit.or(is_named.then_some(Edit::Resign {
                    by,
                    successor: None,
                    leaves_isr: false,
                }))
            }
        };
        let is_settled = matches!(self.standing, Standing::Trusted | Standing::NotReplica)
            && self.disk.running.is_none();
        let settled = record.as_deref().filter(|_| is_settled);
        let edit = edit.or_else(|| clear_stranded(settled?, context));
        let wants_nothing = is_settled && edit.is_none();
        if let Some(edit) = edit
            && !is_superseded(context)
            && self.cached.is_ready(context)
            && self.cached.propose(&edit, context).is_ok()
            && let Role::Leading(leader) = &mut self.role
        {
            leader.handle_proposed(&edit);
        }
        self.review_fence(context);
        let (role, leader) = (self.role(), self.role.leader());
        self.expiry.review(record.as_deref(), role, leader, context);
        self.is_steady = wants_nothing && self.only_streams(context);
    }

    /// Whether no push, acknowledgement, append or sync can change anything but the streams.
    fn only_streams(&self, context: &StepContext) -> bool {
        let is_in_role = self.record().is_some_and(|record| match &self.role {
            Role::Leading(leader) => self.offers.is_empty() && leader.only_streams(record),
            Role::Following(follower) => follower.has_caught_up() && self.memory.knows_start,
            Role::None | Role::BecomingLeader(..) => false,
        });
        is_in_role
            && !self.is_proposing()
            && self.fitness.illness().is_none()
            && self.serves_reads(
                context.me.node,
                context.now,
                context.cluster,
                context.settings,
            )
    }

    fn review_fence(&mut self, context: &mut StepContext) {
        let is_adrift = match self.leader().zip(self.record()) {
            Some((leader, record)) => leader.is_adrift(record, context.cluster),
            None => !self.is_matched(),
        };
        self.adrift_since = is_adrift.then(|| self.adrift_since.unwrap_or(context.now));
        if let Some(since) = self.adrift_since
            && self.serves_reads(
                context.me.node,
                context.now,
                context.cluster,
                context.settings,
            )
        {
            // Readers who wait are to hear when it stops serving them.
            context.is_due(since + context.settings.adrift_limit(context.cluster.has_lease()));
        }
        self.was_fenced = self.is_fenced(context.now, context.cluster, context.settings);
        if self.was_fenced && self.leader().is_some() {
            // It keeps its epoch in case nobody has succeeded it, but its writers must not wait.
            context.actions.push(Action::StepDown);
        }
    }
}

/// Two runs that both took part would take the node's seat from each other without end.
fn is_superseded(context: &StepContext) -> bool {
    let registered = context.cluster.peer(context.me.node).incarnation;
    registered.is_some_and(|run| run != context.me.incarnation)
}
