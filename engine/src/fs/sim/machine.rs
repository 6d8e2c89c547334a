//! The whole simulated state, and the gates that every operation passes.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use rustix::io::Errno;

use super::crash::{CrashEffect, Effects, Unsynced};
use super::directory::NodeId;
use super::faults::{Fault, Faults};
use super::holds::{Holds, Violation};
use super::tree::Tree;
use crate::fs::BLOCK;

const VIOLATIONS_MAX: usize = 64;
/// Even a hole costs memory, so a wild position must not become a wild allocation.
const FILE_BYTES_MAX: u64 = 1 << 33;

pub(super) struct Machine {
    pub tree: Tree,
    pub holds: Holds,
    pub rng: Rng,
    pub faults: Faults,
    pub effects: Effects,
    pub violations: Vec<Violation>,
    pub capacity: Option<u64>,
    /// How much longer every read fails.
    pub read_outage: Duration,
    pub refuses_links: bool,
    pub operations: u64,
    /// The value of `operations` at which the machine stops.
    pub crash_at: Option<u64>,
    /// The share of operations that leave a crash point, and those not yet taken.
    pub crash_point_share: f64,
    pub crash_points: Vec<Self>,
    restarts: u64,
    forks: u64,
}

/// A way into the machine that closes at the next crash.
#[derive(Clone)]
pub(super) struct Process {
    machine: Arc<Mutex<Machine>>,
    restarts: u64,
}

impl Process {
    pub fn new(machine: &Arc<Mutex<Machine>>) -> Self {
        Self {
            machine: Arc::clone(machine),
            restarts: machine.lock().restarts,
        }
    }

    pub fn enter(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.machine.lock();
        if machine.restarts != self.restarts || machine.has_crashed() {
            return Err(crashed());
        }
        Ok(machine)
    }

    pub fn shares_disk_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.machine, &other.machine)
    }
}

pub(super) fn crashed() -> io::Error {
    io::Error::other("the simulated machine has crashed")
}

/// The bytes that `len` take at `position`, if a file can reach that far.
pub(super) fn extent(position: u64, len: u64) -> io::Result<Range<usize>> {
    let end = position
        .checked_add(len)
        .filter(|&end| end <= FILE_BYTES_MAX);
    let end = end
        .and_then(|end| usize::try_from(end).ok())
        .ok_or(Errno::FBIG)?;
    Ok(position as usize..end)
}

impl Machine {
    pub fn new(seed: u64) -> Self {
        Self {
            tree: Tree::new(),
            holds: Holds::default(),
            rng: Rng::with_seed(seed),
            faults: Faults::default(),
            effects: Effects::default(),
            violations: Vec::new(),
            capacity: None,
            read_outage: Duration::ZERO,
            refuses_links: false,
            operations: 0,
            crash_at: None,
            crash_point_share: 0.0,
            crash_points: Vec::new(),
            restarts: 0,
            forks: 0,
        }
    }

    pub fn fork(&mut self) -> Self {
        self.forks += 1;
        Self {
            tree: self.tree.clone(),
            holds: Holds::default(),
            rng: Rng::with_seed(self.rng.clone().u64(..) ^ Rng::with_seed(self.forks).u64(..)),
            faults: self.faults.clone(),
            effects: self.effects.clone(),
            violations: self.violations.clone(),
            crash_point_share: 0.0,
            crash_points: Vec::new(),
            forks: 0,
            ..*self
        }
    }

    pub fn reseed(&mut self, seed: u64) {
        (self.rng, self.forks) = (Rng::with_seed(seed), 0);
    }

    /// If the next operation is to leave a crash point: a fork that the operation will stop.
    pub fn keep_crash_point(&mut self) -> Option<&mut Self> {
        if self.crash_point_share <= 0.0 || self.rng.f64() >= self.crash_point_share {
            return None;
        }
        let mut fork = self.fork();
        fork.crash_at = Some(fork.operations + 1);
        self.crash_points.push(fork);
        self.crash_points.last_mut()
    }

    pub fn has_crashed(&self) -> bool {
        self.crash_at == Some(self.operations)
    }

    pub fn crash_process(&mut self) {
        self.restart(CrashEffect::ProcessCrash);
    }

    pub fn lose_power(&mut self, unsynced: Unsynced) {
        self.restart(CrashEffect::PowerLoss);
        self.tree
            .lose_power(unsynced, &mut self.rng, &mut self.effects);
    }

    /// Unmounts all files, and mounts `tree` in their place.
    pub fn replace_tree(&mut self, tree: Tree) -> Tree {
        self.end_process();
        (self.tree).lose_power(Unsynced::Kept, &mut self.rng, &mut Effects::default());
        std::mem::replace(&mut self.tree, tree)
    }

    fn restart(&mut self, cause: CrashEffect) {
        self.effects.note(cause);
        self.end_process();
    }

    fn end_process(&mut self) {
        self.holds = Holds::default();
        self.crash_at = None;
        self.restarts += 1;
    }

    /// Counts a change or a sync, and says whether the crash interrupts it.
    pub fn is_interrupted(&mut self) -> bool {
        self.operations += 1;
        self.effects
            .note_if(self.has_crashed(), CrashEffect::Interruption);
        self.has_crashed()
    }

    /// Runs an operation that a crash can only precede or follow.
    pub fn atomically<T>(
        &mut self,
        operation: impl FnOnce(&mut Self) -> io::Result<T>,
    ) -> io::Result<T> {
        if let Some(fork) = self.keep_crash_point() {
            // Stopped before the operation. The next crash point shows what it did.
            fork.is_interrupted();
        }
        if !self.is_interrupted() {
            return operation(self);
        }
        if self.rng.bool() {
            // The process does not live to see the result.
            let _ = operation(self);
        }
        Err(crashed())
    }

    /// A random number in `range`, the same on hosts of any word size.
    pub fn pick(&mut self, range: Range<usize>) -> usize {
        self.rng.u64(range.start as u64..range.end as u64) as usize
    }

    pub fn strikes(&mut self, fault: Fault, path: &Path) -> bool {
        self.faults.strikes(fault, path, &mut self.rng)
    }

    pub fn fail_if(&mut self, fault: Fault, path: &Path, errno: Errno) -> io::Result<()> {
        if self.strikes(fault, path) {
            return Err(errno.into());
        }
        Ok(())
    }

    pub fn record(&mut self, violation: Violation) {
        if self.violations.len() < VIOLATIONS_MAX {
            self.violations.push(violation);
        }
    }

    pub fn sweep(&mut self) {
        self.tree.sweep(self.holds.pinned());
    }

    pub fn used_bytes(&mut self) -> u64 {
        (self.tree.allocated_blocks(self.holds.pinned()) * BLOCK) as u64
    }

    /// How many of `wanted` new blocks there is room for.
    pub fn grant(&mut self, wanted: usize, path: &Path) -> usize {
        if wanted == 0 || self.strikes(Fault::NoSpace, path) {
            return 0;
        }
        let Some(capacity) = self.capacity else {
            return wanted;
        };
        let free = capacity.saturating_sub(self.used_bytes()) / BLOCK as u64;
        if free < wanted as u64 {
            self.faults.note(Fault::NoSpace);
            return free as usize;
        }
        wanted
    }

    /// How many bytes, from the start of `range`, have space or can get it.
    pub fn room(&mut self, file: NodeId, range: Range<usize>, path: &Path) -> io::Result<usize> {
        let wanted = self.tree.file(file)?.unallocated(range.clone()).count();
        let granted = self.grant(wanted, path);
        Ok(
            match self
                .tree
                .file(file)?
                .unallocated(range.clone())
                .nth(granted)
            {
                Some(refused) => (refused * BLOCK).saturating_sub(range.start),
                None => range.len(),
            },
        )
    }
}
