//! Moves a log to another volume while it is written.
//!
//! Its files are copied in passes, and appends wait only for the last. Until the target's manifest
//! names the log, it has the name among its pending deletes, so a crash leaves nothing behind.
//!
//! Either disk may be out at the next opening, so the two copies must never both be usable. The
//! switch is therefore a two-phase commit, which the source decides:
//!
//! 1. The target records the log with the [`Move`]. While that is there, its copy is not used.
//! 2. The source drops the log and records the `Move`, which commits it.
//! 3. The target removes the `Move`, and appends go on. Then the source removes it too.
//!
//! A close ends the copying, but waits for these steps.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::delete::{remove_dir, remove_from_manifest};
use super::queue::{Appends, IfMoved, JobQueue};
use crate::error::{Error, Flaw, Result};
use crate::fs::{Access, if_present};
use crate::ids::Offset;
use crate::log::meta::LogMeta;
use crate::log::segment::{Listing, Segment, aborts_path, index_path, log_path, time_index_path};
use crate::recovery;
use crate::task::yield_now;
use crate::volume::manifest::{Change, Move};
use crate::volume::{Due, Partition, Volume, store_indexes};

const PIECE_BYTES: u64 = 1 << 20;
/// Once a pass has copied no more than this, the next is the last.
const LAST_PASS_BYTES: u64 = 16 << 20;
/// A writer that outruns the copying must wait in the end.
const PASSES_MAX: usize = 16;

/// `serve` is told which of the two partitions has the name, while both exist.
pub(crate) async fn relocate(
    log: Arc<Partition>,
    target: Arc<Volume>,
    jobs: Arc<JobQueue>,
    serve: impl Fn(&Partition) + Send + 'static,
) -> Result<()> {
    let staging = Staging::begin(&log, &target).await?;
    let dir = staging.dir.clone();
    let moved = copy_and_switch(staging, jobs, serve).await;
    if moved.is_ok() {
        return remove_dir(&log).await.map_err(Error::unconfirmed);
    }
    if target.log(log.name()).is_none() {
        target.manifest().release_id(log.id());
        // Otherwise the next opening removes it.
        if target.check_open().is_ok() && recovery::remove_log_dir(target.disk(), &dir).is_ok() {
            let _ = (target.record(vec![Change::Removed(log.name().clone())])).await;
        }
    }
    moved
}

async fn copy_and_switch(
    mut staging: Staging,
    jobs: Arc<JobQueue>,
    serve: impl Fn(&Partition) + Send + 'static,
) -> Result<()> {
    let log = Arc::clone(&staging.log);
    for _ in 0..PASSES_MAX {
        // As a job, so that no truncation or swap is half done.
        let meta = jobs.run_named(log.volume(), log.name(), synced_meta(Arc::clone(&log)));
        match staging.catch_up(&meta.await?).await {
            Ok(bytes) if bytes <= LAST_PASS_BYTES => break,
            // Another job may have removed or shortened a file meanwhile.
            Err(error) if !is_missing(&error) => return Err(error),
            _ => {}
        }
    }
    let queue = Arc::clone(&jobs);
    let last_pass = move |log: Arc<Partition>| {
        queue.note_crossing(log.name());
        switch(staging, serve)
    };
    jobs.run(&log, Appends::Wait, IfMoved::Fail, last_pass)
        .await
}

async fn switch(mut staging: Staging, serve: impl Fn(&Partition)) -> Result<()> {
    let (log, target) = (Arc::clone(&staging.log), Arc::clone(&staging.target));
    log.flush().await?;
    store_indexes(&log, Due::All)?;
    log.record().await?;
    let mut meta = synced_meta(Arc::clone(&log)).await?;
    staging.catch_up(&meta).await?;
    staging.finish(&mut meta)?;

    meta.disk_id.get_or_insert(log.volume().id());
    meta.generation = {
        // The names of its aside files hold generations, which must not come again.
        let mut volume = target.manifest().meta();
        volume.last_generation = volume.last_generation.max(meta.generation);
        volume.next_generation()
    };
    let step = Move {
        log: log.id(),
        source: log.volume().id(),
        target: target.id(),
        generation: meta.generation,
    };
    let prepare = vec![Change::Create(meta.clone().into()), Change::AddMove(step)];
    target.record(prepare).await?;
    serve(&log);
    let successor = Arrival(target.add_log(meta, None));
    log.hand_over(&successor.0)?;
    serve(&successor.0);
    remove_from_manifest(&log, Some(Change::AddMove(step))).await?;
    target.record(vec![Change::RemoveMove(step)]).await?;
    // The removal of its directory records that.
    (log.volume().manifest().meta().moves).retain(|it| *it != step);
    Ok(())
}

/// Takes the target's copy offline before appends resume, unless the move has been finished.
struct Arrival(Arc<Partition>);

impl Drop for Arrival {
    fn drop(&mut self) {
        suspend_if_arriving(&self.0);
    }
}

pub(crate) fn suspend_if_arriving(log: &Arc<Partition>) {
    if log.volume().manifest().meta().is_arriving(log.id()) {
        let path = log.dir().path().to_owned();
        log.update(|state| state.go_offline(Error::MoveInDoubt { path }));
    }
}

async fn synced_meta(log: Arc<Partition>) -> Result<LogMeta> {
    log.flush().await?;
    let state = log.state();
    state.check_online()?;
    let damage = state.health().damage;
    damage.map_or_else(|| Ok(state.snapshot()), |damage| Err(damage.into()))
}

fn is_missing(error: &Error) -> bool {
    error.is_io(ErrorKind::NotFound)
        || matches!(error, Error::Damaged(it) if it.flaw == Flaw::Missing)
}

/// The log's directory on the target, and what it is known to hold.
struct Staging {
    log: Arc<Partition>,
    target: Arc<Volume>,
    dir: PathBuf,
    /// Each segment as it was when its files were copied and synced.
    segments: BTreeMap<Offset, Segment>,
    aside_files: Vec<String>,
    /// The log's generation and count of swaps then. Between those, a segment only grows.
    version: (u64, u64),
    /// How many repairs it had had then.
    repairs: usize,
}

impl Staging {
    async fn begin(log: &Arc<Partition>, target: &Arc<Volume>) -> Result<Self> {
        target.check_open()?;
        let (name, disk) = (log.name(), target.disk());
        let dir = target.log_dir(name).path().to_owned();
        let was_left = target.manifest().meta().pending_deletes.contains(name);
        let has_files =
            || Ok::<_, Error>(if_present(disk.list(&dir))?.is_some_and(|it| !it.is_empty()));
        if target.log(name).is_some() || (!was_left && has_files()?) {
            return Err(Error::Exists { path: dir });
        }
        if was_left {
            recovery::remove_log_dir(disk, &dir)?;
        } else {
            target.manifest().meta().pending_deletes.push(name.clone());
        }
        target.record(Vec::new()).await?;
        disk.ensure_dir(&dir)?;
        target.manifest().take_id(log.id());
        Ok(Self {
            log: Arc::clone(log),
            target: Arc::clone(target),
            dir,
            segments: BTreeMap::new(),
            aside_files: Vec::new(),
            version: Default::default(),
            repairs: 0,
        })
    }

    /// Copies what `meta` has and the directory lacks. Returns how many bytes of segments that was.
    async fn catch_up(&mut self, meta: &LogMeta) -> Result<u64> {
        let version = (meta.generation, meta.compacted.swaps);
        let rewritten_below = match std::mem::replace(&mut self.version, version) {
            earlier if earlier == version => Offset::ZERO,
            (generation, _) if generation == meta.generation => {
                meta.compacted.goal.max(meta.compacted.clean_to)
            }
            _ => Offset::new(u64::MAX),
        };
        let repaired = self.log.state().repaired()[self.repairs..].to_vec();
        self.repairs += repaired.len();
        (self.segments).retain(|base, _| *base >= rewritten_below && !repaired.contains(base));

        let (source, mut bytes) = (self.log.dir().path().to_owned(), 0);
        for segment in meta.segments() {
            let copied = self.segments.remove(&segment.base);
            if copied.as_ref() != Some(segment) {
                let (from, to) = (copied.map_or(0, |it| it.len.into()), segment.len.into());
                self.copy(&log_path(&source, segment.base), from, Some(to))
                    .await?;
                for path in
                    [index_path, time_index_path, aborts_path].map(|it| it(&source, segment.base))
                {
                    self.copy(&path, 0, None).await?;
                }
                bytes += to - from;
            }
            self.segments.insert(segment.base, segment.clone());
        }
        for (name, _) in &meta.aside.files {
            if !self.aside_files.contains(name) {
                self.copy(&source.join(name), 0, None).await?;
                self.aside_files.push(name.clone());
            }
        }
        Ok(bytes)
    }

    /// Copies the file at `path`, from byte `from` up to `to`, and syncs the copy. Without `to` it
    /// copies the whole file, which may be missing.
    async fn copy(&self, path: &Path, from: u64, to: Option<u64>) -> Result<()> {
        let (disk, copy) = (
            self.target.disk(),
            self.dir.join(path.file_name().unwrap_or_default()),
        );
        let original = match self.log.disk().open(path, Access::Read) {
            Err(error) if to.is_none() && is_missing(&error) => return disk.remove_file(&copy),
            opened => opened?,
        };
        let copy = match from {
            0 => disk.create_anew(&copy)?,
            _ => disk.open(&copy, Access::Write)?,
        };
        let to = to.map_or_else(|| original.len(), Ok)?;
        for start in (from..to).step_by(PIECE_BYTES as usize) {
            self.target.check_open()?;
            self.log.volume().check_open()?;
            self.log.state().check_online()?;
            let piece = start..to.min(start + PIECE_BYTES);
            copy.copy_from(&original, piece.clone(), start)?;
            copy.start_writeback(piece);
            yield_now().await;
        }
        disk.sync(&copy)
    }

    /// Removes the files that `meta` no longer has, and makes the others' names durable.
    fn finish(&self, meta: &mut LogMeta) -> Result<()> {
        let disk = self.target.disk();
        let listing = Listing::of(disk, &self.dir)?;
        let bases: Vec<_> = meta.segments().map(|segment| segment.base).collect();
        for (base, name) in &listing.files {
            if bases.binary_search(base).is_err() {
                disk.remove_file(&self.dir.join(name))?;
            }
        }
        recovery::note_aside_files(disk, &self.dir, &listing, meta);
        disk.sync_dir(&self.dir)
    }
}
