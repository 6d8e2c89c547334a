//! One pass of compaction over one log, in steps of about a mebibyte.

use std::sync::Arc;

use super::files::{Files, Setback};
use super::group::Group;
use super::offset_map::OffsetMap;
use super::output::Output;
use super::plan::{Piece, Plan, group_len};
use super::record_filter::{Producers, RecordFilter, Tally};
use super::swap::swap;
use crate::config::LogConfig;
use crate::error::Result;
use crate::ids::Offset;
use crate::jobs::queue::{Appends, IfMoved, JobQueue};
use crate::jobs::small::flush;
use crate::log::meta::{LogOffsets, Progress};
use crate::task::yield_now;
use crate::volume::Partition;

const STEP_BYTES: usize = 1 << 20;

/// Compacts what is both stable and synced, if that is due. After an error, the log is as it was
/// after the last swap.
pub(super) async fn clean(log: &Arc<Partition>, jobs: &Arc<JobQueue>) -> Result<()> {
    log.volume().check_open()?;
    if !is_due(log) {
        return Ok(());
    }
    // The journal would write over what is compacted past the recovery point.
    jobs.run(log, Appends::GoOn, IfMoved::Fail, flush).await?;
    let Some(pass) = Pass::begin(log, jobs) else {
        return Ok(());
    };
    match pass.run().await {
        Err(Setback::Failed(error)) => Err(error),
        Ok(()) | Err(Setback::Expired | Setback::Overtaken) => Ok(()),
    }
}

/// A damaged log waits for its repair: a pass would only meet the damage again.
fn is_due(log: &Partition) -> bool {
    let (now, state) = (log.volume().unix_millis(), log.state());
    state.is_sound()
        && state.cleanup().may_compact(state.meta())
        && Plan::of(&state, state.bounds().last_stable, now).is_some()
}

struct Pass {
    log: Arc<Partition>,
    jobs: Arc<JobQueue>,
    files: Files,
    config: LogConfig,
    offsets: LogOffsets,
    filter: RecordFilter,
    goal: Offset,
    /// The log's before the pass, which holds for all that is yet to be cleaned.
    old_horizon: Option<i64>,
    /// The segments that remain to be cleaned, and the tally of those before them.
    pieces: Vec<Piece>,
    tally: Tally,
}

impl Pass {
    fn begin(log: &Arc<Partition>, jobs: &Arc<JobQueue>) -> Option<Self> {
        let (now, state) = (log.volume().unix_millis(), log.state());
        let meta = state.meta();
        // A transaction whose marker is not synced may yet turn out otherwise.
        let limit = (state.bounds().last_stable)
            .min(state.ends().recovery_point().segment)
            .min(meta.producers.oldest_open().unwrap_or(Offset::MAX));
        let plan = Plan::of(&state, limit, now)?;
        let horizon_passed = state.cleanup().horizon_passed(now);
        let (generation, config, offsets) = (meta.generation, meta.config, meta.offsets.clone());
        let (producers, old_horizon) = (meta.producers.clone(), meta.compacted.last_horizon);
        drop(state);

        let settings = log.volume().settings();
        let keys_max = plan.end.get().saturating_sub(plan.dirty_from.get());
        let filter = RecordFilter {
            horizon_passed,
            now,
            tombstone_retention_ms: config.tombstone_retention_ms,
            log_start: offsets.start,
            producers: Producers::new(producers.statuses()),
            keys: OffsetMap::new(settings.key_secret, settings.compaction_map_bytes, keys_max),
            learnt_to: plan.dirty_from,
        };
        Some(Self {
            log: Arc::clone(log),
            jobs: Arc::clone(jobs),
            files: Files::new(log, generation),
            config,
            offsets,
            filter,
            goal: plan.end,
            old_horizon,
            pieces: plan.pieces,
            tally: Tally::default(),
        })
    }

    async fn run(mut self) -> Result<(), Setback> {
        self.build_offset_map().await?;
        while let Some(&first) = self.pieces.first() {
            let cleaned = self.clean_group().await;
            if cleaned.is_err() {
                self.files.discard_drafts(first.extent.base);
            }
            match cleaned {
                Err(Setback::Expired) => drop(self.pieces.remove(0)),
                cleaned => cleaned?,
            }
        }
        Ok(())
    }

    /// If the map fills up, the pass ends with the segment in which it did.
    async fn build_offset_map(&mut self) -> Result<(), Setback> {
        let dirty_from = self.filter.learnt_to;
        let dirty = self.pieces.iter().filter(|it| it.extent.end > dirty_from);
        for piece in dirty.copied().collect::<Vec<_>>() {
            match self.map_keys_of(piece).await {
                Ok(true) | Err(Setback::Expired) => {}
                Ok(false) => {
                    let learnt_to = self.filter.learnt_to;
                    self.pieces.retain(|piece| piece.extent.base < learnt_to);
                    return Ok(());
                }
                Err(setback) => return Err(setback),
            }
        }
        self.filter.learnt_to = self.filter.learnt_to.max(self.goal);
        Ok(())
    }

    /// Returns whether they all fitted.
    async fn map_keys_of(&mut self, piece: Piece) -> Result<bool, Setback> {
        self.pause().await?;
        let (mut input, aborts) = self.files.open(piece.extent)?;
        self.filter.producers.set_aborted(aborts.into_iter());
        let mut bytes = 0;
        while let Some(batch) = self.files.read(&mut input, &self.offsets)? {
            if !self.filter.learn(&batch)? {
                return Ok(false);
            }
            bytes += batch.header().size();
            if bytes >= STEP_BYTES {
                bytes = 0;
                self.pause().await?;
            }
        }
        Ok(true)
    }

    /// Makes one segment of the next few, and swaps it in.
    async fn clean_group(&mut self) -> Result<(), Setback> {
        let count = group_len(&self.pieces, &self.config);
        // A lone segment is first cleaned without a draft, as it may need no change.
        let mut group = self.clean_segments(count, count > 1).await?;
        if group.lacks_draft() {
            group = self.clean_segments(count, true).await?;
        }
        let replacement = group.seal(&self.files)?;
        let is_last = count == self.pieces.len();
        if replacement.is_some() || is_last {
            let progress = Progress {
                generation: self.files.generation(),
                clean_to: self.filter.learnt_to.min(group.end()),
                goal: self.goal,
                last_horizon: (group.tally.last_horizon).max(self.old_horizon.filter(|_| !is_last)),
                replacement,
            };
            let swapped = (self.jobs).run(&self.log, Appends::GoOn, IfMoved::Fail, |log| {
                swap(log, progress)
            });
            if let Err(error) = swapped.await {
                // A swap that has itself taken the log offline is a failure, not a change of plan.
                if !error.may_be_present() {
                    self.files.check(self.pieces[0].extent.base)?;
                }
                return Err(error.into());
            }
            (self.log.volume().counters().compaction_passes).add(is_last.into());
        }
        self.pieces.drain(..count);
        self.tally = group.tally;
        Ok(())
    }

    /// Runs the next `count` segments through the filter. Without a draft, it stops at a change.
    async fn clean_segments(&mut self, count: usize, has_draft: bool) -> Result<Group, Setback> {
        self.pause().await?;
        let (pieces, mut bytes) = (self.pieces[..count].to_vec(), 0);
        let base = pieces[0].extent.base;
        let draft = (has_draft.then(|| self.files.create_draft(base))).transpose()?;
        let output = Output::new(base, self.config, self.offsets.clone());
        let mut group = Group::new(&pieces, output, draft, self.tally.clone());
        self.pause().await?;
        for piece in pieces {
            let (mut input, aborts) = self.files.open(piece.extent)?;
            self.filter.producers.set_aborted(aborts.into_iter());
            while let Some(batch) = self.files.read(&mut input, &self.offsets)? {
                group.sift(&self.filter, &batch)?;
                if group.lacks_draft() {
                    return Ok(group);
                }
                bytes += batch.header().size();
                if bytes >= STEP_BYTES {
                    bytes = 0;
                    group.write_out()?;
                    self.pause().await?;
                }
            }
        }
        group.pad()?;
        Ok(group)
    }

    /// Ends a step, and looks whether the pass may go on.
    async fn pause(&self) -> Result<(), Setback> {
        yield_now().await;
        self.log.volume().check_open()?;
        let state = self.log.state();
        let may_compact = state.cleanup().may_compact(state.meta());
        may_compact.then_some(()).ok_or(Setback::Overtaken)
    }
}
