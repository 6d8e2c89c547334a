//! What one log must hold after a crash, given what its writer was told.

use anyhow::{Result, bail, ensure};
use strandline_engine::{Epoch, Log, Offset, StoredBatch};

use super::event::{Recipe, Step};

#[derive(Default)]
pub(super) struct Model {
    exists: bool,
    start: u64,
    /// All below this was acknowledged, or served after a recovery.
    promised_end: u64,
    /// Every batch that may be there, acknowledged or not.
    batches: Vec<Recipe>,
    /// The edit that was asked for and not yet acknowledged.
    pending: Option<Step>,
}

impl Model {
    pub fn apply(&mut self, step: Step) {
        match (step, self.pending.take()) {
            (Step::Appending(recipe), _) => self.batches.push(recipe),
            (Step::Appended { end }, _) => self.promised_end = end,
            (Step::Created, _) => self.exists = true,
            (Step::Deleted, _) => *self = Self::default(),
            (Step::Truncated, Some(Step::Truncating { offset })) => {
                self.promised_end = self.end_after_cut(offset);
                self.batches.retain(|batch| batch.end() <= offset);
            }
            (Step::RaisedStart, Some(Step::RaisingStart { start })) => self.raise_start(start),
            (edit, _) => self.pending = Some(edit),
        }
    }

    fn end_after_cut(&self, offset: u64) -> u64 {
        let kept = self.batches.iter().rfind(|batch| batch.end() <= offset);
        kept.map_or(self.start, Recipe::end)
    }

    fn raise_start(&mut self, start: u64) {
        self.start = start;
        self.batches.retain(|batch| batch.end() > start);
    }

    /// Compares a recovered log with the model, which then holds it to what it has served.
    /// Returns how many batches it compared.
    pub fn check(&mut self, log: Option<&Log>) -> Result<usize> {
        let pending = self.pending.take();
        let may_differ = matches!(pending, Some(Step::Creating | Step::Deleting));
        let Some(log) = log else {
            ensure!(!self.exists || may_differ, "the log is gone");
            *self = Self::default();
            return Ok(0);
        };
        ensure!(self.exists || may_differ, "the deleted log is back");
        if let Some(reason) = log.health().offline {
            bail!("the log is offline: {reason}");
        }
        let (start, end) = (log.bounds().start.get(), log.bounds().end.get());
        match pending {
            Some(Step::RaisingStart { start: asked }) if start == asked => self.raise_start(start),
            Some(Step::Truncating { offset }) if end == self.end_after_cut(offset) => {
                self.promised_end = end;
            }
            _ => {}
        }
        ensure!(
            start == self.start,
            "the log starts at {start}, not at {}",
            self.start
        );
        let promised = self.promised_end;
        ensure!(
            end >= promised,
            "acknowledged records are lost: the log ends at {end}, not at {promised}"
        );

        self.batches.retain(|batch| batch.end() <= end);
        (self.exists, self.promised_end) = (true, end);
        let (mut expected, mut next) = (self.batches.iter(), Offset::new(start));
        while next.get() < end {
            let records = log.read(next, usize::MAX)?;
            ensure!(!records.is_empty(), "nothing is served at {next}");
            for found in records.batches() {
                compare(&found?, expected.next())?;
            }
            next = records.next_offset();
        }
        Ok(self.batches.len())
    }
}

fn compare(found: &StoredBatch, expected: Option<&Recipe>) -> Result<()> {
    /// The log sets the base offset and the epoch, which end here.
    const STAMP_BYTES: usize = 16;

    let header = found.header();
    let Some(recipe) = expected else {
        bail!("the log holds a batch that was cut or never appended: {header:?}");
    };
    let is_same = header.base_offset().get() == recipe.base
        && header.epoch() == Some(Epoch::new(recipe.epoch))
        && found.bytes()[STAMP_BYTES..] == recipe.batch()?.bytes()[STAMP_BYTES..];
    ensure!(is_same, "the log holds {header:?} in place of {recipe:?}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::workload::{Mode, engine_builder, partition};
    use super::*;

    fn appending(base: u64, seed: u64) -> Step {
        Step::Appending(Recipe {
            base,
            epoch: 0,
            records: 2,
            value_bytes: 8,
            seed,
        })
    }

    #[test]
    fn only_a_log_that_fits_the_history_passes() {
        let (first, second) = (appending(0, 1), appending(2, 2));
        let dir = tempfile::tempdir().unwrap();
        let (engine, _) = engine_builder(dir.path(), Mode::Fsync).open().unwrap();
        let log = engine.create_log(partition(0).unwrap()).blocking().unwrap();
        for step in [first, second] {
            let Step::Appending(recipe) = step else {
                unreachable!()
            };
            log.append(recipe.batch().unwrap()).unwrap();
        }
        let verdict = |steps: &[Step], log| {
            let mut model = Model::default();
            [Step::Created, first]
                .iter()
                .chain(steps)
                .for_each(|&step| model.apply(step));
            model
                .check(log)
                .map_or_else(|error| error.to_string(), |_| "passes".to_owned())
        };

        let (third, cut) = (appending(4, 3), Step::Truncating { offset: 3 });
        let raise = Step::RaisingStart { start: 1 };
        for (steps, expected) in [
            (&[second, third, Step::Appended { end: 4 }][..], "passes"),
            (&[second, third, Step::Appended { end: 6 }], "are lost"),
            (&[appending(2, 9)], "in place of"),
            (&[second, cut], "passes"),
            (&[second, cut, Step::Truncated], "was cut"),
            (&[second, raise], "passes"),
            (&[second, raise, Step::RaisedStart], "starts at 0"),
            (&[second, Step::Deleting, Step::Deleted], "is back"),
        ] {
            let verdict = verdict(steps, Some(&log));
            assert!(verdict.contains(expected), "{steps:?}: {verdict}");
        }
        assert_eq!(verdict(&[], None), "the log is gone");
    }
}
