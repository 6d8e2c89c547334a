//! Whether a replica's disk does its job. One that does not is *ill*: it gives up the lead, and
//! is not handed it again until it is well.

use std::time::Duration;

use strandline_engine::Offset;

use super::action::DiskOp;
use super::step_context::StepContext;
use super::views::Extent;

/// What is wrong with a replica's disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Illness {
    /// It refuses appends, as when it is full or read-only.
    Refusing,
    /// A sync or another operation has not ended within the lag limit.
    Stalled,
}

#[derive(Default)]
pub(super) struct Fitness {
    /// The size of the append that was refused, until a probe of that size passes.
    refused_bytes: Option<usize>,
    probe_at: Duration,
    /// A log end that is not yet durable, and when it was seen.
    awaited: Option<(Offset, Duration)>,
    is_stalled: bool,
}

impl Fitness {
    pub fn illness(&self) -> Option<Illness> {
        match self.is_stalled {
            true => Some(Illness::Stalled),
            false => self.refused_bytes.map(|_| Illness::Refusing),
        }
    }

    pub fn handle_refused(&mut self, bytes: usize) {
        self.refused_bytes = Some(bytes);
    }

    pub fn handle_probed(&mut self, passed: bool, context: &StepContext) {
        self.refused_bytes.take_if(|_| passed);
        self.probe_at = context.now + context.settings.retry_interval();
    }

    /// `busy_since` is when the operation under way began. Returns the probe that is due.
    pub fn step(
        &mut self,
        extent: Extent,
        busy_since: Option<Duration>,
        context: &mut StepContext,
    ) -> Option<DiskOp> {
        let is_undurable = |&(end, _): &_| extent.durable_end < end && end <= extent.end;
        let latest = Some((extent.end, context.now)).filter(is_undurable);
        self.awaited = self.awaited.filter(is_undurable).or(latest);

        let waits = self.awaited.map(|(_, since)| since).into_iter();
        self.is_stalled = waits.chain(busy_since).min().is_some_and(|since| {
            context.is_due(since.max(context.cluster.awake_since()) + context.settings.lag_limit)
        });
        let bytes = self.refused_bytes?;
        context
            .is_due(self.probe_at)
            .then_some(DiskOp::Probe(bytes))
    }
}
