//! Operations on an open file, and on its mappings.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::MutexGuard;
use rustix::io::Errno;

use super::directory::NodeId;
use super::faults::Fault;
use super::holds::{Misuse, Pin, Viewed, Violation};
use super::machine::{Machine, Process, extent};
use super::transfer::{Manner, Transfer};
use super::tree::Node;
use crate::fs::seam::{check_aligned, check_view};
use crate::fs::{DirLock, DurableWriter, Fetched, Mapping, RawFile};

#[derive(Clone)]
pub(super) struct OpenFile {
    pub process: Process,
    pub node: NodeId,
    pub path: Arc<Path>,
    pub is_writable: bool,
    pub bypasses_cache: bool,
    pub _pin: Arc<Pin>,
}

impl OpenFile {
    fn enter_to_write(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.process.enter()?;
        if !self.is_writable {
            return Err(Errno::BADF.into());
        }
        Ok(machine)
    }

    fn transfer<'a>(&'a self, machine: &'a mut Machine) -> Transfer<'a> {
        Transfer {
            machine,
            node: self.node,
            path: &self.path,
        }
    }

    pub fn sync(&self) -> io::Result<()> {
        self.process.enter()?.atomically(|machine| {
            let result = machine.fail_if(Fault::FailedSync, &self.path, Errno::IO);
            match (machine.tree.node_mut(self.node)?, &result) {
                (Node::File(file), Ok(())) => file.sync(),
                (Node::File(file), Err(_)) => file.give_up(0..usize::MAX),
                (Node::Directory(dir), Ok(())) => {
                    if dir.sync() {
                        machine.sweep();
                    }
                }
                (Node::Directory(_), Err(_)) => {}
            }
            result
        })
    }
}

impl RawFile for OpenFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.process.enter()?.tree.file(self.node)?.len() as u64)
    }

    fn is_shared(&self) -> io::Result<bool> {
        Ok(self.process.enter()?.tree.is_shared(self.node))
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        self.transfer(&mut *self.process.enter()?)
            .read(buffer, position, self.bypasses_cache)
    }

    fn write_at(&self, buffers: &[IoSlice<'_>], position: u64) -> io::Result<usize> {
        let mut bytes = Vec::with_capacity(buffers.iter().map(|buffer| buffer.len()).sum());
        buffers
            .iter()
            .for_each(|buffer| bytes.extend_from_slice(buffer));
        let manner = match self.bypasses_cache {
            true => {
                (buffers.iter()).try_for_each(|buffer| check_aligned(buffer, position))?;
                Manner::Direct
            }
            false => Manner::Buffered,
        };
        self.transfer(&mut *self.enter_to_write()?)
            .write(&bytes, position, manner)
    }

    fn wait(&self, span: Duration) {
        if let Ok(mut machine) = self.process.enter() {
            machine.read_outage = machine.read_outage.saturating_sub(span);
        }
    }

    fn reserve(&self, range: Range<u64>) -> io::Result<()> {
        let range = extent(range.start, range.end.saturating_sub(range.start))?;
        self.enter_to_write()?.atomically(|machine| {
            let room = machine.room(self.node, range.clone(), &self.path)?;
            let fits = room == range.len();
            // When it runs out, ext4 keeps what it has taken so far.
            if fits || machine.rng.bool() {
                machine
                    .tree
                    .file_mut(self.node)?
                    .allocate(range.start..range.start + room);
            }
            if fits {
                Ok(())
            } else {
                Err(Errno::NOSPC.into())
            }
        })
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        let len = extent(0, len)?.end;
        self.enter_to_write()?.atomically(|machine| {
            if let Some(view) = machine.holds.view_past(self.node, len) {
                machine.record(Violation::new(&self.path, view, Misuse::Cut));
            }
            machine.tree.file_mut(self.node)?.set_len(len);
            Ok(())
        })
    }

    // Any unsynced sector may reach the disk at any time already.
    fn start_writeback(&self, _range: Range<u64>) {}

    fn map(&self, capacity: u64, lock: Arc<dyn DirLock>) -> io::Result<Arc<dyn Mapping>> {
        self.process.enter()?.tree.file(self.node)?;
        let capacity = usize::try_from(capacity).map_err(|_| Errno::NOMEM)?;
        Ok(Arc::new(SimMapping {
            file: self.clone(),
            capacity,
            _lock: lock,
        }))
    }
}

impl DurableWriter for OpenFile {
    fn write_at(&mut self, blocks: &[u8], position: u64) -> io::Result<usize> {
        check_aligned(blocks, position)?;
        self.transfer(&mut *self.enter_to_write()?)
            .write(blocks, position, Manner::Durable)
    }

    fn is_direct(&self) -> bool {
        true
    }
}

struct SimMapping {
    file: OpenFile,
    capacity: usize,
    _lock: Arc<dyn DirLock>,
}

impl Mapping for SimMapping {
    fn fetch(&self, range: Range<u64>) -> io::Result<Fetched> {
        let range = check_view(range, self.capacity)?;
        (self.file.transfer(&mut *self.file.process.enter()?)).fault_in(range)?;
        Ok(Fetched::Mapped)
    }

    fn view(self: Arc<Self>, range: Range<u64>) -> io::Result<Bytes> {
        let range = check_view(range, self.capacity)?;
        let viewed = self
            .file
            .transfer(&mut *self.file.process.enter()?)
            .view(range)?;
        Ok(Bytes::from_owner(View {
            viewed,
            _mapping: self,
        }))
    }
}

struct View {
    viewed: Arc<Viewed>,
    _mapping: Arc<SimMapping>,
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        &self.viewed.bytes
    }
}
