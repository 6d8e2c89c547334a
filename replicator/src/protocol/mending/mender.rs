//! Drives one replica's own repair, and says when that has had its chance.

use std::time::Duration;

use bytes::Bytes;

use super::sources::{Setback, Sources, others};
use crate::protocol::action::{Action, RepairOp, RepairOutcome};
use crate::protocol::backoff::Backoff;
use crate::protocol::ids::NodeId;
use crate::protocol::message::Channel;
use crate::protocol::partition_state::{PartitionState, Successor};
use crate::protocol::step_context::StepContext;
use crate::protocol::views::LogView;

#[derive(Default)]
pub struct Mender {
    /// `None` while the log has no damage.
    attempt: Option<Attempt>,
    running: Option<Running>,
    backoff: Backoff,
    requests: u64,
    outage: Option<Outage>,
}

#[derive(Clone, Copy)]
enum Running {
    Survey,
    /// With the batches of this replica.
    Repair(NodeId),
}

/// The repair of one damaged segment.
struct Attempt {
    progress_at: Duration,
    sources: Sources,
    /// The survey has found that no batches can help.
    is_hopeless: bool,
    /// A last copy keeps its damage, so it looks again ever more rarely, in case that was passing.
    surveyed_at: Duration,
    surveys: u32,
}

/// A time offline. Those that follow one another closely count as one, or a disk that fails again
/// after each reopening would never be given up on.
struct Outage {
    since: Duration,
    ended_at: Option<Duration>,
    has_failed_to_reopen: bool,
}

impl Mender {
    /// Does what is due. Returns whether the log, if it is damaged or offline, may yet be put right.
    pub fn step(
        &mut self,
        record: &PartitionState,
        log: &dyn LogView,
        is_offline: bool,
        context: &mut StepContext,
    ) -> bool {
        match log.condition().damaged {
            true => self.repair(record, log, context),
            false => self.attempt = None,
        }
        if is_offline {
            return self.may_reopen(record, context);
        }
        if let Some(outage) = &mut self.outage {
            outage.ended_at.get_or_insert(context.now);
            outage.has_failed_to_reopen = false;
        }
        self.may_repair(record, context)
    }

    /// A log that would not open for its damage is tried again only once that is gone.
    pub fn is_worth_reopening(&self) -> bool {
        let has_failed = self
            .outage
            .as_ref()
            .is_some_and(|it| it.has_failed_to_reopen);
        !has_failed || self.attempt.is_none()
    }

    fn repair(&mut self, record: &PartitionState, log: &dyn LogView, context: &mut StepContext) {
        let attempt = self.attempt.get_or_insert_with(|| Attempt {
            progress_at: context.now,
            sources: Sources::default(),
            is_hopeless: false,
            surveyed_at: context.now,
            surveys: 0,
        });
        if self.running.is_some() || !context.is_due(self.backoff.rest_until()) {
            return;
        }
        let rest = context.settings.report_grace() * (1 << attempt.surveys.min(12));
        let is_stale = context.is_due(attempt.surveyed_at.max(attempt.progress_at) + rest);
        match log.damaged_offsets() {
            _ if attempt.is_hopeless && !is_stale => {}
            Some(offsets) if !is_stale => {
                (attempt.sources).step(record, offsets, &mut self.requests, context);
            }
            _ => {
                attempt.surveys += u32::from(is_stale);
                (attempt.surveyed_at, attempt.sources) = (context.now, Sources::default());
                self.running = Some(Running::Survey);
                context.actions.push(Action::Repair(RepairOp::Survey));
            }
        }
    }

    /// With nobody in reach, a salvage would have nothing to copy from either, so it waits.
    fn may_repair(&self, record: &PartitionState, context: &mut StepContext) -> bool {
        let Some(attempt) = &self.attempt else {
            return true;
        };
        let is_stuck = attempt.sources.has_been_refused(record) || self.backoff.has_failed();
        let limit = attempt.progress_at + context.settings.silence_limit();
        let is_over = attempt.is_hopeless
            || attempt.sources.are_exhausted(record, context.me.node)
            || (is_stuck && context.is_due(limit));
        self.running.is_some() || !is_over
    }

    fn may_reopen(&mut self, record: &PartitionState, context: &mut StepContext) -> bool {
        let (me, now, settings) = (context.me.node, context.now, context.settings);
        let is_past = |at| now >= at + settings.lag_limit;
        (self.outage).take_if(|outage| outage.ended_at.is_some_and(is_past));
        let outage = self.outage.get_or_insert(Outage {
            since: now,
            ended_at: None,
            has_failed_to_reopen: false,
        });
        outage.ended_at = None;
        let (since, has_failed) = (outage.since, outage.has_failed_to_reopen);

        let forced = Some(Successor {
            node: me,
            forced: true,
        });
        if has_failed && (record.successor == forced || !self.may_repair(record, context)) {
            return false;
        }
        if others(record, me).next().is_none() {
            // Nobody waits for it, and giving up would only call for an operator.
            return true;
        }
        let holds_up_others = self.running.is_none()
            && others(record, me)
                .any(|other| record.is_complete(other) && context.cluster.peer(other).is_live());
        !context.is_due(since + settings.reopen_limit(holds_up_others))
    }

    pub fn handle_reopened(&mut self, succeeded: bool) {
        if let Some(outage) = &mut self.outage {
            outage.has_failed_to_reopen = !succeeded;
        }
    }

    pub fn handle_response(
        &mut self,
        from: NodeId,
        channel: Channel,
        batches: Bytes,
        context: &mut StepContext,
    ) {
        let Some(attempt) = &mut self.attempt else {
            return;
        };
        if !attempt.sources.take_request(from, channel) {
            return;
        }
        if batches.is_empty() {
            return attempt.sources.note(from, Setback::Lacks, context);
        }
        self.running = Some(Running::Repair(from));
        context
            .actions
            .push(Action::Repair(RepairOp::Repair(batches)));
    }

    pub fn handle_done(&mut self, outcome: RepairOutcome, context: &StepContext) {
        let running = self.running.take();
        if let (Some(outage), RepairOutcome::Done) = (&mut self.outage, outcome) {
            outage.since = outage.since.max(context.now);
        }
        let Some((running, attempt)) = running.zip(self.attempt.as_mut()) else {
            return;
        };
        match (running, outcome) {
            (_, RepairOutcome::Failed) => self.backoff.fail(context),
            (Running::Survey, RepairOutcome::Refused) => attempt.is_hopeless = true,
            (Running::Repair(peer), RepairOutcome::Refused) => {
                attempt.sources.note(peer, Setback::Differs, context);
            }
            (_, RepairOutcome::Done) => {
                (attempt.progress_at, attempt.is_hopeless) = (context.now, false);
                attempt.sources.note_progress();
                self.backoff.succeed();
            }
        }
    }
}
