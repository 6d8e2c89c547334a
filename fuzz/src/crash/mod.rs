//! Crashes the production engine on the simulated disk, and checks what comes back.
//!
//! A seed stands for settings and a history of appends, edits, faults and restarts. While the
//! history plays, the disk is forked in the middle of its operations. Each fork is crashed and
//! recovered, and must agree with an oracle that knows only what callers were told.

mod allowance;
mod answers;
mod backups;
mod batches;
mod client;
mod command;
mod faults;
mod given;
mod host;
mod opening;
mod oracle;
mod reader;
mod run;
mod setup;
mod step;
mod writer;

use strandline_engine::sim::{CrashEffect, Fault};

use self::allowance::Allowance;
pub use self::command::{Options, main};
pub use self::given::{BadDirectory, Given, Round};
use self::host::Host;
pub use self::step::Step;
use crate::campaign::{Simulation, Trace, Violation};

/// The situations that recovery and the running engine must have met in a long run.
const CASES: &[&str] = &[
    "crash_states",
    "crash_in_recovery",
    "power_loss_after_process_crash",
    "failed_open",
    "clean_close",
    "mode_switch",
    "unclean_stop",
    "journal_replayed",
    "torn_round_dropped",
    "torn_tail",
    "cut_finished",
    "deletion_finished",
    "index_rebuilt",
    "state_copy_rebuilt",
    "log_offline",
    "journal_damaged",
    "damage_found_by_read",
    "loss_noted",
    "journal_round",
    "journal_wrap",
    "direct_sync",
    "checkpoint",
    "roll",
    "gap",
    "far_gap",
    "truncate",
    "reset",
    "delete_before",
    "delete",
    "reopen",
    "salvage",
    "log_moved",
    "twin_dropped",
    "disk_out",
    "backup",
    "backup_linked",
    "backup_failed",
    "backup_interrupted",
    "edit_unconfirmed",
    "busy",
    "handle_held",
    "retry",
    "retry_after_recovery",
    "sequence_refused",
    "producer_fenced",
    "coordinator_fenced",
    "refused_in_transaction",
    "producer_forgotten",
    "commit_marker",
    "abort_marker",
    "aborted_range",
    "open_transaction_recovered",
    "log_append_time",
    "timestamp_refused",
    "found_by_time",
    "clock_set_back",
    "roll_asked",
    "reconfigure",
    "maintenance",
    "retention",
    "retention_of_all",
    "keyless_refused",
    "compaction_pass",
    "crash_in_compaction",
    "value_compacted",
    "tombstone_compacted",
    "aborted_compacted",
    "marker_compacted",
    "filler",
    "cut_in_filler",
];

/// The simulation behind `strandline-fuzz crash`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Crash;

impl Simulation for Crash {
    type Step = Step;

    fn replay(&self, seed: u64) -> String {
        format!("strandline-fuzz crash --seed {seed}")
    }

    fn plan(&self, seed: u64) -> Vec<Step> {
        step::plan(seed)
    }

    fn play(&self, seed: u64, steps: &[Step], trace: &mut Trace) -> Result<(), Violation> {
        Host::new(seed, &Allowance::unbounded(), trace).live(steps)
    }

    fn required(&self) -> Vec<&'static str> {
        let faults = Fault::ALL.iter().map(|fault| fault.name());
        let faults = faults.chain([faults::FILE_REMOVED]);
        let effects = CrashEffect::ALL.iter().map(|effect| effect.name());
        faults.chain(effects).chain(CASES.iter().copied()).collect()
    }
}

/// Plays the history that `bytes` spell, for a coverage-guided fuzzer. Any bytes will do.
/// It tries only a few of the history's crash points, so that every input is quick.
///
/// # Panics
///
/// If the engine breaks a promise.
pub fn run_bytes(bytes: &[u8]) {
    if let Err(violation) = play_bytes(bytes, &mut Trace::default()) {
        panic!("{violation}");
    }
}

fn play_bytes(bytes: &[u8], trace: &mut Trace) -> Result<(), Violation> {
    let (seed, steps) = step::decode(bytes);
    Host::new(seed, &Allowance::bounded(), trace).live(&steps)
}

/// Why a history, or one run of the engine, ends early.
enum Halt {
    Violation(Violation),
    /// The disk stopped where it was told to.
    Crashed,
    /// Rot and a crash spoiled both copies of the state. Every log says so, and nothing more is
    /// promised.
    StateLost,
}

impl From<Violation> for Halt {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its forty copies make eighty segments, whose recoveries forked into 3,692 crash states.
    #[test]
    fn an_input_cannot_ask_for_many_crash_states() {
        let runs = [
            (0xff, 3),
            (0xf6, 1),
            (0xff, 41),
            (0x3f, 121),
            (0xff, 15),
            (0x0a, 1),
        ];
        let input = runs.map(|(byte, count)| vec![byte; count]).concat();
        let mut trace = Trace::default();
        play_bytes(&input, &mut trace).unwrap();
        let states = trace.totals["crash_states"];
        assert!((5..40).contains(&states), "{states}");
    }
}
