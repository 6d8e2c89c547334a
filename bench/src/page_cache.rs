//! Making files cold, telling whether a read found them so, and readying memory for new ones.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::Result;
use memmap2::MmapMut;
use rustix::fs::{Advice, fadvise};

use crate::host::field;

/// Drops the pages of a file, or of all files under a folder. It needs no privilege, and leaves
/// the kernel's caches of names and inodes as they are.
pub fn drop_cache(path: &Path) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| drop_cache(&entry?.path()));
    }
    let file = File::open(path)?;
    // Dirty pages would stay.
    file.sync_data()?;
    Ok(fadvise(&file, 0, None, Advice::DontNeed)?)
}

/// Drops the clean pages of the files in a folder that is in use. It syncs nothing, which would
/// hold up the writers, and passes over a file that has just been deleted.
pub fn drop_clean_pages(dir: &Path) -> io::Result<()> {
    fs::read_dir(dir)?.try_for_each(|entry| match File::open(entry?.path()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        file => Ok(fadvise(file?, 0, None, Advice::DontNeed)?),
    })
}

/// What this process has had read from devices so far, if the kernel counts that.
pub fn fetched_bytes() -> Option<u64> {
    field("/proc/self/io", "read_bytes")?.parse().ok()
}

/// Touches up to `bytes` of memory and frees it again, but no more than a third of what is available.
///
/// A virtual machine may hand memory that has been free for some seconds back to its host. Filling the
/// page cache then costs ten times the CPU that it does on a host that is in use.
pub fn touch_free_memory(bytes: u64) -> Result<()> {
    let bytes = bytes.min(available_memory().unwrap_or(0) / 3);
    let memory = MmapMut::map_anon(bytes as usize)?;
    // An old kernel refuses these, and then nothing is touched.
    let _ = memory.advise(memmap2::Advice::HugePage);
    let _ = memory.advise(memmap2::Advice::PopulateWrite);
    Ok(())
}

fn available_memory() -> Option<u64> {
    let on_host = field("/proc/meminfo", "MemAvailable")?;
    let on_host = on_host.strip_suffix(" kB")?.parse::<u64>().ok()? << 10;
    let limit = fs::read_to_string("/sys/fs/cgroup/memory.max").unwrap_or_default();
    Some(
        limit
            .trim()
            .parse()
            .map_or(on_host, |limit| on_host.min(limit)),
    )
}
