//! Inflicts faults.

use std::path::Path;
use std::time::Duration;

use strandline_engine::{PartitionName, sim};

use super::Checked;
use super::event::{Cue, Event};
use super::host::{Ending, Rot};
use super::setup::DATA_DIRS;
use super::step::Fault;
use super::world::World;
use crate::campaign::{below, pick};

/// How long a crash waits for the disk operation that it is to interrupt.
const DOOM_DELAY: Duration = Duration::from_millis(30);
const YEAR_MILLIS: i64 = 365 * 24 * 3600 * 1000;
/// What a wrong clock is off by, in milliseconds.
const CLOCK_ERRORS: &[i64] = &[YEAR_MILLIS, YEAR_MILLIS, 2000];

impl World<'_> {
    pub(super) fn inflict(
        &mut self,
        node: usize,
        name: &PartitionName,
        fault: Fault,
        lasts: Duration,
    ) -> Checked {
        let (now, nodes) = (self.stage.now, self.hosts.len());
        let changes_files = matches!(
            fault,
            Fault::Wipe
                | Fault::RemoveLog
                | Fault::RemoveNewestSegment
                | Fault::RestoreBackup
                | Fault::Rot
                | Fault::UnreadableSector
        );
        let host = &self.hosts[node];
        let is_backup = matches!(fault, Fault::BackUp | Fault::RestoreBackup);
        if changes_files && host.has_foreign_directory()
            || is_backup && host.displacement.is_some()
            || (changes_files || is_backup) && host.disks.unmounted().is_some()
        {
            return Ok(());
        }
        let loses_data = match fault {
            Fault::PowerLoss | Fault::FailingDisk => self.hosts[node].skips_syncs,
            Fault::PowerLossEverywhere => self.hosts.iter().any(|host| host.skips_syncs),
            _ => changes_files,
        };
        let is_affordable = fault != Fault::PowerLossEverywhere && self.oracle.can_spare(node);
        if loses_data && !is_affordable && !self.setup.exceeds_budget {
            self.stage.tell(|| "spared, to keep the budget".to_owned());
            return Ok(());
        }
        let (host, stage, until) = (&mut self.hosts[node], &mut self.stage, now + lasts);
        match fault {
            Fault::Crash => self.doom(node, Ending::Crash, lasts)?,
            Fault::PowerLoss => self.doom(node, Ending::PowerLoss, lasts)?,
            Fault::PowerLossEverywhere => {
                stage.fault("power_loss_everywhere");
                self.end_everywhere(Ending::PowerLoss, lasts)?;
            }
            Fault::CrashEverywhere => self.end_everywhere(Ending::Crash, lasts)?,
            Fault::Shutdown => {
                if let Some(process) = host.enter(now).filter(|p| p.background.has_listed) {
                    let node = &mut process.node;
                    process
                        .shutdown
                        .get_or_insert_with(|| node.begin_shutdown());
                    host.down_until = until;
                }
                self.follow_up(node)?;
            }
            Fault::Wipe | Fault::RemoveLog => {
                let name = (fault == Fault::RemoveLog).then_some(name);
                stage.fault(name.map_or("wiped_disk", |_| "removed_log"));
                self.end(node, Ending::Crash, lasts)?;
                let count = match name.is_none() && self.setup.has_two_disks {
                    true => self.stage.rng.usize(1..=2),
                    false => 2,
                };
                self.hosts[node].wipe(&DATA_DIRS[..count], name);
                self.oracle.wound(node, name);
            }
            Fault::RemoveNewestSegment => self.remove_newest_segment(node, name, lasts)?,
            Fault::BackUp => self.back_up(node),
            Fault::RestoreBackup => self.restore_backup(node, lasts)?,
            Fault::Unmount if self.setup.has_two_disks && stage.chance(0.8) => {
                self.unmount_disk(node, name, lasts)?;
            }
            Fault::Unmount => self.unmount(node, lasts)?,
            Fault::SwapDirectories => self.swap_directories(node, lasts)?,
            Fault::WrongClock => {
                let is_behind = self.setup.has_slow_clock && stage.chance(0.7);
                let error = pick(&mut stage.rng, CLOCK_ERRORS) * if is_behind { -1 } else { 1 };
                stage.fault(if is_behind {
                    "clock_behind"
                } else {
                    "clock_ahead"
                });
                stage.set_clock_wrong(node, error, now + lasts * 3);
            }
            Fault::Rot => self.rot(node)?,
            Fault::UnreadableSector => self.spoil_sector(node)?,
            Fault::FailingDisk => {
                let rate = pick(&mut stage.rng, &[0.05, 0.3, 1.0]);
                let files = match self.setup.has_two_disks && stage.chance(0.6) {
                    true => format!("{}/strandline.state-a", pick(&mut stage.rng, &DATA_DIRS)),
                    false => pick(&mut stage.rng, &["", ".log", ".log"]).to_owned(),
                };
                let kind = pick(
                    &mut stage.rng,
                    &[sim::Fault::FailedSync, sim::Fault::FailedWrite],
                );
                host.disk.set_fault_rate_on(kind, &files, rate);
                host.disk_fails_until = Some(until);
                self.oracle.see_failing_disk();
                if loses_data {
                    self.oracle.wound(node, None);
                }
            }
            Fault::FullDisk => {
                let free = pick(&mut stage.rng, &[0, 0, 4 << 10, 16 << 10]);
                host.disk.set_capacity(Some(host.disk.used_bytes() + free));
                host.disk_full_until = Some(until);
            }
            Fault::SlowDisk => {
                stage.fault("slow_disk");
                host.disk_slow_until = until;
            }
            Fault::SlowOperations => {
                let rate = pick(&mut stage.rng, &[0.02, 0.1, 0.3]);
                host.disk.set_fault_rate(sim::Fault::SlowOperation, rate);
                host.disk_lags_until = Some(until);
            }
            Fault::HungDisk => {
                stage.fault("hung_disk");
                host.disk_hung_until = until;
            }
            Fault::Pause => {
                stage.fault("pause");
                if host.process.is_some() {
                    host.paused_until = host.paused_until.max(until);
                }
            }
            Fault::Isolate => self.split(1 << node, until),
            Fault::Unplug => {
                host.cut_off_until = until;
                self.split(1 << node, until);
            }
            Fault::Split => {
                let side = stage.rng.u32(..) | 1 << node;
                self.split(side, until);
            }
            Fault::OneWay => {
                stage.fault("one_way_partition");
                let (is_deaf, others) = (stage.rng.bool(), stage.rng.u32(..) | stage.rng.u32(..));
                for other in (0..nodes).filter(|other| others >> other & 1 == 1) {
                    let (from, to) = if is_deaf {
                        (other, node)
                    } else {
                        (node, other)
                    };
                    self.network.block(from, to, until);
                }
            }
            Fault::ResetConnections => self.network.reset(node, stage),
            Fault::CutFromStore => {
                stage.fault("store_cut_off");
                host.cut_off_until = until;
            }
            Fault::StoreOutage => {
                stage.fault("store_outage");
                self.store.down_until = until;
            }
            Fault::LateSwaps => host.swaps_late_until = until,
            Fault::LagWatch => {
                stage.fault("watch_lagged");
                host.watch_stalled_until = until;
            }
        }
        Ok(())
    }

    /// Ends every process. Each node stays down for a time of its own, up to `down_max`.
    pub(super) fn end_everywhere(&mut self, ending: Ending, down_max: Duration) -> Checked {
        (0..self.hosts.len()).try_for_each(|node| {
            let down = self.stage.up_to(down_max);
            self.end(node, ending, down)
        })
    }

    /// Ends the process now, or in one of its next disk operations, which may be in recovery.
    fn doom(&mut self, node: usize, ending: Ending, down: Duration) -> Checked {
        let host = &mut self.hosts[node];
        if self.stage.rng.bool() {
            return self.end(node, ending, down);
        }
        host.doom = Some((ending, down));
        host.disk.crash_after(self.stage.rng.u64(1..12));
        if let Some(process) = &host.process {
            (self.stage).after(DOOM_DELAY, Event::Process(process.run, Cue::Doom));
        }
        Ok(())
    }

    /// Parts the nodes whose bits are set in `side` from the others.
    fn split(&mut self, side: u32, until: Duration) {
        self.stage.fault("full_partition");
        for from in 0..self.hosts.len() {
            for to in (0..self.hosts.len()).filter(|to| (side >> from ^ side >> to) & 1 == 1) {
                self.network.block(from, to, until);
            }
        }
    }

    fn rot(&mut self, node: usize) -> Checked {
        let (host, rng) = (&mut self.hosts[node], &mut self.stage.rng);
        let mut files = host.disk.files();
        if rng.u8(..4) > 0 {
            files.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
        }
        if files.is_empty() {
            return Ok(());
        }
        let path = files.swap_remove(below(rng, files.len()));
        let bytes = host.disk.read(&path).unwrap_or_default();
        // Space that is reserved and never used would take most of the hits.
        let Some(last) = bytes.iter().rposition(|&byte| byte != 0) else {
            return Ok(());
        };
        let (position, bit) = (below(rng, last + 1), rng.u8(..8));
        if host.disk.flip_bit(&path, position as u64, bit).is_ok() {
            self.stage.fault("bit_rot");
            (self.stage).tell(|| format!("bit {bit} of byte {position} rots in {path:?}"));
            let name = partition_of(&path);
            self.oracle.rot(node, name.as_ref());
            host.rot.push(Rot {
                byte: Some(bytes[position] ^ 1 << bit),
                path,
                position,
                name,
            });
        }
        self.examine(node)
    }

    /// It spares the manifest: with one copy unreadable and the other rotten, an engine rightly
    /// refuses to open.
    fn spoil_sector(&mut self, node: usize) -> Checked {
        let (host, rng) = (&mut self.hosts[node], &mut self.stage.rng);
        let kind = pick(rng, &[".log", ".log", ".log", "index", ".journal"]);
        let mut files = host.disk.files();
        files.retain(|path| path.to_string_lossy().ends_with(kind));
        let Some(path) = rng.choice(files) else {
            return Ok(());
        };
        let len = host.disk.read(&path).unwrap_or_default().len();
        let position = below(rng, len.max(1));
        if host.disk.make_unreadable(&path, position as u64).is_ok() {
            self.stage.fault("unreadable_sector");
            (self.stage).tell(|| format!("byte {position} of {path:?} is unreadable"));
            let name = partition_of(&path);
            self.oracle.rot(node, name.as_ref());
            host.rot.push(Rot {
                byte: None,
                path,
                position,
                name,
            });
        }
        self.examine(node)
    }
}

fn partition_of(path: &Path) -> Option<PartitionName> {
    path.parent()?.file_name()?.to_str()?.parse().ok()
}
