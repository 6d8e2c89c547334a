//! What one seed did.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

pub(super) type Counts = BTreeMap<&'static str, u64>;

/// Collects a hash of all that a simulation observed, and counts of what happened in it.
#[derive(Default)]
pub struct Trace {
    hasher: DefaultHasher,
    pub(super) faults: Counts,
    pub(super) cases: Counts,
    pub(crate) totals: Counts,
    /// Kept only for the history that is shown.
    pub(super) story: Option<Vec<String>>,
    hides_details: bool,
}

impl Trace {
    /// Adds an observation to the hash, which shows whether a seed replays exactly.
    pub fn observe(&mut self, observation: impl Hash) {
        observation.hash(&mut self.hasher);
    }

    /// Counts a fault that was inflicted. A count of 0 still lists the kind.
    pub fn fault(&mut self, kind: &'static str, count: u64) {
        *self.faults.entry(kind).or_default() += count;
    }

    /// Counts a situation that the code under test had to deal with.
    pub fn case(&mut self, kind: &'static str, count: u64) {
        *self.cases.entry(kind).or_default() += count;
    }

    /// Adds to a figure of the whole run. Each is a key of the JSON summary.
    pub fn total(&mut self, name: &'static str, count: u64) {
        *self.totals.entry(name).or_default() += count;
    }

    /// Adds a line to the account of a failure. `line` is called only for the history that is
    /// shown. If a simulation tells nothing, its steps are shown instead.
    pub fn tell(&mut self, line: impl FnOnce() -> String) {
        if let Some(story) = &mut self.story {
            story.push(line());
        }
    }

    /// Whether this is the history that is shown.
    pub(crate) fn is_told(&self) -> bool {
        self.story.is_some()
    }

    /// Leaves the [details](Self::tells_details) out of the account.
    pub(crate) fn hide_details(&mut self) {
        self.hides_details = true;
    }

    /// Whether the account is to show each state of each replica.
    pub(crate) fn tells_details(&self) -> bool {
        !self.hides_details
    }

    /// The hash of all observations so far. It is the same within one build of the program.
    pub fn hash(&self) -> u64 {
        self.hasher.finish()
    }
}
