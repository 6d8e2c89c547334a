//! All of a log's producers as of one offset.

use std::collections::{BTreeMap, BTreeSet};

use super::aborted::{Abort, AbortedTransaction};
use super::error::ProducerError;
use super::event::{Event, Kind};
use super::history::{History, Written};
use crate::format::schema;
use crate::ids::Offset;

/// Past this, the producers that have been quiet longest are forgotten. Refusing new ones instead
/// would let short-lived clients shut a log for a day.
pub(super) const PRODUCERS_MAX: usize = 16_384;
/// Finding the quietest takes a pass over all, so it is done for many at once.
const FORGOTTEN_AT_ONCE: usize = PRODUCERS_MAX / 16;
/// A producer in a transaction cannot be forgotten, so this leaves room for others.
const TRANSACTIONS_MAX: usize = PRODUCERS_MAX / 2;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Table {
    producers: BTreeMap<i64, History>,
    /// The first offset of each open transaction.
    open: BTreeSet<Offset>,
    /// The end of the last batch taken in.
    end: Offset,
    has_forgotten: bool,
}

/// The end of a transaction.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub marker_offset: Offset,
    /// The first offset of the oldest transaction that was open just before the marker.
    pub oldest_open: Offset,
    pub abort: Option<Abort>,
}

impl Table {
    pub fn is_empty(&self) -> bool {
        self.producers.is_empty()
    }

    pub fn len(&self) -> usize {
        self.producers.len()
    }

    pub fn end(&self) -> Offset {
        self.end
    }

    pub fn has_forgotten(&self) -> bool {
        self.has_forgotten
    }

    pub fn oldest_open(&self) -> Option<Offset> {
        self.open.first().copied()
    }

    pub fn get(&self, producer_id: i64) -> Option<&History> {
        self.producers.get(&producer_id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (i64, &History)> {
        self.producers.iter().map(|(&id, history)| (id, history))
    }

    /// See [`History::check`]. `is_partial` says that the log may lack some of its producers' batches.
    pub fn check(&self, event: &Event, is_partial: bool) -> Result<Option<Written>, ProducerError> {
        let unknown = History::before(event);
        let history = self.get(event.producer_id).unwrap_or(&unknown);
        let first_try = history.check(event, is_partial || self.has_forgotten)?;
        let opens = history.transaction_start.is_none()
            && matches!(event.kind, Kind::Data { is_transactional, .. } if is_transactional);
        if first_try.is_none() && opens && self.open.len() >= TRANSACTIONS_MAX {
            let limit = TRANSACTIONS_MAX;
            return Err(ProducerError::TooManyTransactions { limit });
        }
        Ok(first_try)
    }

    /// Takes in the log's next batch that has a producer.
    pub fn apply(&mut self, event: &Event) -> Option<Ending> {
        let producer_id = event.producer_id;
        if self.producers.len() >= PRODUCERS_MAX && !self.producers.contains_key(&producer_id) {
            self.forget_quietest();
        }
        self.end = event.end();
        let history = self.producers.entry(producer_id);
        let history = history.or_insert_with(|| History::before(event));
        let was_open = history.transaction_start;
        history.apply(event);
        let (Some(first_offset), Kind::Marker { aborts, .. }) = (was_open, event.kind) else {
            let opened = history.transaction_start.filter(|_| was_open.is_none());
            self.open.extend(opened);
            return None;
        };
        let (marker_offset, oldest_open) = (event.base, self.oldest_open()?);
        self.open.remove(&first_offset);
        let abort = aborts.then(|| Abort {
            transaction: AbortedTransaction {
                producer_id,
                first_offset,
                marker_offset,
            },
            last_stable: self.oldest_open().unwrap_or(self.end),
        });
        Some(Ending {
            marker_offset,
            oldest_open,
            abort,
        })
    }

    /// None of them may have a transaction open.
    pub fn forget(&mut self, producer_ids: impl IntoIterator<Item = i64>) {
        for producer_id in producer_ids {
            self.has_forgotten |= self.producers.remove(&producer_id).is_some();
        }
    }

    /// By offset and not by time, so that all replicas forget the same.
    fn forget_quietest(&mut self) {
        let mut idle: Vec<_> = (self.iter())
            .filter(|(_, history)| history.transaction_start.is_none())
            .map(|(id, history)| (history.end, id))
            .collect();
        idle.sort_unstable();
        self.forget(idle.into_iter().take(FORGOTTEN_AT_ONCE).map(|(_, id)| id));
    }

    /// Keeps only what is known to have been so at `offset`.
    pub fn rewind(&mut self, offset: Offset) {
        self.producers.retain(|_, history| history.rewind(offset));
        self.open = self.transaction_starts().collect();
        self.end = self.end.min(offset);
    }

    fn transaction_starts(&self) -> impl Iterator<Item = Offset> {
        self.iter()
            .filter_map(|(_, history)| history.transaction_start)
    }

    pub fn is_sound(&self) -> bool {
        let is_in_order = |history: &History| {
            history.transaction_start < Some(history.end) && history.end <= self.end
        };
        // Two transactions cannot begin at one offset, and `open` would lose one with the other.
        self.open.len() == self.transaction_starts().count()
            && self.iter().all(|(_, history)| is_in_order(history))
    }
}

impl From<&Table> for schema::Producers {
    fn from(table: &Table) -> Self {
        Self {
            producers: table.iter().map(|(id, own)| own.store(id)).collect(),
            end: table.end,
            has_forgotten: table.has_forgotten,
        }
    }
}

impl From<schema::Producers> for Table {
    fn from(stored: schema::Producers) -> Self {
        let producers = stored.producers.into_iter();
        let mut table = Self {
            producers: producers.map(|own| (own.id, History::load(own))).collect(),
            open: BTreeSet::new(),
            end: stored.end,
            has_forgotten: stored.has_forgotten,
        };
        table.open = table.transaction_starts().collect();
        table
    }
}
