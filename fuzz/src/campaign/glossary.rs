//! What each counter of our simulations means, for `--verbose`.

/// A line for each counter: its name, a colon and its meaning.
const GLOSSARY: &str = include_str!("glossary.txt");

pub(super) fn meaning_of(counter: &str) -> Option<&'static str> {
    let mut lines = GLOSSARY.lines();
    lines.find_map(|line| line.strip_prefix(counter)?.strip_prefix(": "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::campaign::Simulation;
    use crate::cluster::Cluster;
    use crate::crash::Crash;

    #[test]
    fn every_required_counter_is_explained() {
        let mut counters = [Crash.required(), Cluster.required()].concat();
        counters.retain(|counter| meaning_of(counter).is_none());
        assert!(counters.is_empty(), "glossary.txt lacks {counters:?}");
    }
}
