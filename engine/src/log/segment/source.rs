//! Where a file's bytes come from: a mapping, or `pread`.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::fs::{Access, Disk, Fetched, File, Mapping, must_exist};

#[derive(Clone)]
pub(crate) enum Source {
    Mapped {
        file: Arc<MappedFile>,
        /// Whether the bytes that were last fetched lie in the mapping.
        is_view: bool,
    },
    Copied(File),
}

/// It holds no descriptor, so it is used only while its path still names the same file.
pub(crate) struct MappedFile {
    mapping: Arc<dyn Mapping>,
    disk: Disk,
    path: PathBuf,
}

impl MappedFile {
    fn view(&self, range: Range<u64>) -> Result<Bytes> {
        let view = Arc::clone(&self.mapping).view(range);
        view.map_err(|cause| Error::io("read", &self.path, cause))
    }
}

impl Source {
    pub fn mapped(mapping: Arc<dyn Mapping>, disk: &Disk, path: &Path) -> Self {
        let file = Arc::new(MappedFile {
            mapping,
            disk: disk.clone(),
            path: path.to_owned(),
        });
        Self::Mapped {
            file,
            is_view: false,
        }
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Mapped { file, .. } => &file.path,
            Self::Copied(file) => file.path(),
        }
    }

    /// Lets a mapping fetch ahead of its readers, within the file's first `len` bytes.
    pub fn written_to(self, len: u64) -> Self {
        if let Self::Mapped { file, .. } = &self {
            file.mapping.note_written(len);
        }
        self
    }

    /// If a mapping cannot be faulted in, this source goes over to `pread`, which either gets the
    /// bytes or says what is wrong with them.
    pub fn fetch(&mut self, range: Range<u64>) -> Result<Bytes> {
        match self {
            Self::Mapped { file, is_view } => {
                let fetched = file.mapping.fetch(range.clone());
                *is_view = matches!(fetched, Ok(Fetched::Mapped));
                match fetched {
                    Ok(Fetched::Mapped) => file.view(range),
                    Ok(Fetched::Buffered(bytes)) => Ok(bytes),
                    Err(_) => {
                        let opened = file.disk.open(&file.path, Access::Read);
                        *self = Self::Copied(must_exist(&file.path, opened)?);
                        self.fetch(range)
                    }
                }
            }
            Self::Copied(file) => file.read(range).map(Bytes::from),
        }
    }

    /// Hands on `bytes`, which were last fetched and lie at `position`, for a reader to keep.
    /// A truncation may take away what is not committed, so no view of that outlives the read.
    pub fn hand_on(&self, bytes: Bytes, position: u64, is_committed: bool) -> Result<Bytes> {
        match self {
            Self::Copied(_) | Self::Mapped { is_view: false, .. } => Ok(bytes),
            Self::Mapped { file, .. } if is_committed => {
                file.view(position..position + bytes.len() as u64)
            }
            Self::Mapped { .. } => Ok(Bytes::copy_from_slice(&bytes)),
        }
    }
}
