//! A seeded disk in memory, which crashes, loses power and misbehaves on request.
//!
//! It keeps what is cached apart from what is durable, and at a power loss does the worst that
//! some Linux file system might:
//!
//! - Each unsynced 512-byte sector is independently old or new.
//! - A file's length is anything from the shortest to the longest since its last sync, and bytes
//!   written past the synced length may be zeros or junk.
//! - Each unsynced change to a directory is independently lost, except that changes to one name
//!   keep their order. A rename is atomic. Syncing a file does not sync its name.
//!
//! The same seed and the same calls always give the same disk.
//!
//! ```
//! use strandline_engine::sim::{Fault, SimDisk};
//!
//! let disk = SimDisk::new(7);
//! disk.create_dir_all("/data")?;
//! disk.inject_on(Fault::FailedSync, ".log");
//! disk.crash_after(100);
//! // Run an engine on the disk until `disk.has_crashed()`, and then:
//! for _ in 0..10 {
//!     let outcome = disk.fork();
//!     outcome.lose_power();
//!     // Reopen on `outcome`, and look for every acknowledged record.
//! }
//! # Ok::<(), std::io::Error>(())
//! ```

mod backend;
mod crash;
mod directory;
mod faults;
mod file;
mod holds;
mod machine;
mod open_file;
mod pages;
mod tamper;
mod transfer;
mod tree;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub use self::crash::{CrashEffect, Unsynced};
pub use self::faults::Fault;
use self::faults::Trigger;
pub use self::holds::Violation;
use self::machine::{Machine, Process};
use self::tree::Tree;
use super::Backend;

/// A simulated disk, with its page cache. Clones are handles to the same disk.
#[derive(Clone)]
pub struct SimDisk {
    machine: Arc<Mutex<Machine>>,
}

impl SimDisk {
    /// A disk of unlimited size, without faults, that holds only the directory `/`.
    pub fn new(seed: u64) -> Self {
        Self::holding(Machine::new(seed))
    }

    fn holding(machine: Machine) -> Self {
        Self {
            machine: Arc::new(Mutex::new(machine)),
        }
    }

    /// The disk as one process sees it, until the next crash.
    pub(crate) fn backend(&self) -> Arc<dyn Backend> {
        Arc::new(Process::new(&self.machine))
    }

    /// An independent copy, with the same cache, faults and counts, but nothing open or locked.
    ///
    /// Each fork draws its own random numbers, and leaves this disk's alone. It is cheap: the two
    /// share their pages until one writes.
    pub fn fork(&self) -> Self {
        Self::holding(self.machine.lock().fork())
    }

    /// Draws all further random numbers from `seed`. Done before each step of a test, it keeps
    /// the fate of that step the same when earlier steps are left out.
    pub fn reseed(&self, seed: u64) {
        self.machine.lock().reseed(seed);
    }

    /// Has this share of all changes and syncs, from 0 to 1, leave a *crash point*: a
    /// [`fork`](Self::fork) that has crashed during that operation. This disk runs on, so one run
    /// shows a crash at every moment. The points pile up until they are taken.
    pub fn keep_crash_points(&self, share: f64) {
        self.machine.lock().crash_point_share = share;
    }

    /// The crash points kept since the last call, oldest first. Each waits for
    /// [`crash_process`](Self::crash_process) or [`lose_power`](Self::lose_power).
    pub fn take_crash_points(&self) -> Vec<Self> {
        let points = std::mem::take(&mut self.machine.lock().crash_points);
        points.into_iter().map(Self::holding).collect()
    }

    /// How many changes and syncs have been attempted. A sync of several files counts each.
    pub fn operations(&self) -> u64 {
        self.machine.lock().operations
    }

    /// Interrupts the `operations`-th change or sync from now: 1 is the next, and 0 stops the disk
    /// at once. That operation may take effect wholly, partly or not at all.
    ///
    /// It fails, as does every later one, until [`crash_process`](Self::crash_process) or
    /// [`lose_power`](Self::lose_power) says what kind of crash it was.
    pub fn crash_after(&self, operations: u64) {
        let mut machine = self.machine.lock();
        machine.crash_at = Some(machine.operations.saturating_add(operations));
    }

    /// Whether the disk has stopped where [`crash_after`](Self::crash_after) told it to.
    pub fn has_crashed(&self) -> bool {
        self.machine.lock().has_crashed()
    }

    /// Kills whatever uses the disk, and keeps the cache. Its files fail from now on, its locks
    /// are free, and any pending [`crash_after`](Self::crash_after) is called off.
    pub fn crash_process(&self) {
        self.machine.lock().crash_process();
    }

    /// Like [`crash_process`](Self::crash_process), and loses the cache too. Mostly that tears
    /// what was unsynced; sometimes all of it survives, or none.
    pub fn lose_power(&self) {
        let mut machine = self.machine.lock();
        let unsynced = Unsynced::draw(&mut machine.rng);
        machine.lose_power(unsynced);
    }

    /// Like [`lose_power`](Self::lose_power), with a chosen fate for what was unsynced.
    pub fn lose_power_with(&self, unsynced: Unsynced) {
        self.machine.lock().lose_power(unsynced);
    }

    /// Gives each disk the other's files, as when two volumes are unmounted and change places.
    /// Whatever uses either is killed, and both caches are written out. Each disk keeps its
    /// faults, its capacity and its counts.
    pub fn exchange(&self, other: &Self) {
        let ours = self.machine.lock().replace_tree(Tree::new());
        let theirs = other.machine.lock().replace_tree(ours);
        self.machine.lock().replace_tree(theirs);
    }

    /// Makes `fault` strike once, at its next chance.
    pub fn inject(&self, fault: Fault) {
        self.inject_on(fault, "");
    }

    /// Makes `fault` strike once, at its next chance on a path that ends in `suffix`.
    pub fn inject_on(&self, fault: Fault, suffix: &str) {
        self.machine.lock().faults.add(fault, suffix, Trigger::Once);
    }

    /// Makes `fault` take this share of its chances, from 0 to 1.
    pub fn set_fault_rate(&self, fault: Fault, rate: f64) {
        self.set_fault_rate_on(fault, "", rate);
    }

    /// Sets a rate for paths that end in `suffix`. Rates for different suffixes apply side by side.
    pub fn set_fault_rate_on(&self, fault: Fault, suffix: &str, rate: f64) {
        self.machine
            .lock()
            .faults
            .add(fault, suffix, Trigger::Rate(rate));
    }

    /// Fails every read with `EIO`, until readers have waited for `span` in all between their tries.
    /// Those waits take no real time.
    pub fn fail_reads_for(&self, span: Duration) {
        self.machine.lock().read_outage = span;
    }

    /// Removes all rates, and injected faults that have not struck, and lets reads succeed again.
    /// The capacity stays.
    pub fn clear_faults(&self) {
        self.fail_reads_for(Duration::ZERO);
        self.machine.lock().faults.clear();
    }

    /// Limits [`used_bytes`](Self::used_bytes), or lifts the limit. Space that is already written
    /// or reserved stays writable. A full disk takes no new file or directory.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.machine.lock().capacity = bytes;
    }

    /// Has hard links fail, as between two file systems, or work again.
    pub fn refuse_links(&self, refuses: bool) {
        self.machine.lock().refuses_links = refuses;
    }

    /// The space written or reserved, in blocks of 4 KiB. A removed file counts while it is open.
    pub fn used_bytes(&self) -> u64 {
        self.machine.lock().used_bytes()
    }

    /// How often `fault` has struck.
    pub fn fault_count(&self, fault: Fault) -> u64 {
        self.machine.lock().faults.count(fault)
    }

    /// How often crashes have had this effect.
    pub fn effect_count(&self, effect: CrashEffect) -> u64 {
        self.machine.lock().effects.count(effect)
    }

    /// The name and count of every [`Fault`] and [`CrashEffect`], even those that never happened.
    pub fn counts(&self) -> Vec<(&'static str, u64)> {
        let faults = Fault::ALL
            .iter()
            .map(|&fault| (fault.name(), self.fault_count(fault)));
        let effects = CrashEffect::ALL
            .iter()
            .map(|&effect| (effect.name(), self.effect_count(effect)));
        faults.chain(effects).collect()
    }

    /// The first misuses of mapped bytes. There should be none.
    pub fn violations(&self) -> Vec<Violation> {
        self.machine.lock().violations.clone()
    }
}

impl fmt::Debug for SimDisk {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("SimDisk")
            .field("operations", &self.operations())
            .field("has_crashed", &self.has_crashed())
            .finish_non_exhaustive()
    }
}
