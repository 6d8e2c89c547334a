//! What a log's files should hold by the plan for its recovery, and the notes on that plan.

use std::path::Path;

use super::note::{Note, NoteKind};
use crate::error::{Damage, Result};
use crate::fs::Disk;
use crate::ids::{LogId, Offset, PartitionName};
use crate::kafka::Adopter;
use crate::log::meta::{LogMeta, Loss, RecoverySource, extend};
use crate::log::segment::{Listing, log_path};
use crate::recovery::plan::{LogPlan, Verdict};
use crate::report::Finding;

pub(super) struct Expected {
    /// The files as recovery would leave them.
    pub disk: Disk,
    pub meta: LogMeta,
    /// Damage ends an adoption. These go on from the segment after each.
    pub later: Vec<LogMeta>,
    pub start: Offset,
    /// Whether `meta` comes from the manifest.
    pub is_recorded: bool,
    pub journal_only_records: u64,
}

impl Expected {
    /// Of a log that the manifest has.
    pub fn of_recorded(
        disk: &Disk,
        dir: &Path,
        plan: &LogPlan,
        notes: &mut Vec<Note>,
    ) -> Result<Self> {
        let (mut meta, mut disk) = (plan.meta.clone(), plan.swap.preview(disk));
        notes.extend(meta.loss.map(|loss| loss_note(dir, loss)));
        let mut journal_only_records = 0;
        if let Some(tail) = &plan.tail {
            journal_only_records = tail.journal_only_records(&disk, dir)?;
            disk = tail.view.clone();
        }
        if journal_only_records > 0 {
            let detail = format!(
                "the journal holds {journal_only_records} records that the segments lack; \
                 they are included here, but Kafka's tools miss them until a clean close"
            );
            notes.push(Note::new(NoteKind::JournalAhead, dir, detail));
        }
        notes.extend(match &plan.verdict {
            Verdict::Torn { at, dropped_bytes } => Some(Note::torn(at, *dropped_bytes)),
            Verdict::Quarantined(at) => Some(quarantine_note(dir, at)),
            Verdict::Unreadable(at) => Some(Note::at(NoteKind::Damaged, at)),
            // The walk comes to a short segment, and names the first batch that it lacks.
            Verdict::Sound | Verdict::Truncating | Verdict::Short(_) => None,
        });
        if !meta.replicated {
            meta.high_watermark = meta.offsets.end;
        }
        Ok(Self {
            disk,
            start: meta.offsets.start,
            meta,
            later: Vec::new(),
            is_recorded: true,
            journal_only_records,
        })
    }

    /// Of a log that no manifest has, as an adoption would take it.
    pub fn of_adopted(
        disk: &Disk,
        adopter: &Adopter<'_>,
        dir: &Path,
        name: &PartitionName,
        notes: &mut Vec<Note>,
    ) -> Result<Self> {
        let adoption = adopter.plan(dir, LogId::default(), name)?;
        // Malformed checkpoints are noted with the other side files.
        for finding in adoption.report.findings() {
            if let Finding::TornTail {
                at, dropped_bytes, ..
            } = finding
            {
                notes.push(Note::torn(at, *dropped_bytes));
            }
        }
        let (disk, meta) = (adoption.view(disk), adoption.meta);
        let later = match adoption.damage {
            Some(at) => go_past_damage(&disk, dir, &meta, at, notes)?,
            None => Vec::new(),
        };
        Ok(Self {
            disk,
            // Adoption stops at damage, before it has looked at the log's start.
            start: meta.offsets.start.max(adopter.log_start(name)),
            meta,
            later,
            is_recorded: false,
            journal_only_records: 0,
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

fn quarantine_note(dir: &Path, damage: &Damage) -> Note {
    let mut note = Note::at(NoteKind::Damaged, damage);
    note.detail = format!(
        "{}, as an earlier open found; {} is offline until it is salvaged",
        damage.flaw,
        dir.display()
    );
    note
}

/// Notes the damage that ended `meta`, and starts again at the segment after it.
fn go_past_damage(
    disk: &Disk,
    dir: &Path,
    meta: &LogMeta,
    damage: Damage,
    notes: &mut Vec<Note>,
) -> Result<Vec<LogMeta>> {
    let listing = Listing::of(disk, dir)?;
    let (mut bases, mut later) = (listing.logs.keys().copied(), Vec::new());
    let mut stop = Some(damage);
    while let Some(at) = stop.take() {
        notes.push(Note::at(NoteKind::Damaged, &at));
        let damaged = bases.find(|&base| log_path(dir, base) == at.path);
        if let Some(base) = damaged.and(bases.clone().next()) {
            let mut next = meta.clone();
            next.reset(base);
            stop = extend(disk, dir, &listing, &mut next, RecoverySource::Kafka)?;
            later.push(next);
        }
    }
    Ok(later)
}
