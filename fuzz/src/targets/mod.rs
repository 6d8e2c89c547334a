//! The bodies of the coverage-guided targets. Each takes any bytes, and panics on a violation.
//!
//! Most read their input as edits to a valid file, and can repair its checksums afterwards. So
//! they need no corpus, and reach the code behind the checksums.

#![allow(clippy::unwrap_used, reason = "a panic is how a target reports")]

mod batch;
mod checksums;
mod directory;
mod files;
mod frames;
mod input;
#[cfg(any(test, feature = "requests"))]
mod login;
#[cfg(any(test, feature = "requests"))]
mod requests;
mod snapshot;

pub use self::batch::batch;
pub use self::files::{index, journal, kafka_checkpoint, segment, state};
pub use self::frames::frames;
#[cfg(any(test, feature = "requests"))]
pub use self::login::login;
#[cfg(any(test, feature = "requests"))]
pub use self::requests::requests;
pub use self::snapshot::snapshot;

#[cfg(test)]
mod tests {
    use super::*;

    /// Short inputs of mostly small numbers, as long ones seldom leave anything valid.
    fn run_on_random_inputs(target: fn(&[u8]), count: u64) {
        for seed in 0..count {
            let mut rng = fastrand::Rng::with_seed(seed);
            let len = rng.usize(..24);
            let input: Vec<_> = (0..len).map(|_| rng.u8(..) >> rng.u32(..8)).collect();
            let outcome = std::panic::catch_unwind(|| target(&input));
            assert!(outcome.is_ok(), "on {input:?}");
        }
    }

    #[test]
    fn the_parsers_pass_random_inputs() {
        run_on_random_inputs(batch, 2000);
        run_on_random_inputs(frames, 2000);
    }

    #[test]
    fn recovery_passes_random_edits_of_every_file() {
        for target in [index, journal, kafka_checkpoint, segment, snapshot, state] {
            run_on_random_inputs(target, 150);
        }
    }
}
