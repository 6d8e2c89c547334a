//! What the running process holds: open files, locks and views.
//!
//! The process owns them and we keep weak references, so that dropping one never needs the machine.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::{fmt, io};

use super::directory::NodeId;
use super::pages::Pages;
use crate::fs::DirLock;

/// A misuse of mapped bytes, which on a real disk is undefined behaviour or a `SIGBUS`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    path: PathBuf,
    view: Range<usize>,
    misuse: Misuse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Misuse {
    Changed,
    Cut,
    PastTheEnd,
    Unreadable,
}

impl Violation {
    pub(super) fn new(path: &Path, view: Range<usize>, misuse: Misuse) -> Self {
        Self {
            path: path.to_owned(),
            view,
            misuse,
        }
    }

    /// The file, by the name that it was opened with.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.misuse {
            Misuse::Changed => "was overwritten",
            Misuse::Cut => "was cut short",
            Misuse::PastTheEnd => "reached past the end of the file",
            Misuse::Unreadable => "reached an unreadable sector",
        };
        write!(
            formatter,
            "{}: a view of bytes {:?} {what}",
            self.path.display(),
            self.view
        )
    }
}

/// Keeps a node, and its space, after its name is gone.
pub(super) struct Pin;

pub(super) struct Lock {
    is_released: AtomicBool,
}

impl DirLock for Lock {
    fn release(&self) {
        self.is_released.store(true, Ordering::Release);
    }
}

/// The bytes of a view, copied when it was made.
pub(super) struct Viewed {
    pub start: usize,
    pub bytes: Vec<u8>,
}

impl Viewed {
    fn range(&self) -> Range<usize> {
        self.start..self.start + self.bytes.len()
    }
}

#[derive(Default)]
pub(super) struct Holds {
    pins: BTreeMap<NodeId, Weak<Pin>>,
    locks: BTreeMap<NodeId, Weak<Lock>>,
    views: BTreeMap<NodeId, Vec<Weak<Viewed>>>,
}

impl Holds {
    pub fn pin(&mut self, node: NodeId) -> Arc<Pin> {
        let known = self.pins.entry(node).or_default();
        let pin = known.upgrade().unwrap_or_else(|| Arc::new(Pin));
        *known = Arc::downgrade(&pin);
        pin
    }

    pub fn pinned(&mut self) -> impl Iterator<Item = NodeId> {
        self.pins.retain(|_, pin| pin.strong_count() > 0);
        self.views.retain(|node, _| self.pins.contains_key(node));
        self.pins.keys().copied()
    }

    pub fn lock(&mut self, dir: NodeId) -> io::Result<Arc<Lock>> {
        let known = self.locks.entry(dir).or_default();
        if known
            .upgrade()
            .is_some_and(|lock| !lock.is_released.load(Ordering::Acquire))
        {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let lock = Arc::new(Lock {
            is_released: AtomicBool::new(false),
        });
        *known = Arc::downgrade(&lock);
        Ok(lock)
    }

    pub fn watch(&mut self, file: NodeId, viewed: &Arc<Viewed>) {
        let views = self.views.entry(file).or_default();
        views.retain(|view| view.strong_count() > 0);
        views.push(Arc::downgrade(viewed));
    }

    fn views(&self, file: NodeId) -> impl Iterator<Item = Arc<Viewed>> {
        self.views
            .get(&file)
            .into_iter()
            .flatten()
            .filter_map(Weak::upgrade)
    }

    /// A live view that the file could not hold at length `len`.
    pub fn view_past(&self, file: NodeId, len: usize) -> Option<Range<usize>> {
        let mut ranges = self.views(file).map(|view| view.range());
        ranges.find(|range| !range.is_empty() && range.end > len)
    }

    /// A live view that writing `bytes` over `cached` would change.
    pub fn view_changed_by(
        &self,
        file: NodeId,
        cached: &Pages,
        bytes: &[u8],
        position: usize,
    ) -> Option<Range<usize>> {
        let changed = self.views(file).find(|view| {
            let start = position.max(view.start);
            let end = (position + bytes.len()).min(view.range().end);
            start < end && {
                // After rot the view and the file disagree, and the writer may side with either.
                let new = &bytes[start - position..end - position];
                *new != view.bytes[start - view.start..end - view.start]
                    && *new != cached.to_vec(start..end)
            }
        });
        changed.map(|view| view.range())
    }
}
