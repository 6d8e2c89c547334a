//! Files that are worth keeping only while nothing else needs their space.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::seam::Backend;

pub(crate) struct Expendable {
    backend: Arc<dyn Backend>,
    /// Those of the lowest rank go first.
    files: Mutex<BTreeSet<(u64, PathBuf)>>,
}

impl Expendable {
    pub(super) fn new(backend: Arc<dyn Backend>) -> Self {
        let files = Mutex::default();
        Self { backend, files }
    }

    pub fn insert(&self, rank: u64, path: PathBuf) {
        self.files.lock().insert((rank, path));
    }

    /// Forgets the file at `path`, or all that are under it.
    pub fn forget(&self, path: &Path) {
        self.files.lock().retain(|(_, own)| !own.starts_with(path));
    }

    /// Runs `operation`. While that finds the disk full, removes a file and runs it again.
    pub(super) fn make_way_for<T>(
        &self,
        mut operation: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            match operation() {
                Err(error) if is_full(&error) && self.remove_one() => {}
                result => return result,
            }
        }
    }

    /// Returns whether there was any to try. The lock is held meanwhile, so that nobody else gives
    /// up on space that is about to be free.
    fn remove_one(&self) -> bool {
        let mut files = self.files.lock();
        let Some((_, path)) = files.pop_first() else {
            return false;
        };
        if self.backend.remove_file(&path).is_ok() {
            let path = path.display();
            tracing::warn!(%path, "removed records that were kept aside, as the disk is full");
        }
        true
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    )
}
