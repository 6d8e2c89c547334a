//! Keeps the log short when thousands of partitions change at once, as in a rolling restart.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;

use crate::protocol::NodeId;

/// How many partitions are named in one burst, for each kind of change.
const NAMED_MAX: u64 = 5;
/// A burst ends after this long without a change of its kind.
const QUIET: Duration = Duration::from_secs(2);
/// Or after this long in any case.
const BURST_MAX: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Transition {
    Elected,
    Resigned,
    IsrShrank,
    IsrGrew,
    Reconfigured,
    Unsound,
}

#[derive(Default)]
pub(super) struct TransitionLog(Mutex<BTreeMap<Transition, Burst>>);

struct Burst {
    began: Duration,
    latest: Duration,
    count: u64,
}

impl TransitionLog {
    /// Counts a change, and says whether it gets a line of its own above the debug level.
    pub fn note(&self, transition: Transition, now: Duration) -> bool {
        let mut bursts = self.0.lock();
        let burst = bursts.entry(transition).or_insert(Burst {
            began: now,
            latest: now,
            count: 0,
        });
        (burst.latest, burst.count) = (now, burst.count + 1);
        burst.count <= NAMED_MAX
    }

    /// Logs one line for the unnamed changes of each burst that is over by `now`.
    pub fn flush(&self, node: NodeId, now: Duration) {
        for (transition, more) in self.take_ended(now) {
            match transition {
                Transition::Elected => {
                    tracing::info!(%node, "began to lead {more} more partitions")
                }
                Transition::Resigned => {
                    tracing::info!(%node, "ceased to lead {more} more partitions")
                }
                Transition::IsrShrank => tracing::warn!(%node, "{more} more ISRs shrank"),
                Transition::IsrGrew => tracing::info!(%node, "{more} more ISRs grew"),
                Transition::Reconfigured => {
                    tracing::info!(%node, "the settings of {more} more partitions changed");
                }
                Transition::Unsound => {
                    tracing::warn!(%node, "{more} more replicas are offline, or may have lost data");
                }
            }
        }
    }

    fn take_ended(&self, now: Duration) -> Vec<(Transition, u64)> {
        let mut bursts = self.0.lock();
        let ended = bursts.extract_if(.., |_, it| {
            now >= (it.latest + QUIET).min(it.began + BURST_MAX)
        });
        let long = ended.filter(|(_, burst)| burst.count > NAMED_MAX);
        long.map(|(kind, burst)| (kind, burst.count - NAMED_MAX))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_names_its_first_changes_and_counts_the_rest() {
        let (log, at) = (TransitionLog::default(), Duration::from_secs);
        let named = (0..1000).filter(|_| log.note(Transition::IsrShrank, at(0)));
        assert_eq!(named.count(), 5);
        assert!(log.note(Transition::Elected, at(0)));
        assert_eq!(log.take_ended(at(1)), []);
        assert_eq!(log.take_ended(at(2)), [(Transition::IsrShrank, 995)]);

        // One that never pauses is reported all the same.
        for second in 3..13 {
            assert_eq!(log.note(Transition::IsrShrank, at(second)), second < 8);
            assert_eq!(log.take_ended(at(second)), []);
        }
        assert_eq!(log.take_ended(at(13)), [(Transition::IsrShrank, 5)]);
    }
}
