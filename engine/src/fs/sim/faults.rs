//! Which faults strike, and when.

use std::path::Path;

use fastrand::Rng;

/// A way in which a running disk misbehaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// A read gives fewer bytes than it could, but some.
    ShortRead,
    /// A write takes fewer bytes than it was given, but some.
    ShortWrite,
    /// A read fails, with `EIO` and `ETIMEDOUT` in turn, so that it never passes for bad media.
    FailedRead,
    /// A write fails with `EIO`, though part or all of it may have happened.
    FailedWrite,
    /// A sync fails with `EIO`. The file's unsynced sectors stay readable, but never reach the
    /// disk unless they are written again, and the next sync succeeds. A directory's changes just
    /// stay unsynced.
    FailedSync,
    /// Opening, listing or locking fails with `EMFILE`.
    TooManyOpenFiles,
    /// Something that needs new space fails with `ENOSPC`. Reaching the capacity counts as this too.
    NoSpace,
    /// One of the bytes being read or viewed has a bit flipped, for good.
    BitRot,
    /// A write reports success, but lands elsewhere in its file.
    MisdirectedWrite,
    /// A synced 4 KiB sector among those being read or faulted in becomes
    /// [unreadable](super::SimDisk::make_unreadable).
    UnreadableSector,
    /// A step of a write, a sync, a checkpoint or a job is held up for 1 ms to 2 s of the time that
    /// [`step_upkeep`](crate::Engine::step_upkeep) is given, while the others go on. It has no path.
    SlowOperation,
}

impl Fault {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::ShortRead,
        Self::ShortWrite,
        Self::FailedRead,
        Self::FailedWrite,
        Self::FailedSync,
        Self::TooManyOpenFiles,
        Self::NoSpace,
        Self::BitRot,
        Self::MisdirectedWrite,
        Self::UnreadableSector,
        Self::SlowOperation,
    ];

    /// A name for reports, such as `failed_sync`.
    pub fn name(self) -> &'static str {
        match self {
            Self::ShortRead => "short_read",
            Self::ShortWrite => "short_write",
            Self::FailedRead => "failed_read",
            Self::FailedWrite => "failed_write",
            Self::FailedSync => "failed_sync",
            Self::TooManyOpenFiles => "too_many_open_files",
            Self::NoSpace => "no_space",
            Self::BitRot => "bit_rot",
            Self::MisdirectedWrite => "misdirected_write",
            Self::UnreadableSector => "unreadable_sector",
            Self::SlowOperation => "slow_operation",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trigger {
    Once,
    Rate(f64),
}

#[derive(Clone)]
struct Rule {
    fault: Fault,
    suffix: String,
    trigger: Trigger,
}

#[derive(Clone, Default)]
pub(super) struct Faults {
    rules: Vec<Rule>,
    counts: [u64; Fault::ALL.len()],
}

impl Faults {
    /// A rate replaces the one before it; single shots add up.
    pub fn add(&mut self, fault: Fault, suffix: &str, trigger: Trigger) {
        if trigger != Trigger::Once {
            self.rules.retain(|rule| {
                rule.trigger == Trigger::Once || rule.fault != fault || rule.suffix != suffix
            });
        }
        let suffix = suffix.to_owned();
        self.rules.push(Rule {
            fault,
            suffix,
            trigger,
        });
    }

    pub fn clear(&mut self) {
        self.rules.clear();
    }

    /// Gives `fault` a chance, and counts it if it takes it. So ask only where it can happen.
    pub fn strikes(&mut self, fault: Fault, path: &Path, rng: &mut Rng) -> bool {
        let path = path.as_os_str().as_encoded_bytes();
        let Some(index) = self.rules.iter().position(|rule| {
            rule.fault == fault
                && path.ends_with(rule.suffix.as_bytes())
                && match rule.trigger {
                    Trigger::Once => true,
                    Trigger::Rate(rate) => rng.f64() < rate,
                }
        }) else {
            return false;
        };
        if self.rules[index].trigger == Trigger::Once {
            self.rules.remove(index);
        }
        self.note(fault);
        true
    }

    pub fn note(&mut self, fault: Fault) {
        self.counts[fault as usize] += 1;
    }

    pub fn count(&self, fault: Fault) -> u64 {
        self.counts[fault as usize]
    }
}
