//! From one generation to the next, and the timeouts that push a group along.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::{Caller, ClassicGroup, GROUP_BYTES_MAX, Member, Outcome, Pending, Phase, Waiter};

/// A deadline may be renewed again and again, so a client must not choose how fast.
const REBALANCE_TIMEOUT_MIN: Duration = Duration::from_millis(100);

impl ClassicGroup {
    /// Asks for the caller's assignment. The leader brings everyone's, which may take `spare_bytes` bytes.
    pub fn sync(
        &mut self,
        now: Duration,
        caller: Caller,
        assignments: &BTreeMap<&str, &[u8]>,
        spare_bytes: usize,
    ) -> Outcome<Pending<Bytes>> {
        let phase = self.phase;
        let member = self.hear(now, caller)?;
        let (waiter, answer) = Waiter::new();
        match phase {
            Phase::Empty | Phase::Joining { .. } => return Err(ResponseError::RebalanceInProgress),
            Phase::Stable => return Ok(Pending::ready(member.assignment.clone())),
            Phase::Syncing { .. } => {
                member.dismiss(ResponseError::RebalanceInProgress);
                member.syncing = Some(waiter);
            }
        }
        if self.leader.as_deref() == Some(caller.member_id) {
            self.assign(now, assignments, spare_bytes);
        }
        Ok(answer)
    }

    fn assign(&mut self, now: Duration, assignments: &BTreeMap<&str, &[u8]>, spare_bytes: usize) {
        let share = |id: &str| assignments.get(id).copied().unwrap_or_default();
        let new: usize = self.members.keys().map(|id| share(id).len()).sum();
        let old: usize = self.members.values().map(|m| m.assignment.len()).sum();
        let growth = new.saturating_sub(old);
        if growth > spare_bytes || self.weight() + growth > GROUP_BYTES_MAX {
            self.fail_syncs(now, ResponseError::GroupMaxSizeReached);
            return self.rebalance(now, Duration::ZERO);
        }
        for (id, member) in &mut self.members {
            member.assignment = Bytes::copy_from_slice(share(id));
            let waiter = member.stop_syncing(now);
            (self.assigned).extend(waiter.map(|waiter| (waiter, member.assignment.clone())));
        }
        (self.phase, self.wants_saving) = (Phase::Stable, true);
    }

    /// What to tell the members that wait, once the latest snapshot is committed.
    pub fn take_assignments(&mut self) -> Vec<(Waiter<Bytes>, Bytes)> {
        std::mem::take(&mut self.assigned)
    }

    fn fail_syncs(&mut self, now: Duration, why: ResponseError) {
        let waiters = self
            .members
            .values_mut()
            .filter_map(|it| it.stop_syncing(now));
        waiters.for_each(|waiter| waiter.answer(Err(why)));
    }

    /// No earlier `tick` has anything to do. A heartbeat or a commit never brings it forward.
    pub fn next_deadline(&self) -> Option<Duration> {
        let phase = match self.phase {
            Phase::Joining { hold, deadline } => Some(hold.unwrap_or(deadline)),
            Phase::Syncing { deadline } => Some(deadline),
            Phase::Empty | Phase::Stable => None,
        };
        let sessions = self.members.values().filter_map(Member::session_end);
        let promises = self.promised.values().copied();
        sessions.chain(promises).chain(phase).min()
    }

    /// Afterwards `next_deadline` is later than `now`.
    pub fn tick(&mut self, now: Duration) {
        self.promised.retain(|_, &mut lapse| lapse > now);
        let is_sync_overdue = matches!(self.phase, Phase::Syncing { deadline } if deadline <= now);
        let removed = self.expel(|member| {
            member.session_end().is_some_and(|end| end <= now)
                || (is_sync_overdue && member.syncing.is_none())
        });
        match removed {
            0 => self.end_joining_if_due(now),
            _ => self.rebalance(now, Duration::ZERO),
        }
    }

    /// Begins a rebalance unless one is under way, and ends it if everyone is there.
    pub(super) fn rebalance(&mut self, now: Duration, initial_delay: Duration) {
        if !matches!(self.phase, Phase::Joining { .. }) {
            self.fail_syncs(now, ResponseError::RebalanceInProgress);
            let deadline = self.deadline_from(now);
            let hold = self.is_empty().then(|| deadline.min(now + initial_delay));
            self.phase = Phase::Joining { hold, deadline };
        }
        self.end_joining_if_due(now);
    }

    /// While members keep arriving at a new group, it keeps waiting for more.
    pub(super) fn hold_on(&mut self, now: Duration, initial_delay: Duration) {
        if let Phase::Joining { hold, deadline } = &mut self.phase {
            *hold = hold.map(|_| (now + initial_delay).min(*deadline));
        }
    }

    pub(super) fn end_joining_if_due(&mut self, now: Duration) {
        let Phase::Joining { hold, deadline } = self.phase else {
            return;
        };
        let hold = hold.filter(|&until| until > now);
        self.phase = Phase::Joining { hold, deadline };
        let has_joined = |member: &Member| member.joining.is_some();
        let is_complete = self.promised.is_empty() && self.members.values().all(has_joined);
        if now < deadline && !self.members.is_empty() && (hold.is_some() || !is_complete) {
            return;
        }

        // A static member may be restarting, so only the end of its session removes it.
        self.expel(|member| !has_joined(member) && member.profile.instance_id.is_none());
        let present = self.members.iter().filter(|(_, member)| has_joined(member));
        let leader = present.min_by_key(|&(id, _)| Some(id) != self.leader.as_ref());
        let leader = leader.map(|(id, _)| id.clone());
        let deadline = self.deadline_from(now);
        if leader.is_none() && !self.members.is_empty() {
            self.phase = Phase::Joining { hold, deadline };
            return;
        }

        self.generation = self.generation.checked_add(1).unwrap_or(1);
        (self.leader, self.protocol) = (leader, self.vote());
        if self.members.is_empty() {
            (self.phase, self.wants_saving) = (Phase::Empty, true);
            return;
        }
        self.phase = Phase::Syncing { deadline };
        let waiters = self.members.iter_mut().filter_map(|(id, member)| {
            let waiter = member.joining.take()?;
            member.hear(now);
            Some((id.clone(), waiter))
        });
        for (id, waiter) in waiters.collect::<Vec<_>>() {
            waiter.answer(Ok(self.joined(&id)));
        }
    }

    /// Each member votes for its favourite among the protocols that all have.
    fn vote(&self) -> Option<String> {
        let profiles = || self.members.values().map(|member| &member.profile);
        let shared = profiles().next()?.protocols.iter().map(|p| p.name.as_str());
        let shared = shared.filter(|name| profiles().all(|p| p.metadata(name).is_some()));
        let mut votes: BTreeMap<_, usize> = shared.map(|name| (name, 0)).collect();
        for profile in profiles() {
            let mut names = profile.protocols.iter().map(|p| p.name.as_str());
            if let Some(favourite) = names.find(|name| votes.contains_key(name)) {
                *votes.entry(favourite).or_default() += 1;
            }
        }
        let winner = votes.into_iter().max_by_key(|&(_, votes)| votes);
        winner.map(|(name, _)| name.to_owned())
    }

    fn deadline_from(&self, now: Duration) -> Duration {
        let timeouts = self.members.values().map(|m| m.profile.rebalance_timeout);
        now + timeouts.fold(REBALANCE_TIMEOUT_MIN, Duration::max)
    }

    fn expel(&mut self, is_gone: impl Fn(&Member) -> bool) -> usize {
        let gone = self.members.iter().filter(|(_, member)| is_gone(member));
        let gone: Vec<_> = gone.map(|(id, _)| id.clone()).collect();
        for id in &gone {
            self.remove(id, ResponseError::UnknownMemberId);
        }
        gone.len()
    }
}
