//! Operations on names.

use std::any::Any;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;

use super::directory::{Directory, NodeId};
use super::faults::Fault;
use super::file::File;
use super::machine::{Machine, Process};
use super::open_file::OpenFile;
use super::tree::Node;
use crate::fs::{Access, Backend, DirEntry, DirLock, DurableWriter, RawFile};

impl Machine {
    /// Finds `path` for a call that needs a descriptor.
    fn open(&mut self, path: &Path) -> io::Result<NodeId> {
        self.fail_if(Fault::TooManyOpenFiles, path, Errno::MFILE)?;
        self.tree.find(path)
    }

    fn create(&mut self, path: &Path, node: Node) -> io::Result<NodeId> {
        if self.tree.find(path).is_ok() {
            return Err(Errno::EXIST.into());
        }
        let place = self.tree.place(path)?;
        self.atomically(|machine| match machine.grant(1, path) {
            0 => Err(Errno::NOSPC.into()),
            _ => machine.tree.create(place, node),
        })
    }
}

impl Process {
    fn open_file(&self, path: &Path, access: Access) -> io::Result<OpenFile> {
        let mut machine = self.enter()?;
        let node = match machine.open(path) {
            Err(error) if access == Access::Create && error.kind() == ErrorKind::NotFound => {
                machine.create(path, Node::File(File::default()))?
            }
            found => found?,
        };
        if access == Access::Directory {
            machine.tree.dir(node)?;
        } else {
            machine.tree.file(node)?;
        }
        Ok(OpenFile {
            process: self.clone(),
            node,
            path: path.into(),
            is_writable: matches!(access, Access::Write | Access::Direct | Access::Create),
            bypasses_cache: matches!(access, Access::Device | Access::Direct),
            _pin: machine.holds.pin(node),
        })
    }

    fn sync_one(&self, file: &dyn RawFile) -> io::Result<()> {
        match (file as &dyn Any).downcast_ref::<OpenFile>() {
            Some(file) if file.process.shares_disk_with(self) => {
                drop(self.enter()?);
                file.sync()
            }
            _ => Err(io::Error::other("asked to sync another disk's file")),
        }
    }
}

impl Backend for Process {
    fn lock(&self, dir: &Path) -> io::Result<Arc<dyn DirLock>> {
        let mut machine = self.enter()?;
        let node = machine.open(dir)?;
        machine.tree.dir(node)?;
        Ok(machine.holds.lock(node)?)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.enter()?
            .create(path, Node::Directory(Directory::default()))?;
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let mut machine = self.enter()?;
        let dir = machine.open(dir)?;
        let describe = |(name, &node): (&OsString, &NodeId)| {
            let file = machine.tree.file(node).ok();
            DirEntry {
                name: name.clone(),
                is_dir: file.is_none(),
                len: file.map_or(0, |file| file.len() as u64),
            }
        };
        Ok(machine
            .tree
            .dir(dir)?
            .entries()
            .iter()
            .map(describe)
            .collect())
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn RawFile>> {
        Ok(Arc::new(self.open_file(path, access)?))
    }

    fn open_durable(&self, path: &Path) -> io::Result<Box<dyn DurableWriter>> {
        Ok(Box::new(self.open_file(path, Access::Write)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.enter()?
            .atomically(|machine| machine.tree.rename(from, to))
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = self.enter()?;
        match machine.refuses_links {
            true => Err(Errno::XDEV.into()),
            false => machine.atomically(|machine| machine.tree.link(from, to)),
        }
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.enter()?
            .atomically(|machine| machine.tree.remove(path, false))
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.enter()?
            .atomically(|machine| machine.tree.remove(path, true))
    }

    fn hold_up(&self) -> Option<Duration> {
        let mut machine = self.enter().ok()?;
        let is_slow = machine.strikes(Fault::SlowOperation, Path::new(""));
        is_slow.then(|| Duration::from_millis(1 << machine.pick(0..12)))
    }

    fn free_bytes(&self, _dir: &Path) -> io::Result<u64> {
        let mut machine = self.enter()?;
        let capacity = machine.capacity;
        Ok(capacity.map_or(1 << 40, |it| it.saturating_sub(machine.used_bytes())))
    }

    /// Leaves out what is not under `dir`, so that it hides no missing sync elsewhere.
    fn sync_file_system(&self, dir: &dyn RawFile) -> io::Result<()> {
        let dir: &OpenFile = (dir as &dyn Any).downcast_ref().ok_or(Errno::BADF)?;
        let (mut machine, top, dir) = (self.enter()?, dir.node, &dir.path);
        machine.atomically(|machine| {
            machine.fail_if(Fault::FailedSync, dir, Errno::IO)?;
            machine.tree.sync_under(top)?;
            machine.sweep();
            Ok(())
        })
    }

    fn sync(&self, files: &[&dyn RawFile]) -> Vec<io::Result<()>> {
        // Syncs submitted together finish in any order, so a crash may fall between any of them.
        let mut order: Vec<usize> = (0..files.len()).collect();
        if let Ok(mut machine) = self.enter() {
            machine.rng.shuffle(&mut order);
        }
        let mut results: Vec<_> = order
            .into_iter()
            .map(|index| (index, self.sync_one(files[index])))
            .collect();
        results.sort_unstable_by_key(|&(index, _)| index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
