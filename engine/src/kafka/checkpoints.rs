//! Kafka's text checkpoints. They have no checksum, so they are written for Kafka's sake and
//! read only when a directory is adopted.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use crate::epochs::Epochs;
use crate::error::Result;
use crate::fs::{Disk, File, KAFKA_LOCK, draft_of};
use crate::ids::{Epoch, Offset, PartitionName};

pub(crate) const HIGH_WATERMARKS: &str = "replication-offset-checkpoint";
pub(crate) const RECOVERY_POINTS: &str = "recovery-point-offset-checkpoint";
pub(crate) const LOG_STARTS: &str = "log-start-offset-checkpoint";
pub(crate) const CLEAN_ENDS: &str = "cleaner-offset-checkpoint";
pub(crate) const LEADER_EPOCHS: &str = "leader-epoch-checkpoint";
/// With this in a directory, Kafka checks nothing there.
pub(crate) const CLEAN_SHUTDOWN: &str = ".kafka_cleanshutdown";
const FILE_BYTES_MAX: u64 = 64 << 20;

/// Whether Kafka keeps a file of this name at the root of a log directory.
pub(crate) fn is_kafkas(name: &str) -> bool {
    let name = name.strip_suffix(".tmp").unwrap_or(name);
    name.ends_with("-offset-checkpoint")
        || [
            KAFKA_LOCK,
            CLEAN_SHUTDOWN,
            "meta.properties",
            "bootstrap.checkpoint",
        ]
        .contains(&name)
}

/// The entries of a checkpoint of `N` fields a line; `None` if it is malformed.
fn parse<const N: usize, T>(text: &str, entry: impl Fn([&str; N]) -> Option<T>) -> Option<Vec<T>> {
    let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let version = lines.next()?;
    let count: usize = lines.next()?.parse().ok()?;
    let entries = lines
        .filter(|line| !line.is_empty())
        .map(|line| {
            entry(
                line.split_whitespace()
                    .collect::<Vec<_>>()
                    .try_into()
                    .ok()?,
            )
        })
        .collect::<Option<Vec<T>>>()?;
    (version == "0" && entries.len() == count).then_some(entries)
}

fn parse_offset(text: &str) -> Option<Offset> {
    text.parse()
        .ok()
        .map(Offset::new)
        .filter(|&offset| offset <= Offset::MAX)
}

fn parse_offsets(text: &str) -> Option<BTreeMap<PartitionName, Offset>> {
    let entries = parse(text, |[topic, index, offset]| {
        Some((
            PartitionName::new(topic, index.parse().ok()?).ok()?,
            parse_offset(offset)?,
        ))
    });
    entries.map(BTreeMap::from_iter)
}

fn parse_epochs(text: &str) -> Option<Epochs> {
    // Kafka creates this file empty.
    if text.is_empty() {
        return Some(Epochs::default());
    }
    let starts = parse(text, |[epoch, start]| {
        let epoch = Some(Epoch::new(epoch.parse().ok()?)).filter(|&epoch| epoch <= Epoch::MAX);
        Some((epoch?, parse_offset(start)?))
    })?;
    let mut epochs = Epochs::default();
    starts
        .into_iter()
        .for_each(|(epoch, start)| epochs.note(epoch, start));
    Some(epochs)
}

/// What a checkpoint file held.
pub(crate) enum Checkpoint<T> {
    Missing,
    Malformed,
    Read(T),
}

fn read<T>(disk: &Disk, path: &Path, parse: fn(&str) -> Option<T>) -> Result<Checkpoint<T>> {
    Ok(match disk.read(path, FILE_BYTES_MAX)? {
        None => Checkpoint::Missing,
        Some(bytes) => {
            let parsed = str::from_utf8(&bytes).ok().and_then(parse);
            parsed.map_or(Checkpoint::Malformed, Checkpoint::Read)
        }
    })
}

pub(crate) fn read_offsets(
    disk: &Disk,
    path: &Path,
) -> Result<Checkpoint<BTreeMap<PartitionName, Offset>>> {
    read(disk, path, parse_offsets)
}

pub(crate) fn read_epochs(disk: &Disk, path: &Path) -> Result<Checkpoint<Epochs>> {
    read(disk, path, parse_epochs)
}

fn format(lines: impl Iterator<Item = String>) -> String {
    let lines: Vec<_> = lines.collect();
    lines
        .iter()
        .fold(format!("0\n{}\n", lines.len()), |mut text, line| {
            let _ = writeln!(text, "{line}");
            text
        })
}

pub(crate) fn format_offsets<'a>(
    offsets: impl Iterator<Item = (&'a PartitionName, Offset)>,
) -> String {
    format(offsets.map(|(name, offset)| format!("{} {} {offset}", name.topic(), name.index())))
}

pub(crate) fn format_epochs(epochs: &Epochs) -> String {
    format(
        epochs
            .iter()
            .map(|(epoch, start)| format!("{epoch} {start}")),
    )
}

pub(crate) fn holds(disk: &Disk, path: &Path, text: &str) -> bool {
    let current = disk.read(path, text.len() as u64).ok().flatten();
    current.as_deref() == Some(text.as_bytes())
}

/// Writes the file that is to be renamed to `path` once it is synced.
pub(crate) fn write_draft(disk: &Disk, path: &Path, text: &str) -> Result<File> {
    let draft = disk.create_anew(&draft_of(path))?;
    draft.write(text.as_bytes(), 0).map(|()| draft)
}

/// Replaces each file whose text has changed. They share their syncs. Returns the directories
/// that are left to sync.
pub(crate) fn publish(disk: &Disk, mut files: Vec<(PathBuf, String)>) -> Result<Vec<PathBuf>> {
    files.retain(|(path, text)| !holds(disk, path, text));
    let drafts = (files.iter()).map(|(path, text)| write_draft(disk, path, text));
    for ((path, _), synced) in files.iter().zip(disk.sync_each(drafts)) {
        synced?;
        disk.rename(&draft_of(path), path)?;
    }
    let mut dirs: Vec<_> = files.iter().filter_map(|(path, _)| path.parent()).collect();
    dirs.dedup();
    Ok(dirs.into_iter().map(Path::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_survive_a_round_trip_and_either_line_end() {
        let offsets = BTreeMap::from([("a-b-3".parse().unwrap(), Offset::new(14))]);
        let text = format_offsets(offsets.iter().map(|(name, &offset)| (name, offset)));
        assert_eq!(text, "0\n1\na-b 3 14\n");
        assert_eq!(parse_offsets(&text), Some(offsets.clone()));
        assert_eq!(parse_offsets(&text.replace('\n', "\r\n")), Some(offsets));
        assert_eq!(parse_offsets(""), None);
    }

    #[test]
    fn a_malformed_checkpoint_is_not_half_believed() {
        for text in [
            "1\n0\n",
            "0\n2\n0 0\n",
            "0\n1\n0\n",
            "0\n1\n-1 0\n",
            "\0\0\0\0",
            "0\n",
        ] {
            assert_eq!(parse_epochs(text), None, "{text:?}");
        }
    }
}
