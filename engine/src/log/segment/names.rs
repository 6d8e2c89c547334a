//! The names of a segment's files, and what a partition directory holds.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::Segment;
use crate::error::Result;
use crate::fs::{Disk, if_present};
use crate::ids::Offset;

const DIGITS: usize = 20;
/// The files that stand or fall with a segment; Kafka's own are among them.
const EXTENSIONS: [&str; 7] = [
    "log",
    "index",
    "timeindex",
    "txnindex",
    "snapshot",
    "log.tmp",
    "next",
];

pub(crate) fn log_path(dir: &Path, base: Offset) -> PathBuf {
    dir.join(format!("{:0DIGITS$}.log", base.get()))
}

/// An empty file with space reserved, which is to become the segment after `base`.
pub(crate) fn spare_path(dir: &Path, base: Offset) -> PathBuf {
    log_path(dir, base).with_extension("next")
}

pub(crate) fn index_path(dir: &Path, base: Offset) -> PathBuf {
    log_path(dir, base).with_extension("index")
}

pub(crate) fn aborts_path(dir: &Path, base: Offset) -> PathBuf {
    log_path(dir, base).with_extension("txnindex")
}

pub(crate) fn time_index_path(dir: &Path, base: Offset) -> PathBuf {
    log_path(dir, base).with_extension("timeindex")
}

/// Names the bytes that were dropped from the segment `base`, from `position` on. No such name
/// ends in a suffix of Kafka's, which would stop a broker.
#[derive(Clone, Copy)]
pub(crate) struct AsideName {
    pub generation: u64,
    pub base: Offset,
    pub position: u32,
    /// A salvage may follow a truncation in the same generation, and at the same place.
    suffix: &'static str,
}

impl AsideName {
    pub const PREFIX: &str = "strandline.aside-";
    const TRUNCATED: &str = "-truncated";
    const JOURNALLED: &str = "-journalled";

    pub fn new(generation: u64, base: Offset, position: u32) -> Self {
        Self {
            generation,
            base,
            position,
            suffix: "",
        }
    }

    pub fn truncated(generation: u64, base: Offset, position: u32) -> Self {
        Self {
            suffix: Self::TRUNCATED,
            ..Self::new(generation, base, position)
        }
    }

    pub fn journalled(generation: u64, base: Offset, position: u32) -> Self {
        Self {
            suffix: Self::JOURNALLED,
            ..Self::new(generation, base, position)
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let rest = name.strip_prefix(Self::PREFIX)?;
        let mut suffixes = [Self::TRUNCATED, Self::JOURNALLED, ""].into_iter();
        let (numbers, suffix) = suffixes.find_map(|it| Some((rest.strip_suffix(it)?, it)))?;
        let (generation, place) = numbers.split_once('-')?;
        let (base, position) = place.split_once('-')?;
        Some(Self {
            generation: generation.parse().ok()?,
            base: Offset::new(base.parse().ok()?),
            position: position.parse().ok()?,
            suffix,
        })
    }

    pub fn is_file_or_draft(name: &str) -> bool {
        Self::parse(name.strip_suffix(".tmp").unwrap_or(name)).is_some()
    }

    pub fn path(self, dir: &Path) -> PathBuf {
        let Self {
            generation,
            base,
            position,
            suffix,
        } = self;
        dir.join(format!(
            "{}{generation}-{base}-{position}{suffix}",
            Self::PREFIX
        ))
    }
}

fn parse(name: &OsStr) -> Option<(Offset, &str)> {
    let (digits, extension) = name.to_str()?.split_once('.')?;
    let is_number = digits.len() == DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit());
    let base = Offset::new(digits.parse().ok()?);
    let suffixes = [".cleaned", ".swap", ".deleted"];
    let kind = (suffixes.iter()).find_map(|suffix| extension.strip_suffix(suffix));
    (is_number && base <= Offset::MAX && EXTENSIONS.contains(&kind.unwrap_or(extension)))
        .then_some((base, extension))
}

/// The segment files of one partition directory.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    /// The length of each `.log`, by base offset.
    pub logs: BTreeMap<Offset, u64>,
    /// The length of each `.index`, by base offset.
    pub indexes: BTreeMap<Offset, u64>,
    /// The length of each `.timeindex`, by base offset.
    pub time_indexes: BTreeMap<Offset, u64>,
    /// Every file that belongs to a segment.
    pub files: Vec<(Offset, OsString)>,
    /// The names of the [aside](AsideName) files and their drafts, in order.
    pub aside: Vec<String>,
}

impl Listing {
    /// A missing directory lists as empty.
    pub fn of(disk: &Disk, dir: &Path) -> Result<Self> {
        let mut listing = Self::default();
        for entry in if_present(disk.list(dir))?.unwrap_or_default() {
            if let Some(name) = entry.name.to_str().filter(|_| !entry.is_dir)
                && AsideName::is_file_or_draft(name)
            {
                listing.aside.push(name.to_owned());
            }
            let Some((base, extension)) = parse(&entry.name).filter(|_| !entry.is_dir) else {
                continue;
            };
            match extension {
                "log" => listing.logs.insert(base, entry.len),
                "index" => listing.indexes.insert(base, entry.len),
                "timeindex" => listing.time_indexes.insert(base, entry.len),
                _ => None,
            };
            listing.files.push((base, entry.name));
        }
        Ok(listing)
    }

    /// The files that a compaction is about to put in place, by the last part of their names.
    pub fn with_suffix(&self, suffix: &str) -> impl Iterator<Item = (Offset, &OsStr)> {
        let files = self.files.iter().map(|(base, name)| (*base, &**name));
        files.filter(move |(_, name)| Path::new(name).extension() == Some(suffix.as_ref()))
    }

    pub fn log_len(&self, base: Offset) -> u64 {
        self.logs.get(&base).copied().unwrap_or(0)
    }

    pub fn index_len(&self, base: Offset) -> u64 {
        self.indexes.get(&base).copied().unwrap_or(0)
    }

    /// The segments above `base`, with their lengths.
    pub fn above(&self, base: Offset) -> impl Iterator<Item = (Offset, u64)> + '_ {
        self.logs
            .range(Offset::new(base.get() + 1)..)
            .map(|(&base, &len)| (base, len))
    }

    /// How many bytes lie past the end of `last`, in it and in later segments.
    pub fn bytes_past(&self, last: &Segment) -> u64 {
        let later: u64 = self.above(last.base).map(|(_, len)| len).sum();
        later + self.log_len(last.base).saturating_sub(last.len.into())
    }
}
