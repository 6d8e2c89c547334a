//! This node's member key, which says which process has the id and counts that id's writes.
//!
//! Nobody else raises the count, and the data directory keeps a count that the store has
//! acknowledged. So a store with a lower one has gone back, however far its versions have run on
//! since. A store with the same count holds everything that was written before it.

use super::exclusion::Exclusion;
use crate::protocol::{Incarnation, NodeId};
use crate::store::{Swap, SwapOutcome, Version};
use crate::wire::{Key, MemberEntry, seal, unseal};

pub(super) struct MemberKey {
    node: NodeId,
    /// This process's value, with the latest count that the store has shown.
    entry: MemberEntry,
    /// The latest version that the store has shown.
    version: Option<Version>,
    /// The process that had the id before, until this one has written the key.
    predecessor: Option<Incarnation>,
    /// The version and count of this process's latest write.
    written: (Version, u64),
    /// A write is due unless `written` is this late.
    wanted: Version,
    /// A write is due in any case.
    is_doubted: bool,
    /// While a write is under way, a version that the store had reached before it was sent.
    sent_after: Option<Version>,
}

impl MemberKey {
    /// `saved` is the count in the data directory, and `found` what the store holds.
    pub fn new(
        node: NodeId,
        mut entry: MemberEntry,
        saved: u64,
        found: Option<(Version, MemberEntry)>,
    ) -> Result<Self, Exclusion> {
        entry.count = found.as_ref().map_or(0, |(_, found)| found.count);
        if entry.count < saved {
            return Err(Exclusion::StoreWentBack { witness: node });
        }
        Ok(Self {
            node,
            entry,
            version: found.as_ref().map(|&(version, _)| version),
            predecessor: found.map(|(_, found)| found.incarnation),
            written: Default::default(),
            wanted: Version::default(),
            is_doubted: false,
            sent_after: None,
        })
    }

    pub fn written(&self) -> (Version, u64) {
        self.written
    }

    pub fn count(&self) -> u64 {
        self.entry.count
    }

    /// Asks for a write that follows `version`.
    pub fn want(&mut self, version: Version) {
        self.wanted = self.wanted.max(version);
    }

    /// Asks for a write, whose outcome shows whether the store still holds `seen`.
    pub fn doubt(&mut self, seen: Version) {
        self.want(seen);
        self.is_doubted = true;
    }

    pub fn is_due(&self) -> bool {
        (self.is_doubted || self.wanted > self.written.0) && self.sent_after.is_none()
    }

    pub fn write(&mut self) -> Swap {
        self.sent_after = Some(self.wanted);
        let next = MemberEntry {
            count: self.entry.count + 1,
            ..self.entry.clone()
        };
        Swap::put(
            Key::Member(self.node).to_string(),
            self.version,
            seal(&next),
        )
    }

    /// Takes in the outcome of the write, if that is known. Returns whether it took effect.
    pub fn handle_swapped(&mut self, outcome: Option<SwapOutcome>) -> Result<bool, Exclusion> {
        let Some((sent_after, outcome)) = self.sent_after.take().zip(outcome) else {
            return Ok(false);
        };
        match outcome {
            SwapOutcome::Applied(version) if version <= sent_after => Err(self.went_back()),
            SwapOutcome::Applied(version) => {
                self.entry.count += 1;
                self.is_doubted = false;
                (self.version, self.predecessor) = (Some(version), None);
                self.written = (version, self.entry.count);
                Ok(true)
            }
            SwapOutcome::Conflict(Some(entry)) => {
                self.entry.count = self.check(&entry.value)?;
                self.version = Some(entry.version);
                Ok(false)
            }
            // It may be another store altogether, which must not be marked.
            SwapOutcome::Conflict(None) => Err(Exclusion::OtherStore),
        }
    }

    /// Takes in what the key held at the moment `as_of`, and the version that had written that.
    pub fn observe(
        &mut self,
        as_of: Version,
        found: Option<(Version, &[u8])>,
    ) -> Result<(), Exclusion> {
        if Some(as_of) < self.version {
            return Ok(());
        }
        let (version, value) = found.ok_or_else(|| self.went_back())?;
        self.check(value)?;
        // A newcomer writes the key back unchanged, to ask whether this process still runs.
        self.want(version);
        Ok(())
    }

    /// The count in `value`, unless that shows the store to have gone back or the id to be taken.
    fn check(&self, value: &[u8]) -> Result<u64, Exclusion> {
        let node = self.node;
        let found: MemberEntry =
            unseal(value).map_err(|error| Exclusion::unreadable(Key::Member(node), error))?;
        if found.count < self.entry.count {
            return Err(self.went_back());
        }
        if ![Some(self.entry.incarnation), self.predecessor].contains(&Some(found.incarnation)) {
            let address = found.address;
            return Err(Exclusion::IdInUse { node, address });
        }
        Ok(found.count)
    }

    fn went_back(&self) -> Exclusion {
        Exclusion::StoreWentBack { witness: self.node }
    }
}
