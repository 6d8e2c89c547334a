//! What producers and leaders append.

use fastrand::Rng;
use strandline_engine::{Epoch, Error, Log, Offset, TimestampType};

use super::Halt;
use super::answers::Awaited;
use super::batches::{Draft, Recipe, Role, Sender, Stored};
use super::oracle::{Standing, Verdict};
use super::run::Run;
use crate::campaign::{pick, require};

/// More offsets than one segment's index can span.
const FAR: u64 = 1 << 31;
/// The first is merely idempotent, and the others use transactions.
const PRODUCERS: i64 = 3;

impl Run<'_, '_> {
    pub(super) fn append(&mut self, slot: usize) -> Result<(), Halt> {
        let Some(log) = self.log(slot) else {
            return Ok(());
        };
        let draft = self.draw_batch(slot, &log);
        if draft.sender.is_some() {
            self.host.sent.push((slot, draft.clone()));
        }
        self.submit(slot, &log, &draft)
    }

    /// Appends a batch that a log has no reason to refuse.
    pub(super) fn append_tame(&mut self, slot: usize, log: &Log) -> Result<(), Halt> {
        let recipe = Recipe {
            value_bytes: 8,
            is_tame: true,
            ..self.recipe()
        };
        let draft = recipe.draw(&mut self.host.rng, None);
        self.submit(slot, log, &draft)
    }

    /// Sends an earlier batch again, whatever became of it.
    pub(super) fn retry(&mut self, slot: usize, log: &Log) -> Result<(), Halt> {
        let reach = pick(&mut self.host.rng, &[1, 4, 12, 40]);
        let own = self.host.sent.iter().rev().filter(|(to, _)| *to == slot);
        let own: Vec<_> = own.take(reach).collect();
        match self.host.rng.choice(own).map(|(_, draft)| draft.clone()) {
            Some(draft) => self.submit(slot, log, &draft),
            None => Ok(()),
        }
    }

    fn submit(&mut self, slot: usize, log: &Log, draft: &Draft) -> Result<(), Halt> {
        let (bounds, begun, now) = (log.bounds(), log.epochs().latest(), self.host.now());
        let (known, sender) = (&mut self.host.oracle.slots[slot], draft.sender);
        let allowed = match known.running(bounds) {
            Ok(log) => log.verdicts(draft, now),
            // It is being reopened. What goes by its settings alone is refused even so.
            Err(_) => (known.each().flat_map(|log| log.verdicts(draft, now)))
                .filter(|it| matches!(it, Verdict::Keyless | Verdict::Untimely))
                .collect(),
        };
        let verdict = match log.try_submit(&draft.batch.clone()) {
            Ok(ticket) if log.bounds().end == bounds.end => {
                self.host
                    .tell(|| format!("log-{slot}: retry by {sender:?}"));
                let places = allowed.iter().filter_map(Verdict::first_try).collect();
                let awaited = Awaited::retry(places, ticket);
                require!(
                    !awaited.places.is_empty(),
                    "wrong_verdict",
                    "log-{slot} took {sender:?} for a retry, instead of {allowed:?}"
                );
                self.tickets[slot].await_append(awaited);
                None
            }
            Ok(ticket) => {
                let epoch = begun.or(log.last_epoch()).unwrap_or_default();
                let is_dated = log.config().get_timestamp_type() == TimestampType::LogAppendTime;
                self.host.trace.case("log_append_time", is_dated.into());
                let stored = Stored::new(draft, bounds.end, epoch, is_dated.then_some(now));
                self.tickets[slot].await_append(Awaited::first_try(&stored, ticket));
                self.placed(slot, stored, "append");
                Some(Verdict::Append)
            }
            Err(Error::Busy) => {
                self.host.trace.case("busy", 1);
                None
            }
            Err(error) => self.hear_refusal(slot, &error)?,
        };
        // A log that is offline may give any reason.
        let is_excused = verdict != Some(Verdict::Append) && log.health().offline.is_some();
        require!(
            is_excused || verdict.is_none_or(|verdict| allowed.contains(&verdict)),
            "wrong_verdict",
            "log-{slot} gave {sender:?} {verdict:?}, instead of {allowed:?}"
        );
        self.after_call()
    }

    /// The verdict on the batch, unless the log refused it for troubles of its own.
    fn hear_refusal(&mut self, slot: usize, error: &Error) -> Result<Option<Verdict>, Halt> {
        self.host.tell(|| format!("log-{slot}: append: {error}"));
        let Some((verdict, kind)) = Verdict::of_refusal(error) else {
            self.check_error(error)?;
            return Ok(None);
        };
        self.host.trace.case(kind, 1);
        Ok(Some(verdict))
    }

    /// Appends as a follower does: with the leader's offsets and epochs, and the gaps that
    /// compaction leaves.
    pub(super) fn copy(&mut self, slot: usize, log: &Log) -> Result<(), Halt> {
        let follows = log.bounds().end;
        let (mut end, mut epoch) = (follows, log.last_epoch().unwrap_or_default());
        let mut copied = Vec::new();
        for _ in 0..self.host.rng.u8(1..=4) {
            let rng = &mut self.host.rng;
            let gap = match rng.u8(..40) {
                0 => FAR - 4 + rng.u64(..8),
                1 => 3 * FAR,
                2..8 => rng.u64(1..300),
                _ => 0,
            };
            self.host.trace.case("gap", (gap > 0).into());
            self.host.trace.case("far_gap", (gap >= FAR).into());
            epoch = Epoch::new(epoch.get() + u32::from(rng.u8(..6) == 0) * rng.u32(1..4));
            let draft = self.draw_batch(slot, log);
            let stored = Stored::new(&draft, Offset::new(end.get() + gap), epoch, None);
            end = stored.end;
            copied.push(stored);
        }
        let bytes: Vec<_> = copied.iter().map(|batch| &batch.bytes[..]).collect();
        match log.try_append_copied(follows, bytes.concat().into()) {
            Ok(new_end) => require!(new_end == end, "wrong_bounds", "{new_end} for {end}"),
            Err(error) => {
                self.host.tell(|| format!("log-{slot}: copy: {error}"));
                self.check_error(&error)?;
                // The first few may have been appended.
                copied.retain(|batch| batch.end <= log.bounds().end);
            }
        }
        for batch in copied {
            self.placed(slot, batch, "copy");
        }
        self.after_call()
    }

    fn placed(&mut self, slot: usize, batch: Stored, how: &str) {
        self.host.tell(|| format!("log-{slot}: {how} {batch}"));
        if let Some(Role::Marker { commits, .. }) = batch.sender.map(|sender| sender.role) {
            let kind = if commits {
                "commit_marker"
            } else {
                "abort_marker"
            };
            self.host.trace.case(kind, 1);
        }
        let now = self.host.now();
        let logs = self.host.oracle.slots[slot].each();
        logs.for_each(|log| log.push(batch.clone(), now));
    }

    fn recipe(&self) -> Recipe {
        Recipe {
            features: self.host.shape.features,
            value_bytes: self.host.shape.value_bytes,
            now: self.host.now(),
            is_tame: false,
        }
    }

    fn draw_batch(&mut self, slot: usize, log: &Log) -> Draft {
        let (recipe, rng) = (self.recipe(), &mut self.host.rng);
        if !recipe.features.producers || rng.u8(..5) == 0 {
            return recipe.draw(rng, None);
        }
        let id = rng.i64(0..PRODUCERS);
        let known = self.host.oracle.slots[slot].running(log.bounds());
        let standing = known.ok().and_then(|log| log.ledger().standing(id));
        let is_forgotten =
            standing.is_some() && log.producers().iter().all(|own| own.producer_id != id);
        (self.host.trace).case("producer_forgotten", is_forgotten.into());
        let sender = draw_sender(rng, id, standing.unwrap_or_default());
        recipe.draw(rng, Some(sender))
    }
}

/// Mostly what the producer has to send next, and now and then what it must not.
fn draw_sender(rng: &mut Rng, id: i64, standing: Standing) -> Sender {
    let (mut epoch, mut sequence) = (standing.epoch, standing.next_sequence);
    let mut is_transactional = id > 0;
    match rng.u8(..30) {
        0 => sequence = sequence.wrapping_add(pick(rng, &[-1, 1, 5])) & i32::MAX,
        1 => sequence = i32::MAX - 1,
        2 => epoch = (epoch - 1).max(0),
        3 => (epoch, sequence) = (epoch + 1, 0),
        4 => epoch += 1,
        5 => is_transactional = !is_transactional,
        _ => {}
    }
    let role = match rng.u8(..if standing.is_open { 2 } else { 20 }) {
        0 => Role::Marker {
            commits: rng.bool(),
            coordinator: (standing.coordinator + pick(rng, &[-1, 0, 0, 0, 0, 1, 1])).max(0),
        },
        _ => Role::Data {
            sequence,
            is_transactional,
        },
    };
    Sender { id, epoch, role }
}
