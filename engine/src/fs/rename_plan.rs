//! Removals and renames that are decided, and can be carried out or only looked at.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::handle::Disk;
use super::read_only::View;
use super::seam::{Access, Backend, DirEntry, RawFile};
use crate::error::Result;

/// What is left to do, in one directory, to put new files in the place of old ones.
#[derive(Clone, Default)]
pub(crate) struct RenamePlan {
    pub removals: Vec<PathBuf>,
    /// Each from a name that exists, over any file of the other.
    pub renames: Vec<(PathBuf, PathBuf)>,
}

impl RenamePlan {
    pub fn is_empty(&self) -> bool {
        self.removals.is_empty() && self.renames.is_empty()
    }

    pub fn remove(&self, disk: &Disk) -> Result<()> {
        (self.removals.iter()).try_for_each(|path| disk.remove_file(path))
    }

    pub fn rename(&self, disk: &Disk) -> Result<()> {
        (self.renames.iter()).try_for_each(|(from, to)| disk.rename(from, to))
    }

    /// A disk for reading only, on which it has been done.
    pub fn preview(&self, disk: &Disk) -> Disk {
        let (below, rename_plan) = (disk.backend(), self.clone());
        Preview { below, rename_plan }.into_disk()
    }

    /// Where the file is now that will be at `path`.
    fn source<'a>(&'a self, path: &'a Path) -> Option<&'a Path> {
        let renamed = self.renames.iter().find(|(_, to)| to == path);
        let is_gone = || {
            let sources = self.renames.iter().map(|(from, _)| from);
            sources.chain(&self.removals).any(|gone| gone == path)
        };
        (renamed.map(|(from, _)| from.as_path())).or_else(|| (!is_gone()).then_some(path))
    }
}

struct Preview {
    below: Arc<dyn Backend>,
    rename_plan: RenamePlan,
}

impl View for Preview {
    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let mut entries = self.below.list(dir)?;
        if self.rename_plan.is_empty() {
            return Ok(entries);
        }
        entries.retain_mut(|entry| {
            let path = dir.join(&entry.name);
            let renamed = (self.rename_plan.renames.iter()).find(|(from, _)| *from == path);
            match renamed.and_then(|(_, to)| to.file_name()) {
                Some(name) => entry.name = name.to_owned(),
                None => return self.rename_plan.source(&path) == Some(&path),
            }
            true
        });
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    fn open_to_read(&self, path: &Path) -> io::Result<Arc<dyn RawFile>> {
        let source = self.rename_plan.source(path).ok_or(ErrorKind::NotFound)?;
        self.below.open(source, Access::Read)
    }
}
