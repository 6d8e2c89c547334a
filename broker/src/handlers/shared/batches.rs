//! Turns the records of one produce request into checked batches.

use std::time::{Duration, Instant};
use std::vec;

use bytes::Bytes;
use strandline_engine::{Batch, BatchError, BatchHeader, Codec};
use strandline_replicator::{Cause, Error};

use crate::blocking_pool::BlockingPool;
use crate::error::ApiError;
use crate::settings::BatchRules;

/// An uncompressed batch up to this size is checked sooner than a thread could be woken for it.
const QUICK_CHECK_BYTES: usize = 128 << 10;
/// A thread begins no batch after this long, so that other requests get their turn.
const TURN: Duration = Duration::from_millis(5);
/// The most records that the reply to one request blames.
const BLAMED_MAX: usize = 10_000;

/// A batch as it came, and what its topic asks of it.
pub type Unchecked = (Bytes, BatchRules);

/// A result for each of `unchecked`.
pub async fn check(
    pool: &BlockingPool,
    unchecked: Vec<Unchecked>,
    deadline: Instant,
) -> Vec<Result<Batch, ApiError>> {
    let mut checker = Checker {
        checked: Vec::with_capacity(unchecked.len()),
        unchecked: unchecked.into_iter(),
        bomb: None,
        blamed: 0,
    };
    while let Some(next) = checker.unchecked.as_slice().first() {
        if is_quick(next) {
            let done = checker.checked.len();
            checker.step();
            pace(done).await;
        } else if Instant::now() < deadline {
            // Boxed, as the future of every request would otherwise have room for it.
            checker = Box::pin(pool.run(|| checker.take_turn())).await;
        } else {
            let late = ApiError::from(Error::from(Cause::TimedOut));
            (checker.checked).extend(checker.unchecked.by_ref().map(|_| Err(late.clone())));
        }
    }
    checker.checked
}

/// Lets other connections have their turn now and then, after `done` of a request's batches. The
/// request itself has been counted, so a turn takes as many small requests as it can.
pub async fn pace(done: usize) {
    if done > 0 {
        tokio::task::coop::consume_budget().await;
    }
}

struct Checker {
    unchecked: vec::IntoIter<Unchecked>,
    checked: Vec<Result<Batch, ApiError>>,
    /// A batch inflated past the limit. One request gets to waste that much time only once.
    bomb: Option<BatchError>,
    blamed: usize,
}

impl Checker {
    fn take_turn(mut self) -> Self {
        let start = Instant::now();
        while self.step() && start.elapsed() < TURN {}
        self
    }

    /// Whether there was a batch left to check.
    fn step(&mut self) -> bool {
        let Some(next) = self.unchecked.next() else {
            return false;
        };
        let rules = next.1;
        let checked = match (&self.bomb, rules.codec) {
            (Some(bomb), _) if !is_quick(&next) => Err(bomb.clone()),
            (_, None) => Batch::parse(next.0),
            (_, Some(codec)) => Batch::parse(next.0).and_then(|it| it.recompressed(codec)),
        };
        if let Err(bomb @ BatchError::RecordsTooLarge { .. }) = &checked {
            self.bomb = Some(bomb.clone());
        }
        let checked = match checked {
            Ok(batch) if rules.needs_keys => self.check_keys(batch),
            checked => checked.map_err(ApiError::from),
        };
        self.checked.push(checked);
        true
    }

    /// The log would refuse it too, but would name only the first record without a key.
    fn check_keys(&mut self, batch: Batch) -> Result<Batch, ApiError> {
        let Err(error) = batch.check_keys() else {
            return Ok(batch);
        };
        let records = (0..).zip(batch.records().flatten());
        let keyless = records.filter_map(|(index, record)| record.key().is_none().then_some(index));
        let keyless = Box::from_iter(keyless.take(BLAMED_MAX - self.blamed));
        self.blamed += keyless.len();
        Err(ApiError::from(error).blaming(keyless))
    }
}

fn is_quick((bytes, rules): &Unchecked) -> bool {
    bytes.len() <= QUICK_CHECK_BYTES
        && rules.codec.is_none_or(|codec| codec == Codec::None)
        && BatchHeader::parse(bytes).is_ok_and(|header| header.codec() == Codec::None)
}
