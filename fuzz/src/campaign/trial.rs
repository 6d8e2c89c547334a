//! Plays one history, and takes a panic for a violation.

use std::cell::RefCell;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use super::{Simulation, Trace};

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which promise. A shrunken history breaks the same one.
    pub rule: &'static str,
    /// What was seen.
    pub detail: String,
}

impl Violation {
    /// A violation of `rule`, a short name such as `lost_record`.
    pub fn new(rule: &'static str, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        Self { rule, detail }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.rule, self.detail)
    }
}

impl std::error::Error for Violation {}

thread_local! {
    /// Set during a trial, whose panics are kept here rather than printed.
    static PANICS: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Plays `steps`. A panic becomes a violation of the rule `panic`.
pub fn trial<S: Simulation>(
    simulation: &S,
    seed: u64,
    steps: &[S::Step],
    trace: &mut Trace,
) -> Result<(), Violation> {
    keep_panics_of_trials();
    PANICS.set(Some(Vec::new()));
    let played = panic::catch_unwind(AssertUnwindSafe(|| simulation.play(seed, steps, trace)));
    let panics = PANICS.take().unwrap_or_default();
    played.unwrap_or_else(|_| Err(Violation::new("panic", panics.join("; "))))
}

fn keep_panics_of_trials() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PANICS.with_borrow_mut(|panics| match panics {
                Some(panics) => panics.push(info.to_string().replace('\n', " ")),
                None => print(info),
            });
        }));
    });
}
