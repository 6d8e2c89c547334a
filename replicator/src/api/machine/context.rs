//! What a state machine is told, and what it asks for, in one step.

use std::fmt;
use std::time::Duration;

use strandline_engine::{BatchBuilder, Epoch, Offset};

use crate::api::condition::VerificationGuard;
use crate::api::to_record::{ToRecord, dated_batch};
use crate::wire::ProducerEpoch;

pub(super) type Effect = Box<dyn FnOnce() + Send>;

/// A [`StateMachine`](super::StateMachine)'s view of the world during one step. Take the time and
/// random numbers from here, and a simulation of the machine replays exactly.
pub struct Context {
    now: Duration,
    unix_millis: i64,
    epoch: Epoch,
    end: Offset,
    random: fastrand::Rng,
    records: BatchBuilder,
    effects: Vec<Effect>,
    transaction: Option<(ProducerEpoch, VerificationGuard)>,
    reloads_if_refused: bool,
}

impl Context {
    pub(in crate::api) fn new(
        now: Duration,
        unix_millis: i64,
        epoch: Epoch,
        end: Offset,
        seed: u64,
    ) -> Self {
        Self {
            now,
            unix_millis,
            epoch,
            end,
            random: fastrand::Rng::with_seed(seed),
            records: dated_batch(unix_millis),
            effects: Vec::new(),
            transaction: None,
            reloads_if_refused: false,
        }
    }

    /// Adds a record to the log, and says which offset it will have. A step's records are one
    /// batch, so all of them are committed or none.
    pub fn append(&mut self, record: impl ToRecord) -> Offset {
        let offset = self.end + self.records.len() as u64;
        self.records.push_record(record.to_record());
        offset
    }

    /// Makes this step's records part of a producer's transaction, for a machine that
    /// [sees transactions](super::StateMachine::SEES_TRANSACTIONS). The step fails if that has ended.
    pub fn join_transaction(&mut self, producer: ProducerEpoch, guard: VerificationGuard) {
        self.transaction = Some((producer, guard));
    }

    /// For a step that has changed the state directly, in a way that its records must keep up with.
    /// If the log refuses them, the machine is dropped and loaded again.
    pub fn reload_if_refused(&mut self) {
        self.reloads_if_refused = true;
    }

    /// Has `effect` run once this step's records and all earlier ones are committed. It must not
    /// block, and never runs if the step fails.
    pub fn after_commit(&mut self, effect: impl FnOnce() + Send + 'static) {
        self.effects.push(Box::new(effect));
    }

    /// The time on this node's clock that never goes back. It means nothing on another node.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// The time of day, in milliseconds since the Unix epoch. Appended records are dated with it.
    pub fn unix_millis(&self) -> i64 {
        self.unix_millis
    }

    /// The epoch that this node leads, which a later leader's exceeds.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// A random number, which is not fit for secrets.
    pub fn random(&mut self) -> u64 {
        self.random.u64(..)
    }

    pub(super) fn transaction(&self) -> Option<(ProducerEpoch, VerificationGuard)> {
        self.transaction
    }

    pub(super) fn reloads_if_refused(&self) -> bool {
        self.reloads_if_refused
    }

    pub(super) fn finish(self) -> (BatchBuilder, Vec<Effect>) {
        (self.records, self.effects)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context(epoch {} at {})", self.epoch, self.end)
    }
}
