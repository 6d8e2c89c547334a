//! Keeps the files that a repair cuts, where neither the engine nor the replicator removes them.
//!
//! What a salvage moves aside goes after a week at most, or when the disk is full.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Context;
use strandline_engine::inspect::DroppedBytes;

use super::plan::Cut;

/// It holds a numbered directory for each repair, as this name must not pass for a partition's.
const REPAIRS: &str = "strandline.repairs";

/// Returns the directory that durably holds them, unless no file loses a byte.
pub fn keep(log_dir: &Path, cuts: &[Cut]) -> anyhow::Result<Option<PathBuf>> {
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

fn numbered_dir(parent: &Path) -> std::io::Result<PathBuf> {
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
        fs::copy(&file.path, &kept)?;
    }
    sync(&kept)
}

fn sync(path: &Path) -> anyhow::Result<()> {
    let synced = File::open(path).and_then(|file| file.sync_all());
    synced.with_context(|| format!("cannot sync {}", path.display()))
}
