//! The result of checking a directory, or one log of it.

use super::note::Note;
use super::walk::LogSummary;
use crate::format::schema::MANIFEST_FILES;
use crate::ids::DiskId;
use crate::owner::Owner;
use crate::volume::manifest::Move;

/// What an [`Inspector`](super::Inspector) found.
#[derive(Clone, Debug)]
pub struct Inspection {
    pub(super) disk_id: Option<DiskId>,
    pub(super) dir_count: usize,
    pub(super) owner: Option<Owner>,
    /// The moves to other directories that this one has committed, and still remembers.
    pub(super) departures: Vec<Move>,
    pub(super) root_notes: Vec<Note>,
    pub(super) logs: Vec<LogSummary>,
}

impl Inspection {
    /// Whether no note is a [failure](Note::is_failure).
    pub fn is_sound(&self) -> bool {
        !self.notes().any(Note::is_failure)
    }

    /// Whether the directory has an engine's manifest. Without one, as in Kafka's, the offsets and
    /// epochs of batches can only be checked for order.
    pub fn has_state(&self) -> bool {
        self.disk_id.is_some()
    }

    /// Whether it had a manifest, and has lost both copies.
    pub fn has_lost_state(&self) -> bool {
        let is_copy = |note: &Note| MANIFEST_FILES.iter().any(|name| note.path.ends_with(name));
        !self.has_state() && self.root_notes.iter().any(is_copy)
    }

    /// Its engine's [id](crate::Engine::disk_id), if it has a manifest.
    pub fn disk_id(&self) -> Option<DiskId> {
        self.disk_id
    }

    /// How many directories its engine has.
    pub fn dir_count(&self) -> usize {
        self.dir_count
    }

    /// The directory's [owner](crate::Engine::owner), if it has one.
    pub fn owner(&self) -> Option<Owner> {
        self.owner
    }

    /// Every note: those on the directory, and then those of each log.
    pub fn notes(&self) -> impl Iterator<Item = &Note> {
        let of_logs = self.logs.iter().flat_map(|log| &log.notes);
        self.root_notes.iter().chain(of_logs)
    }

    /// The logs that were checked, by name.
    pub fn logs(&self) -> &[LogSummary] {
        &self.logs
    }
}
