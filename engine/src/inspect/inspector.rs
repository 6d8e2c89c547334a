//! The order in which a directory, or one log of it, is checked.

use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use super::expected::Expected;
use super::inspection::Inspection;
use super::locate::{self, InspectError};
use super::note::{Note, NoteKind, retract_failures};
use super::salvage;
use super::side_files::{check_epoch_checkpoint, check_journal_sectors, check_offset_checkpoints};
use super::survey::Survey;
use super::walk::{FoundBatch, LogSummary, Visit, walk, walk_aside};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::fs::{self, Access, Backend, Disk, IoMode, if_present};
use crate::ids::PartitionName;
use crate::kafka::Adopter;
use crate::log::meta::LogMeta;
use crate::log::segment::{AsideName, Listing};
use crate::recovery::plan::{LogPlan, Verdict, partitions, read_only};
use crate::report::Report;
use crate::volume::manifest::Copies;

/// Checks directories that an engine or Kafka wrote.
///
/// It holds the manifest, the live journal, one index and one batch in memory, whatever the size of
/// the logs.
#[derive(Clone, Default)]
pub struct Inspector {
    /// `None` for the host's file system.
    simulated: Option<Arc<dyn Backend>>,
    previews_salvage: bool,
}

impl Inspector {
    /// Looks at the host's file system.
    pub fn new() -> Self {
        Self::default()
    }

    /// Looks at a simulated disk, until that next crashes.
    #[cfg(feature = "sim")]
    pub fn simulated(disk: &crate::sim::SimDisk) -> Self {
        Self {
            simulated: Some(disk.backend()),
            ..Self::default()
        }
    }

    /// Also works out each damaged log's [`salvage`](LogSummary::salvage), which reads it again.
    #[must_use]
    pub fn preview_salvage(mut self) -> Self {
        self.previews_salvage = true;
        self
    }

    /// Checks every log in `log_dir`, and the files that they share.
    pub fn verify(&self, log_dir: impl AsRef<Path>) -> Result<Inspection, InspectError> {
        let root = log_dir.as_ref();
        let disk = self.disk(root)?;
        locate::expect_log_dir(&disk, root)?;
        let mut visit = |_: &FoundBatch| ControlFlow::Continue(());
        let mut pass = Pass::begin(self, &disk, root)?;
        let dir = |name: &PartitionName| root.join(name.to_string());
        let partitions: Vec<_> = partitions(pass.survey.plan.entries()).collect();
        let mut logs = Vec::new();
        if let Some(engine) = pass.survey.volume() {
            let recorded = pass.survey.logs();
            for meta in recorded.values() {
                logs.push(pass.check_recorded(&dir(&meta.name), meta, &mut visit)?);
            }
            let is_known =
                |name| recorded.contains_key(name) || engine.pending_deletes.contains(name);
            let strangers = partitions.iter().filter(|name| !is_known(name));
            let mut notes: Vec<_> = strangers.map(|name| stranger(&dir(name))).collect();
            // A bad sector that is live has its note already.
            if !pass.survey.notes.iter().any(Note::is_failure) {
                notes.extend(check_journal_sectors(&disk, root, engine)?);
            }
            pass.survey.notes.extend(notes);
        } else {
            let settings = Settings::default();
            let adopter = Adopter::new(&disk, root, &settings, &mut Report::default())?;
            for name in &partitions {
                logs.push(pass.check_unrecorded(&adopter, &dir(name), name, &mut visit)?);
            }
        }
        Ok(pass.finish(logs)?)
    }

    /// Checks the log in `partition_dir`, and shows `visit` each sound batch from the log's start
    /// on, until it breaks. After a bad batch it goes on with the next segment.
    ///
    /// The manifest, or Kafka's checkpoints, are taken from the parent in the path, so the path
    /// should end in the directory's own name rather than in `.` or a link.
    ///
    /// Given one of a log's [aside files](LogSummary::aside) instead, it reads that alone.
    pub fn read_log(
        &self,
        partition_dir: impl AsRef<Path>,
        mut visit: impl FnMut(&FoundBatch) -> ControlFlow<()>,
    ) -> Result<Inspection, InspectError> {
        let dir = partition_dir.as_ref();
        let disk = self.disk(dir)?;
        if let Some(name) = (dir.file_name()).and_then(|name| AsideName::parse(name.to_str()?)) {
            let missing = || InspectError::Missing { path: dir.into() };
            let file = if_present(disk.open(dir, Access::Read))?.ok_or_else(missing)?;
            let log = summarise(dir, |log| walk_aside(file, name, log, &mut visit))?;
            return Ok(Inspection {
                disk_id: None,
                dir_count: 1,
                owner: None,
                departures: Vec::new(),
                root_notes: Vec::new(),
                logs: vec![log],
            });
        }
        let (root, name) = match (dir.parent(), dir.file_name()) {
            (Some(parent), Some(name)) if parent.as_os_str().is_empty() => (".".into(), name),
            (Some(parent), Some(name)) => (parent.to_owned(), name),
            _ => (dir.join(".."), Default::default()),
        };
        let name = name.to_str().and_then(|name| name.parse().ok());
        locate::expect_partition_dir(&disk, dir, || {
            let survey = Survey::take(&disk, &root)?;
            let logs = survey.logs();
            Ok(name.as_ref().is_some_and(|name| logs.contains_key(name)))
        })?;
        // A copy under some other name is in no manifest and in no checkpoint.
        let name = name.map_or_else(|| PartitionName::new("_", i32::MAX as u32), Ok);
        let name = name.map_err(Error::from)?;

        let pass = Pass::begin(self, &disk, &root)?;
        let log = if let Some(meta) = pass.survey.logs().get(&name) {
            pass.check_recorded(dir, meta, &mut visit)?
        } else {
            let settings = Settings::default();
            let adopter = Adopter::new(&disk, &root, &settings, &mut Report::default())?;
            let mut log = pass.check_unrecorded(&adopter, dir, &name, &mut visit)?;
            (log.notes).extend(pass.survey.volume().map(|_| stranger(dir)));
            log
        };
        Ok(pass.finish(vec![log])?)
    }

    /// A disk that refuses every change.
    fn disk(&self, dir: &Path) -> Result<Disk> {
        let backend = match &self.simulated {
            Some(backend) => Arc::clone(backend),
            None => {
                let selected = fs::select(IoMode::Plain);
                selected
                    .map_err(|cause| Error::io("open", dir, cause))?
                    .backend
            }
        };
        Ok(read_only(&Disk::new(backend)))
    }
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inspector").finish_non_exhaustive()
    }
}

fn stranger(dir: &Path) -> Note {
    let detail = "the manifest has no such log, so an engine leaves it alone";
    Note::new(NoteKind::Stranger, dir, detail)
}

fn arriving(dir: &Path) -> Note {
    let detail =
        "a move from another disk has not ended, and that disk decides whether this is the log";
    Note::new(NoteKind::Arriving, dir, detail)
}

/// One inspection of one root.
struct Pass<'a> {
    disk: &'a Disk,
    root: &'a Path,
    survey: Survey,
    previews_salvage: bool,
}

impl<'a> Pass<'a> {
    fn begin(inspector: &Inspector, disk: &'a Disk, root: &'a Path) -> Result<Self> {
        let mut survey = Survey::take(disk, root)?;
        survey.notes.extend(check_offset_checkpoints(disk, root)?);
        Ok(Self {
            disk,
            root,
            survey,
            previews_salvage: inspector.previews_salvage,
        })
    }

    fn check_recorded(&self, dir: &Path, meta: &LogMeta, visit: Visit<'_>) -> Result<LogSummary> {
        let (root_plan, mut planned) = (&self.survey.plan, None);
        let mut log = summarise(dir, |log| {
            (log.id, log.config) = (Some(meta.id), Some(meta.config));
            log.is_replicated = meta.replicated;
            log.disk_id = meta.disk_id.or(self.survey.volume().map(|it| it.disk_id));
            log.arrival = self.survey.volume().and_then(|it| it.arrival(meta.id));
            log.notes.extend(log.arrival.map(|_| arriving(dir)));
            let live = root_plan.live_entries(meta);
            let plan = planned.insert(LogPlan::of(self.disk, self.root, dir, meta, live)?);
            let expected = Expected::of_recorded(self.disk, dir, plan, &mut log.notes)?;
            log.is_end_known = root_plan.journal().damage.is_none()
                && !matches!(
                    plan.verdict,
                    Verdict::Quarantined(_) | Verdict::Unreadable(_)
                );
            let published = self.survey.is_closed().then_some(&meta.offsets.epochs);
            (log.notes).extend(check_epoch_checkpoint(self.disk, dir, published)?);
            walk(&expected, log, visit)?;
            // The walk passes over an empty segment, and a visitor may end it early.
            if let Some(at) = plan.verdict.damage().filter(|_| !has_failed(log)) {
                log.notes.push(Note::at(NoteKind::Damaged, at));
            }
            Ok(())
        })?;
        if let Some(plan) = planned.filter(|_| self.previews_salvage) {
            let (root, own) = ((self.root, root_plan), (dir, &plan));
            match salvage::preview(self.disk, root, own, meta, has_failed(&log)) {
                Ok(salvage) => log.salvage = salvage,
                Err(_) if has_failed(&log) => {}
                Err(error) => log.notes.push(Note::failure(dir, &error)),
            }
        }
        Ok(log)
    }

    fn check_unrecorded(
        &self,
        adopter: &Adopter<'_>,
        dir: &Path,
        name: &PartitionName,
        visit: Visit<'_>,
    ) -> Result<LogSummary> {
        let lengths = || Listing::of(self.disk, dir).unwrap_or_default().logs;
        let before = lengths();
        let mut log = summarise(dir, |log| {
            let expected = Expected::of_adopted(self.disk, adopter, dir, name, &mut log.notes)?;
            log.is_end_known = expected.meta.quarantine.is_none();
            (log.notes).extend(check_epoch_checkpoint(self.disk, dir, None)?);
            walk(&expected, log, visit)
        })?;
        // A running broker deletes, truncates and compacts.
        if has_failed(&log) {
            let after = lengths();
            if before.iter().any(|(base, len)| after.get(base) < Some(len)) {
                retract_failures(&mut log.notes, dir);
            }
        }
        Ok(log)
    }

    /// An engine records a truncation, a swap or a deletion before it touches a file. So if a log's files
    /// have lost bytes for a good reason, the manifest shows that by now.
    fn finish(self, mut logs: Vec<LogSummary>) -> Result<Inspection> {
        let disk_id = self.survey.volume().map(|engine| engine.disk_id);
        if disk_id.is_some() && logs.iter().any(has_failed) {
            let (copies, recorded) = (Copies::read(self.disk, self.root)?, self.survey.logs());
            let extent = |meta: &LogMeta| (meta.generation, meta.first_base(), meta.compacted);
            for log in logs.iter_mut().filter(|log| has_failed(log)) {
                let name = log
                    .dir
                    .file_name()
                    .and_then(|name| name.to_str()?.parse().ok());
                if let Some(then) =
                    name.and_then(|name: PartitionName| recorded.get(&name).copied())
                {
                    let now = copies.image().and_then(|image| image.logs.get(&then.id));
                    if now.map(extent) != Some(extent(then)) {
                        retract_failures(&mut log.notes, &log.dir);
                        log.salvage = None;
                    }
                }
            }
        }
        let set = self.survey.volume().and_then(|it| it.ownership.set);
        let moves = self.survey.volume().into_iter().flat_map(|it| &it.moves);
        Ok(Inspection {
            departures: moves
                .filter(|it| Some(it.source) == disk_id)
                .copied()
                .collect(),
            disk_id: set.map(|set| set.id).or(disk_id),
            dir_count: set.map_or(1, |set| set.dirs as usize),
            owner: self
                .survey
                .volume()
                .and_then(|engine| engine.ownership.owner),
            root_notes: self.survey.notes,
            logs,
        })
    }
}

fn has_failed(log: &LogSummary) -> bool {
    log.notes.iter().any(Note::is_failure)
}

/// One log that cannot be read stops no other. A format that we do not read stops them all.
fn summarise(dir: &Path, check: impl FnOnce(&mut LogSummary) -> Result<()>) -> Result<LogSummary> {
    let mut log = LogSummary {
        dir: dir.to_owned(),
        ..LogSummary::default()
    };
    match check(&mut log) {
        Ok(()) => {}
        Err(error @ Error::LegacyFormat { .. }) => return Err(error),
        Err(error) => log.notes.push(Note::failure(dir, &error)),
    }
    Ok(log)
}
