//! One machine: its disk, its troubles, and the process that runs on it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use strandline_engine::sim::{Fault, SimDisk};
use strandline_engine::{Engine, PartitionName};
use strandline_replicator::Ticket;
use strandline_replicator::sim::SimNode;

use super::background::BackgroundTasks;
use super::clients::Clients;
use super::directories::{Displacement, Unmounted};
use super::disks::{Disks, Shelved};
use super::event::Run;
use super::readers::Readers;
use super::setup::DATA_DIRS;
use crate::kit::Guest;

pub struct Host {
    pub disk: SimDisk,
    pub disks: Disks,
    pub process: Option<Process>,
    pub runs: u64,
    pub has_power: bool,
    /// Its latest run acknowledges without a sync.
    pub skips_syncs: bool,
    /// How its process is about to end, and how long it will then stay down.
    pub doom: Option<(Ending, Duration)>,
    pub rot: Vec<Rot>,
    /// Its directory may have missed the removal of a log.
    pub may_keep_stray_logs: bool,
    /// Its latest run is of the next release.
    pub is_upgraded: bool,
    pub backup: Option<(Unmounted, Shelved)>,
    /// Until when it lacks its own directory, and where that is.
    pub displacement: Option<(Duration, Displacement)>,
    pub store_reads: u64,
    pub down_until: Duration,
    pub paused_until: Duration,
    pub cut_off_until: Duration,
    pub swaps_late_until: Duration,
    pub watch_stalled_until: Duration,
    pub disk_slow_until: Duration,
    pub disk_hung_until: Duration,
    /// Set while its disk is full, fails to write or sync, or holds up some operations.
    pub disk_full_until: Option<Duration>,
    pub disk_fails_until: Option<Duration>,
    pub disk_lags_until: Option<Duration>,
}

pub struct Process {
    pub run: Run,
    /// The front-end under test, once the node has started.
    pub guest: Option<Guest>,
    pub clients: Clients,
    pub readers: Readers,
    pub node: SimNode,
    pub engine: Engine,
    pub background: BackgroundTasks,
    pub shutdown: Option<Ticket<()>>,
    /// How many writes and syncs had failed on its disk before it began.
    pub disk_failures_before: u64,
    /// When it last received a frame from a peer.
    pub heard_at: Duration,
    /// Until when a peer that has missed the lapse of its registration may keep it serving.
    pub misled_until: Duration,
    pub timer_at: Option<Duration>,
    pub are_tasks_due: bool,
    pub is_disk_due: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Shutdown,
    Crash,
    PowerLoss,
}

/// A flipped bit or an unreadable sector that may still be on the disk.
#[derive(Clone)]
pub struct Rot {
    pub path: PathBuf,
    pub position: usize,
    /// What the byte has become; `None` if it cannot be read.
    pub byte: Option<u8>,
    /// The log that it is in; `None` for the files that all logs share.
    pub name: Option<PartitionName>,
}

impl Host {
    pub fn new(seed: u64) -> Self {
        let never = Duration::ZERO;
        Self {
            disk: SimDisk::new(seed),
            disks: Disks::default(),
            process: None,
            runs: 0,
            has_power: true,
            skips_syncs: false,
            doom: None,
            rot: Vec::new(),
            may_keep_stray_logs: false,
            is_upgraded: false,
            backup: None,
            displacement: None,
            store_reads: 0,
            down_until: never,
            paused_until: never,
            cut_off_until: never,
            swaps_late_until: never,
            watch_stalled_until: never,
            disk_slow_until: never,
            disk_hung_until: never,
            disk_full_until: None,
            disk_fails_until: None,
            disk_lags_until: None,
        }
    }

    /// Its process, with its clock brought up to `now`, unless it is down or paused.
    pub fn enter(&mut self, now: Duration) -> Option<&mut Process> {
        let process = self.process.as_mut().filter(|_| now >= self.paused_until)?;
        process.node.advance(now);
        Some(process)
    }

    pub fn has_foreign_directory(&self) -> bool {
        matches!(self.displacement, Some((_, Displacement::SwappedWith(_))))
    }

    pub fn disk_failures(&self) -> u64 {
        self.disk.fault_count(Fault::FailedSync) + self.disk.fault_count(Fault::FailedWrite)
    }

    pub fn has_rot(&self, name: &PartitionName) -> bool {
        (self.rot.iter()).any(|rot| rot.name.as_ref().is_none_or(|own| own == name))
    }

    /// Ends the disk's troubles that have had their time, and forgets rot that is gone.
    pub fn review_disk(&mut self, now: Duration) {
        if self.disk_full_until.take_if(|at| *at <= now).is_some() {
            self.disk.set_capacity(None);
        }
        if self.disk_fails_until.take_if(|at| *at <= now).is_some() {
            self.disk.clear_faults();
        }
        if self.disk_lags_until.take_if(|at| *at <= now).is_some() {
            self.disk.set_fault_rate(Fault::SlowOperation, 0.0);
        }
        self.rot.retain(|rot| match rot.byte {
            // A move between directories takes the byte along.
            Some(byte) => DATA_DIRS.iter().any(|dir| {
                let within: PathBuf = rot.path.components().skip(2).collect();
                let path = match rot.name {
                    Some(_) => Path::new(dir).join(within),
                    None => rot.path.clone(),
                };
                self.disk.read(path).unwrap_or_default().get(rot.position) == Some(&byte)
            }),
            None => self.disk.is_unreadable(&rot.path, rot.position as u64),
        });
    }

    /// Removes one log's folder, or everything, from each of `dirs`.
    pub fn wipe(&mut self, dirs: &[&str], name: Option<&PartitionName>) {
        // These fail only if there is nothing to remove.
        for dir in dirs {
            let _ = match name {
                Some(name) => self.disk.remove(format!("{dir}/{name}")),
                None => self.disk.wipe(dir),
            };
        }
    }
}
