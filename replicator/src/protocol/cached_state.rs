//! A node's copy of one partition's state, and the one compare-and-swap that it may have under way.

use std::sync::Arc;
use std::time::Duration;

use super::action::Action;
use super::backoff::Backoff;
use super::partition_state::PartitionState;
use super::step_context::StepContext;
use super::transition::{Edit, Refusal, transition};
use crate::store::Version;

/// The store's reply to an [`Action::Swap`].
#[derive(Clone, Debug, PartialEq)]
pub enum SwapResult {
    /// It took effect at this version.
    Applied(Version),
    /// It did not, because the key held this.
    Conflict(Option<(Version, Arc<PartitionState>)>),
    /// It may have taken effect, or may yet.
    Unknown,
}

/// What became of a proposed edit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EditOutcome {
    /// It is in the record.
    Applied,
    /// The record had changed: decide afresh.
    Lost,
    /// Nobody can tell.
    Unknown,
}

#[derive(Default)]
pub(super) struct CachedState {
    pub record: Option<Arc<PartitionState>>,
    /// Never falls, so that news arriving late or twice is ignored.
    pub version: Version,
    /// The store showed an older record than it had before, so it may give out epochs twice.
    pub went_back: bool,
    /// The value at `version` does not decode, so `record` is an earlier one.
    pub is_unreadable: bool,
    proposal: Option<Proposal>,
    backoff: Backoff,
    refresh_at: Option<Duration>,
}

struct Proposal {
    expected: Option<Version>,
    record: Option<Arc<PartitionState>>,
}

impl CachedState {
    pub fn observe(&mut self, version: Version, record: Option<Arc<PartitionState>>) {
        if version > self.version {
            (self.version, self.record) = (version, record);
            (self.refresh_at, self.is_unreadable) = (None, false);
        }
    }

    pub fn observe_unreadable(&mut self, version: Version) {
        if version > self.version {
            (self.version, self.is_unreadable) = (version, true);
        }
    }

    pub fn is_proposing(&self) -> bool {
        self.proposal.is_some()
    }

    pub fn is_ready(&self, context: &mut StepContext) -> bool {
        !self.is_proposing()
            && !self.went_back
            && !self.is_unreadable
            && context.is_due(self.backoff.rest_until())
    }

    fn expected(&self) -> Option<Version> {
        self.record.is_some().then_some(self.version)
    }

    pub fn propose(&mut self, edit: &Edit, context: &mut StepContext) -> Result<(), Refusal> {
        let record = transition(self.record.as_deref(), edit)?.map(Arc::new);
        let expected = self.expected();
        self.proposal = Some(Proposal {
            expected,
            record: record.clone(),
        });
        context.actions.push(Action::Swap { expected, record });
        Ok(())
    }

    pub fn settle(&mut self, result: SwapResult, context: &StepContext) -> EditOutcome {
        let Some(Proposal { expected, record }) = self.proposal.take() else {
            return EditOutcome::Unknown;
        };
        let settled = match result {
            SwapResult::Applied(version) => {
                self.observe(version, record);
                EditOutcome::Applied
            }
            SwapResult::Conflict(found) => {
                match found {
                    Some((version, record)) => {
                        self.went_back |= Some(version) < expected;
                        self.observe(version, Some(record));
                    }
                    None if self.expected() == expected => self.record = None,
                    None => {}
                }
                // Trying again on the same version would only spin.
                if self.expected() == expected {
                    EditOutcome::Unknown
                } else {
                    EditOutcome::Lost
                }
            }
            SwapResult::Unknown => EditOutcome::Unknown,
        };
        if settled == EditOutcome::Unknown {
            self.backoff.fail(context);
        } else {
            self.backoff.succeed();
        }
        settled
    }

    /// A peer seems to know a later record. The watch nearly always brings it; if not, ask.
    pub fn doubt(&mut self, context: &StepContext) {
        self.refresh_at
            .get_or_insert(context.now + context.settings.retry_interval() / 4);
    }

    pub fn step(&mut self, context: &mut StepContext) {
        if self.refresh_at.take_if(|at| context.is_due(*at)).is_some() {
            context.actions.push(Action::Refresh);
        }
    }
}
