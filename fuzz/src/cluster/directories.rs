//! An operator's slips with data directories: an old copy is put back, a segment goes missing, a
//! volume is not mounted, or two are mixed up.

use std::mem;
use std::path::PathBuf;
use std::time::Duration;

use strandline_engine::PartitionName;
use strandline_engine::sim::SimDisk;

use super::Checked;
use super::event::Event;
use super::host::{Ending, Host, Rot};
use super::oracle::Recollection;
use super::world::World;
use crate::campaign::below;

/// How long a node is down while its directory is changed.
const REMOUNT: Duration = Duration::from_millis(50);

/// A data directory that no node has mounted.
pub struct Unmounted {
    disk: SimDisk,
    rot: Vec<Rot>,
    recollection: Recollection,
}

/// Where a node's own directory is, while the node has another.
pub enum Displacement {
    /// Nowhere: the node began on an empty one.
    Unmounted(Unmounted),
    /// With this node, whose directory it has.
    SwappedWith(usize),
}

impl Unmounted {
    fn empty() -> Self {
        Self {
            disk: SimDisk::new(0),
            rot: Vec::new(),
            recollection: Recollection::default(),
        }
    }

    /// Takes the place of the host's directory, and returns that one.
    fn mount_on(mut self, host: &mut Host) -> Self {
        host.disk.exchange(&self.disk);
        mem::swap(&mut host.rot, &mut self.rot);
        // Unmounting has written out the cache.
        host.skips_syncs = false;
        host.disks.forget_served();
        self
    }
}

impl World<'_> {
    /// Takes a snapshot of the directory, whether or not its node is running.
    pub(super) fn back_up(&mut self, node: usize) {
        let host = &mut self.hosts[node];
        let copy = Unmounted {
            disk: host.disk.fork(),
            rot: host.rot.clone(),
            recollection: self.oracle.recollect(node, None),
        };
        host.backup = Some((copy, host.disks.shelved().clone()));
    }

    pub(super) fn restore_backup(&mut self, node: usize, down: Duration) -> Checked {
        let Some((backup, shelved)) = self.hosts[node].backup.take() else {
            return Ok(());
        };
        self.stage.fault("old_copy_restored");
        self.end(node, Ending::Crash, down)?;
        let restored = backup.mount_on(&mut self.hosts[node]);
        self.hosts[node].disks.go_back_to(shelved);
        self.hosts[node].may_keep_stray_logs = true;
        self.oracle.see_old_copy(node, &restored.recollection);
        Ok(())
    }

    /// Removes the log's newest segment that holds anything, with its indexes.
    pub(super) fn remove_newest_segment(
        &mut self,
        node: usize,
        name: &PartitionName,
        down: Duration,
    ) -> Checked {
        self.end(node, Ending::Crash, down)?;
        let (disk, folder) = (&self.hosts[node].disk, name.to_string());
        let mut files = disk.files();
        files.retain(|path| path.parent().is_some_and(|dir| dir.ends_with(&folder)));
        let is_segment = |path: &&PathBuf| path.extension().is_some_and(|kind| kind == "log");
        let Some(newest) = files.iter().rfind(is_segment) else {
            return Ok(());
        };
        for path in (files.iter()).filter(|path| path.file_stem() == newest.file_stem()) {
            // It was listed a moment ago.
            let _ = disk.remove(path);
        }
        self.stage.fault("newest_segment_lost");
        self.stage.tell(|| format!("{newest:?} is removed"));
        self.oracle.wound_silently(node, Some(name));
        Ok(())
    }

    /// Starts the node on an empty directory, and gives it its own back after `lasts`.
    pub(super) fn unmount(&mut self, node: usize, lasts: Duration) -> Checked {
        if self.lacks_disk(node) {
            return Ok(());
        }
        self.stage.fault("empty_directory");
        self.restart_soon(node)?;
        let mut own = Unmounted::empty().mount_on(&mut self.hosts[node]);
        own.recollection = self.oracle.see_unmount(node, None);
        self.displace(node, Displacement::Unmounted(own), lasts);
        Ok(())
    }

    /// Gives the node another node's directory, and that node this one's, for `lasts`.
    pub(super) fn swap_directories(&mut self, node: usize, lasts: Duration) -> Checked {
        let other = below(&mut self.stage.rng, self.hosts.len());
        if other == node || self.lacks_disk(node) || self.lacks_disk(other) {
            return Ok(());
        }
        self.stage.fault("swapped_directories");
        self.exchange(node, other)?;
        self.displace(node, Displacement::SwappedWith(other), lasts);
        self.displace(other, Displacement::SwappedWith(node), lasts);
        Ok(())
    }

    /// Gives the node its own directory back, if it lacks it and the time has come.
    pub(super) fn remount(&mut self, node: usize) -> Checked {
        self.remount_disk(node)?;
        let (host, now) = (&mut self.hosts[node], self.stage.now);
        let Some((_, displacement)) = host.displacement.take_if(|(until, _)| *until <= now) else {
            return Ok(());
        };
        self.stage.case("directory_came_back");
        (self.stage).tell(|| format!("node {node} gets its own directory back"));
        match displacement {
            Displacement::SwappedWith(other) => {
                self.hosts[other].displacement = None;
                self.exchange(node, other)
            }
            Displacement::Unmounted(own) => {
                self.restart_soon(node)?;
                let returned = own.mount_on(&mut self.hosts[node]);
                self.hosts[node].may_keep_stray_logs = true;
                self.oracle.see_remount(node, None, &returned.recollection);
                Ok(())
            }
        }
    }

    fn displace(&mut self, node: usize, displacement: Displacement, lasts: Duration) {
        self.hosts[node].displacement = Some((self.stage.now + lasts, displacement));
        self.stage.after(lasts, Event::Remount(node));
    }

    fn exchange(&mut self, node: usize, other: usize) -> Checked {
        self.restart_soon(node)?;
        self.restart_soon(other)?;
        let first = Unmounted::empty().mount_on(&mut self.hosts[node]);
        let second = first.mount_on(&mut self.hosts[other]);
        second.mount_on(&mut self.hosts[node]);
        Ok(())
    }

    /// Ends the node's process, cleanly or not.
    pub(super) fn restart_soon(&mut self, node: usize) -> Checked {
        let is_clean = self.stage.rng.bool() && self.hosts[node].disk_hung_until <= self.stage.now;
        let ending = match is_clean {
            true => Ending::Shutdown,
            false => Ending::Crash,
        };
        let down = self.stage.up_to(REMOUNT);
        self.end(node, ending, down)
    }
}
