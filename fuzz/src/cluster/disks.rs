//! Nodes with two data directories: one is not mounted, fails or is replaced, and logs move between
//! them. Both lie on the host's one simulated disk, so they lose power together.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use strandline_engine::{DiskId, Error, Log, LogId, PartitionName};

use super::Checked;
use super::event::Event;
use super::oracle::Recollection;
use super::setup::DATA_DIRS;
use super::world::World;
use crate::campaign::{below, pick};

/// What is known of a host's directories, and of the copies in them.
#[derive(Default)]
pub struct Disks {
    /// Until when the node is given a bare mount point, and for which of its directories.
    unmounted: Option<(Duration, usize)>,
    /// The copy that was last served under each name.
    served: BTreeMap<PartitionName, Served>,
    /// The copies that have stopped being served without being deleted.
    shelved: Shelved,
}

pub type Shelved = BTreeMap<DiskId, Recollection>;

#[derive(Clone)]
struct Served {
    disk_id: DiskId,
    log_id: LogId,
    dir: PathBuf,
}

impl Disks {
    pub fn unmounted(&self) -> Option<usize> {
        self.unmounted.map(|(_, index)| index)
    }

    pub fn end_unmount(&mut self, now: Duration) {
        self.unmounted
            .iter_mut()
            .for_each(|(until, _)| *until = now);
    }

    pub fn shelved(&self) -> &Shelved {
        &self.shelved
    }

    /// An earlier copy of the host's files is back, whose logs have the same disk ids as later ones.
    pub fn go_back_to(&mut self, shelved: Shelved) {
        self.shelved = shelved;
    }

    /// The host's files have been replaced as a whole, which the oracle has been told.
    pub fn forget_served(&mut self) {
        self.served.clear();
    }
}

impl World<'_> {
    /// Starts the node without the directory that has the log, and gives that back after `lasts`.
    pub(super) fn unmount_disk(
        &mut self,
        node: usize,
        name: &PartitionName,
        lasts: Duration,
    ) -> Checked {
        if self.hosts[node].process.is_none() || self.lacks_disk(node) {
            return Ok(());
        }
        let dir = self.log(node, name).map(|log| log.dir());
        let index = dir.and_then(|dir| DATA_DIRS.iter().position(|it| dir.starts_with(it)));
        let index = index.unwrap_or_else(|| below(&mut self.stage.rng, DATA_DIRS.len()));
        self.stage.fault("disk_unmounted");
        self.hosts[node].disks.unmounted = Some((self.stage.now + lasts, index));
        self.stage.after(lasts, Event::Remount(node));
        self.restart_soon(node)
    }

    pub(super) fn remount_disk(&mut self, node: usize) -> Checked {
        let (unmounted, now) = (&mut self.hosts[node].disks.unmounted, self.stage.now);
        match unmounted.take_if(|(until, _)| *until <= now) {
            Some(_) => self.restart_soon(node),
            None => Ok(()),
        }
    }

    /// Whether the node runs without some of its files, or is about to.
    pub(super) fn lacks_disk(&self, node: usize) -> bool {
        let host = &self.hosts[node];
        let disks = host.process.iter().flat_map(|it| it.engine.disks());
        let is_out = self.setup.has_two_disks && { disks }.any(|disk| disk.failure.is_some());
        is_out || host.displacement.is_some() || host.disks.unmounted.is_some()
    }

    /// As an operator would, marks each directory as new that is mounted and is found empty.
    pub(super) fn mark_new_disks(&mut self, node: usize) {
        let host = &self.hosts[node];
        for disk in host.process.iter().flat_map(|it| it.engine.disks()) {
            if matches!(disk.failure, Some(Error::DiskMissing { .. }))
                && host.disks.unmounted.is_none()
            {
                self.stage.case("disk_replaced");
                // If these fail, it is found empty again.
                let _ = host.disk.create_dir_all(&disk.dir);
                let _ = host.disk.write(disk.dir.join("strandline-new-disk"), &[]);
            }
        }
    }

    /// Starts to move the log to either directory. The oracle must see no difference.
    pub(super) fn move_log(&mut self, node: usize, name: &PartitionName) -> Checked {
        let dir = pick(&mut self.stage.rng, &DATA_DIRS);
        let is_running = self.hosts[node].enter(self.stage.now).is_some();
        if let Some(log) = self.log(node, name).filter(|_| is_running) {
            self.stage
                .tell(|| format!("node {node} moves {name} to {dir}"));
            drop(log.move_to(dir));
        }
        self.follow_up(node)
    }

    /// Tells the oracle if the node has come to serve another copy under `name`, or none.
    pub(super) fn follow_copy(&mut self, node: usize, name: &PartitionName) {
        let now = self.log(node, name).map(|log| Served {
            disk_id: log.disk_id(),
            log_id: log.id(),
            dir: log.dir(),
        });
        let host = &mut self.hosts[node];
        let stranded = (host.process.as_ref()).and_then(|it| it.engine.log(name));
        let stranded = stranded.filter(Log::is_disk_out);
        if let Some(log) = &stranded {
            self.oracle.see_last_sync(node, log);
        }
        let before = match now.clone() {
            Some(now) => host.disks.served.insert(name.clone(), now),
            None => host.disks.served.remove(name),
        };
        if let Some((before, now)) = before.as_ref().zip(now.as_ref())
            && before.disk_id == now.disk_id
        {
            return (self.stage.trace).case("log_moved", (before.dir != now.dir).into());
        }
        let returned =
            now.and_then(|it| Some((it.log_id, host.disks.shelved.remove(&it.disk_id)?)));
        if let Some(before) = before {
            let mut disks = host.process.iter().flat_map(|it| it.engine.disks());
            let is_out = !disks.any(|it| it.failure.is_none() && before.dir.starts_with(&it.dir))
                // A move has left it waiting for the other disk.
                || stranded.is_some_and(|log| log.disk_id() == before.disk_id);
            let is_replaced = returned
                .as_ref()
                .is_some_and(|(id, _)| *id == before.log_id);
            if is_out || returned.is_some() {
                let only = Some(before.log_id);
                let own = match is_replaced {
                    true => self.oracle.recollect(node, only),
                    false => self.oracle.see_unmount(node, only),
                };
                host.disks.shelved.insert(before.disk_id, own);
                (self.stage.trace).case("replica_lost_its_disk", is_out.into());
            }
        }
        if let Some((log_id, own)) = returned {
            self.stage.case("old_copy_served");
            self.oracle.see_remount(node, Some(log_id), &own);
        }
    }
}
