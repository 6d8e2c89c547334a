//! A part of a log, told by the epoch at each offset. That is enough, as an epoch and an offset
//! are checked to name the same bytes wherever they are seen.

use strandline_engine::Epoch;

#[derive(Clone, Default)]
pub struct Stretch {
    start: u64,
    epochs: Vec<Epoch>,
}

impl Stretch {
    pub fn empty(start: u64) -> Self {
        let epochs = Vec::new();
        Self { start, epochs }
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.start + self.epochs.len() as u64
    }

    pub fn at(&self, offset: u64) -> Option<Epoch> {
        let index = offset.checked_sub(self.start)?;
        self.epochs.get(index as usize).copied()
    }

    pub fn last(&self) -> Option<Epoch> {
        self.epochs.last().copied()
    }

    pub fn extend_to(&mut self, end: u64, epoch: Epoch) {
        self.epochs.resize((end - self.start) as usize, epoch);
    }

    /// Keeps what lies from `start` to `end`, and begins at `start` in any case.
    pub fn keep(&mut self, start: u64, end: u64) {
        if !(self.start..=self.end()).contains(&start) {
            *self = Self::empty(start);
        }
        self.epochs.drain(..(start - self.start) as usize);
        self.epochs.truncate(end.saturating_sub(start) as usize);
        self.start = start;
    }

    /// The first offset that both hold, and at which they differ.
    pub fn fork(&self, other: &Self) -> Option<u64> {
        let (start, end) = (self.start.max(other.start), self.end().min(other.end()));
        let (ours, theirs) = (self.slice(start, end)?, other.slice(start, end)?);
        let index = ours.iter().zip(theirs).position(|(a, b)| a != b)?;
        Some(start + index as u64)
    }

    fn slice(&self, start: u64, end: u64) -> Option<&[Epoch]> {
        let end = end.checked_sub(self.start)?;
        self.epochs.get((start - self.start) as usize..end as usize)
    }
}
