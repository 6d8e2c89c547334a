//! One node's part in one partition.

mod disk;
mod messages;
mod role;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use strandline_engine::{Epoch, LogId, Shedding, Tombstones};

use self::disk::Disk;
use self::role::{Role, Rung};
use super::action::{Action, DiskOp};
use super::handshake::Offer;
use super::ids::NodeId;
use super::leader::Leader;
use super::ledger::{Ledger, Settled, SwapResult};
use super::message::Channel;
use super::record::PartitionRecord;
use super::repair::{Halt, Repair, Standing};
use super::settings::Settings;
use super::transition::{Edit, Refusal};
use super::turn::Turn;
use super::views::ClusterView;
use crate::store::Version;

/// The protocol for one partition on one node, whether or not that node keeps a copy.
///
/// After each `handle_*` call, carry out the turn's actions and call [`step`](Self::step) before
/// any other. Step too whenever the log or the cluster has changed, and at the deadline.
pub struct Replica {
    ledger: Ledger,
    repair: Repair,
    standing: Standing,
    role: Role,
    disk: Disk,
    /// Each follower's latest offer, kept until the record is new enough to judge it by.
    offers: BTreeMap<NodeId, (Channel, Offer)>,
    /// An epoch is led once: its leader's memory of pending swaps and positions goes with it.
    led: Option<(LogId, Epoch)>,
    sessions: u64,
    vacant_since: Option<Duration>,
    /// Since when it has neither led nor had a matched session.
    adrift_since: Option<Duration>,
    shedding: Shedding,
    tombstones: Tombstones,
}

impl Replica {
    /// A replica with no role, which has yet to see the record. Tokens are drawn from `seed`.
    pub fn new(seed: u64) -> Self {
        Self {
            ledger: Ledger::default(),
            repair: Repair::new(seed),
            standing: Standing::NotReplica,
            role: Role::None,
            disk: Disk::default(),
            offers: BTreeMap::new(),
            led: None,
            sessions: 0,
            vacant_since: None,
            adrift_since: None,
            shedding: Shedding::Nothing,
            tombstones: Tombstones::Expire,
        }
    }

    /// The latest record seen.
    pub fn record(&self) -> Option<&Arc<PartitionRecord>> {
        self.ledger.record.as_ref()
    }

    /// That record, unless it is the tombstone of a deleted partition.
    pub(crate) fn live_record(&self) -> Option<&Arc<PartitionRecord>> {
        self.record().filter(|record| !record.is_tombstone())
    }

    /// The version of the latest record, or of its removal.
    pub fn version(&self) -> Version {
        self.ledger.version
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
        match &self.role {
            Role::Leading(leader) => Some(leader),
            _ => None,
        }
    }

    /// Whether it follows a leader whose log its own is known to be a prefix of.
    pub fn is_matched(&self) -> bool {
        matches!(&self.role, Role::Following(follower) if follower.is_matched())
    }

    /// What it does for the partition.
    pub fn role(&self) -> super::Role {
        match self.leader() {
            Some(_) => super::Role::Leader,
            None if self.is_matched() => super::Role::Follower,
            None => super::Role::None,
        }
    }

    /// Whether a swap is under way.
    pub fn is_proposing(&self) -> bool {
        self.ledger.is_proposing()
    }

    /// Whether readers are served here. A follower that may be stale sends them back.
    pub fn serves_reads(&self, me: NodeId, now: Duration, settings: &Settings) -> bool {
        self.standing() == Standing::Trusted
            && self.record().is_some_and(|record| record.isr.contains(&me))
            && self
                .adrift_since
                .is_none_or(|since| now < since + settings.lag_limit)
    }

    /// Whether a stopping node can leave now without holding up this partition's writes.
    pub fn is_released(&self, me: NodeId, cluster: &dyn ClusterView) -> bool {
        match &self.role {
            _ if self.is_proposing() => return false,
            Role::Ascending(..) => return false,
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
    pub fn handle_record(&mut self, version: Version, record: Option<Arc<PartitionRecord>>) {
        let before = self.ledger.version;
        self.ledger.observe(version, record);
        self.note_version(before);
    }

    /// Takes in the reply to the latest [`Action::Swap`].
    pub fn handle_swapped(&mut self, result: SwapResult, turn: &mut Turn) -> Settled {
        let before = self.ledger.version;
        let settled = self.ledger.settle(result, turn);
        self.note_version(before);
        if let Role::Leading(leader) = &mut self.role {
            leader.handle_settled(settled, turn);
        }
        settled
    }

    fn note_version(&mut self, before: Version) {
        if let Role::Leading(leader) = &mut self.role
            && self.ledger.version > before
        {
            leader.handle_new_version();
        }
    }

    /// Takes in the end of the latest [`Action::Disk`].
    pub fn handle_disk_done(&mut self, succeeded: bool, turn: &mut Turn) {
        let op = self.disk.finish(succeeded, turn);
        match (op, &mut self.role, turn.log) {
            (Some(DiskOp::DiscardSalvaged), ..) => self.repair.has_salvage = false,
            (Some(DiskOp::InheritProducers(_)), Role::Following(follower), _) => {
                follower.has_inherited = true
            }
            (Some(DiskOp::Flush), Role::Ascending(_, rung), _) => *rung = Rung::BeginEpoch,
            (Some(DiskOp::BeginEpoch(begun)), &mut Role::Ascending(epoch, _), Some(log))
                if begun == epoch =>
            {
                self.led = Some((log.id(), epoch));
                self.role = Role::Leading(Leader::new(epoch, log.extent().end, turn.now));
            }
            _ => {}
        }
    }

    /// Takes in the end of an [`Action::ReadAhead`].
    pub fn handle_read_ahead(&mut self, follower: NodeId, bytes: usize) {
        if let Role::Leading(leader) = &mut self.role {
            leader.handle_read_ahead(follower, bytes);
        }
    }

    /// The log refused the latest [`Action::Append`].
    pub fn handle_append_failed(&mut self, turn: &mut Turn) {
        if let Role::Following(follower) = &mut self.role {
            follower.close(Some(follower.epoch), turn);
        }
    }

    /// Proposes an operator's edit. No swap may be under way.
    pub fn propose(&mut self, edit: &Edit, turn: &mut Turn) -> Result<(), Refusal> {
        if self.ledger.went_back {
            return Err(Refusal::Outdated);
        }
        if is_superseded(turn) {
            return Err(Refusal::Superseded);
        }
        self.ledger.propose(edit, turn)
    }

    /// Does whatever the record, the log, the cluster and the time now call for.
    pub fn step(&mut self, turn: &mut Turn) {
        self.ledger.step(turn);
        let record = self.ledger.record.clone();
        let verdict = match self.ledger.went_back {
            true => Standing::Halted(Halt::RecordBehind).into(),
            false if is_superseded(turn) => {
                let halted = turn.log.map(|_| Standing::Halted(Halt::Superseded));
                halted.unwrap_or_default().into()
            }
            false => self
                .repair
                .judge(record.as_deref(), self.disk.running.as_ref(), turn),
        };
        self.standing = verdict.standing;

        let edit = match (record.as_deref(), turn.log) {
            (Some(record), Some(log)) if self.standing == Standing::Trusted => {
                self.take_role(record, turn);
                let edit = self.play_role(record, log, turn);
                let is_outdated = log.config() != record.config;
                let reconfigure = is_outdated.then_some(DiskOp::Reconfigure(record.config));
                self.disk.try_start(reconfigure, turn);
                edit
            }
            (record, _) => {
                self.leave_role(record.and_then(|record| record.epoch), turn);
                self.vacant_since = None;
                self.disk.try_start(verdict.disk, turn);
                let by = turn.me.leadership();
                let is_named = record.is_some_and(|record| record.leader == Some(by));
                verdict.edit.or(is_named.then_some(Edit::Resign {
                    by,
                    successor: None,
                }))
            }
        };
        if let Some(edit) = edit
            && !is_superseded(turn)
            && self.ledger.is_ready(turn)
            && self.ledger.propose(&edit, turn).is_ok()
            && let Role::Leading(leader) = &mut self.role
        {
            leader.handle_proposed(&edit);
        }
        self.review_shedding(turn);
        let anchored = self.leader().is_some() || self.is_matched();
        self.adrift_since = (!anchored).then(|| self.adrift_since.unwrap_or(turn.now));
        if let Some(since) = self.adrift_since
            && self.serves_reads(turn.me.node, turn.now, turn.settings)
        {
            // Readers who wait are to hear when it stops serving them.
            turn.is_due(since + turn.settings.lag_limit);
        }
    }

    /// A log sheds nothing by settings that may be stale. Only a leader's start may rise of its
    /// own accord, because any replica's start becomes everyone's once it leads.
    fn review_shedding(&mut self, turn: &mut Turn) {
        let is_current = (self.record().zip(turn.log))
            .is_some_and(|(record, log)| turn.cluster.has_lease() && log.config() == record.config);
        let shedding = match self.role() {
            super::Role::Leader if is_current => Shedding::Retention,
            super::Role::Follower if is_current => Shedding::Compaction,
            _ => Shedding::Nothing,
        };
        // A replica that missed a marker would let its producer's next one decide that transaction.
        let is_anyone_behind = (self.record()).is_some_and(|record| {
            record
                .replicas
                .iter()
                .any(|node| !record.isr.contains(node))
        });
        let tombstones = match is_anyone_behind {
            true => Tombstones::Keep,
            false => Tombstones::Expire,
        };
        if (self.shedding, self.tombstones) != (shedding, tombstones) {
            (self.shedding, self.tombstones) = (shedding, tombstones);
            turn.actions.push(Action::AllowShedding {
                shedding,
                tombstones,
            });
        }
    }
}

/// Two runs that both took part would take the node's seat from each other without end.
fn is_superseded(turn: &Turn) -> bool {
    let registered = turn.cluster.peer(turn.me.node).incarnation;
    registered.is_some_and(|run| run != turn.me.incarnation)
}
