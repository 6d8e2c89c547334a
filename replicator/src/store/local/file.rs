//! The embedded store on disk: one redb file, and a lock file beside it.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use crate::store::contract::{Change, Entry, Listing, StoreError, Version};

const FILE_NAME: &str = "metadata.redb";
const DRAFT_NAME: &str = "metadata.redb.new";
const LOCK_NAME: &str = "metadata.lock";

/// Key to version and value.
const ENTRIES: TableDefinition<&str, (u64, &[u8])> = TableDefinition::new("entries");
const HEADER: TableDefinition<&str, u64> = TableDefinition::new("header");
const FORMAT_KEY: &str = "format";
/// Holds the version at which the next opening starts.
const RESUME_KEY: &str = "resume";

const FORMAT: u64 = 1;
/// The end of a registration takes a version and writes nothing, so every commit reserves more
/// versions than there can be registrations.
const VERSIONS_RESERVED: u64 = 1 << 32;
/// Only writes use the cache.
const CACHE_BYTES: usize = 8 << 20;

pub(super) struct StoreFile {
    path: PathBuf,
    /// `None` after a failed commit, when nothing is known of what the file holds.
    database: Option<Database>,
    /// Last, so that it is released after the database has closed.
    _lock: Lock,
}

impl StoreFile {
    /// Fails unless `directory` holds a store.
    pub(super) fn expect(directory: &Path) -> Result<(), StoreError> {
        let path = directory.join(FILE_NAME);
        match path.try_exists().map_err(|it| unavailable(&path, it))? {
            true => Ok(()),
            false => Err(StoreError::Refused(format!(
                "there is no {}",
                path.display()
            ))),
        }
    }

    pub(super) fn open(directory: &Path) -> Result<(Self, Listing), StoreError> {
        let directory = create_directory(directory).map_err(|it| unavailable(directory, it))?;
        let lock = Lock::take(&directory)?;
        let path = directory.join(FILE_NAME);

        let (database, contents) = if path.try_exists().map_err(|it| unavailable(&path, it))? {
            reopen(&path)?
        } else {
            let empty = Listing::new(Vec::new(), Version::default());
            let database = replace(&path, empty.clone()).map_err(|it| unavailable(&path, it))?;
            (database, empty)
        };
        // An earlier run may have died between creating these entries and syncing them.
        sync_ancestors(&path).map_err(|it| unavailable(&directory, it))?;
        let file = Self {
            path,
            database: Some(database),
            _lock: lock,
        };
        Ok((file, contents))
    }

    /// Makes `changes` durable, all or none. `contents` gives the state before them.
    pub(super) fn commit(
        &mut self,
        changes: &[Change],
        contents: impl FnOnce() -> Listing,
    ) -> Result<(), StoreError> {
        let Some(last) = changes.last() else {
            return Ok(());
        };
        let failed = |error| unavailable(&self.path, error);
        // A sync that follows a failed one can succeed without writing, so start a new file.
        let database = match self.database.take() {
            Some(database) => database,
            None => replace(&self.path, contents()).map_err(failed)?,
        };
        write(&database, changes, last.version).map_err(failed)?;
        self.database = Some(database);
        Ok(())
    }
}

fn reopen(path: &Path) -> Result<(Database, Listing), StoreError> {
    let failed = |error| open_error(path, error);
    let database = Database::builder()
        .set_cache_size(CACHE_BYTES)
        .set_check_integrity_on_open(true)
        .open(path)
        .map_err(|error| failed(error.into()))?;
    let format = read_header(&database, FORMAT_KEY).map_err(failed)?;
    if format != FORMAT {
        return Err(StoreError::Refused(format!(
            "{} has format version {format}, and this release reads only version {FORMAT}; \
             open it with the release that wrote it",
            path.display()
        )));
    }
    let contents = read(&database).map_err(failed)?;
    // Reserves this run's versions, and syncs whatever a crashed run left in the page cache.
    write(&database, &[], contents.version).map_err(|error| unavailable(path, error))?;
    Ok((database, contents))
}

/// Puts a complete new file at `path` in one step. So an empty or partial file there is damage,
/// and is never taken for a new store.
fn replace(path: &Path, contents: Listing) -> Result<Database, redb::Error> {
    let draft = path.with_file_name(DRAFT_NAME);
    File::create(&draft)?;
    let database = Database::builder()
        .set_cache_size(CACHE_BYTES)
        .create(&draft)?;
    let put = |entry: Entry| Change::new(entry.key, Some(entry.value), entry.version);
    let changes: Vec<_> = contents.entries.into_iter().map(put).collect();
    write(&database, &changes, contents.version)?;
    fs::rename(&draft, path)?;
    if let Some(directory) = path.parent() {
        File::open(directory)?.sync_all()?;
    }
    Ok(database)
}

fn write(database: &Database, changes: &[Change], latest: Version) -> Result<(), redb::Error> {
    let transaction = database.begin_write()?;
    {
        let mut header = transaction.open_table(HEADER)?;
        header.insert(FORMAT_KEY, FORMAT)?;
        header.insert(RESUME_KEY, latest.get() + VERSIONS_RESERVED)?;
        let mut entries = transaction.open_table(ENTRIES)?;
        for Change {
            key,
            value,
            version,
        } in changes
        {
            match value {
                Some(value) => entries.insert(key.as_str(), (version.get(), &value[..]))?,
                None => entries.remove(key.as_str())?,
            };
        }
    }
    Ok(transaction.commit()?)
}

fn read(database: &Database) -> Result<Listing, redb::Error> {
    let mut entries = Vec::new();
    for row in database.begin_read()?.open_table(ENTRIES)?.iter()? {
        let (key, stored) = row?;
        let (version, value) = stored.value();
        let value = Bytes::copy_from_slice(value);
        entries.push(Entry::new(key.value(), value, Version::new(version)));
    }
    let resume = read_header(database, RESUME_KEY)?;
    Ok(Listing::new(entries, Version::new(resume)))
}

fn read_header(database: &Database, key: &str) -> Result<u64, redb::Error> {
    let header = database.begin_read()?.open_table(HEADER)?;
    let value = header.get(key)?.map(|stored| stored.value());
    value.ok_or_else(|| redb::Error::Corrupted(format!("the header has no {key:?}")))
}

/// Returns the absolute path, which stays right if the process changes its working directory.
fn create_directory(directory: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(directory)?;
    directory.canonicalize()
}

fn sync_ancestors(path: &Path) -> io::Result<()> {
    for directory in path.ancestors().skip(1) {
        match File::open(directory).and_then(|directory| directory.sync_all()) {
            // We did not create a directory that we cannot read or sync, nor any above it.
            Err(error) if is_foreign(&error) && Some(directory) != path.parent() => break,
            result => result?,
        }
    }
    Ok(())
}

fn is_foreign(error: &io::Error) -> bool {
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    matches!(
        error.kind(),
        InvalidInput | PermissionDenied | ReadOnlyFilesystem
    )
}

fn open_error(path: &Path, error: redb::Error) -> StoreError {
    match error {
        redb::Error::Io(error) if error.raw_os_error().is_some() => unavailable(path, error),
        redb::Error::DatabaseAlreadyOpen => in_use(path),
        error => StoreError::Refused(format!(
            "{} is damaged or is not a metadata store: {error}",
            path.display()
        )),
    }
}

fn in_use(path: &Path) -> StoreError {
    StoreError::Refused(format!(
        "{} is in use, by another process or by a store still open in this one",
        path.display()
    ))
}

fn unavailable(path: &Path, error: impl std::error::Error) -> StoreError {
    StoreError::Unavailable(format!("{}: {error}", path.display()))
}

/// redb locks its own file, but that file is sometimes absent and sometimes replaced.
struct Lock(File);

impl Lock {
    fn take(directory: &Path) -> Result<Self, StoreError> {
        let path = directory.join(LOCK_NAME);
        let file = File::create(&path).map_err(|error| unavailable(&path, error))?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(in_use(directory)),
            Err(TryLockError::Error(error)) => Err(unavailable(&path, error)),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child between fork and exec shares the descriptor.
        _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let directory = tempfile::tempdir().unwrap();
        let (file, _) = StoreFile::open(directory.path()).unwrap();
        let transaction = file.database.as_ref().unwrap().begin_write().unwrap();
        transaction
            .open_table(HEADER)
            .unwrap()
            .insert(FORMAT_KEY, 2)
            .unwrap();
        transaction.commit().unwrap();
        drop(file);

        for _ in 0..2 {
            let error = StoreFile::open(directory.path()).err().unwrap();
            assert!(error.to_string().contains("format version 2"), "{error}");
        }
    }

    #[test]
    fn the_commit_after_a_failed_one_rewrites_the_file() {
        let directory = tempfile::tempdir().unwrap();
        let put = |key, version| Change::new(key, Some(Bytes::new()), Version::new(version));
        let entry = |key, version| Entry::new(key, Bytes::new(), Version::new(version));
        let (mut file, _) = StoreFile::open(directory.path()).unwrap();
        file.commit(&[put("kept", 1), put("failed", 2)], || unreachable!())
            .unwrap();

        file.database = None;
        let shown = Listing::new(vec![entry("kept", 1)], Version::new(1));
        file.commit(&[put("later", 2)], || shown).unwrap();
        drop(file);

        let (_, contents) = StoreFile::open(directory.path()).unwrap();
        assert_eq!(contents.entries, [entry("kept", 1), entry("later", 2)]);
    }
}
