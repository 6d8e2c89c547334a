//! What a running log knows of its damage, and how far the repair of it has got.

use std::collections::VecDeque;
use std::ops::Range;

use super::meta::LogMeta;
use crate::error::Damage;
use crate::ids::Offset;

/// A run of bad or missing batches in one segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hole {
    pub bytes: Range<u32>,
    pub offsets: Range<Offset>,
}

/// How much of a hole has been fetched into the draft.
#[derive(Clone, Copy)]
pub(crate) struct Fetched {
    pub len: u32,
    pub end: Offset,
}

/// The holes that a survey has found in one segment. There is at least one.
#[derive(Clone)]
pub(crate) struct Holes {
    /// While these stay the same, no synced byte of the log moves.
    layout: (u64, u64),
    segment: Offset,
    first: Hole,
    fetched: Option<Fetched>,
    later: VecDeque<Hole>,
}

impl Holes {
    /// `None` if there are none.
    pub fn new(meta: &LogMeta, segment: Offset, mut holes: VecDeque<Hole>) -> Option<Self> {
        Some(Self {
            layout: layout(meta),
            segment,
            first: holes.pop_front()?,
            fetched: None,
            later: holes,
        })
    }

    pub fn segment(&self) -> Offset {
        self.segment
    }

    pub fn first(&self) -> &Hole {
        &self.first
    }

    pub fn fetched(&self) -> Fetched {
        let end = self.first.offsets.start;
        self.fetched.unwrap_or(Fetched { len: 0, end })
    }

    /// The offsets to fetch next.
    pub fn wanted(&self) -> Range<Offset> {
        self.fetched().end..self.first.offsets.end
    }

    pub fn with_fetched(self, fetched: Option<Fetched>) -> Self {
        Self { fetched, ..self }
    }

    pub fn without_first(mut self) -> Option<Self> {
        (self.first, self.fetched) = (self.later.pop_front()?, None);
        Some(self)
    }
}

#[derive(Default)]
pub(crate) struct KnownDamage {
    /// The first that was found.
    found: Option<Damage>,
    holes: Option<Holes>,
    /// The last that a survey could not find again.
    dismissed: Option<Damage>,
    /// The segment of each repair since the log was opened.
    repaired: Vec<Offset>,
}

impl KnownDamage {
    pub fn get(&self) -> Option<&Damage> {
        self.found.as_ref()
    }

    /// Returns whether it is the first.
    pub fn note(&mut self, damage: &Damage) -> bool {
        let is_first = self.found.is_none();
        self.found.get_or_insert_with(|| damage.clone());
        is_first
    }

    /// Returns whether it forgot any.
    pub fn forget_if(&mut self, is_gone: impl FnOnce(&Damage) -> bool) -> bool {
        let forgets = self.found.take_if(|damage| is_gone(damage)).is_some();
        self.holes.take_if(|_| forgets);
        forgets
    }

    /// Forgets damage that a second look has not shown. If the same is found again it is believed,
    /// so that readers and surveys cannot disagree for ever. Returns whether it was forgotten.
    pub fn dismiss(&mut self) -> bool {
        let is_new = self.dismissed != self.found;
        self.dismissed.clone_from(&self.found);
        self.forget_if(|_| is_new)
    }

    /// What the last survey found, unless a truncation or a swap has outdated that.
    pub fn holes(&self, meta: &LogMeta) -> Option<&Holes> {
        (self.holes.as_ref()).filter(|holes| holes.layout == layout(meta))
    }

    pub fn note_repair(&mut self, segment: Offset) {
        self.repaired.push(segment);
    }

    pub fn repaired(&self) -> &[Offset] {
        &self.repaired
    }

    /// With `None`, the damage has been repaired.
    pub fn set_holes(&mut self, holes: Option<Holes>) {
        self.found.take_if(|_| holes.is_none());
        self.holes = holes.filter(|_| self.found.is_some());
    }
}

fn layout(meta: &LogMeta) -> (u64, u64) {
    (meta.generation, meta.compacted.swaps)
}
