//! The one function that changes a partition's state.
//!
//! No controller vets what nodes write to the store, so every rule on who may enter the ISR or
//! lead is enforced here.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use strandline_engine::{Epoch, LogConfig, LogId};

use super::election::Claim;
use super::history::{History, Reach};
use super::ids::{NodeId, Token};
use super::partition_state::{
    FormerDisk, Leadership, LogEndInfo, PartitionState, Seat, Shortfall, Successor,
};

/// A change to a partition's record.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Edit {
    /// Makes a partition where there is none, or only a tombstone.
    Create {
        log_id: LogId,
        config: LogConfig,
        replicas: Vec<NodeId>,
        min_isr: Option<u32>,
        unclean_elections: bool,
    },
    /// The same for a log that `holder` has already, whose latest epoch is `epoch`. The other
    /// replicas begin outside the ISR.
    Grow {
        log_id: LogId,
        config: LogConfig,
        replicas: Vec<NodeId>,
        holder: NodeId,
        seat: Seat,
        epoch: Epoch,
    },
    /// Leaves a tombstone.
    Delete,
    /// Changes the setting, and with it nobody's standing.
    SetMinIsr(u32),
    /// Allows or forbids unclean elections that nobody asked for.
    SetUncleanElections(bool),
    /// Changes the settings of every replica's log.
    Reconfigure(LogConfig),
    /// Starts a move to these replicas. New ones begin outside the ISR.
    Reassign(Vec<NodeId>),
    /// Asks that a replica which could win an election lead next.
    Nominate(NodeId),
    /// Asks that `node` lead whatever it lacks, unless there has been an election since `epoch`.
    Force { node: NodeId, epoch: Option<Epoch> },
    /// A replica that has never acknowledged anything takes its first token.
    TakeSeat { node: NodeId, seat: Seat },
    /// The same, and it wins a new partition's first election, which saves a write.
    TakeSeatAndLead { candidate: Leadership, seat: Seat },
    /// A replica that lost data voids its acknowledgements and its claim to lead.
    MarkUnclean {
        node: NodeId,
        seat: Seat,
        log_end_info: LogEndInfo,
    },
    /// A replica is back on the disk on which it held all that is committed.
    Reinstate { node: NodeId, seat: Seat },
    /// A replica that is not electable says what it holds, for an election among such.
    Report {
        node: NodeId,
        log_end_info: LogEndInfo,
    },
    /// A node has removed the log that it was told to.
    Retire(NodeId),
    /// The same, but only from the disks that work.
    Strand(NodeId),
    /// A node has all its disks, and none of them holds a log that was stranded.
    ClearStranded(NodeId),
    /// A replica elects itself. It needs no confirming if it `has_caught_up` with the leader of
    /// the present epoch, or was that leader, since it last started.
    Elect {
        candidate: Leadership,
        has_caught_up: bool,
    },
    /// A successor that has caught up elects itself, and removes from the ISR the members that are
    /// stopping. As leader it would do that next, so this saves a write.
    ElectAndShrink {
        candidate: Leadership,
        remove: Vec<NodeId>,
    },
    /// The leader has found that it holds all that is committed, in these epochs.
    Confirm { by: Leadership, history: History },
    /// A leader that is not confirmed gives way to a replica whose log goes further.
    Yield { by: Leadership, to: NodeId },
    /// The leader says where commits have stopped.
    NoteCommitEnd { by: Leadership, end: Reach },
    /// The leader changes the ISR. An addition names the token under which it caught up.
    SetIsr {
        by: Leadership,
        add: Vec<(NodeId, Token)>,
        remove: Vec<NodeId>,
    },
    /// The leader ends a move whose new replicas are in sync.
    FinishMove { by: Leadership },
    /// The leader gives way. It `leaves_isr` if it would hold up its successor's commits.
    Resign {
        by: Leadership,
        successor: Option<NodeId>,
        leaves_isr: bool,
    },
}

/// Why an [`Edit`] cannot be made to a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// There is no record, or only a tombstone.
    #[error("the partition does not exist")]
    #[doc(hidden)]
    Missing,
    /// There is one already.
    #[error("the partition already exists")]
    #[doc(hidden)]
    Exists,
    /// The node is not among the replicas.
    #[error("node {0} is not a replica of the partition")]
    NotReplica(NodeId),
    /// The node has no claim to lead.
    #[error("node {0} may lack committed records, so only a forced election can make it leader")]
    NotEligible(NodeId),
    /// The edit rests on something that has since changed.
    #[error("the partition's leader or replicas changed meanwhile")]
    Outdated,
    /// This run of the node takes no part.
    #[error("another process has registered with this node's id")]
    Superseded,
    /// The result would be no valid record.
    #[error("{0}")]
    Invalid(&'static str),
}

/// The record that `edit` makes of `current`. `None`, either way, is an absent key.
pub fn transition(
    current: Option<&PartitionState>,
    edit: &Edit,
) -> Result<Option<PartitionState>, Refusal> {
    let mut record = match (current, edit) {
        (
            _,
            Edit::Create {
                log_id,
                config,
                replicas,
                min_isr,
                ..
            },
        ) => PartitionState::blank(*log_id, *config, *min_isr).assign(current, replicas)?,
        (
            _,
            Edit::Grow {
                log_id,
                config,
                replicas,
                ..
            },
        ) => PartitionState::blank(*log_id, *config, None).assign(current, replicas)?,
        (Some(record), Edit::Retire(_) | Edit::Strand(_) | Edit::ClearStranded(_)) => {
            record.clone()
        }
        (Some(record), _) if !record.is_tombstone() => record.clone(),
        _ => return Err(Refusal::Missing),
    };
    match edit {
        Edit::Create {
            unclean_elections, ..
        }
        | Edit::SetUncleanElections(unclean_elections) => {
            record.unclean_elections = *unclean_elections;
        }
        Edit::Grow {
            holder,
            seat,
            epoch,
            ..
        } => record.start_from(*holder, *seat, *epoch)?,
        Edit::Delete => record = record.into_tombstone(),
        Edit::SetMinIsr(setting) => record.min_isr_setting = Some(*setting),
        Edit::Reconfigure(config) => record.config = *config,
        Edit::Reassign(target) => record.start_move(target),
        Edit::Nominate(node) => record.nominate(*node)?,
        Edit::Force { node, epoch } => record.force(*node, *epoch)?,
        Edit::TakeSeat { node, seat } => record.take_seat(*node, *seat)?,
        Edit::TakeSeatAndLead { candidate, seat } => {
            require(record.epoch.is_none(), Refusal::Outdated)?;
            record.take_seat(candidate.node, *seat)?;
            record.elect(*candidate, false)?;
        }
        Edit::MarkUnclean {
            node,
            seat,
            log_end_info,
        } => record.mark_unclean(*node, *seat, *log_end_info)?,
        Edit::Reinstate { node, seat } => record.reinstate(*node, *seat)?,
        Edit::Report { node, log_end_info } => record.report(*node, *log_end_info)?,
        Edit::Retire(node) => drop(record.retiring.remove(node)),
        Edit::Strand(node) => record.strand(*node),
        Edit::ClearStranded(node) => record.stranded.retain(|(own, _)| own != node),
        Edit::Elect {
            candidate,
            has_caught_up,
        } => record.elect(*candidate, *has_caught_up)?,
        Edit::ElectAndShrink { candidate, remove } => {
            record.elect(*candidate, true)?;
            record.set_isr(&[], remove)?;
        }
        Edit::Confirm { by, history } => record.led_by(*by)?.confirm(history)?,
        Edit::Yield { by, to } => record.led_by(*by)?.yield_to(*to)?,
        Edit::NoteCommitEnd { by, end } => record.led_by(*by)?.commit_end = Some(*end),
        Edit::SetIsr { by, add, remove } => record.led_by(*by)?.set_isr(add, remove)?,
        Edit::FinishMove { by } => record.led_by(*by)?.finish_move()?,
        Edit::Resign {
            by,
            successor,
            leaves_isr,
        } => record.led_by(*by)?.resign(*successor, *leaves_isr)?,
    }
    if record.can_commit() {
        record.commit_end = None;
    }
    record.check().map_err(Refusal::Invalid)?;
    let forgotten =
        record.is_tombstone() && record.retiring.is_empty() && record.stranded.is_empty();
    Ok((!forgotten).then_some(record))
}

fn require(holds: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl PartitionState {
    pub(super) fn blank(log_id: LogId, config: LogConfig, min_isr_setting: Option<u32>) -> Self {
        Self {
            log_id,
            config,
            leader: None,
            epoch: None,
            unclean_epoch: None,
            history: History::default(),
            commit_end: None,
            replicas: Vec::new(),
            isr: BTreeSet::new(),
            elr: BTreeSet::new(),
            listed: BTreeMap::new(),
            seats: BTreeMap::new(),
            min_isr_setting,
            unclean_elections: false,
            successor: None,
            target: None,
            adding: BTreeSet::new(),
            retiring: BTreeMap::new(),
            stranded: BTreeSet::new(),
            unknown: Default::default(),
        }
    }

    fn assign(mut self, former: Option<&Self>, replicas: &[NodeId]) -> Result<Self, Refusal> {
        require(former.is_none_or(Self::is_tombstone), Refusal::Exists)?;
        let &node =
            (replicas.first()).ok_or(Refusal::Invalid("a partition needs at least one replica"))?;
        self.successor = Some(Successor {
            node,
            forced: false,
        });
        self.replicas = replicas.to_vec();
        self.isr = replicas.iter().copied().collect();
        if let Some(former) = former {
            (self.retiring, self.stranded) = (former.retiring.clone(), former.stranded.clone());
        }
        Ok(self)
    }

    /// The seat keeps an empty directory under the holder's id from passing for complete.
    fn start_from(&mut self, holder: NodeId, seat: Seat, epoch: Epoch) -> Result<(), Refusal> {
        let mut deleted = (self.retiring.values()).chain(self.stranded.iter().map(|(_, id)| id));
        require(deleted.all(|&id| id != self.log_id), Refusal::Outdated)?;
        (self.isr, self.successor) = ([holder].into(), None);
        (self.epoch, self.history) = (Some(epoch), History::from_iter([epoch]));
        self.take_seat(holder, seat)
    }

    fn into_tombstone(mut self) -> Self {
        for node in mem::take(&mut self.replicas) {
            self.retire(node);
        }
        Self {
            retiring: self.retiring,
            stranded: self.stranded,
            ..Self::blank(self.log_id, self.config, None)
        }
    }

    /// A node that has yet to remove an earlier log never created this one.
    fn retire(&mut self, node: NodeId) {
        self.retiring.entry(node).or_insert(self.log_id);
    }

    /// A disk that is out gets no new log, so a node's earliest entries are the ones to keep.
    fn strand(&mut self, node: NodeId) {
        const STRANDED_PER_NODE_MAX: usize = 16;
        let count = self
            .stranded
            .iter()
            .filter(|&&(own, _)| own == node)
            .count();
        if let Some(log_id) = self.retiring.remove(&node)
            && count < STRANDED_PER_NODE_MAX
        {
            self.stranded.insert((node, log_id));
        }
    }

    fn led_by(&mut self, leader: Leadership) -> Result<&mut Self, Refusal> {
        require(self.leader == Some(leader), Refusal::Outdated)?;
        Ok(self)
    }

    fn require_replica(&self, node: NodeId) -> Result<(), Refusal> {
        require(self.replicas.contains(&node), Refusal::NotReplica(node))
    }

    fn nominate(&mut self, node: NodeId) -> Result<(), Refusal> {
        self.require_replica(node)?;
        self.successor = Some(Successor {
            node,
            forced: false,
        });
        require(Claim::of(self, node).is_some(), Refusal::NotEligible(node))
    }

    fn force(&mut self, node: NodeId, epoch: Option<Epoch>) -> Result<(), Refusal> {
        self.require_replica(node)?;
        require(self.epoch == epoch, Refusal::Outdated)?;
        // Were the leader to come back and carry on, the request would lie in wait for years.
        self.depose_for(node);
        self.successor = Some(Successor { node, forced: true });
        Ok(())
    }

    fn take_seat(&mut self, node: NodeId, seat: Seat) -> Result<(), Refusal> {
        self.require_replica(node)?;
        require(self.seats.insert(node, seat).is_none(), Refusal::Outdated)
    }

    fn mark_unclean(
        &mut self,
        node: NodeId,
        seat: Seat,
        mut log_end_info: LogEndInfo,
    ) -> Result<(), Refusal> {
        self.require_replica(node)?;
        self.leader.take_if(|leader| leader.node == node);
        self.successor
            .take_if(|successor| successor.node == node && !successor.forced);

        let is_complete = self.isr.remove(&node) || self.elr.remove(&node);
        let earlier = self.listed.get(&node);
        let replaced = (self.seats.insert(node, seat))
            .map(|Seat { disk, .. }| FormerDisk { disk, is_complete });
        log_end_info.former_disk = (earlier.and_then(|earlier| earlier.former_disk).or(replaced))
            .filter(|former| former.disk != seat.disk);
        log_end_info.shortfall = match earlier {
            Some(earlier) => earlier.shortfall.max(log_end_info.shortfall),
            None if is_complete => log_end_info.shortfall,
            None => Shortfall::Behind,
        };
        if is_complete || earlier.is_some() || log_end_info.former_disk.is_some() {
            self.listed.insert(node, log_end_info);
        }
        Ok(())
    }

    /// Nothing can have been committed without that disk, as its replica has been listed since.
    fn reinstate(&mut self, node: NodeId, seat: Seat) -> Result<(), Refusal> {
        require(self.awaits_disk(node, seat.disk), Refusal::Outdated)?;
        self.seats.insert(node, seat);
        self.listed.remove(&node);
        self.elr.insert(node);
        Ok(())
    }

    fn report(&mut self, node: NodeId, log_end_info: LogEndInfo) -> Result<(), Refusal> {
        let may_report = self.seats.contains_key(&node) && !self.is_complete(node);
        require(may_report, Refusal::Outdated)?;
        let behind = LogEndInfo {
            shortfall: Shortfall::Behind,
            former_disk: None,
            ..log_end_info
        };
        self.listed.entry(node).or_insert(behind).reach = log_end_info.reach;
        Ok(())
    }

    fn elect(&mut self, candidate: Leadership, has_caught_up: bool) -> Result<(), Refusal> {
        let node = candidate.node;
        let seated = self.seats.contains_key(&node) && !self.retiring.contains_key(&node);
        let claim = (Claim::of(self, node).filter(|_| seated)).ok_or(Refusal::NotEligible(node))?;

        // Its log is a prefix of the last leader's, so the history only grows.
        let continues_history = self.epoch.is_none()
            || self.replicas == [node]
            || (has_caught_up && claim <= Claim::Eligible);
        let epoch = Epoch::new(self.epoch.map_or(0, |epoch| epoch.get() + 1));
        if continues_history && self.is_confirmed() {
            self.history.push(epoch);
        }
        if self.replicas == [node] {
            // A lone replica is never confirmed, and whatever its log holds counts.
            self.history = mem::take(&mut self.history).with_unclean_start(None);
        }
        self.epoch = Some(epoch);

        self.depose_for(node);
        if claim != Claim::InSync {
            let others: Vec<_> = self.isr.iter().copied().filter(|&n| n != node).collect();
            self.admit(node);
            self.dismiss(&others);
        }
        if claim >= Claim::Longest {
            // The others hold the history that is being abandoned, and must never pass for complete.
            self.elr.clear();
            self.listed.clear();
            (self.unclean_epoch, self.commit_end) = (self.epoch, None);
        }
        self.leader = Some(candidate);
        self.successor = None;
        Ok(())
    }

    fn confirm(&mut self, history: &History) -> Result<(), Refusal> {
        let is_due = !self.is_confirmed() && history.latest() == self.epoch;
        require(is_due, Refusal::Outdated)?;
        self.history = history.clone();
        self.set_isr(&[], &[])
    }

    /// A listed replica that goes further than an electable one is as good as that one.
    fn yield_to(&mut self, node: NodeId) -> Result<(), Refusal> {
        let is_due = !self.is_confirmed() && self.held_last_commit(node);
        require(is_due, Refusal::Outdated)?;
        if self.listed.remove(&node).is_some() {
            self.elr.insert(node);
        }
        self.resign(Some(node), false)
    }

    /// Unseats a dead leader. Left in the ISR, it would hold up its successor's commits.
    fn depose_for(&mut self, successor: NodeId) {
        if let Some(leader) = self.leader.take().filter(|leader| leader.node != successor) {
            self.dismiss(&[leader.node]);
        }
    }

    fn admit(&mut self, node: NodeId) {
        self.isr.insert(node);
        self.elr.remove(&node);
        self.listed.remove(&node);
    }

    /// Takes members out of the ISR. If commits have stopped, they miss nothing and stay eligible.
    fn dismiss(&mut self, members: &[NodeId]) {
        self.isr.retain(|member| !members.contains(member));
        if !self.has_enough_in_sync() {
            self.elr.extend(members);
        }
    }

    fn set_isr(&mut self, add: &[(NodeId, Token)], remove: &[NodeId]) -> Result<(), Refusal> {
        require(
            remove.iter().all(|node| self.isr.contains(node)),
            Refusal::Outdated,
        )?;
        for &(node, token) in add {
            require(self.token(node) == Some(token), Refusal::Outdated)?;
            self.admit(node);
        }
        self.dismiss(remove);
        if self.has_enough_in_sync() {
            self.elr.clear();
            self.listed.clear();
        }
        if self.has_futile_successor() {
            self.successor = None;
        }
        Ok(())
    }

    /// Whether the replica asked to lead is one that the leader cannot hand over to.
    pub(super) fn has_futile_successor(&self) -> bool {
        self.successor
            .zip(self.leader)
            .is_some_and(|(successor, leader)| {
                successor.node == leader.node || !self.isr.contains(&successor.node)
            })
    }

    fn resign(&mut self, successor: Option<NodeId>, leaves_isr: bool) -> Result<(), Refusal> {
        if let Some(leader) = self.leader.take().filter(|_| leaves_isr) {
            self.dismiss(&[leader.node]);
        }
        successor.map_or(Ok(()), |node| self.nominate(node))
    }

    fn start_move(&mut self, target: &[NodeId]) {
        for &node in target {
            if !self.replicas.contains(&node) {
                self.replicas.push(node);
                self.adding.insert(node);
            }
        }
        self.target = Some(target.to_vec());
    }

    /// Whether a move is under way and the replicas that it keeps can do without the others.
    pub(super) fn is_move_ready(&self) -> bool {
        let target = self.target.as_ref().filter(|_| self.is_confirmed());
        target.is_some_and(|target| {
            let in_sync = |node: &&NodeId| self.isr.contains(node);
            target
                .iter()
                .all(|node| in_sync(&node) || !self.adding.contains(node))
                && target.iter().filter(in_sync).count() >= self.min_isr_of(target.len())
        })
    }

    fn finish_move(&mut self) -> Result<(), Refusal> {
        require(self.is_move_ready(), Refusal::Outdated)?;
        let target = self.target.take().unwrap_or_default();
        for node in mem::replace(&mut self.replicas, target) {
            if !self.replicas.contains(&node) {
                self.isr.remove(&node);
                self.elr.remove(&node);
                self.listed.remove(&node);
                self.seats.remove(&node);
                self.successor.take_if(|successor| successor.node == node);
                self.retire(node);
            }
        }
        self.adding.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests;
