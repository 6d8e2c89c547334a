//! Seeded runs against the model, with cuts, deletions, damage, reopenings and power losses.

use fastrand::Rng;
use strandline_engine::Error;

use super::model::{Answer, Entry, Kind, Model};
use super::rig::Rig;
use crate::fixture::at;
use crate::fixture::records::stamped;

struct Run {
    rng: Rng,
    model: Model,
    /// False once the log has had to be read again without its head. It may then have forgotten
    /// what only the head showed.
    remembers_all: bool,
}

impl Run {
    /// A batch that is usually in order.
    fn draw(&mut self, start: u64) -> Entry {
        let (rng, model) = (&mut self.rng, &self.model);
        let id = rng.i64(0..4);
        let epoch = model.epoch(id) + i16::from(rng.u8(..20) == 0);
        let kind = match rng.u8(..10) {
            0 => Kind::Plain,
            1..=3 => Kind::Marker {
                commits: rng.bool(),
                coordinator: model.coordinator(id) + rng.i32(0..2),
            },
            _ => Kind::Data {
                sequence: model.next_sequence(id, epoch),
                records: rng.u32(1..4),
                transactional: model.is_in_transaction(id) || rng.bool(),
            },
        };
        let base = model.end();
        let mut entry = Entry {
            base,
            id,
            epoch,
            kind,
        };
        let may_err = self.remembers_all && model.data(id, epoch).next().is_some();
        match (rng.u8(..12), &mut entry.kind) {
            (0 | 1, _) => {
                let old = model.data(id, epoch).nth(rng.usize(..7));
                let is_known = |old: &&Entry| self.remembers_all || old.base >= start;
                entry = old
                    .filter(is_known)
                    .map_or(entry, |&old| Entry { base, ..old });
            }
            (2, _) if may_err => entry.epoch = (epoch - 1).max(0),
            (3, Kind::Data { sequence, .. }) if may_err => *sequence += 1,
            (4, Kind::Data { transactional, .. }) if may_err => *transactional = false,
            (3 | 4, Kind::Marker { coordinator, .. }) if may_err => *coordinator /= 2,
            _ => {}
        }
        entry
    }

    /// Leaves the batch on its way to the disk.
    fn append(&mut self, rig: &Rig) {
        let entry = self.draw(rig.log.bounds().start.get());
        let expected = self.model.answer(&entry);
        if expected == Answer::Placed(entry.base) {
            self.model.entries.push(entry);
            if self.rng.u8(..4) == 0 {
                let bytes = stamped(&entry.batch(), entry.base, 0);
                rig.log.try_append_copied(at(entry.base), bytes).unwrap();
                return;
            }
        }
        let answer = match rig.log.try_append(&entry.batch()) {
            Ok(first) if first.is_duplicate => Answer::Duplicate(first.base_offset.get()),
            Ok(appended) => Answer::Placed(appended.base_offset.get()),
            Err(error @ Error::Producer(_)) => Answer::Refused(error.kafka_code()),
            Err(error) => panic!("{error}"),
        };
        assert_eq!(answer, expected, "{entry:?}");
    }

    /// The start of a batch from `low` to `high`, or `high`.
    fn boundary(&mut self, low: u64, high: u64) -> u64 {
        let wanted = self.rng.u64(low..=high);
        let mut bases = self.model.entries.iter().map(|entry| entry.base);
        bases.find(|&base| base >= wanted).unwrap_or(high).min(high)
    }

    /// Asks for a change to the files, which a power loss may interrupt.
    fn edit(&mut self, rig: Rig) -> Rig {
        let bounds = rig.log.bounds();
        let [start, committed, end] =
            [bounds.start, bounds.high_watermark, bounds.end].map(|at| at.get());
        let ticket = match self.rng.u8(..8) {
            0..=2 => rig.log.flush(),
            3 | 4 => rig.log.truncate_to(at(self.boundary(committed, end))),
            5 => {
                self.remembers_all &= start == 0;
                rig.log.truncate_to(at(self.boundary(start, committed)))
            }
            6 => rig.log.salvage(),
            _ => (rig.log).delete_before(at(self.boundary(start, committed).min(start + 30))),
        };
        if self.rng.u8(..4) > 0 {
            rig.wait(ticket).unwrap();
            return rig;
        }
        rig.disk.crash_after(self.rng.u64(..24));
        let _perhaps_done = rig.wait(ticket);
        rig.restart(Rig::lose_power)
    }

    fn spoil_an_index(&mut self, rig: &Rig) {
        let start = rig.log.bounds().start;
        rig.close();
        if let Some(file) = self.rng.choice(rig.files("txnindex")) {
            rig.disk.flip_bit(file, self.rng.u64(..34), 0).unwrap();
            self.remembers_all &= start == at(0);
        }
    }

    fn step(&mut self, mut rig: Rig) -> Rig {
        let bounds = rig.log.bounds();
        match self.rng.u8(..40) {
            0..=25 => self.append(&rig),
            26..=31 => {
                let offset = self.boundary(bounds.high_watermark.get(), bounds.end.get());
                rig.log.raise_high_watermark(at(offset));
            }
            32 | 33 => while rig.engine.step_commit() {},
            34..=36 => rig = self.edit(rig),
            37 => rig = rig.restart(Rig::close),
            38 if self.rng.u8(..4) == 0 => rig = rig.restart(|rig| self.spoil_an_index(rig)),
            _ => {
                rig = rig.restart(Rig::lose_power);
                assert!(rig.log.bounds().end >= bounds.durable_end);
            }
        }
        let end = rig.log.bounds().end.get();
        self.model.entries.retain(|entry| entry.base < end);
        assert_eq!(self.model.end(), end);
        rig
    }

    fn check(&mut self, rig: &Rig) {
        let (bounds, model) = (rig.log.bounds(), &self.model);
        let (start, last_stable) = (bounds.start.get(), bounds.last_stable.get());
        let stable_by = |from| {
            model
                .last_stable(from, bounds.high_watermark.get())
                .max(start)
        };
        let highest = stable_by(if self.remembers_all { 0 } else { start });
        assert!(
            (stable_by(0)..=highest).contains(&last_stable),
            "{bounds:?}"
        );

        let seen = rig.consume([1, 200, usize::MAX][self.rng.usize(..3)]);
        let expected = model.seen(start, last_stable);
        assert_eq!(seen.offsets, expected.offsets);
        if self.remembers_all && !seen.offsets.is_empty() {
            assert_eq!(seen.aborted, expected.aborted);
        }
    }
}

#[test]
fn a_log_agrees_with_the_model() {
    for seed in 0..24 {
        println!("seed {seed}");
        let mut rig = Rig::new(seed);
        let mut run = Run {
            rng: Rng::with_seed(seed),
            model: Model::default(),
            remembers_all: true,
        };
        for _ in 0..250 {
            rig = run.step(rig);
            run.check(&rig);
        }
        assert_eq!(rig.disk.violations(), []);
    }
}
