//! Salvages a running log, in steps short enough for the other logs' work to get its turns.

use std::sync::Arc;

use super::checkpoint::read_journal;
use crate::config::Durability;
use crate::error::{Error, Result};
use crate::ids::Offset;
use crate::journal::{self, Entry};
use crate::log::{LogCore, Shared};
use crate::recovery::{self, Checked};
use crate::state::{LogRecord, Loss, StateFile};

/// Returns the record to cut the log to, or `None` if there is more to check.
pub(super) fn advance(
    shared: &Shared,
    state_file: &mut StateFile,
    log: &Arc<LogCore>,
) -> Result<Option<LogRecord>> {
    let resume_at = log.state().salvage_at.take();
    let doubt_from = match resume_at {
        Some(_) if shared.is_closing() => return Err(Error::Closed),
        Some(base) => Some(base),
        None => begin(shared, state_file, log)?,
    };
    let (disk, mut record) = (&shared.disk, log.state().snapshot());
    let step_bytes = shared.settings.checkpoint_bytes / 16;
    let checked = match doubt_from {
        Some(base) => recovery::cut_at_first_flaw(disk, &log.dir, &mut record, base, step_bytes)?,
        None => Checked::Sound,
    };
    let entries = match checked {
        Checked::Sound => Some(journal_entries(shared, state_file, &record)?),
        Checked::Cut => None,
        Checked::UpTo(base) => {
            let mut state = log.state();
            for (live, checked) in state.record.sealed.iter_mut().zip(record.sealed) {
                *live = checked;
            }
            state.salvage_at = Some(base);
            return Ok(None);
        }
    };
    recovery::salvage(disk, &log.dir, record, entries.as_deref()).map(Some)
}

/// Takes the log offline and notes the loss. Returns the first segment to check, if any.
fn begin(
    shared: &Shared,
    state_file: &mut StateFile,
    log: &Arc<LogCore>,
) -> Result<Option<Offset>> {
    let (mut record, was_online, damage) = log.change(shared, |state| {
        state.record.note_loss(Loss::Worse);
        state.go_offline(Error::Salvaging {
            name: log.name.clone(),
        });
        let was_online = matches!(state.offline, Some(Error::Salvaging { .. }));
        (state.snapshot(), was_online, state.damage.clone())
    });
    // An append that began before the log went offline may still be writing.
    drop(log.writer.lock());
    state_file.stage(&record);
    state_file
        .commit()
        .inspect_err(|error| shared.stop(error.clone()))?;
    recovery::finish_swap(&shared.disk, &log.dir, &mut record)?;
    log.state().record.compacted = record.compacted;
    // A failed write or sync is no reason to cut a last copy at some old flaw.
    let is_in_doubt = match &damage {
        Some(damage) if !was_online => {
            recovery::casts_doubt(&shared.disk, &shared.root, &log.dir, &record, damage)?
        }
        _ => was_online,
    };
    Ok(is_in_doubt.then(|| record.first_base()))
}

fn journal_entries(
    shared: &Shared,
    state_file: &StateFile,
    record: &LogRecord,
) -> Result<Vec<Entry>> {
    match record.saved_entries {
        Some(crc) => {
            match journal::load_saved(&shared.disk, &shared.root, record.generation, crc) {
                Err(Error::Damaged(_)) => Ok(Vec::new()),
                loaded => loaded,
            }
        }
        None if shared.settings.durability == Durability::Fsync => {
            // What lies beyond any damage in it is covered by the note.
            let mut contents = read_journal(shared, &state_file.engine)?;
            Ok(contents
                .entries
                .remove(&record.generation)
                .unwrap_or_default())
        }
        None => Ok(Vec::new()),
    }
}
