//! A disk that shows files as some view has them, and refuses every change.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use super::handle::Disk;
use super::seam::{Access, Backend, DirEntry, DirLock, DurableWriter, RawFile};

/// The part of a [`Backend`] that only reads.
pub(crate) trait View: Send + Sync + Sized + 'static {
    /// The entries of `dir`, sorted by name.
    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>>;
    fn open_to_read(&self, path: &Path) -> io::Result<Arc<dyn RawFile>>;

    fn into_disk(self) -> Disk {
        Disk::new(Arc::new(ReadOnly(self)))
    }
}

pub(crate) fn refuse_change<T>() -> io::Result<T> {
    Err(ErrorKind::ReadOnlyFilesystem.into())
}

struct ReadOnly<V>(V);

impl<V: View> Backend for ReadOnly<V> {
    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        self.0.list(dir)
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn RawFile>> {
        match access {
            Access::Read | Access::Device => self.0.open_to_read(path),
            _ => refuse_change(),
        }
    }

    fn lock(&self, _: &Path) -> io::Result<Arc<dyn DirLock>> {
        refuse_change()
    }

    fn create_dir(&self, _: &Path) -> io::Result<()> {
        refuse_change()
    }

    fn open_durable(&self, _: &Path) -> io::Result<Box<dyn DurableWriter>> {
        refuse_change()
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        refuse_change()
    }

    fn remove_file(&self, _: &Path) -> io::Result<()> {
        refuse_change()
    }

    fn remove_dir(&self, _: &Path) -> io::Result<()> {
        refuse_change()
    }

    fn sync(&self, files: &[&dyn RawFile]) -> Vec<io::Result<()>> {
        files.iter().map(|_| refuse_change()).collect()
    }

    fn sync_file_system(&self, _: &dyn RawFile) -> io::Result<()> {
        refuse_change()
    }
}
