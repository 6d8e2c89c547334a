//! Copies a user's directory onto a simulated disk.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use strandline_engine::PartitionName;
use strandline_engine::sim::SimDisk;

use super::{BadDirectory, ROOT};

const PIECE_BYTES: u64 = 1 << 20;

/// It holds the directory's lock meanwhile, so that no engine starts there.
pub(super) fn copy(dir: &Path, max_bytes: u64) -> Result<SimDisk, BadDirectory> {
    let _lock = lock(dir)?;
    let mut paths = list(dir)?;
    if !(paths.iter()).any(|path| name_of(path).starts_with("strandline.state-")) {
        let is_nodes = |path: &PathBuf| path.join("strandline.state-a").exists();
        return Err(match paths.into_iter().find(is_nodes) {
            Some(example) => BadDirectory::HoldsNodes(dir.into(), example),
            None => BadDirectory::NotOurs(dir.into()),
        });
    }
    // Recovery looks no deeper than the partitions' directories.
    let is_partition = |path: &PathBuf| name_of(path).parse::<PartitionName>().is_ok();
    let dirs = Vec::from_iter(
        paths
            .iter()
            .filter(|it| it.is_dir() && is_partition(it))
            .cloned(),
    );
    for partition in &dirs {
        paths.extend(list(partition)?);
    }
    paths.retain(|path| path.is_file());
    let sizes = paths.iter().flat_map(fs::metadata).map(|found| found.len());
    let bytes = sizes.fold(0, u64::saturating_add);
    if bytes > max_bytes {
        let dir = dir.into();
        return Err(BadDirectory::TooLarge {
            dir,
            bytes,
            max_bytes,
        });
    }

    let disk = SimDisk::new(0);
    let place = |path: &Path| Path::new(ROOT).join(path.strip_prefix(dir).unwrap_or(path));
    for path in dirs.iter().map(PathBuf::as_path).chain([dir]) {
        disk.create_dir_all(place(path)).map_err(unreadable(path))?;
    }
    for path in &paths {
        copy_file(path, &disk, &place(path)).map_err(unreadable(path))?;
    }
    Ok(disk)
}

fn name_of(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> BadDirectory {
    move |cause| BadDirectory::Unreadable(path.into(), cause)
}

fn lock(dir: &Path) -> Result<File, BadDirectory> {
    match fs::metadata(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Err(BadDirectory::Missing(dir.into())),
        Ok(found) if !found.is_dir() => Err(BadDirectory::NotADirectory(dir.into())),
        found => found.map(drop).map_err(unreadable(dir)),
    }?;
    let file = File::open(dir).map_err(unreadable(dir))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(BadDirectory::InUse(dir.into())),
        Err(TryLockError::Error(cause)) => Err(unreadable(dir)(cause)),
    }
}

/// Sorted, so that a seed replays.
fn list(dir: &Path) -> Result<Vec<PathBuf>, BadDirectory> {
    let entries = fs::read_dir(dir).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = entries.map_err(unreadable(dir))?;
    let mut paths = Vec::from_iter(entries.iter().map(fs::DirEntry::path));
    paths.sort();
    Ok(paths)
}

fn copy_file(from: &Path, disk: &SimDisk, to: &Path) -> io::Result<()> {
    let (file, mut piece, mut position) = (File::open(from)?, Vec::new(), 0);
    disk.write(to, &[])?;
    while (&file).take(PIECE_BYTES).read_to_end(&mut piece)? > 0 {
        disk.overwrite(to, position, &piece)?;
        position += piece.len() as u64;
        piece.clear();
    }
    Ok(())
}
