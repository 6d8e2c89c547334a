//! Histories: drawn from a seed, or spelled by a fuzzer's bytes.

use std::fmt;

use fastrand::Rng;

use super::setup::Features;

/// Keeps one input of a coverage-guided fuzzer quick.
const DECODED_STEPS_MAX: usize = 200;

/// One action of a history. Its details are drawn when it is played, to suit the log as it is.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub(super) action: Action,
    /// Seeds all that is random in this step, so that it plays alike when others are left out.
    pub(super) luck: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Append,
    Burst,
    Retry,
    Copy,
    BeginEpoch,
    RaiseHighWatermark,
    Read,
    Search,
    Scan,
    ReleaseHandle,
    Create,
    Delete,
    Flush,
    Roll,
    Reconfigure,
    Truncate,
    Reset,
    DeleteBefore,
    NoteLoss,
    ClearLoss,
    Salvage,
    Move,
    BackUp,
    Commit,
    Upkeep,
    Maintain,
    Compact,
    Settle,
    Wait,
    JumpClock,
    InjectFault,
    FillDisk,
    Heal,
    Rot,
    CrashSoon,
    Crash,
    Abandon,
    Close,
}

/// Each action with its usual weight, and whether a seed may leave it out.
const MIX: &[(Action, u32, bool)] = &[
    (Action::Append, 50, false),
    (Action::Burst, 8, true),
    (Action::Copy, 16, true),
    (Action::BeginEpoch, 5, true),
    (Action::RaiseHighWatermark, 10, false),
    (Action::Read, 12, true),
    (Action::ReleaseHandle, 1, true),
    (Action::Create, 5, false),
    (Action::Delete, 2, true),
    (Action::Flush, 3, true),
    (Action::Truncate, 6, true),
    (Action::Reset, 2, true),
    (Action::DeleteBefore, 4, true),
    (Action::NoteLoss, 1, true),
    (Action::ClearLoss, 3, false),
    (Action::Salvage, 3, true),
    (Action::Commit, 40, false),
    (Action::Upkeep, 36, false),
    (Action::Settle, 12, true),
    (Action::Wait, 5, true),
    (Action::InjectFault, 7, true),
    (Action::FillDisk, 1, true),
    (Action::Heal, 2, false),
    (Action::Rot, 2, true),
    (Action::CrashSoon, 2, true),
    (Action::Crash, 2, true),
    (Action::Abandon, 1, true),
    (Action::Close, 2, true),
];

/// The usual mix, and the actions that only `features` give a meaning.
fn mix(features: Features) -> impl Iterator<Item = (Action, u32, bool)> {
    let Features {
        producers,
        time,
        compaction,
        disks,
        backups,
    } = features;
    let sheds = time || compaction;
    let more = [
        (producers, (Action::Retry, 14, false)),
        (sheds, (Action::Search, 6, true)),
        (sheds || producers, (Action::Scan, 4, true)),
        (sheds || producers, (Action::Roll, 4, true)),
        (sheds, (Action::Reconfigure, 3, true)),
        (sheds, (Action::Maintain, 12, false)),
        (sheds, (Action::JumpClock, 6, true)),
        (compaction, (Action::Compact, 24, false)),
        (disks, (Action::Move, 4, true)),
        (backups, (Action::BackUp, 6, false)),
    ];
    let more = more
        .into_iter()
        .filter_map(|(is_used, entry)| is_used.then_some(entry));
    MIX.iter().copied().chain(more)
}

/// Each seed has a mix of its own. A bug often hides unless some action is absent, or frequent.
pub(super) fn plan(seed: u64) -> Vec<Step> {
    let mut rng = Rng::with_seed(!seed);
    let mix = mix(Features::of(seed)).map(|(action, weight, is_optional)| {
        let factor = [0, 0, 0, 1, 2, 2, 2, 6][rng.usize(if is_optional { 0..8 } else { 3..8 })];
        (action, weight * factor)
    });
    let urn = urn(mix);
    let step = |rng: &mut Rng| Step {
        action: urn[rng.usize(..urn.len())],
        luck: rng.u64(..),
    };
    (0..rng.usize(20..300)).map(|_| step(&mut rng)).collect()
}

/// Two bytes give the seed. Each three after them give an action and its luck.
pub(super) fn decode(bytes: &[u8]) -> (u64, Vec<Step>) {
    let (seed, rest) = bytes.split_first_chunk().unwrap_or((&[0; 2], &[]));
    let seed = u16::from_le_bytes(*seed).into();
    let urn = urn(mix(Features::of(seed)).map(|(action, weight, _)| (action, weight)));
    let steps = rest.as_chunks().0.iter().map(|&[action, low, high]| Step {
        action: urn[(usize::from(u16::from_be_bytes([action, high])) * urn.len()) >> 16],
        luck: u16::from_le_bytes([low, high]).into(),
    });
    (seed, steps.take(DECODED_STEPS_MAX).collect())
}

fn urn(mix: impl Iterator<Item = (Action, u32)>) -> Vec<Action> {
    mix.flat_map(|(action, weight)| std::iter::repeat_n(action, weight as usize))
        .collect()
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({:x})", self.action, self.luck)
    }
}
