//! Cuts a failing history down to the steps that matter.

use super::{Simulation, Trace, trial};

/// A count and not a time, so that a replay shrinks to the same history.
const TRIALS_MAX: usize = 1500;

/// The steps of a plan at these places.
pub(super) fn select<T: Clone>(plan: &[T], places: &[usize]) -> Vec<T> {
    (places.iter())
        .filter_map(|&place| plan.get(place).cloned())
        .collect()
}

/// Drops ever shorter runs of steps, as long as the history still breaks `rule`. Returns the places
/// of those that are left.
pub(super) fn shrink<S: Simulation>(
    simulation: &S,
    seed: u64,
    plan: &[S::Step],
    rule: &str,
) -> Vec<usize> {
    let (mut steps, mut trials) = (Vec::from_iter(0..plan.len()), 0..TRIALS_MAX);
    let mut fails = |places: &[usize]| {
        trials.next().is_some()
            && trial(
                simulation,
                seed,
                &select(plan, places),
                &mut Trace::default(),
            )
            .is_err_and(|violation| violation.rule == rule)
    };
    let mut width = steps.len().div_ceil(2);
    while width > 0 {
        let (len_before, mut end) = (steps.len(), steps.len());
        while end > 0 {
            let start = end.saturating_sub(width);
            let shorter = [&steps[..start], &steps[end..]].concat();
            if fails(&shorter) {
                steps = shorter;
            }
            end = start;
        }
        if width > 1 || steps.len() == len_before {
            width /= 2;
        }
    }
    steps
}
