//! Checks every batch of one log against what is expected, down to the last record.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use super::expected::Expected;
use super::inspection::Inspection;
use super::note::{Note, NoteKind};
use super::salvage::Salvage;
use super::side_files::{KafkaIndex, check_indexes};
use crate::config::LogConfig;
use crate::epochs::Epochs;
use crate::error::{Error, Flaw, Result};
use crate::format::batch::{BatchError, Batches, Record, StoredBatch};
use crate::fs::{Access, File, must_exist};
use crate::ids::{DiskId, LogId, Offset};
use crate::log::meta::{Audit, Depth, LogMeta};
use crate::log::segment::{AsideName, Listing, Scanner, Segment, log_path};
use crate::volume::manifest::Move;

/// What one log holds. The counts are of what is sound, from its start on.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LogSummary {
    /// Its partition directory.
    pub dir: PathBuf,
    /// Its id, if the manifest knows it.
    pub id: Option<LogId>,
    /// Which [copy](crate::Log::disk_id) of the log it is, if the manifest knows it.
    pub disk_id: Option<DiskId>,
    /// Its settings, if the manifest knows it.
    pub config: Option<LogConfig>,
    /// Whether the manifest has it as [replicated](crate::Log::is_replicated).
    pub is_replicated: bool,
    /// Its first offset.
    pub start: Offset,
    /// The end of what was committed when that was last recorded.
    pub high_watermark: Offset,
    /// The offset just past its last batch.
    pub end: Offset,
    /// Whether that is certain. Some damage, as in the journal, can hide later records.
    pub is_end_known: bool,
    /// Where each leader epoch starts.
    pub epochs: Epochs,
    /// The same, [from the last deleted record on](crate::Log::lineage).
    pub lineage: Epochs,
    /// The base offset of each segment.
    pub segments: Vec<Offset>,
    /// Its batches, control batches too.
    pub batches: u64,
    /// Its data records, those of aborted transactions too.
    pub records: u64,
    /// The size of its batches.
    pub bytes: u64,
    /// How many of its records are in the journal, and not in its segments.
    pub journal_only_records: u64,
    /// The files that hold what a truncation or a salvage has dropped from it.
    /// [`read_log`](super::Inspector::read_log) reads each.
    pub aside: Vec<PathBuf>,
    /// What was found in its files.
    pub notes: Vec<Note>,
    /// What a salvage would drop, if it needs one and that was
    /// [asked for](super::Inspector::preview_salvage).
    pub salvage: Option<Salvage>,
    /// The unfinished move that has brought it here.
    pub(super) arrival: Option<Move>,
}

impl LogSummary {
    /// Whether it has come by a move that its source is not known to have committed, so that the
    /// original may have been written since. `inspections` are those of its engine's directories.
    pub fn is_in_doubt(&self, inspections: &[Inspection]) -> bool {
        let is_committed = |step| inspections.iter().any(|it| it.departures.contains(step));
        self.arrival
            .as_ref()
            .is_some_and(|step| !is_committed(step))
    }
}

/// A batch that has passed every check, and where it lies.
#[derive(Clone, Debug)]
pub struct FoundBatch {
    batch: StoredBatch,
    segment: Offset,
    position: u32,
    log_start: Offset,
}

impl FoundBatch {
    /// The whole batch, which may begin below the log's start.
    pub fn batch(&self) -> &StoredBatch {
        &self.batch
    }

    /// The base offset of its segment.
    pub fn segment(&self) -> Offset {
        self.segment
    }

    /// Where it starts in that segment's file.
    pub fn position(&self) -> u64 {
        self.position.into()
    }

    /// Its records from the log's start on. Those of a control batch are markers, not data.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        // Each has been read once already, so none fails.
        let records = self.batch.records().flatten();
        records.filter(|record| record.offset() >= self.log_start)
    }

    /// Reads every record, and counts those that are data from the log's start on.
    fn check(&self) -> Result<u64, BatchError> {
        // The file may have changed since its audit.
        self.batch.verify()?;
        let is_data = !self.batch.header().is_control();
        self.batch.records().try_fold(0, |count, record| {
            Ok(count + u64::from(record?.offset() >= self.log_start && is_data))
        })
    }
}

pub(super) type Visit<'a> = &'a mut dyn FnMut(&FoundBatch) -> ControlFlow<()>;

/// Fills in `summary`, and shows `visit` each sound batch until it has had enough.
pub(super) fn walk(expected: &Expected, summary: &mut LogSummary, visit: Visit<'_>) -> Result<()> {
    let metas = || [&expected.meta].into_iter().chain(&expected.later);
    let segments = || metas().flat_map(|meta| meta.segments().map(move |own| (meta, own)));
    let last = expected.later.last().unwrap_or(&expected.meta);
    summary.start = expected.start;
    summary.end = last.offsets.end.max(expected.start);
    summary.high_watermark = expected.meta.high_watermark.max(expected.start);
    summary.epochs = expected.meta.offsets.epochs.clone();
    summary.lineage = expected.meta.offsets.lineage();
    summary.segments = segments().map(|(_, segment)| segment.base).collect();
    summary.journal_only_records = expected.journal_only_records;

    let dir = summary.dir.clone();
    let aside = Listing::of(&expected.disk, &dir)?.aside.into_iter();
    let whole = aside.filter(|name| AsideName::parse(name).is_some());
    summary.aside = whole.map(|name| dir.join(name)).collect();
    let mut walk = Walk {
        expected,
        dir: &dir,
        summary,
        visit,
    };
    for (meta, segment) in segments().filter(|(_, segment)| segment.len > 0) {
        match walk.segment(meta, segment) {
            Ok(ControlFlow::Break(())) => break,
            Ok(ControlFlow::Continue(())) => {}
            // Past a bad batch there is no telling where the next begins, up to the next segment.
            Err(Error::Damaged(at)) => walk.summary.notes.push(Note::at(NoteKind::Damaged, &at)),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Like [`walk`], for the aside file that `summary` names. No manifest vouches for its batches. It
/// goes on past one with a bad checksum, as that is what a salvage sets aside first.
pub(super) fn walk_aside(
    file: File,
    name: AsideName,
    summary: &mut LogSummary,
    visit: Visit<'_>,
) -> Result<()> {
    summary.segments = vec![name.base];
    let mut scanner = Scanner::over(file.clone(), 0, file.len()?);
    while let Some(header) = scanner.header()? {
        for batch in Batches::new(scanner.piece(header.size())?) {
            let found = batch.map(|batch| FoundBatch {
                batch,
                segment: name.base,
                position: name.position.saturating_add(scanner.position()),
                log_start: Offset::ZERO,
            });
            let (records, found) = match found.and_then(|found| Ok((found.check()?, found))) {
                Ok(checked) => checked,
                Err(error) => {
                    let damage = scanner.damage(Flaw::Batch(error));
                    summary.notes.push(Note::failure(file.path(), &damage));
                    continue;
                }
            };
            if summary.batches == 0 {
                (summary.start, summary.high_watermark) =
                    (header.base_offset(), header.base_offset());
            }
            summary.end = header.end_offset();
            summary.records += records;
            summary.batches += 1;
            summary.bytes += header.size() as u64;
            if visit(&found).is_break() {
                return Ok(());
            }
        }
        scanner.skip(&header);
    }
    Ok(())
}

struct Walk<'a, 'b> {
    expected: &'a Expected,
    dir: &'a Path,
    summary: &'a mut LogSummary,
    visit: Visit<'b>,
}

impl Walk<'_, '_> {
    fn segment(&mut self, meta: &LogMeta, segment: &Segment) -> Result<ControlFlow<()>> {
        let (disk, path) = (&self.expected.disk, log_path(self.dir, segment.base));
        let file = must_exist(&path, disk.open(&path, Access::Read))?;
        let scanner = Scanner::over(file.clone(), 0, file.len()?.min(segment.len.into()));
        let (extent, depth) = (meta.extent_of(segment), Depth::EveryByte);
        let audit = Audit::of(scanner, extent, &meta.offsets, &meta.config, depth)?;

        let mut kafkas = None;
        if self.expected.is_recorded {
            let notes = check_indexes(disk, self.dir, segment)?;
            self.summary.notes.extend(notes);
            if audit.damage.is_none() && audit.sound.peak != segment.peak {
                let detail = "its greatest timestamp differs from that in the manifest";
                self.summary
                    .notes
                    .push(Note::new(NoteKind::Rebuildable, &path, detail));
            }
        } else {
            kafkas = KafkaIndex::read(disk, self.dir, segment.base)?;
        }
        if self.batches(file, &audit.sound, &mut kafkas)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
        let note = kafkas.and_then(KafkaIndex::finish);
        self.summary.notes.extend(note);
        (audit.damage).map_or(Ok(ControlFlow::Continue(())), |damage| Err(damage.into()))
    }

    fn batches(
        &mut self,
        file: File,
        sound: &Segment,
        index: &mut Option<KafkaIndex>,
    ) -> Result<ControlFlow<()>> {
        let mut scanner = Scanner::over(file, 0, sound.len.into());
        while let Some(header) = scanner.header()? {
            if let Some(index) = index {
                index.pass(&header, scanner.position());
            }
            for batch in Batches::new(scanner.piece(header.size())?) {
                let flawed = |error| scanner.damage(Flaw::Batch(error));
                let found = FoundBatch {
                    batch: batch.map_err(flawed)?,
                    segment: sound.base,
                    position: scanner.position(),
                    log_start: self.expected.start,
                };
                self.summary.records += found.check().map_err(flawed)?;
                if header.end_offset() > self.expected.start {
                    self.summary.batches += 1;
                    self.summary.bytes += header.size() as u64;
                    if (self.visit)(&found).is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
            scanner.skip(&header);
        }
        Ok(ControlFlow::Continue(()))
    }
}
