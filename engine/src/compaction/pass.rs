//! One pass over one log, in steps of about a mebibyte.

use std::sync::Arc;
use std::task::Poll;

use super::asked::Asked;
use super::files::{Files, Input, Setback};
use super::group::Group;
use super::key_map::KeyMap;
use super::output::Output;
use super::plan::{Piece, Plan, group_len};
use super::sieve::{Producers, Sieve, Tally};
use crate::config::LogConfig;
use crate::error::Result;
use crate::ids::Offset;
use crate::log::{Edit, LogCore, Shared};
use crate::record::StoredBatch;
use crate::state::{Outline, Progress};

const STEP_BYTES: usize = 1 << 20;

pub(super) enum Step {
    Taken,
    /// Upkeep has not answered yet.
    Waiting,
    Done,
}

pub(super) struct Pass {
    files: Files,
    config: LogConfig,
    outline: Outline,
    sieve: Sieve,
    goal: Offset,
    /// The log's before the pass, which holds for all that is yet to be sifted.
    old_horizon: Option<i64>,
    /// The segments that remain to be sifted, and the tally of those before them.
    pieces: Vec<Piece>,
    tally: Tally,
    is_learning: bool,
    /// The piece to open next, and the one before it if that is open.
    next_piece: usize,
    input: Option<Input>,
    group: Option<Group>,
    recording: Option<Asked>,
}

impl Pass {
    /// Begins the pass that is due over what is both stable and synced, if there is one.
    pub fn begin(shared: &Shared, log: &Arc<LogCore>) -> Option<Self> {
        let now = shared.unix_millis();
        let state = log.state();
        // A transaction whose marker is not synced may yet turn out otherwise.
        let limit = (state.bounds().last_stable.min(state.synced.segment))
            .min(state.record.producers.oldest_open().unwrap_or(Offset::MAX));
        let plan = Plan::of(&state, limit, now)?;
        let horizon_passed = state.horizon_passed(now);
        let record = &state.record;
        let (generation, config, outline) =
            (record.generation, record.config, record.outline.clone());
        let (producers, old_horizon) = (record.producers.clone(), record.compacted.last_horizon);
        drop(state);

        let (settings, log) = (&shared.settings, Arc::clone(log));
        let keys_max = plan.end.get().saturating_sub(plan.dirty_from.get());
        let sieve = Sieve {
            horizon_passed,
            now,
            tombstone_retention_ms: config.tombstone_retention_ms,
            log_start: outline.start,
            producers: Producers::new(producers.statuses()),
            keys: KeyMap::new(settings.key_secret, settings.compaction_map_bytes, keys_max),
            learnt_to: plan.dirty_from,
        };
        Some(Self {
            files: Files { log, generation },
            config,
            outline,
            sieve,
            goal: plan.end,
            old_horizon,
            next_piece: (plan.pieces).partition_point(|piece| piece.extent.end <= plan.dirty_from),
            pieces: plan.pieces,
            tally: Tally::default(),
            is_learning: true,
            input: None,
            group: None,
            recording: None,
        })
    }

    /// After an error the pass is over, and has left the log as it was after its last swap.
    pub fn step(&mut self, shared: &Shared) -> Result<Step> {
        let step = match &mut self.recording {
            Some(asked) => match asked.poll(shared) {
                Poll::Pending => return Ok(Step::Waiting),
                Poll::Ready(answer) => self.take_answer(shared, answer),
            },
            None if !self.files.log.state().may_compact() => Err(Setback::Overtaken),
            None if self.is_learning => self.learn(shared).map(|()| Step::Taken),
            None if self.pieces.is_empty() => return Ok(Step::Done),
            None => self.sift(shared).map(|()| Step::Taken),
        };
        step.or_else(|setback| {
            self.give_up_group(shared);
            match setback {
                // While learning, the next step merely opens the next piece.
                Setback::Expired if self.is_learning => Ok(Step::Taken),
                Setback::Expired => {
                    self.pieces.remove(0);
                    Ok(Step::Taken)
                }
                Setback::Overtaken => Ok(Step::Done),
                Setback::Failed(error) => Err(error),
            }
        })
    }

    /// Ends the pass where it stands.
    pub fn abandon(mut self, shared: &Shared) {
        let answer = self.recording.as_mut().map(|asked| asked.poll(shared));
        if answer.is_none_or(|answer| matches!(answer, Poll::Ready(Err(_)))) {
            self.give_up_group(shared);
        }
    }

    fn give_up_group(&mut self, shared: &Shared) {
        self.input = None;
        if self.group.take().is_some() {
            self.files
                .discard_drafts(shared, self.pieces[0].extent.base);
        }
    }

    /// The next batch of the pieces before `end`.
    fn next_batch(&mut self, shared: &Shared, end: usize) -> Result<Option<StoredBatch>, Setback> {
        loop {
            if let Some(input) = &mut self.input
                && let Some(batch) = self.files.read(shared, input, &self.outline)?
            {
                return Ok(Some(batch));
            }
            self.input = None;
            if self.next_piece == end {
                return Ok(None);
            }
            self.next_piece += 1;
            let (input, aborts) = self
                .files
                .open(shared, self.pieces[self.next_piece - 1].extent)?;
            self.sieve.producers.set_aborted(aborts.into_iter());
            self.input = Some(input);
        }
    }

    fn learn(&mut self, shared: &Shared) -> Result<(), Setback> {
        let mut bytes = 0;
        while bytes < STEP_BYTES {
            let Some(batch) = self.next_batch(shared, self.pieces.len())? else {
                self.sieve.learnt_to = self.sieve.learnt_to.max(self.goal);
                self.is_learning = false;
                break;
            };
            bytes += batch.header().size();
            if !self.sieve.learn(&batch)? {
                let learnt_to = self.sieve.learnt_to;
                self.pieces.retain(|piece| piece.extent.base < learnt_to);
                self.is_learning = false;
                break;
            }
        }
        Ok(())
    }

    fn begin_group(&mut self, shared: &Shared, must_write: bool) -> Result<(), Setback> {
        let pieces = &self.pieces[..group_len(&self.pieces, &self.config)];
        let draft = (must_write || pieces.len() > 1)
            .then(|| self.files.create_draft(shared, pieces[0].extent.base));
        let output = Output::new(pieces[0].extent.base, self.config, self.outline.clone());
        self.group = Some(Group::new(
            pieces,
            output,
            draft.transpose()?,
            self.tally.clone(),
        ));
        (self.next_piece, self.input) = (0, None);
        Ok(())
    }

    fn sift(&mut self, shared: &Shared) -> Result<(), Setback> {
        let Some(mut group) = self.group.take() else {
            return self.begin_group(shared, false);
        };
        let is_whole = self.sift_into(shared, &mut group);
        let group = self.group.insert(group);
        let is_whole = is_whole?;
        if group.lacks_draft() {
            return self.begin_group(shared, true);
        }
        if !is_whole {
            return Ok(());
        }
        let replacement = group.seal(shared, &self.files)?;
        let is_last = group.len() == self.pieces.len();
        if replacement.is_none() && !is_last {
            self.end_group();
            return Ok(());
        }
        let progress = Progress {
            generation: self.files.generation,
            clean_to: self.sieve.learnt_to.min(group.end()),
            goal: self.goal,
            last_horizon: (group.tally.last_horizon).max(self.old_horizon.filter(|_| !is_last)),
            replacement,
        };
        self.files.log.state().compaction_progress = Some(progress.into());
        self.recording = Some(Asked::new(shared, &self.files.log, Edit::Compacted));
        Ok(())
    }

    /// Returns whether the group's input has ended.
    fn sift_into(&mut self, shared: &Shared, group: &mut Group) -> Result<bool, Setback> {
        let mut bytes = 0;
        while bytes < STEP_BYTES {
            let Some(batch) = self.next_batch(shared, group.len())? else {
                group.pad()?;
                return Ok(true);
            };
            bytes += batch.header().size();
            group.sift(&self.sieve, &batch)?;
        }
        group.write_out()?;
        Ok(false)
    }

    fn take_answer(&mut self, shared: &Shared, answer: Result<()>) -> Result<Step, Setback> {
        self.recording = None;
        if let Err(error) = answer {
            // A swap that has itself taken the log offline is a failure, not a change of plan.
            if !error.may_be_present() {
                self.files.check(self.pieces[0].extent.base)?;
            }
            return Err(error.into());
        }
        self.end_group();
        (shared.counters.compaction_passes).add(usize::from(self.pieces.is_empty()));
        Ok(Step::Taken)
    }

    fn end_group(&mut self) {
        if let Some(group) = self.group.take() {
            self.pieces.drain(..group.len());
            self.tally = group.tally;
        }
    }
}
