//! Moving bytes in and out of a file, and all that can go wrong on the way.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rustix::io::Errno;

use super::directory::NodeId;
use super::faults::Fault;
use super::file::{File, Page};
use super::holds::{Misuse, Viewed, Violation};
use super::machine::{Machine, crashed, extent};
use crate::fs::{BLOCK, SECTOR};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
    Buffered,
    /// In whole blocks, which the device may hold in its own cache until a sync.
    Direct,
    Durable,
}

pub(super) struct Transfer<'a> {
    pub machine: &'a mut Machine,
    pub node: NodeId,
    pub path: &'a Path,
}

impl Transfer<'_> {
    fn file(&self) -> io::Result<&File> {
        self.machine.tree.file(self.node)
    }

    fn file_mut(&mut self) -> io::Result<&mut File> {
        self.machine.tree.file_mut(self.node)
    }

    fn strikes(&mut self, fault: Fault) -> bool {
        self.machine.strikes(fault, self.path)
    }

    pub fn read(
        &mut self,
        buffer: &mut [u8],
        position: u64,
        bypasses_cache: bool,
    ) -> io::Result<usize> {
        let file_len = self.file()?.len();
        let position = position.min(file_len as u64) as usize;
        let mut len = buffer.len().min(file_len - position);
        if len > 0 && !self.machine.read_outage.is_zero() {
            return Err(Errno::IO.into());
        }
        if len > 0 && self.strikes(Fault::FailedRead) {
            let turn = self.machine.faults.count(Fault::FailedRead) % 2;
            return Err([Errno::TIMEDOUT, Errno::IO][turn as usize].into());
        }
        self.maybe_spoil(position..position + len)?;
        len = match self
            .file()?
            .readable(position..position + len, bypasses_cache)
        {
            0 if len > 0 => return Err(Errno::IO.into()),
            readable => readable,
        };
        if len > 1 && self.strikes(Fault::ShortRead) {
            len = self.machine.pick(1..len);
        }
        self.maybe_rot(position..position + len)?;
        self.file()?.cached().read(&mut buffer[..len], position);
        Ok(len)
    }

    pub fn fault_in(&mut self, range: Range<usize>) -> io::Result<()> {
        if !self.machine.read_outage.is_zero() {
            return Err(Errno::FAULT.into());
        }
        self.maybe_spoil(range.clone())?;
        match self.misuse_in_touching(range)? {
            Some(_) => Err(Errno::FAULT.into()),
            None => Ok(()),
        }
    }

    fn misuse_in_touching(&self, range: Range<usize>) -> io::Result<Option<Misuse>> {
        let file = self.file()?;
        if !range.is_empty() && range.end > file.len() {
            return Ok(Some(Misuse::PastTheEnd));
        }
        Ok((file.readable(range.clone(), false) < range.len()).then_some(Misuse::Unreadable))
    }

    pub fn view(&mut self, range: Range<usize>) -> io::Result<Arc<Viewed>> {
        if let Some(misuse) = self.misuse_in_touching(range.clone())? {
            let violation = Violation::new(self.path, range, misuse);
            let error = io::Error::new(io::ErrorKind::UnexpectedEof, violation.to_string());
            self.machine.record(violation);
            return Err(error);
        }
        self.maybe_rot(range.clone())?;
        let viewed = Arc::new(Viewed {
            start: range.start,
            bytes: self.file()?.cached().to_vec(range),
        });
        self.machine.holds.watch(self.node, &viewed);
        Ok(viewed)
    }

    fn maybe_spoil(&mut self, range: Range<usize>) -> io::Result<()> {
        let file = self.file()?;
        let blocks = (range.start / BLOCK * BLOCK..range.end).step_by(BLOCK);
        let clean: Vec<_> = blocks.filter(|&start| file.is_clean(start)).collect();
        if !range.is_empty() && !clean.is_empty() && self.strikes(Fault::UnreadableSector) {
            let position = clean[self.machine.pick(0..clean.len())];
            self.file_mut()?.make_unreadable(position, Page::Evicted);
        }
        Ok(())
    }

    fn maybe_rot(&mut self, range: Range<usize>) -> io::Result<()> {
        if !range.is_empty() && self.strikes(Fault::BitRot) {
            let (position, bit) = (self.machine.pick(range), self.machine.rng.u8(..8));
            self.file_mut()?.flip_bit(position, bit);
        }
        Ok(())
    }

    pub fn write(&mut self, bytes: &[u8], position: u64, manner: Manner) -> io::Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        let range = extent(position, bytes.len() as u64)?;
        let position = range.start;
        self.check_views(bytes, position)?;
        if let Some(machine) = self.machine.keep_crash_point() {
            // It fails, having been interrupted.
            let _ = Transfer { machine, ..*self }.write(bytes, position as u64, manner);
        }
        let is_interrupted = self.machine.is_interrupted();
        let mut bytes = &bytes[..self.machine.room(self.node, range, self.path)?];
        if is_interrupted {
            self.write_partly(bytes, position, manner)?;
            return Err(crashed());
        }
        if bytes.is_empty() {
            return Err(Errno::NOSPC.into());
        }
        bytes = &bytes[..self.file()?.writable(position..position + bytes.len())];
        if bytes.is_empty() {
            return Err(Errno::IO.into());
        }
        if self.strikes(Fault::FailedWrite) {
            self.write_partly(bytes, position, manner)?;
            // Where it was the flush that failed, the bytes only look written.
            if manner == Manner::Durable && self.machine.rng.bool() {
                self.file_mut()?.give_up(position..position + bytes.len());
            }
            return Err(Errno::IO.into());
        }

        let unit = if manner == Manner::Buffered { 1 } else { BLOCK };
        if bytes.len() > unit && self.strikes(Fault::ShortWrite) {
            bytes = &bytes[..unit * self.machine.pick(1..bytes.len() / unit)];
        }
        let landing = self.landing(position..position + bytes.len(), unit.max(SECTOR))?;
        let file = self.file_mut()?;
        file.write(bytes, landing);
        if manner == Manner::Durable {
            file.persist(landing..landing + bytes.len());
        }
        Ok(bytes.len())
    }

    fn check_views(&mut self, bytes: &[u8], position: usize) -> io::Result<()> {
        let cached = self.file()?.cached();
        if let Some(view) = self
            .machine
            .holds
            .view_changed_by(self.node, cached, bytes, position)
        {
            self.machine
                .record(Violation::new(self.path, view, Misuse::Changed));
        }
        Ok(())
    }

    /// What is left of a write that did not finish. None of it is durable yet.
    fn write_partly(&mut self, bytes: &[u8], position: usize, manner: Manner) -> io::Result<()> {
        if self.machine.rng.bool() {
            self.file_mut()?.write(bytes, position);
        } else if manner == Manner::Buffered {
            let len = self.machine.pick(0..bytes.len() + 1);
            self.file_mut()?.write(&bytes[..len], position);
        } else {
            // The cache is filled from front to back, but a device takes sectors in any order.
            for (index, sector) in bytes.chunks(SECTOR).enumerate() {
                if self.machine.rng.bool() {
                    self.file_mut()?.write(sector, position + index * SECTOR);
                }
            }
        }
        Ok(())
    }

    /// Where a write meant for `range` starts: there, or some multiple of `step` away.
    fn landing(&mut self, range: Range<usize>, step: usize) -> io::Result<usize> {
        let (len, within_step) = (self.file()?.len().max(range.end), range.start % step);
        let other_places = (len - range.len() - within_step) / step;
        if other_places == 0 || !self.strikes(Fault::MisdirectedWrite) {
            return Ok(range.start);
        }
        // The file system believes in the write, so the file grows as if it had gone well.
        let file = self.file_mut()?;
        if len > file.len() {
            file.write(
                &vec![0; len - file.len().max(range.start)],
                file.len().max(range.start),
            );
        }
        let place = self.machine.pick(0..other_places);
        Ok((place + usize::from(place >= range.start / step)) * step + within_step)
    }
}
