//! What the root of a log directory says about all its logs: the state and the live journal.

use std::collections::BTreeMap;
use std::path::Path;

use super::locate::names;
use super::note::{Note, NoteKind, retract_failures};
use crate::config::Durability;
use crate::error::{Damage, Result};
use crate::format::journal::{Entry, JOURNAL_FILE};
use crate::fs::{DirEntry, Disk};
use crate::ids::PartitionName;
use crate::kafka::checkpoints;
use crate::log::meta::LogMeta;
use crate::recovery::{is_ours, is_outdated};
use crate::volume::journal;
use crate::volume::manifest::{Found, VolumeMeta};

/// How often a root that looks damaged, but never the same way twice, is read again.
const SECOND_LOOKS: usize = 4;

#[derive(Default)]
pub(super) struct Survey {
    pub entries: Vec<DirEntry>,
    /// `None` in a directory that Kafka used last, and in one that has lost its state.
    pub engine: Option<VolumeMeta>,
    pub logs: BTreeMap<PartitionName, LogMeta>,
    /// The live entries of each generation.
    journal: BTreeMap<u64, Vec<Entry>>,
    pub journal_damage: Option<Damage>,
    pub notes: Vec<Note>,
}

impl Survey {
    /// A running engine overwrites its state and journal in place, and a read that meets such a
    /// write sees damage. Only what two looks agree on is believed.
    pub fn take(disk: &Disk, root: &Path) -> Result<Self> {
        let mut survey = Self::look(disk, root)?;
        for _ in 0..SECOND_LOOKS {
            if survey.notes.iter().all(|note| note.position.is_none()) {
                return Ok(survey);
            }
            let Self { engine, notes, .. } = std::mem::take(&mut survey);
            survey = Self::look(disk, root)?;
            if engine == survey.engine && notes == survey.notes {
                return Ok(survey);
            }
        }
        if survey.notes.iter().any(Note::is_failure) {
            retract_failures(&mut survey.notes, root);
        }
        Ok(survey)
    }

    fn look(disk: &Disk, root: &Path) -> Result<Self> {
        let mut survey = Self {
            entries: disk.list(root)?,
            ..Self::default()
        };
        let found = Found::read(disk, root)?;
        let bad_copies = |kind| found.damage.iter().map(move |copy| Note::at(kind, copy));
        let files = || names(&survey.entries, false);
        match found.state() {
            Some(state) if is_outdated(state, root, &survey.entries)? => {}
            Some(state) => {
                survey.notes.extend(bad_copies(NoteKind::Rebuildable));
                let logs = state.logs.values();
                survey.logs = logs.map(|log| (log.name.clone(), log.clone())).collect();
                survey.read_journal(disk, root, &state.engine)?;
                survey.engine = Some(state.engine.clone());
            }
            None if files().any(is_ours) => survey.notes.extend(bad_copies(NoteKind::Damaged)),
            None if files().any(|name| name == checkpoints::CLEAN_SHUTDOWN) => {}
            None if files().any(checkpoints::is_kafkas) => survey.notes.push(not_closed(root)),
            None => {}
        }
        Ok(survey)
    }

    fn read_journal(&mut self, disk: &Disk, root: &Path, engine: &VolumeMeta) -> Result<()> {
        self.notes.extend(engine.running.map(|_| not_closed(root)));
        if engine.running != Some(Durability::Fsync) {
            return Ok(());
        }
        let ring = engine.ring();
        let contents = journal::read(disk, root, ring, engine.journal_tail, None)?;
        if let Some(damage) = &contents.damage {
            self.notes.push(Note::at(NoteKind::Damaged, damage));
        }
        if contents.torn {
            let detail = "its last round is incomplete, and so was not acknowledged";
            let path = root.join(JOURNAL_FILE);
            self.notes.push(Note::new(NoteKind::Torn, &path, detail));
        }
        (self.journal, self.journal_damage) = (contents.entries, contents.damage);
        Ok(())
    }

    /// A log's live entries; `None` if the last run ended cleanly.
    pub fn entries_of(&self, record: &LogMeta) -> Option<&[Entry]> {
        let is_live = self.engine.as_ref()?.running.is_some();
        is_live.then(|| {
            self.journal
                .get(&record.generation)
                .map_or(&[][..], |own| own)
        })
    }

    pub fn is_closed(&self) -> bool {
        (self.engine.as_ref()).is_some_and(|engine| engine.running.is_none())
    }
}

fn not_closed(root: &Path) -> Note {
    let detail = "it is in use or was not closed; if it is in use, these results may be stale";
    Note::new(NoteKind::NotClosed, root, detail)
}
