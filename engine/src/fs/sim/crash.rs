//! The ways in which a crash can turn out.

use fastrand::Rng;

/// What a power loss does with everything that was not synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unsynced {
    /// All of it had reached the disk, except what a failed sync gave up.
    Kept,
    /// None of it had.
    Lost,
    /// Each sector, length and name meets its own fate.
    Torn,
}

impl Unsynced {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        match rng.u8(..10) {
            0 => Self::Kept,
            1 => Self::Lost,
            _ => Self::Torn,
        }
    }

    /// The chance of each change to one file or directory to survive.
    pub(super) fn survival(self, rng: &mut Rng) -> f32 {
        match self {
            Self::Kept => 1.0,
            Self::Lost => 0.0,
            // A fair coin alone would never leave a long write with just one hole.
            Self::Torn => [0.0, 0.1, 0.5, 0.5, 0.5, 0.9, 0.98, 1.0][usize::from(rng.u8(..8))],
        }
    }
}

/// Something that a crash did. [`SimDisk`](super::SimDisk) counts each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum CrashEffect {
    /// The process died, and the cache survived.
    ProcessCrash,
    /// The cache was lost.
    PowerLoss,
    /// An operation was under way.
    Interruption,
    /// A file lost unsynced sectors.
    LostWrite,
    /// A file lost some unsynced sectors, and kept others.
    TornWrite,
    /// A file came back with junk past its synced length.
    Junk,
    /// A file came back with a length other than its last.
    LostLength,
    /// A directory lost a creation, rename or removal.
    LostName,
}

impl CrashEffect {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::ProcessCrash,
        Self::PowerLoss,
        Self::Interruption,
        Self::LostWrite,
        Self::TornWrite,
        Self::Junk,
        Self::LostLength,
        Self::LostName,
    ];

    /// A name for reports, such as `torn_write`.
    pub fn name(self) -> &'static str {
        match self {
            Self::ProcessCrash => "process_crash",
            Self::PowerLoss => "power_loss",
            Self::Interruption => "interruption",
            Self::LostWrite => "lost_write",
            Self::TornWrite => "torn_write",
            Self::Junk => "junk",
            Self::LostLength => "lost_length",
            Self::LostName => "lost_name",
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Effects([u64; CrashEffect::ALL.len()]);

impl Effects {
    pub fn note(&mut self, effect: CrashEffect) {
        self.note_if(true, effect);
    }

    pub fn note_if(&mut self, happened: bool, effect: CrashEffect) {
        self.0[effect as usize] += u64::from(happened);
    }

    pub fn count(&self, effect: CrashEffect) -> u64 {
        self.0[effect as usize]
    }
}
