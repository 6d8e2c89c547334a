//! Runs a [`Simulation`] over many seeds on all cores, and shrinks the first history that fails.

mod dice;
mod glossary;
mod options;
mod run;
mod shrink;
mod summary;
mod trace;
mod trial;

use std::fmt;
use std::process::ExitCode;

pub(crate) use dice::{below, pick};
pub use options::Options;
pub use run::run;
pub use summary::{Failure, Summary};
pub use trace::Trace;
pub use trial::{Violation, trial};

/// Returns a violation of `$rule` unless `$holds`.
macro_rules! require {
    ($holds:expr, $rule:expr, $($detail:tt)+) => {
        if !$holds {
            return Err($crate::campaign::Violation::new($rule, format!($($detail)+)).into());
        }
    };
}
pub(crate) use require;

/// A deterministic test: the same seed and steps always do the same.
pub trait Simulation: Sync {
    /// One line of a history. Any subsequence of a history must be a valid history.
    type Step: Clone + fmt::Display;

    /// The command line that replays `seed`, with any flags that change what the seed does.
    fn replay(&self, seed: u64) -> String;

    /// The same for only the steps at `places`, where shrinking again would take long.
    fn replay_steps(&self, seed: u64, _places: &[usize]) -> String {
        self.replay(seed)
    }

    /// `seed` has failed, and is about to be shrunk.
    fn note_shrinking(&self, _seed: u64) {}

    /// The history that `seed` stands for.
    fn plan(&self, seed: u64) -> Vec<Self::Step>;

    /// Plays `steps` in the setting that `seed` decides. A panic counts as a violation.
    fn play(&self, seed: u64, steps: &[Self::Step], trace: &mut Trace) -> Result<(), Violation>;

    /// The faults and cases that a long run must meet, or it has not tested what it claims to.
    fn required(&self) -> Vec<&'static str>;

    /// How many seeds make a run long.
    fn long_run_seeds(&self) -> u64 {
        1000
    }
}

/// Runs a campaign as a subcommand: prints its summary, and gives the exit code.
pub fn main(simulation: &impl Simulation, options: &Options) -> ExitCode {
    let summary = run(simulation, options);
    if options.json {
        println!("{}", summary.to_json());
        if let Some(failure) = &summary.failure {
            eprint!("{failure}");
        }
    } else if options.verbose {
        print!("{summary:#}");
    } else {
        print!("{summary}");
    }
    if summary.passed() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
