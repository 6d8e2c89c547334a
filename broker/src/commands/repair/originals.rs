//! Keeps the files that a repair cuts, where neither the engine nor the replicator removes them.
//!
//! What a salvage moves aside goes after a week at most, or when the disk is full.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::io::Errno;
use strandline_engine::inspect::DroppedBytes;

use super::plan::Truncation;
use crate::stderr::say;

/// It holds a numbered directory for each repair, as this name must not pass for a partition's.
const REPAIRS: &str = "strandline.repairs";
const BLOCK_BYTES: usize = 4096;

/// Returns the directory that durably holds them, unless no file loses a byte.
pub fn keep(log_dir: &Path, cuts: &[Truncation]) -> anyhow::Result<Option<PathBuf>> {
    let cuts: Vec<_> = (cuts.iter().filter(|cut| !cut.salvage.files.is_empty())).collect();
    if cuts.is_empty() {
        return Ok(None);
    }
    let repairs = log_dir.join(REPAIRS);
    let own = numbered_dir(&repairs).with_context(|| repairs.display().to_string())?;
    let filled = cuts.iter().try_for_each(|cut| {
        let dir = own.join(cut.name.to_string());
        fs::create_dir(&dir).with_context(|| dir.display().to_string())?;
        for file in &cut.salvage.files {
            keep_file(file, &dir).with_context(|| file.path.display().to_string())?;
        }
        sync(&dir)
    });
    let synced = filled.and_then(|()| [&*own, &repairs, log_dir].into_iter().try_for_each(sync));
    if synced.is_err() {
        // Half a copy would only fill the disk, and pass for a whole one.
        let _ = fs::remove_dir_all(&own);
    }
    synced.map(|()| Some(own))
}

fn numbered_dir(parent: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(parent)?;
    let mut number = 1_u64;
    loop {
        let dir = parent.join(number.to_string());
        match fs::create_dir(&dir) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            created => return created.map(|()| dir),
        }
    }
}

fn keep_file(file: &DroppedBytes, dir: &Path) -> anyhow::Result<()> {
    let kept = dir.join(file.path.file_name().context("it has no name")?);
    // A link takes no room, but would be cut along with the file.
    if file.is_shortened || fs::hard_link(&file.path, &kept).is_err() {
        let source = File::open(&file.path)?;
        let read = |block: &mut [u8], position| source.read_exact_at(block, position);
        let zeroed = rescue(read, source.metadata()?.len(), File::create(&kept)?)?;
        if zeroed > 0 {
            let kept = kept.display();
            say(format_args!(
                "{kept} has zeros in the place of {zeroed} unreadable bytes"
            ));
        }
    }
    sync(&kept)
}

/// Copies `len` bytes, with zeros for each block that the device cannot read. Returns their number.
fn rescue(
    read: impl Fn(&mut [u8], u64) -> io::Result<()>,
    len: u64,
    copy: impl Write,
) -> io::Result<u64> {
    let (mut copy, mut buffer, mut zeroed) = (BufWriter::new(copy), [0; BLOCK_BYTES], 0);
    for position in (0..len).step_by(BLOCK_BYTES) {
        let block = &mut buffer[..(len - position).min(BLOCK_BYTES as u64) as usize];
        match read(block, position).or_else(|_| read(block, position)) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => {
                block.fill(0);
                zeroed += block.len() as u64;
            }
            read => read?,
        }
        copy.write_all(block)?;
    }
    copy.flush().map(|()| zeroed)
}

fn sync(path: &Path) -> anyhow::Result<()> {
    let synced = File::open(path).and_then(|file| file.sync_all());
    synced.with_context(|| format!("cannot sync {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bad_media_is_replaced_by_zeros() {
        let failing = |errno: Errno| {
            move |block: &mut [u8], position| {
                block.fill(1);
                if position == 4096 {
                    Err(errno.into())
                } else {
                    Ok(())
                }
            }
        };
        let mut copy = Vec::new();
        assert_eq!(rescue(failing(Errno::IO), 8200, &mut copy).unwrap(), 4096);
        assert_eq!(copy, [&[1; 4096][..], &[0; 4096], &[1; 8]].concat());
        assert!(rescue(failing(Errno::STALE), 8200, Vec::new()).is_err());
    }
}
