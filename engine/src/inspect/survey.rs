//! The notes on the root of a log directory, which may be in use.

use std::collections::BTreeMap;
use std::path::Path;

use super::note::{Note, NoteKind, retract_failures};
use crate::error::Result;
use crate::format::journal::JOURNAL_FILE;
use crate::fs::Disk;
use crate::ids::PartitionName;
use crate::kafka::checkpoints;
use crate::log::meta::LogMeta;
use crate::recovery::plan::{Basis, RootPlan, names};
use crate::volume::manifest::{ManifestImage, VolumeMeta};

/// How often a root that looks damaged, but never the same way twice, is read again.
const SECOND_LOOKS: usize = 4;

pub(super) struct Survey {
    pub plan: RootPlan,
    pub notes: Vec<Note>,
}

impl Survey {
    /// A running engine overwrites its manifest and journal in place, and a read that meets such a
    /// write sees damage. Only what two looks agree on is believed.
    pub fn take(disk: &Disk, root: &Path) -> Result<Self> {
        let mut survey = Self::look(disk, root)?;
        for _ in 0..SECOND_LOOKS {
            if survey.notes.iter().all(|note| note.position.is_none()) {
                return Ok(survey);
            }
            let (volume, Self { plan, notes }) = (survey.volume().cloned(), survey);
            // It holds the live journal, which should not be in memory twice.
            drop(plan);
            survey = Self::look(disk, root)?;
            if volume.as_ref() == survey.volume() && notes == survey.notes {
                return Ok(survey);
            }
        }
        if survey.notes.iter().any(Note::is_failure) {
            retract_failures(&mut survey.notes, root);
        }
        Ok(survey)
    }

    fn look(disk: &Disk, root: &Path) -> Result<Self> {
        let (plan, mut notes) = (RootPlan::of(disk, root)?, Vec::new());
        let bad_copies = |kind| (plan.copies().damage.iter()).map(move |at| Note::at(kind, at));
        let files = || names(plan.entries(), false);
        match plan.basis() {
            Basis::Manifest(image) => {
                notes.extend(bad_copies(NoteKind::Rebuildable));
                notes.extend(image.volume.running.map(|_| not_closed(root)));
            }
            Basis::Lost => notes.extend(bad_copies(NoteKind::Damaged)),
            Basis::Foreign if files().all(|name| name != checkpoints::CLEAN_SHUTDOWN) => {
                notes.extend(
                    files()
                        .any(checkpoints::is_kafkas)
                        .then(|| not_closed(root)),
                );
            }
            Basis::Foreign | Basis::Outdated(_) => {}
        }
        let journal = plan.journal();
        notes.extend((journal.damage.iter()).map(|at| Note::at(NoteKind::Damaged, at)));
        if journal.torn {
            let detail = "its last round is incomplete, and so was not acknowledged";
            notes.push(Note::new(NoteKind::Torn, &root.join(JOURNAL_FILE), detail));
        }
        Ok(Self { plan, notes })
    }

    /// `None` in a directory that Kafka used last, and in one that has lost its manifest.
    fn image(&self) -> Option<&ManifestImage> {
        match self.plan.basis() {
            Basis::Manifest(image) => Some(image),
            _ => None,
        }
    }

    pub fn volume(&self) -> Option<&VolumeMeta> {
        self.image().map(|image| &image.volume)
    }

    /// The logs that the manifest has.
    pub fn logs(&self) -> BTreeMap<&PartitionName, &LogMeta> {
        let logs = self.image().into_iter().flat_map(|it| it.logs.values());
        logs.map(|meta| (&meta.name, meta)).collect()
    }

    pub fn is_closed(&self) -> bool {
        self.volume().is_some_and(|it| it.running.is_none())
    }
}

fn not_closed(root: &Path) -> Note {
    let detail = "it is in use or was not closed; if it is in use, these results may be stale";
    Note::new(NoteKind::NotClosed, root, detail)
}
