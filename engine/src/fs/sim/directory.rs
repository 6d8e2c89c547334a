//! One directory, as the cache has it and as the disk has it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::mem;

use fastrand::Rng;

use super::crash::{CrashEffect, Effects, Unsynced};

/// A file or directory, whatever its name. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeId(pub u64);

type Names = BTreeMap<OsString, NodeId>;

#[derive(Clone, Default)]
pub(super) struct Directory {
    cached: Names,
    durable: Names,
    /// What leads from `durable` to `cached`, oldest first.
    pending: Vec<Change>,
}

/// A creation, a removal or, with both halves, a rename.
#[derive(Clone)]
struct Change {
    remove: Option<OsString>,
    insert: Option<(OsString, NodeId)>,
}

impl Change {
    fn names(&self) -> impl Iterator<Item = &OsString> {
        self.remove
            .iter()
            .chain(self.insert.iter().map(|(name, _)| name))
    }

    fn apply(&self, names: &mut Names) {
        if let Some(name) = &self.remove {
            names.remove(name);
        }
        names.extend(self.insert.clone());
    }
}

impl Directory {
    pub fn get(&self, name: &OsStr) -> Option<NodeId> {
        self.cached.get(name).copied()
    }

    pub fn entries(&self) -> &Names {
        &self.cached
    }

    /// What a power loss could leave in this directory.
    pub fn possible_children(&self) -> impl Iterator<Item = NodeId> {
        let inserted = self
            .pending
            .iter()
            .filter_map(|change| Some(change.insert.as_ref()?.1));
        self.durable.values().copied().chain(inserted)
    }

    /// Removes one name and gives another to a node, as one atomic step.
    pub fn change(&mut self, remove: Option<&OsStr>, insert: Option<(&OsStr, NodeId)>) {
        let change = Change {
            remove: remove.map(OsStr::to_owned),
            insert: insert.map(|(name, node)| (name.to_owned(), node)),
        };
        change.apply(&mut self.cached);
        self.pending.push(change);
    }

    /// Returns whether a name was removed, which may have left a node with no use.
    pub fn sync(&mut self) -> bool {
        let changes = mem::take(&mut self.pending);
        changes
            .iter()
            .for_each(|change| change.apply(&mut self.durable));
        changes.iter().any(|change| change.remove.is_some())
    }

    pub fn persist_name(&mut self, name: &OsStr) {
        self.persist(|change| change.names().any(|changed| changed == name));
    }

    /// Makes the chosen changes durable, and with each the earlier ones to the same names.
    /// Otherwise a new file could take the place of one whose rename was lost, and destroy it.
    fn persist(&mut self, mut choose: impl FnMut(&Change) -> bool) {
        let mut needed = BTreeSet::new();
        let (mut chosen, mut rest) = (Vec::new(), Vec::new());
        for change in self.pending.iter().rev() {
            if choose(change) || change.names().any(|name| needed.contains(name)) {
                needed.extend(change.names());
                chosen.push(change);
            } else {
                rest.push(change);
            }
        }
        chosen
            .iter()
            .rev()
            .for_each(|change| change.apply(&mut self.durable));
        self.pending = rest.into_iter().rev().cloned().collect();
    }

    pub fn lose_power(&mut self, unsynced: Unsynced, rng: &mut Rng, effects: &mut Effects) {
        if !self.pending.is_empty() {
            let survival = unsynced.survival(rng);
            self.persist(|_| rng.f32() < survival);
            effects.note_if(self.cached != self.durable, CrashEffect::LostName);
            self.pending.clear();
            self.cached = self.durable.clone();
        }
    }
}
