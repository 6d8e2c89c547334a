//! Kafka's requests: the bounded decoder, and behind them a real broker's handlers.

mod frame;
mod node;

use strandline::wire;

use self::node::Node;
use super::input::Input;

const REQUESTS_MAX: usize = 12;

/// No frame makes the decoder panic or reach the heap's limit. A request that is well formed gets
/// its own reply, or waits, or is hung up on for a reason.
pub fn requests(input: &[u8]) {
    run(input);
}

/// The keys of the requests that were answered.
fn run(input: &[u8]) -> Vec<i16> {
    let mut input = Input(input);
    if input.flag() {
        // These stop at the decoder: one edit could ask for 100,000 partitions.
        let (_, frame) = frame::well_formed(&mut input, [1; 16]);
        let _ = wire::decode(input.edit(&frame).into());
        return Vec::new();
    }
    // A new one for each input, so that a finding can be repeated.
    let node = Node::start();
    let mut answered = Vec::new();
    for _ in 0..REQUESTS_MAX {
        let (key, frame) = frame::well_formed(&mut input, node.topic_id());
        if node.ask(&frame).is_some() {
            answered.push(key);
        }
        if input.is_empty() {
            break;
        }
    }
    node.stop();
    answered
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn random_input(seed: u64, first: u8, len: usize) -> Vec<u8> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let rest = (0..rng.usize(len / 2..len)).map(|_| rng.u8(..));
        [first].into_iter().chain(rest).collect()
    }

    #[test]
    fn the_decoder_passes_random_edits() {
        for seed in 0..5000 {
            assert_eq!(run(&random_input(seed, 1, 48)), [0; 0]);
        }
    }

    #[test]
    fn random_requests_reach_every_handler() {
        let answered = (0..40).flat_map(|seed| run(&random_input(seed, 0, 512)));
        let supported = wire::SUPPORTED.iter().map(|api| api.key as i16);
        assert_eq!(BTreeSet::from_iter(answered), supported.collect());
    }
}
