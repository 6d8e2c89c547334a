//! A simulation that fails on purpose shows that a failure is found, shrunk and reported.

use std::num::NonZeroUsize;

use strandline_fuzz::campaign::{self, Options, Simulation, Trace, Violation};

/// Every tenth seed, from 7 on, fails if its history has both 3 and 40.
struct Canary {
    panics: bool,
}

impl Simulation for Canary {
    type Step = u32;

    fn replay(&self, seed: u64) -> String {
        format!("strandline-fuzz canary --seed {seed}")
    }

    fn plan(&self, _seed: u64) -> Vec<u32> {
        (0..50).collect()
    }

    fn play(&self, seed: u64, steps: &[u32], trace: &mut Trace) -> Result<(), Violation> {
        trace.fault("common", 1);
        trace.fault("impossible", 0);
        if seed % 10 != 7 || !steps.contains(&3) || !steps.contains(&40) {
            return Ok(());
        }
        assert!(!self.panics, "the canary is dead");
        Err(Violation::new("canary", "it stopped singing"))
    }

    fn required(&self) -> Vec<&'static str> {
        vec!["common", "impossible"]
    }

    fn long_run_seeds(&self) -> u64 {
        5
    }
}

const CANARY: Canary = Canary { panics: false };

#[test]
fn the_first_failing_seed_is_shrunk_and_can_be_replayed() {
    for threads in [1, 8] {
        let mut options = Options::seeds(0, 100);
        options.threads = NonZeroUsize::new(threads);
        let summary = campaign::run(&CANARY, &options);
        assert!(!summary.passed());
        assert_eq!(summary.to_json()["seeds"], 8);
        assert_eq!(summary.to_json()["violations"], 1);
        let failure = summary.failure.unwrap();
        assert_eq!(failure.history, ["3", "40"]);
        assert_eq!(failure.replay, "strandline-fuzz canary --seed 7");
    }
}

#[test]
fn a_campaign_can_go_on_past_failures() {
    let mut options = Options::seeds(0, 30);
    options.keep_going = true;
    let json = campaign::run(&CANARY, &options).to_json();
    assert_eq!(json["failed_seeds"], serde_json::json!([7, 17, 27]));
}

#[test]
fn a_panic_is_a_violation() {
    let summary = campaign::run(&Canary { panics: true }, &Options::seeds(7, 1));
    let violation = summary.failure.unwrap().violation;
    assert_eq!(violation.rule, "panic");
    assert!(violation.detail.contains("the canary is dead"));
}

#[test]
fn only_a_long_run_must_meet_every_kind() {
    assert!(campaign::run(&CANARY, &Options::seeds(0, 4)).passed());
    let summary = campaign::run(&CANARY, &Options::seeds(0, 5));
    assert!(!summary.passed());
    assert_eq!(summary.never_occurred, ["impossible"]);
}
