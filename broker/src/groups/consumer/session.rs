//! A member, with the deadlines that it must meet to stay one.

use std::time::Duration;

use super::GroupContext;
use super::member::{MemberState, Partitions};

pub struct Member {
    state: MemberState,
    session_end: Duration,
    /// By when it must have done what it was asked to, however many heartbeats it sends.
    rebalance_end: Option<Duration>,
}

impl Member {
    pub fn new(state: MemberState, around: GroupContext) -> Self {
        let timeout = state.profile().rebalance_timeout;
        let mut member = Self {
            rebalance_end: state.is_revoking().then(|| around.now + timeout),
            session_end: around.now,
            state,
        };
        member.hear(around);
        member
    }

    pub fn state(&self) -> &MemberState {
        &self.state
    }

    pub fn into_state(self) -> MemberState {
        self.state
    }

    pub fn is_classic(&self) -> bool {
        self.state.profile().classic_session.is_some()
    }

    pub fn deadline(&self) -> Duration {
        self.session_end
            .min(self.rebalance_end.unwrap_or(Duration::MAX))
    }

    pub fn hear(&mut self, around: GroupContext) {
        let classic = self.state.profile().classic_session;
        self.session_end = around.now + classic.unwrap_or(around.rules.consumer_session_timeout);
    }

    pub fn set_target(&mut self, target: Partitions) {
        self.state.set_target(target);
    }

    /// Brings it nearer to its target in the group's `epoch`, and says whether it has moved.
    pub fn advance(
        &mut self,
        epoch: i32,
        owned: Option<&Partitions>,
        held: &mut Partitions,
        around: GroupContext,
    ) -> bool {
        self.hear(around);
        let has_moved = self.state.reconcile(epoch, owned, held);
        if has_moved || !self.state.is_revoking() {
            let timeout = self.state.profile().rebalance_timeout;
            self.rebalance_end = self.state.is_revoking().then(|| around.now + timeout);
        }
        has_moved
    }

    /// Whether a classic member would get further by joining again. If so, it must do that in time.
    pub fn must_rejoin(&mut self, epoch: i32, held: &Partitions, now: Duration) -> bool {
        let state = &self.state;
        let can_gain = !state.is_reconciled(epoch) && !state.target().is_subset(held);
        let must = state.epoch() != epoch || state.is_revoking() || can_gain;
        if must {
            self.rebalance_end
                .get_or_insert(now + state.profile().rebalance_timeout);
        }
        must
    }

    /// A static member stops, and keeps its place for one session.
    pub fn go_away(&mut self, held: &mut Partitions, around: GroupContext) {
        self.state.go_away(held);
        self.hear(around);
        self.rebalance_end = None;
    }
}
