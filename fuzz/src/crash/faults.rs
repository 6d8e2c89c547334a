//! Chooses what goes wrong with the disk.

use std::path::{Path, PathBuf};

use fastrand::Rng;
use strandline_engine::sim::{Fault, SimDisk};
use strandline_engine::{BatchHeader, Durability};

use crate::campaign::pick;

/// The faults that make an operation fail. Short transfers excuse nothing.
const HARMFUL: [Fault; 5] = [
    Fault::FailedRead,
    Fault::FailedWrite,
    Fault::FailedSync,
    Fault::TooManyOpenFiles,
    Fault::NoSpace,
];
/// The faults that change or destroy stored bytes behind the engine's back.
const ROTTEN: [Fault; 3] = [
    Fault::BitRot,
    Fault::MisdirectedWrite,
    Fault::UnreadableSector,
];
/// The kind under which [`remove_file`] is counted.
pub(super) const FILE_REMOVED: &str = "file_removed";
/// The ends of the paths that a fault is aimed at.
const TARGETS: &[&str] = &[
    "",
    "",
    "",
    ".log",
    ".log",
    ".log",
    ".log",
    ".index",
    ".journal",
    "state-a",
    "state-b",
    ".tmp",
    "log-0",
    "data",
    ".log",
    ".timeindex",
    ".txnindex",
    ".cleaned",
];

/// How often operations have failed.
pub(super) fn harms(disk: &SimDisk) -> u64 {
    HARMFUL.iter().map(|&fault| disk.fault_count(fault)).sum()
}

pub(super) fn has_rotted(disk: &SimDisk) -> bool {
    ROTTEN.iter().any(|&fault| disk.fault_count(fault) > 0)
}

pub(super) fn heal(disk: &SimDisk) {
    disk.clear_faults();
    disk.set_capacity(None);
    disk.crash_after(u64::MAX);
}

/// Makes operations of every kind fail at `rate`, on some of the files.
pub(super) fn make_flaky(disk: &SimDisk, rng: &mut Rng, rate: f64) -> String {
    let target = pick(rng, &["", ".log"]);
    for fault in [Fault::ShortRead, Fault::ShortWrite]
        .into_iter()
        .chain(HARMFUL)
    {
        disk.set_fault_rate_on(fault, target, rate);
    }
    format!("failures at a rate of {rate} on *{target}")
}

/// Sets a fault other than rot, and says which.
pub(super) fn inject(disk: &SimDisk, rng: &mut Rng) -> String {
    if rng.u8(..6) == 0 {
        let rate = pick(rng, &[0.02, 0.1, 0.3]);
        disk.set_fault_rate(Fault::SlowOperation, rate);
        return format!("slow operations at a rate of {rate}");
    }
    let fault = match rng.u8(..8) {
        0 => Fault::ShortRead,
        1 => Fault::ShortWrite,
        2 => Fault::FailedSync,
        _ => pick(rng, &HARMFUL),
    };
    let target = pick(rng, TARGETS);
    if rng.u8(..3) > 0 {
        disk.inject_on(fault, target);
        return format!("{} once on *{target}", fault.name());
    }
    let rate = pick(rng, &[0.03, 0.1, 0.3, 1.0]);
    disk.set_fault_rate_on(fault, target, rate);
    format!("{} at a rate of {rate} on *{target}", fault.name())
}

/// Sets one bit to rot or one sector to fail as it is read, or one write to go astray, and says which.
pub(super) fn inject_rot(disk: &SimDisk, rng: &mut Rng) -> String {
    let fault = pick(rng, &[ROTTEN[0], ROTTEN[1], ROTTEN[1], ROTTEN[2]]);
    let target = pick(rng, TARGETS);
    disk.inject_on(fault, target);
    format!("{} once on *{target}", fault.name())
}

/// Leaves a few blocks free, and says how many.
pub(super) fn fill(disk: &SimDisk, rng: &mut Rng) -> String {
    let blocks = pick(rng, &[0, 0, 1, 2, 5, 20]);
    disk.set_capacity(Some(disk.used_bytes() + blocks * 4096));
    format!("the disk has {blocks} blocks left")
}

fn choose_file(disk: &SimDisk, rng: &mut Rng, target: &str) -> Option<PathBuf> {
    let mut files = disk.files();
    files.retain(|path| path.to_string_lossy().ends_with(target));
    rng.choice(files)
}

/// Removes one whole file, and says which. The engine last ran in the mode `durability`.
pub(super) fn remove_file(disk: &SimDisk, rng: &mut Rng, durability: Durability) -> Option<String> {
    let target = pick(rng, TARGETS);
    let leaves_no_trace =
        |path: &PathBuf| durability == Durability::PageCache && is_newest_of_several(disk, path);
    let path = choose_file(disk, rng, target).filter(|path| !leaves_no_trace(path))?;
    disk.remove(&path).ok()?;
    Some(format!("{} removed", path.display()))
}

/// Whether `path` is a segment that has others beside it, and no record after it.
///
/// In page-cache mode, nothing but its name says that it was begun until a checkpoint. Without it
/// the log looks as it did just before the roll.
fn is_newest_of_several(disk: &SimDisk, path: &Path) -> bool {
    let mut others = disk.files();
    others.retain(|other| is_segment(other) && other.parent() == path.parent() && other != path);
    let holds_records = |other| disk.read(other).is_ok_and(|bytes| !bytes.is_empty());
    let mut later = others.iter().filter(|&other| other > path);
    is_segment(path) && !others.is_empty() && !later.any(holds_records)
}

fn is_segment(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "log")
}

/// Makes one synced sector unreadable, and says which.
pub(super) fn spoil_sector(disk: &SimDisk, rng: &mut Rng) -> Option<String> {
    let target = pick(rng, TARGETS);
    let path = choose_file(disk, rng, target)?;
    let position = rng.choice(0..disk.read(&path).ok()?.len())?;
    disk.make_unreadable(&path, position as u64).ok()?;
    let path = path.display();
    Some(format!(
        "the sector at byte {position} of {path} is unreadable"
    ))
}

/// Flips one stored bit, and says which.
pub(super) fn flip_bit(disk: &SimDisk, rng: &mut Rng) -> Option<String> {
    let target = pick(rng, TARGETS);
    let path = choose_file(disk, rng, target)?;
    let bytes = disk.read(&path).ok().filter(|bytes| !bytes.is_empty())?;
    let position = match target == ".log" && rng.bool() {
        // The 17 bytes of a batch that lie before its CRC, which does not cover them.
        true => rng.choice(batch_starts(&bytes))? + rng.usize(..17),
        false => rng.usize(..bytes.len()),
    };
    let bit = rng.u8(..8);
    let is_set = bytes.get(position)? >> bit & 1 == 1;
    if is_set && path.extension()? == "log" && is_in_boundary(&bytes, position) {
        return None;
    }
    disk.flip_bit(&path, position as u64, bit).ok()?;
    Some(format!(
        "bit {bit} of byte {position} of {} flipped",
        path.display()
    ))
}

/// Whether `position` is in the offset or epoch of a batch that may follow a gap or begin an epoch.
///
/// Until such a batch is acknowledged, nothing but its header says so. If rot lowers that field
/// to just what the batch before leads to, no check can tell.
fn is_in_boundary(segment: &[u8], position: usize) -> bool {
    let starts = batch_starts(segment);
    let mut starts = starts.iter().rev().filter(|&&start| start <= position);
    let header = |start: Option<&usize>| BatchHeader::parse(&segment[*start?..]).ok();
    let (start, previous) = (starts.next(), header(starts.next()));
    let continues = previous.zip(header(start)).is_some_and(|(previous, this)| {
        (previous.end_offset(), previous.epoch()) == (this.base_offset(), this.epoch())
    });
    !continues && start.is_some_and(|start| matches!(position - start, 0..8 | 12..16))
}

fn batch_starts(segment: &[u8]) -> Vec<usize> {
    let next = |&start: &usize| {
        let length = segment.get(start + 8..)?.first_chunk()?;
        Some(start + 12 + u32::from_be_bytes(*length) as usize)
    };
    std::iter::successors(Some(0), next)
        .filter(|&start| start < segment.len())
        .collect()
}

/// The segments that are not the only one of their log.
pub(super) fn rolled_segments(disk: &SimDisk) -> u64 {
    let mut files = disk.files();
    files.retain(|path| is_segment(path));
    let pairs = files.windows(2);
    pairs
        .filter(|pair| pair[0].parent() == pair[1].parent())
        .count() as u64
}
