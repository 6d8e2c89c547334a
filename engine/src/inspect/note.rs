//! One thing that an inspection has to say about a file or a directory.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::error::{Damage, Error};

/// One thing that an inspection found. `Display` says it in a line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Note {
    /// How to take it.
    pub kind: NoteKind,
    /// The file or directory.
    pub path: PathBuf,
    /// Where in the file the bad batch, sector or entry starts.
    pub position: Option<u64>,
    /// What was found there, in words.
    pub detail: String,
}

/// How to take a [`Note`]. Only the first two are [failures](Note::is_failure).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NoteKind {
    /// Bad or missing bytes in data that had been synced.
    Damaged,
    /// The system refused a read, so the rest of a log was not checked.
    Unreadable,
    /// A write was cut short by a crash, or is under way.
    Torn,
    /// A file is bad, but holds nothing that cannot be made again.
    Rebuildable,
    /// The journal holds records that a log's segments lack.
    JournalAhead,
    /// The directory is in use, or its last user did not close it.
    NotClosed,
    /// Something changed while it was being read, so it could not be judged.
    Changed,
    /// A log carries a [note of loss](crate::Loss) from an earlier recovery.
    Loss,
    /// The manifest does not know this partition directory, so an engine leaves it alone.
    Stranger,
    /// A move between disks was cut short, so this copy [may not be the log](super::LogSummary::is_in_doubt).
    Arriving,
}

impl NoteKind {
    /// A name for reports, such as `journal_ahead`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Damaged => "damaged",
            Self::Unreadable => "unreadable",
            Self::Torn => "torn",
            Self::Rebuildable => "rebuildable",
            Self::JournalAhead => "journal_ahead",
            Self::NotClosed => "not_closed",
            Self::Changed => "changed",
            Self::Loss => "loss",
            Self::Stranger => "stranger",
            Self::Arriving => "arriving",
        }
    }
}

impl Note {
    /// Whether records that should be there could not be read.
    pub fn is_failure(&self) -> bool {
        matches!(self.kind, NoteKind::Damaged | NoteKind::Unreadable)
    }

    pub(super) fn new(kind: NoteKind, path: &Path, detail: impl Into<String>) -> Self {
        Self {
            kind,
            path: path.to_owned(),
            position: None,
            detail: detail.into(),
        }
    }

    pub(super) fn at(kind: NoteKind, damage: &Damage) -> Self {
        Self {
            position: Some(damage.position),
            ..Self::new(kind, &damage.path, damage.flaw.to_string())
        }
    }

    pub(super) fn torn(at: &Damage, bytes: u64) -> Self {
        let mut note = Self::at(NoteKind::Torn, at);
        note.detail = format!(
            "the last {bytes} bytes are not part of the log ({})",
            at.flaw
        );
        note
    }

    /// The note for an error that ended the check of `path`.
    pub(super) fn failure(path: &Path, error: &Error) -> Self {
        match error {
            Error::Damaged(damage) => Self::at(NoteKind::Damaged, damage),
            Error::Io { path, cause, .. } => {
                Self::new(NoteKind::Unreadable, path, cause.to_string())
            }
            error => Self::new(NoteKind::Unreadable, path, error.to_string()),
        }
    }
}

/// Takes back the failures among `notes`, as the files of `path` did not hold still.
pub(super) fn retract_failures(notes: &mut Vec<Note>, path: &Path) {
    notes.retain(|note| !note.is_failure());
    let detail = "it changed while it was being read, so part of it was not checked";
    notes.push(Note::new(NoteKind::Changed, path, detail));
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.kind.name().replace('_', " ");
        write!(f, "{kind}: {}", self.path.display())?;
        if let Some(position) = self.position {
            write!(f, " at byte {position}")?;
        }
        write!(f, ": {}", self.detail)
    }
}
