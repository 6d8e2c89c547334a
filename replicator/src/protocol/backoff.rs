//! The rest after a failure, which grows with each one in a row.

use std::time::Duration;

use super::step_context::StepContext;

#[derive(Default)]
pub(super) struct Backoff {
    failures: u32,
    rest_until: Duration,
}

impl Backoff {
    /// When the rest after the latest failure ends.
    pub fn rest_until(&self) -> Duration {
        self.rest_until
    }

    /// Whether the latest try has failed.
    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }

    pub fn fail(&mut self, context: &StepContext) {
        self.rest_until = context.now + context.settings.backoff(self.failures);
        self.failures = self.failures.saturating_add(1);
    }

    /// The next rest is the shortest again. One that has begun is not cut short.
    pub fn succeed(&mut self) {
        self.failures = 0;
    }
}
