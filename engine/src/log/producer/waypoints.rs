//! Copies of the table along the unsettled batches.
//!
//! A sync settles all the batches since the last, under the log's lock. It jumps to the last copy
//! that it reaches, and so has to apply only those after that.

use std::collections::VecDeque;

use super::table::Table;
use crate::ids::Offset;

const BATCHES_BETWEEN_MIN: usize = 1024;
/// Keeps the copies a small part of the batches' cost, in time and in memory.
const BATCHES_PER_PRODUCER: usize = 16;

#[derive(Default)]
pub(super) struct Waypoints {
    /// Oldest first.
    tables: VecDeque<Table>,
    batches_since: usize,
}

impl Waypoints {
    /// Notes that `table` has taken in another batch.
    pub fn pass(&mut self, table: &Table) {
        self.batches_since += 1;
        if self.batches_since >= BATCHES_BETWEEN_MIN.max(BATCHES_PER_PRODUCER * table.len()) {
            self.tables.push_back(table.clone());
            self.batches_since = 0;
        }
    }

    /// Gives up all that end by `end`, and returns the last of those.
    pub fn take_up_to(&mut self, end: Offset) -> Option<Table> {
        let reached = self.tables.partition_point(|table| table.end() <= end);
        self.tables.drain(..reached).next_back()
    }
}

#[cfg(test)]
mod tests {
    use crate::ids::Offset;
    use crate::log::producer::event::{Event, Kind};
    use crate::log::producer::table::PRODUCERS_MAX;
    use crate::log::producer::{CommittedProducers, Producers};

    fn draw_event(rng: &mut fastrand::Rng, base: u64) -> Event {
        // Producers come and go, so that some expire.
        let producer_id = (base / 1500 + rng.u64(..4)) as i64;
        let kind = match rng.u8(..10) {
            0 => Kind::Marker {
                aborts: rng.bool(),
                coordinator_epoch: Some(0),
            },
            _ => Kind::Data {
                sequence: Some(base as i32),
                is_transactional: producer_id % 2 == 0,
                append_time: None,
            },
        };
        Event {
            producer_id,
            epoch: 0,
            base: Offset::new(base),
            offset_count: 1,
            seen_at: 0,
            timestamp: None,
            kind,
        }
    }

    #[test]
    fn settling_by_jumps_comes_to_the_same_as_batch_by_batch() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut settled, mut expected) =
            (CommittedProducers::default(), CommittedProducers::default());
        let mut producers = Producers::new(&settled);
        let events: Vec<_> = (0..30_000).map(|base| draw_event(&mut rng, base)).collect();
        (events.iter()).for_each(|&event| producers.push(&mut settled, event));

        let table = std::sync::Arc::make_mut(&mut expected.table);
        let (mut from, mut expiries) = (0, 0);
        for to in [5, 1023, 1024, 1025, 6000, 6001, 16_384, 29_999, 30_000] {
            let endings = events[from..to]
                .iter()
                .filter_map(|event| table.apply(event));
            let aborts: Vec<_> = endings.filter_map(|ending| ending.abort).collect();
            let end = Offset::new(to as u64);
            assert_eq!(producers.settle(&mut settled, end), aborts);
            assert_eq!(*settled.table, *table, "at {to}");
            assert_eq!(settled.resume_at, events.get(to).map(|event| event.base));

            expiries += usize::from(producers.expire(&mut settled, 0, 0));
            table.clone_from(&settled.table);
            from = to;
        }
        assert!(expiries > 1);
    }

    #[test]
    fn a_producer_that_expires_after_it_was_crowded_out_leaves_no_transaction_open() {
        let data = |is_transactional| Kind::Data {
            sequence: Some(0),
            is_transactional,
            append_time: None,
        };
        let commit = Kind::Marker {
            aborts: false,
            coordinator_epoch: Some(0),
        };
        let past_a_waypoint = std::iter::repeat_n((1, data(false)), super::BATCHES_BETWEEN_MIN);
        let script = [(0, data(false)), (0, data(true))].into_iter();
        let script = script.chain(past_a_waypoint).chain([(0, commit)]);
        let crowd = (2..).map(|id| (id, data(false)));

        let mut settled = CommittedProducers::default();
        let mut producers = Producers::new(&settled);
        let mut end = Offset::ZERO;
        for (producer_id, kind) in script.chain(crowd.take(PRODUCERS_MAX)) {
            let event = Event {
                producer_id,
                epoch: 0,
                base: end,
                offset_count: 1,
                seen_at: 0,
                timestamp: None,
                kind,
            };
            producers.push(&mut settled, event);
            end = event.end();
        }
        producers.settle(&mut settled, Offset::new(1));
        assert!(producers.expire(&mut settled, 0, 0));
        producers.settle(&mut settled, Offset::new(2000));
        assert!(settled.table.is_sound());
    }
}
