//! Flipping any one bit of any file either changes nothing that is served, or is reported with
//! its file and position.

#![allow(clippy::unwrap_used)]

mod specimen;
mod trial;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::thread;

use specimen::Specimen;
use trial::{Flip, Outcome, Trial};

// These share no factor with 8, so that a sample meets every place in a byte.
const STRIDE_BITS: u64 = 61;
const SAMPLE_STEP: usize = 7;

/// Tries the flips on all cores, and counts their outcomes.
fn try_all(flips: &[Flip], try_one: impl Fn(&Flip) -> Outcome + Sync) -> BTreeMap<Outcome, usize> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let share = |first| Vec::from_iter(flips.iter().skip(first).step_by(threads).map(&try_one));
    let mut counts = BTreeMap::new();
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads).map(|first| scope.spawn(move || share(first))));
        for outcome in workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap())
        {
            *counts.entry(outcome).or_default() += 1;
        }
    });
    println!("{} flips: {counts:?}", flips.len());
    counts
}

/// Every bit of every header, and a stride of the rest. An inspection has to agree with each.
fn is_inspected(trial: &Trial, flip: &Flip) -> bool {
    trial.is_in_header(flip) || (flip.byte * 8 + u64::from(flip.bit)).is_multiple_of(STRIDE_BITS)
}

fn try_sample(specimen: Specimen) -> Vec<Outcome> {
    let trial = Trial::new(specimen);
    let inspected = (trial.flips().into_iter()).filter(|flip| is_inspected(&trial, flip));
    let flips = Vec::from_iter(inspected.step_by(SAMPLE_STEP));
    try_all(&flips, |flip| trial.inspect_and_open(flip))
        .into_keys()
        .collect()
}

fn try_every_bit(specimen: Specimen) -> Vec<Outcome> {
    let trial = Trial::new(specimen);
    let try_one = |flip: &Flip| match is_inspected(&trial, flip) {
        true => trial.inspect_and_open(flip),
        false => trial.open(flip),
    };
    try_all(&trial.flips(), try_one).into_keys().collect()
}

const AFTER_A_CLOSE: [Outcome; 2] = [Outcome::Harmless, Outcome::Damaged];
const AFTER_A_POWER_LOSS: [Outcome; 3] = [Outcome::Harmless, Outcome::Damaged, Outcome::Torn];

#[test]
fn a_sample_of_the_bits_of_a_closed_directory() {
    assert_eq!(try_sample(Specimen::closed()), AFTER_A_CLOSE);
}

#[test]
fn a_sample_of_the_bits_of_a_directory_with_a_live_journal() {
    assert_eq!(try_sample(Specimen::live()), AFTER_A_POWER_LOSS);
}

#[test]
#[ignore = "opens the directory once for each of its bits"]
fn every_bit_of_a_closed_directory() {
    assert_eq!(try_every_bit(Specimen::closed()), AFTER_A_CLOSE);
}

#[test]
#[ignore = "opens the directory once for each of its bits"]
fn every_bit_of_a_directory_with_a_live_journal() {
    assert_eq!(try_every_bit(Specimen::live()), AFTER_A_POWER_LOSS);
}
