//! Works out what a log holds, by the steps of recovery that only read.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::note::{Note, NoteKind};
use super::overlay::Overlay;
use crate::config::Settings;
use crate::error::Result;
use crate::format::journal::Entry;
use crate::fs::{Backend, Disk, View};
use crate::ids::{LogId, Offset, PartitionName};
use crate::kafka::checkpoints::{self, Checkpoint};
use crate::log::meta::{LogMeta, Loss, Quarantine};
use crate::log::segment::{Listing, log_path};
use crate::recovery::{Adopter, Finding, Report, Witness, extend, kafka_swaps, swap_of};
use crate::volume::journal;

/// What a log's files should hold.
pub(super) struct Plan {
    /// The files, with the journal laid over them.
    pub disk: Disk,
    pub record: LogMeta,
    /// Without a state, damage ends a record. These go on from the segment after each.
    pub sequels: Vec<LogMeta>,
    pub start: Offset,
    /// Whether `record` comes from the state.
    pub is_recorded: bool,
    pub journal_only_records: u64,
}

impl Plan {
    /// The plan of a log that the state knows. `entries` are its live journal entries.
    pub fn of_recorded(
        backend: &Arc<dyn Backend>,
        (root, dir): (&Path, &Path),
        mut record: LogMeta,
        entries: Option<&[Entry]>,
        notes: &mut Vec<Note>,
    ) -> Result<Self> {
        let disk = Overlay::bare(Arc::clone(backend)).into_disk();
        let mut disk = swap_of(&disk, dir, &record)?.preview(&disk);
        let mut journal_only_records = 0;
        notes.extend(record.loss.map(|loss| loss_note(dir, loss)));
        if let Some(quarantine) = record.quarantine {
            notes.push(quarantine_note(root, dir, quarantine));
        } else if !record.cutting {
            let load = |crc| journal::load_saved(&disk, root, record.generation, crc);
            let saved = record.saved_entries.map(load).transpose()?;
            let entries = saved.as_deref().or(entries);
            let live = entries.unwrap_or_default();
            let overlay = Overlay::replaying(disk.backend(), dir, record.end(), live);
            journal_only_records = overlay.records_lacking(&disk)?;
            if journal_only_records > 0 {
                let detail = format!(
                    "the journal holds {journal_only_records} records that the segments lack; \
                     they are included here, but Kafka's tools miss them until a clean close"
                );
                notes.push(Note::new(NoteKind::JournalAhead, dir, detail));
            }
            disk = overlay.into_disk();
            let listing = Listing::of(&disk, dir)?;
            let witness = entries.map_or(Witness::Batches, Witness::Journal);
            if let Some(at) = extend(&disk, dir, &listing, &mut record, witness)? {
                notes.push(match at.is_unreadable() {
                    true => Note::at(NoteKind::Damaged, &at),
                    false => Note::torn(&at, listing.bytes_past(&record.active)),
                });
            }
        }
        if !record.replicated {
            record.high_watermark = record.outline.end;
        }
        Ok(Self {
            disk,
            start: record.outline.start,
            record,
            sequels: Vec::new(),
            is_recorded: true,
            journal_only_records,
        })
    }
}

fn loss_note(dir: &Path, loss: Loss) -> Note {
    let detail = match loss {
        Loss::Torn => "an earlier recovery dropped a torn tail",
        Loss::Worse => "records that had been acknowledged may have been lost earlier",
    };
    Note::new(NoteKind::Loss, dir, detail)
}

fn quarantine_note(root: &Path, dir: &Path, quarantine: Quarantine) -> Note {
    let damage = quarantine.damage(root, dir);
    let mut note = Note::at(NoteKind::Damaged, &damage);
    note.detail = format!(
        "{}, as an earlier open found; {} is offline until it is salvaged",
        damage.flaw,
        dir.display()
    );
    note
}

/// Plans the logs of one directory that no state knows, as adoption would take them.
pub(super) struct StatelessPlanner<'a> {
    disk: &'a Disk,
    adopter: Adopter<'a>,
    log_starts: BTreeMap<PartitionName, Offset>,
}

impl<'a> StatelessPlanner<'a> {
    pub fn new(disk: &'a Disk, root: &Path, settings: &'a Settings) -> Result<Self> {
        // Malformed checkpoints are noted with the other side files.
        let adopter = Adopter::new(disk, root, settings, &mut Report::default())?;
        let log_starts = checkpoints::read_offsets(disk, &root.join(checkpoints::LOG_STARTS))?;
        Ok(Self {
            disk,
            adopter,
            log_starts: match log_starts {
                Checkpoint::Read(starts) => starts,
                Checkpoint::Missing | Checkpoint::Malformed => BTreeMap::new(),
            },
        })
    }

    pub fn plan(&self, dir: &Path, name: &PartitionName, notes: &mut Vec<Note>) -> Result<Plan> {
        let mut report = Report::default();
        let mut record = (self.adopter).adopt(dir, LogId::default(), name.clone(), &mut report)?;
        for finding in report.findings() {
            if let Finding::TornTail {
                at, dropped_bytes, ..
            } = finding
            {
                notes.push(Note::torn(at, *dropped_bytes));
            }
        }
        let disk = kafka_swaps(self.disk, dir)?.preview(self.disk);
        let sequels = match record.quarantine {
            Some(_) => Self::go_past_damage(&disk, dir, &mut record, notes)?,
            None => Vec::new(),
        };
        // Adoption stops at damage, before it has looked at the log's start.
        let checkpointed = self.log_starts.get(name).copied().unwrap_or_default();
        Ok(Plan {
            disk,
            start: record.outline.start.max(checkpointed),
            record,
            sequels,
            is_recorded: false,
            journal_only_records: 0,
        })
    }

    /// Notes the damage that ended `record`, and starts again at the segment after it.
    fn go_past_damage(
        disk: &Disk,
        dir: &Path,
        record: &mut LogMeta,
        notes: &mut Vec<Note>,
    ) -> Result<Vec<LogMeta>> {
        let listing = Listing::of(disk, dir)?;
        let (mut bases, mut sequels) = (listing.logs.keys().copied(), Vec::new());
        let mut stop = extend(disk, dir, &listing, record, Witness::Kafka)?;
        while let Some(at) = stop.take() {
            notes.push(Note::at(NoteKind::Damaged, &at));
            let damaged = bases.find(|&base| log_path(dir, base) == at.path);
            if let Some(base) = damaged.and(bases.clone().next()) {
                let mut sequel = record.clone();
                sequel.reset(base);
                stop = extend(disk, dir, &listing, &mut sequel, Witness::Kafka)?;
                sequels.push(sequel);
            }
        }
        Ok(sequels)
    }
}
