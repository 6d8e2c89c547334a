//! One io_uring, used by one thread at a time and empty between calls.
#![allow(unsafe_code)]

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::thread;
use std::time::Duration;

use io_uring::squeue::Entry;
use io_uring::types::{Fd, FsyncFlags};
use io_uring::{IoUring, Probe, opcode};
use rustix::io::Errno;

use super::file::RealFile;

/// An entry's length has 32 bits. Anything longer becomes a short write.
const WRITE_BYTES_MAX: usize = 1 << 30;
/// How often to look for completions when the kernel will not let us wait for them.
const POLL_INTERVAL: Duration = Duration::from_micros(200);

pub(super) struct Ring {
    ring: IoUring,
    /// Why the kernel refused to be entered. Entries whose buffers are gone may still be queued,
    /// so the ring is never entered again.
    refusal: Option<io::Error>,
}

impl Ring {
    pub fn new(entries: u32) -> io::Result<Self> {
        Ok(Self {
            ring: IoUring::new(entries)?,
            refusal: None,
        })
    }

    /// For callers that can do without: running out of rings must not fail a write or a sync.
    pub fn new_or_warn(entries: u32) -> Option<Self> {
        Self::new(entries)
            .inspect_err(|cause| tracing::warn!(%cause, "no further io_uring; using plain calls"))
            .ok()
    }

    /// Checks that the kernel has the operations we need, and lets us submit.
    pub fn probe(&mut self) -> io::Result<()> {
        let mut probe = Probe::new();
        self.ring.submitter().register_probe(&mut probe)?;
        for (code, name) in [
            (opcode::Fsync::CODE, "fsync"),
            (opcode::Write::CODE, "write"),
        ] {
            if !probe.is_supported(code) {
                let lack = format!("this kernel's rings cannot {name}");
                return Err(io::Error::new(ErrorKind::Unsupported, lack));
            }
        }
        // SAFETY: a no-op refers to nothing.
        unsafe { self.run([opcode::Nop::new().build()]) };
        self.refusal.take().map_or(Ok(()), Err)
    }

    /// Lets `count` syncs run at once, and so share the device's flushes. The kernel's own limit
    /// is four for each core. One older than 5.15 refuses, and syncs just as well.
    pub fn widen(&self, count: u32) {
        let (submitter, mut limits) = (self.ring.submitter(), [0, 0]);
        if submitter.register_iowq_max_workers(&mut limits).is_ok() && limits[0] < count {
            let _ = submitter.register_iowq_max_workers(&mut [count, 0]);
        }
    }

    pub fn is_retired(&self) -> bool {
        self.refusal.is_some()
    }

    /// Syncs `files` at once. Gives results for those that the kernel took, which come first.
    pub fn sync(&mut self, files: &[&RealFile]) -> impl Iterator<Item = io::Result<()>> {
        let entries = files.iter().map(|file| {
            let flags = if file.is_dir() {
                FsyncFlags::empty()
            } else {
                FsyncFlags::DATASYNC
            };
            opcode::Fsync::new(Fd(file.as_fd().as_raw_fd()))
                .flags(flags)
                .len(file.sync_extent())
                .build()
        });
        // SAFETY: the entries refer only to descriptors, which `files` keeps open.
        let results = unsafe { self.run(entries) };
        results
            .into_iter()
            .zip(files)
            .map(|(result, file)| match result {
                Ok(_) => Ok(()),
                // Interrupted is not failed: no page has been given up.
                Err(Errno::INTR) => file.sync(),
                Err(errno) => Err(errno.into()),
            })
    }

    /// Writes in one system call. `None` if the kernel did not take the write.
    pub fn write(
        &mut self,
        file: BorrowedFd<'_>,
        bytes: &[u8],
        position: u64,
    ) -> Option<rustix::io::Result<usize>> {
        let len = bytes.len().min(WRITE_BYTES_MAX) as u32;
        let entry = opcode::Write::new(Fd(file.as_raw_fd()), bytes.as_ptr(), len)
            .offset(position)
            .build();
        // SAFETY: `file` and `bytes` are borrowed until we return.
        unsafe { self.run([entry]) }.pop()
    }

    /// Submits `entries`, and returns only when the kernel has finished all that it took.
    /// It takes them in order, so the results are those of a prefix.
    ///
    /// # Safety
    /// Whatever the entries refer to must stay valid during the call.
    unsafe fn run(
        &mut self,
        entries: impl IntoIterator<Item = Entry>,
    ) -> Vec<rustix::io::Result<usize>> {
        if self.is_retired() {
            return Vec::new();
        }
        let mut results = Vec::new();
        for entry in entries {
            let entry = entry.user_data(results.len() as u64);
            // SAFETY: valid during the call, by the caller's word. Afterwards the entry has
            // completed, or it is stuck in a retired ring, which the kernel never reads.
            if unsafe { self.ring.submission().push(&entry) }.is_err() {
                break;
            }
            results.push(Err(Errno::INPROGRESS));
        }

        let mut completed = 0;
        while completed < results.len() {
            if self.is_retired() {
                thread::sleep(POLL_INTERVAL);
            } else if let Err(error) = self.ring.submit_and_wait(results.len() - completed)
                && error.kind() != ErrorKind::Interrupted
            {
                let never_taken = self.ring.submission().len();
                results.truncate(results.len() - never_taken);
                self.refusal = Some(error);
            }
            for completion in self.ring.completion() {
                let code = completion.result();
                results[completion.user_data() as usize] =
                    usize::try_from(code).map_err(|_| Errno::from_raw_os_error(-code));
                completed += 1;
            }
        }
        if let Some(cause) = &self.refusal {
            tracing::warn!(%cause, "io_uring refused a submission; using plain calls");
        }
        results
    }
}
