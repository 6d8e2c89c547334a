//! Whether a replica's log can be trusted, and the way back when it cannot.
//!
//! The [`Mender`] has the first try at a log that is damaged or offline, and loses nothing.
//!
//! Failing that, a replica that may have lost acknowledged records keeps a durable note of that, tells the
//! record, cuts away what is bad, and tells the record what is left, under a new token. Only when
//! the record shows that token does the note go. From there it is an ordinary follower outside
//! the ISR.

use strandline_engine::{Loss, Offset};

use super::action::DiskOp;
use super::history::Reach;
use super::ids::{NodeId, Token};
use super::mending::Mender;
use super::partition_state::{LogEndInfo, PartitionState, Seat, Shortfall, Successor};
use super::seating::{Seating, take_seat};
use super::step_context::StepContext;
use super::transition::Edit;
use super::views::{Condition, LogView};

/// How a node stands to its copy of a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Standing {
    /// It keeps no copy, or is removing it.
    #[default]
    NotReplica,
    /// It is creating its log.
    Preparing,
    /// Its log holds all that it ever acknowledged under its present token.
    Trusted,
    /// Its log is being reopened. Or it may have lost data, and takes no part until the record says so.
    Repairing,
    /// Its log is unusable but may be the last copy, so it is left untouched until another
    /// replica leads or an election is forced.
    Withheld,
    /// It takes no part, because that could destroy data.
    Halted(Halt),
}

/// Why a replica has stopped and needs an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Halt {
    /// The log has outlived its record.
    #[error("the metadata store has no record of this log; was the store emptied?")]
    RecordMissing,
    /// The store holds a value for the partition, which does not decode.
    #[error("the partition's state in the metadata store cannot be read; its logs are kept")]
    RecordUnreadable,
    /// The log or an earlier read is ahead of the record.
    #[error("the partition's record is older than this log; was the store restored?")]
    RecordBehind,
    /// The name is taken by a log that the record does not describe.
    #[error("the data directory holds another log of this name; move it away")]
    ForeignLog,
    /// The handshake found no common ground.
    #[error("the leader knows nothing of the end of this log")]
    UnknownToLeader,
    /// Following would drop committed records, and no unclean election accounts for it.
    #[error("the leader lacks committed offsets {from} to {high_watermark}, which this log keeps")]
    LeaderLacksCommitted {
        /// Where the logs part.
        from: Offset,
        /// The end of what this replica knows to be committed.
        high_watermark: Offset,
    },
    /// Another process is registered under this node's id. It ends if that registration does.
    #[error("another process has registered with this node's id")]
    Superseded,
    /// The engine was closed before the replicator.
    #[error("the engine is closed")]
    EngineClosed,
}

/// A standing, and what to do about it.
pub(super) struct Verdict {
    pub standing: Standing,
    pub disk: Option<DiskOp>,
    pub edit: Option<Edit>,
}

impl Verdict {
    fn preparing(edit: Edit) -> Self {
        Self {
            edit: Some(edit),
            ..Standing::Preparing.into()
        }
    }
}

impl From<Standing> for Verdict {
    fn from(standing: Standing) -> Self {
        Self {
            standing,
            disk: None,
            edit: None,
        }
    }
}

pub(super) struct Repair {
    random: fastrand::Rng,
    /// What this repair tells the record, and under which token.
    confession: Option<(Token, LogEndInfo)>,
    /// Once ahead, always: the record may catch up, but by giving out the same epochs again.
    is_ahead_of_record: bool,
    /// Until the log has been online in this run, its end is only its mark.
    has_opened: bool,
    seating: Seating,
}

impl Repair {
    pub fn new(seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self {
            random,
            confession: None,
            is_ahead_of_record: false,
            has_opened: false,
            seating: Seating::default(),
        }
    }

    /// What it knew was of a log that is gone.
    pub fn forget_log(&mut self) {
        *self = Self::new(self.random.u64(..));
    }

    /// `running` is the operation under way on the log.
    pub fn judge(
        &mut self,
        record: Option<&PartitionState>,
        running: Option<&DiskOp>,
        mender: &mut Mender,
        context: &mut StepContext,
    ) -> Verdict {
        let me = context.me.node;
        let record = match (record, context.log) {
            (Some(record), _) => record,
            (None, Some(_)) => return Standing::Halted(Halt::RecordMissing).into(),
            (None, None) => return Standing::NotReplica.into(),
        };
        if let Some(&retired) = record.retiring.get(&me) {
            (self.confession, self.is_ahead_of_record) = (None, false);
            // A sound log with another id was never this record's to remove.
            let doomed = context
                .log
                .filter(|log| log.id() == Some(retired) || has_lost_its_id(*log));
            let gone = doomed.is_none() && running.is_none() && !context.may_hide_log;
            return Verdict {
                standing: Standing::NotReplica,
                disk: doomed.map(|_| DiskOp::Delete),
                edit: gone.then_some(match context.may_hide_copy {
                    true => Edit::Strand(me),
                    false => Edit::Retire(me),
                }),
            };
        }
        if holds_stranded(record, context) {
            return Verdict {
                disk: Some(DiskOp::Delete),
                ..Standing::NotReplica.into()
            };
        }
        if !record.replicas.contains(&me) {
            return Standing::NotReplica.into();
        }
        match context.log {
            None => self.judge_missing(record, context),
            Some(log) if log.condition().closed => Standing::Halted(Halt::EngineClosed).into(),
            Some(log) if log.id() != Some(record.log_id) => {
                self.judge_foreign(record, log, context)
            }
            Some(log) => self.judge_own(record, log, running, mender, context),
        }
    }

    fn judge_missing(&mut self, record: &PartitionState, context: &StepContext) -> Verdict {
        let loss = record.token(context.me.node).map(|_| Loss::Worse);
        let config = record.config;
        Verdict {
            standing: loss.map_or(Standing::Preparing, |_| Standing::Repairing),
            disk: Some(DiskOp::Create {
                id: record.log_id,
                config,
                loss,
            }),
            edit: loss.and_then(|_| {
                self.mark_unclean(record, withheld(Reach::default(), context), context)
            }),
        }
    }

    fn judge_foreign(
        &mut self,
        record: &PartitionState,
        log: &dyn LogView,
        context: &StepContext,
    ) -> Verdict {
        if !has_lost_its_id(log) || record.token(context.me.node).is_none() {
            return Standing::Halted(Halt::ForeignLog).into();
        }
        // It stays untouched until another replica leads, which no shorter log may do unasked.
        let reach = Reach {
            epoch: log.last_epoch(),
            end: log.extent().end,
        };
        let edit = self.mark_unclean(record, withheld(reach, context), context);
        let dispensable = edit.is_none() && record.leader.is_some();
        Verdict {
            standing: Standing::Withheld,
            disk: dispensable.then_some(DiskOp::Delete),
            edit,
        }
    }

    fn judge_own(
        &mut self,
        record: &PartitionState,
        log: &dyn LogView,
        running: Option<&DiskOp>,
        mender: &mut Mender,
        context: &mut StepContext,
    ) -> Verdict {
        let node = context.me.node;
        let (condition, last_epoch) = (log.condition(), log.last_epoch());
        self.is_ahead_of_record |= last_epoch > record.epoch;
        if self.is_ahead_of_record {
            return Standing::Halted(Halt::RecordBehind).into();
        }

        if record.awaits_disk(node, context.me.disk) {
            let seat = self.fresh_seat(context);
            return Verdict::preparing(Edit::Reinstate { node, seat });
        }

        let is_reopening = running == Some(&DiskOp::Reopen);
        let is_offline = condition.offline || is_reopening;
        self.has_opened |= !is_offline;
        let seat = record.seats.get(&node);
        let is_discredited = seat.is_some_and(|seat| seat.disk != context.me.disk)
            || (record.listed.get(&node)).is_some_and(|log_end_info| log_end_info.withheld);
        let is_salvaging = running == Some(&DiskOp::Salvage);
        // Once a loss has been owned up to, reopening the log would save nothing.
        let has_confessed =
            is_discredited || condition.loss == Some(Loss::Worse) || self.confession.is_some();
        let has_given_up = self
            .confession
            .is_some_and(|(_, log_end_info)| log_end_info.withheld);
        let is_too_late = is_salvaging || has_given_up || (is_offline && has_confessed);
        let is_mending = !is_too_late && mender.step(record, log, is_offline, context);
        if is_mending && is_offline {
            return Verdict {
                disk: mender.is_worth_reopening().then_some(DiskOp::Reopen),
                ..Standing::Repairing.into()
            };
        }

        let may_cut = self.may_cut(record, condition, node);
        let unusable = is_offline || is_salvaging || (condition.damaged && may_cut && !is_mending);
        let suspect = unusable || is_discredited;

        if !suspect && condition.loss.is_none() {
            self.confession
                .take_if(|(token, _)| record.token(node) == Some(*token));
            if self.confession.is_none() {
                return match seat {
                    Some(_) => Standing::Trusted.into(),
                    None if self.seating.must_wait(record, context) => Standing::Preparing.into(),
                    None => {
                        Verdict::preparing(take_seat(self.fresh_seat(context), record, context))
                    }
                };
            }
        }

        if running.is_some() && !unusable {
            // The log's end may be about to change.
            return Standing::Repairing.into();
        }
        let shortfall = match !suspect && condition.loss == Some(Loss::Torn) {
            true => Shortfall::Torn,
            false => Shortfall::Lost,
        };
        let log_end_info = LogEndInfo {
            withheld: unusable,
            unopened: !self.has_opened,
            ..context.me.log_end_info(record.reach_of(log), shortfall)
        };
        // The record is told at once, so that a failed leader is replaced while it is salvaged.
        let edit = self.mark_unclean(record, log_end_info, context);
        let disk = if suspect && condition.loss != Some(Loss::Worse) {
            Some(DiskOp::NoteLoss)
        } else if unusable {
            // Only a swap shows that the other copy is not being cut at the same moment.
            let is_settled = edit.is_none() || !condition.damaged;
            (may_cut && is_settled).then_some(DiskOp::Salvage)
        } else {
            edit.is_none().then_some(DiskOp::ClearLoss)
        };
        let standing = if unusable && !may_cut {
            Standing::Withheld
        } else {
            Standing::Repairing
        };
        Verdict {
            standing,
            disk,
            edit,
        }
    }

    /// A last copy is never cut for damage: one bad bit would cost all that follows it.
    fn may_cut(&self, record: &PartitionState, condition: Condition, node: NodeId) -> bool {
        let others = || record.replicas.iter().filter(|&&other| other != node);
        // By its mark it would lose an election. Only a salvage can show that it holds more.
        let is_outranked = || others().any(|&other| record.lists_as_longest(other));
        !condition.damaged
            || others().any(|&other| record.is_complete(other))
            || (condition.offline && record.successor == Some(Successor { node, forced: true }))
            || (!self.has_opened && is_outranked())
    }

    /// The edit that tells the record of `log_end_info`, until the record shows that it has.
    fn mark_unclean(
        &mut self,
        record: &PartitionState,
        log_end_info: LogEndInfo,
        context: &StepContext,
    ) -> Option<Edit> {
        let token = match self.confession {
            Some((token, confessed)) if confessed == log_end_info => token,
            _ => self.fresh_token(),
        };
        self.confession = Some((token, log_end_info));
        let (node, seat) = (
            context.me.node,
            Seat {
                token,
                disk: context.me.disk,
            },
        );
        (record.token(node) != Some(token)).then_some(Edit::MarkUnclean {
            node,
            seat,
            log_end_info,
        })
    }

    fn fresh_seat(&mut self, context: &StepContext) -> Seat {
        let (token, disk) = (self.fresh_token(), context.me.disk);
        Seat { token, disk }
    }

    fn fresh_token(&mut self) -> Token {
        Token::new(self.random.u64(..))
    }
}

/// The edit that forgets this node's stranded logs, once they are sure to be gone.
pub(super) fn clear_stranded(record: &PartitionState, context: &StepContext) -> Option<Edit> {
    let me = context.me.node;
    let is_due = record.stranded.iter().any(|&(node, _)| node == me)
        && !context.may_hide_copy
        && !holds_stranded(record, context);
    is_due.then_some(Edit::ClearStranded(me))
}

fn holds_stranded(record: &PartitionState, context: &StepContext) -> bool {
    (context.log.and_then(LogView::id)).is_some_and(|id| record.is_stranded(context.me.node, id))
}

/// An engine that lost its state brings each log back offline, under a new id.
fn has_lost_its_id(foreign: &dyn LogView) -> bool {
    let condition = foreign.condition();
    condition.offline && !condition.closed
}

fn withheld(reach: Reach, context: &StepContext) -> LogEndInfo {
    LogEndInfo {
        withheld: true,
        ..context.me.log_end_info(reach, Shortfall::Lost)
    }
}
