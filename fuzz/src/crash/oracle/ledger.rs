//! Every batch that producers have had in one log, and what follows from them.

use std::collections::BTreeMap;

use strandline_engine::{Error, Offset, ProducerError};

use crate::crash::batches::{Role, Sender, Stored};

/// How many of a producer's batches a log has to know again.
const RETRIES_KNOWN: usize = 5;

#[derive(Clone, Default)]
pub(in crate::crash) struct Ledger {
    /// Those below the log's start too.
    lines: BTreeMap<i64, Vec<Line>>,
    /// Whether the log may have grounds to take a stranger's word for its sequence.
    pub(super) is_partial: bool,
}

#[derive(Clone)]
struct Line {
    sender: Sender,
    place: Place,
    /// The least that the clock has shown since.
    seen: i64,
    /// Whether the log may have forgotten it, and so all of its producer's before it.
    is_doubtful: bool,
}

/// Where a batch went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::crash) struct Place {
    pub base: Offset,
    pub end: Offset,
    pub append_time: Option<i64>,
    /// Whether the log has been opened again since.
    pub is_recovered: bool,
}

/// What a leader says to a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::crash) enum Verdict {
    Append,
    Retry(Place),
    OutOfSequence,
    Fenced,
    CoordinatorFenced,
    InTransaction,
    Keyless,
    Untimely,
}

/// What a producer goes on from.
#[derive(Clone, Copy, Default)]
pub(in crate::crash) struct Standing {
    pub epoch: i16,
    pub next_sequence: i32,
    pub coordinator: i32,
    pub is_open: bool,
}

/// The end of a transaction.
#[derive(Clone, Copy, Debug)]
pub(super) struct Decision {
    pub marker: Offset,
    pub commits: bool,
}

impl Place {
    pub fn of(batch: &Stored) -> Self {
        Self {
            base: batch.base,
            end: batch.end,
            append_time: batch.append_time,
            is_recovered: false,
        }
    }
}

impl Verdict {
    pub fn first_try(&self) -> Option<Place> {
        match self {
            Self::Retry(place) => Some(*place),
            _ => None,
        }
    }

    /// Also the name under which it is counted.
    pub fn of_refusal(error: &Error) -> Option<(Self, &'static str)> {
        use ProducerError::{CoordinatorFenced, Fenced, InTransaction, OutOfSequence, Unknown};
        Some(match error {
            Error::Producer(OutOfSequence { .. } | Unknown { .. }) => {
                (Self::OutOfSequence, "sequence_refused")
            }
            Error::Producer(Fenced { .. }) => (Self::Fenced, "producer_fenced"),
            Error::Producer(CoordinatorFenced { .. }) => {
                (Self::CoordinatorFenced, "coordinator_fenced")
            }
            Error::Producer(InTransaction { .. }) => {
                (Self::InTransaction, "refused_in_transaction")
            }
            Error::Batch(_) => (Self::Keyless, "keyless_refused"),
            Error::TimestampOutOfRange { .. } => (Self::Untimely, "timestamp_refused"),
            _ => return None,
        })
    }
}

/// What happens to it.
impl Ledger {
    pub(super) fn push(&mut self, batch: &Stored, now: i64) {
        if let Some(sender) = batch.sender {
            self.lines.entry(sender.id).or_default().push(Line {
                sender,
                place: Place::of(batch),
                seen: now,
                is_doubtful: false,
            });
        }
    }

    pub(super) fn cut(&mut self, end: Offset) {
        for lines in self.lines.values_mut() {
            lines.retain(|line| line.place.end <= end);
        }
    }

    pub(super) fn note_recovery(&mut self) {
        self.each().for_each(|line| line.place.is_recovered = true);
    }

    pub(super) fn turn_clock_back(&mut self, now: i64) {
        self.each().for_each(|line| line.seen = line.seen.min(now));
    }

    /// The log is read again, and may no longer hold the batches that begin below `offset`.
    pub(super) fn doubt_below(&mut self, offset: Offset) {
        self.each()
            .for_each(|line| line.is_doubtful |= line.place.base < offset);
    }

    /// The log may forget those who have been silent since `deadline`, and have nothing undecided.
    pub(super) fn allow_expiry(&mut self, deadline: i64, committed: Offset) {
        for lines in self.lines.values_mut() {
            let is_silent = |last: &Line| last.seen <= deadline && last.place.end <= committed;
            if lines.last().is_some_and(is_silent) && open_at(sure(lines), Offset::MAX).is_none() {
                lines.iter_mut().for_each(|line| line.is_doubtful = true);
                self.is_partial = true;
            }
        }
    }

    fn each(&mut self) -> impl Iterator<Item = &mut Line> {
        self.lines.values_mut().flatten()
    }
}

/// What follows from it.
impl Ledger {
    fn of(&self, id: i64) -> &[Line] {
        self.lines.get(&id).map_or(&[], Vec::as_slice)
    }

    pub fn standing(&self, id: i64) -> Option<Standing> {
        standing(self.of(id))
    }

    /// Whether the log has no excuse for knowing no producer.
    pub(super) fn is_sure_of_any(&self) -> bool {
        self.lines.values().any(|lines| !sure(lines).is_empty())
    }

    /// All that a leader may say to a batch of `count` records.
    pub(super) fn verdicts(&self, sender: Sender, count: usize) -> Vec<Verdict> {
        let all = self.of(sender.id);
        let (doubtful, sure) = all.split_at(all.len() - sure(all).len());
        let mut verdicts = self.judge(all, sender, count);
        if doubtful.is_empty() {
            return verdicts;
        }
        verdicts.extend(self.judge(sure, sender, count));
        let first_tries = doubtful.iter().filter(|line| line.is_like(sender, count));
        verdicts.extend(first_tries.map(|line| Verdict::Retry(line.place)));
        // The log may know any part of what is doubtful, so only what is sure can rule these out.
        if sure.is_empty() {
            verdicts.push(Verdict::Fenced);
        }
        if sender.is_marker() && !sure.iter().any(|line| line.sender.is_marker()) {
            verdicts.push(Verdict::CoordinatorFenced);
        }
        if !sender.is_marker() && data_of_last_epoch(sure).next().is_none() {
            verdicts.push(Verdict::OutOfSequence);
        }
        verdicts
    }

    fn judge(&self, lines: &[Line], sender: Sender, count: usize) -> Vec<Verdict> {
        let known = standing(lines).unwrap_or(Standing {
            epoch: sender.epoch,
            ..Standing::default()
        });
        let sequence = match sender.role {
            _ if sender.epoch < known.epoch => return vec![Verdict::Fenced],
            Role::Marker { coordinator, .. } if coordinator < known.coordinator => {
                return vec![Verdict::CoordinatorFenced];
            }
            Role::Marker { .. } => return vec![Verdict::Append],
            Role::Data { sequence, .. } => sequence,
        };
        let recent = data_of_last_epoch(lines).take(RETRIES_KNOWN);
        if let Some(first) = recent.filter(|line| line.is_like(sender, count)).last() {
            return vec![Verdict::Retry(first.place)];
        }
        let in_sequence = match known.is_open && !sender.is_transactional() {
            true => Verdict::InTransaction,
            false => Verdict::Append,
        };
        let is_new_epoch = sender.epoch > known.epoch;
        let is_marker_of_epoch =
            |line: &Line| line.sender.is_marker() && line.sender.epoch == sender.epoch;
        if sequence == if is_new_epoch { 0 } else { known.next_sequence } {
            vec![in_sequence]
        } else if self.is_partial && lines.iter().all(is_marker_of_epoch) {
            vec![in_sequence, Verdict::OutOfSequence]
        } else {
            vec![Verdict::OutOfSequence]
        }
    }

    /// The least and the most that the last stable offset may be, if the log began at 0.
    pub(super) fn last_stable(&self, high_watermark: Offset) -> (Offset, Offset) {
        let bound = |part: fn(&[Line]) -> &[Line]| {
            let open = self.lines.values();
            let open = open.filter_map(|lines| open_at(part(lines), high_watermark));
            open.fold(high_watermark, Offset::min)
        };
        (bound(|lines| lines), bound(sure))
    }

    /// What became of the transaction that `id` had open at `offset`.
    pub(super) fn decision(&self, id: i64, offset: Offset) -> Option<Decision> {
        let mut later = self.of(id).iter().filter(|line| line.place.base >= offset);
        later.find_map(|line| match line.sender.role {
            Role::Marker { commits, .. } => Some(Decision {
                marker: line.place.base,
                commits,
            }),
            Role::Data { .. } => None,
        })
    }

    /// Where the transaction that `id` had open at `offset` began.
    pub(super) fn beginning(&self, id: i64, offset: Offset) -> Option<Offset> {
        open_at(self.of(id), offset)
    }
}

impl Line {
    fn sequence(&self) -> Option<i32> {
        match self.sender.role {
            Role::Data { sequence, .. } => Some(sequence),
            Role::Marker { .. } => None,
        }
    }

    fn count(&self) -> usize {
        (self.place.end.get() - self.place.base.get()) as usize
    }

    fn is_like(&self, sender: Sender, count: usize) -> bool {
        matches!(sender.role, Role::Data { sequence, .. } if self.sequence() == Some(sequence))
            && (self.sender.epoch, self.count()) == (sender.epoch, count)
    }
}

fn sure(lines: &[Line]) -> &[Line] {
    &lines[lines.partition_point(|line| line.is_doubtful)..]
}

/// Newest first.
fn data_of_last_epoch(lines: &[Line]) -> impl Iterator<Item = &Line> {
    let epoch = lines.last().map(|line| line.sender.epoch);
    let own = (lines.iter().rev()).take_while(move |line| Some(line.sender.epoch) == epoch);
    own.filter(|line| !line.sender.is_marker())
}

/// The first offset of the transaction that the batches below `offset` leave open.
fn open_at(lines: &[Line], offset: Offset) -> Option<Offset> {
    let below = &lines[..lines.partition_point(|line| line.place.base < offset)];
    let unmarked = below.rsplit(|line| line.sender.is_marker()).next()?;
    let first = unmarked.iter().find(|line| line.sender.is_transactional());
    first.map(|line| line.place.base)
}

fn standing(lines: &[Line]) -> Option<Standing> {
    let follower =
        |last: &Line| Some(last.sequence()?.wrapping_add(last.count() as i32) & i32::MAX);
    let coordinator = lines.iter().rev().find_map(|line| match line.sender.role {
        Role::Marker { coordinator, .. } => Some(coordinator),
        Role::Data { .. } => None,
    });
    Some(Standing {
        epoch: lines.last()?.sender.epoch,
        next_sequence: (data_of_last_epoch(lines).next().and_then(follower)).unwrap_or(0),
        coordinator: coordinator.unwrap_or(0),
        is_open: open_at(lines, Offset::MAX).is_some(),
    })
}
