//! One io_uring, with many writes and syncs in flight. One thread submits to it and reaps it.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::mem;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use io_uring::squeue::Entry;
use io_uring::types::{Fd, FsyncFlags};
use io_uring::{IoUring, Probe, opcode};
use parking_lot::Mutex;

use super::stopwatch::Stopwatch;
use crate::fs::RawFile;

const ENTRIES: u32 = 128;

/// The result of an operation; `None` if the kernel never took it.
pub(in crate::fs) type Outcome = Option<io::Result<usize>>;

pub(crate) struct Ring {
    fd: RawFd,
    state: Mutex<State>,
    stopwatch: Stopwatch,
}

struct State {
    ring: IoUring,
    /// In the order of submission.
    in_flight: BTreeMap<u64, Operation>,
    last_id: u64,
    /// Set once the kernel has refused to be entered. Entries whose buffers are gone may still be
    /// queued, so the ring is never entered again.
    is_retired: bool,
}

/// Keeps alive all that an entry refers to.
struct Operation {
    _file: Arc<dyn RawFile>,
    _buffers: (Vec<Bytes>, Vec<IoVec>),
    /// When a sync began.
    began: Option<Instant>,
    reply: oneshot::Sender<io::Result<usize>>,
}

/// A `libc::iovec` that can be sent between threads.
#[repr(C)]
struct IoVec {
    base: usize,
    len: usize,
}

impl Ring {
    /// Fails if the host refuses io_uring, or lacks an operation that we need.
    pub(super) fn new(stopwatch: Stopwatch) -> io::Result<Self> {
        let mut ring = IoUring::new(ENTRIES)?;
        let mut probe = Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        for (code, name) in [
            (opcode::Fsync::CODE, "fsync"),
            (opcode::Writev::CODE, "write"),
        ] {
            if !probe.is_supported(code) {
                let lack = format!("this kernel's rings cannot {name}");
                return Err(io::Error::new(ErrorKind::Unsupported, lack));
            }
        }
        // A seccomp profile may allow all of that, and refuse this.
        ring.submit()?;
        ring.completion().sync();
        Ok(Self {
            fd: ring.as_raw_fd(),
            state: Mutex::new(State {
                ring,
                in_flight: BTreeMap::new(),
                last_id: 0,
                is_retired: false,
            }),
            stopwatch,
        })
    }

    /// Lets the calling thread have `count` operations running at once. The kernel's own limit is
    /// four for each core. One older than 5.15 refuses, and works all the same.
    pub(in crate::fs) fn widen(&self, count: u32) {
        let state = self.state.lock();
        let _ = (state.ring.submitter()).register_iowq_max_workers(&mut [count, 0]);
    }

    /// It is readable while there are completions to [reap](Self::reap).
    pub(in crate::fs) fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor must stay open. It belongs to the ring, which lives as we do.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }

    pub(in crate::fs) async fn write(
        &self,
        file: &Arc<dyn RawFile>,
        buffers: &[Bytes],
        position: u64,
    ) -> Outcome {
        let completion = {
            let buffers = buffers.to_vec();
            let describe = |buffer: &Bytes| IoVec {
                base: buffer.as_ptr().expose_provenance(),
                len: buffer.len(),
            };
            let vectors: Vec<_> = buffers.iter().map(describe).collect();
            let (fd, count) = (Fd(file.descriptor()?), vectors.len() as u32);
            let entry = opcode::Writev::new(fd, vectors.as_ptr().cast(), count);
            let entry = entry.offset(position).build();
            self.push(entry, file, (buffers, vectors), None)?
        };
        completion.await.ok()
    }

    /// Syncs the first `len` bytes, or with 0 all of them.
    pub(in crate::fs) async fn sync(&self, file: &Arc<dyn RawFile>, len: u32) -> Outcome {
        let entry = opcode::Fsync::new(Fd(file.descriptor()?));
        let entry = entry.flags(FsyncFlags::DATASYNC).len(len).build();
        let completion = self.push(entry, file, Default::default(), Some(Instant::now()))?;
        completion.await.ok()
    }

    /// `entry` refers to nothing but `file` and `buffers`.
    fn push(
        &self,
        entry: Entry,
        file: &Arc<dyn RawFile>,
        buffers: (Vec<Bytes>, Vec<IoVec>),
        began: Option<Instant>,
    ) -> Option<oneshot::Receiver<io::Result<usize>>> {
        let state = &mut *self.state.lock();
        if state.is_retired || state.in_flight.len() == ENTRIES as usize {
            return None;
        }
        state.last_id += 1;
        let entry = entry.user_data(state.last_id);
        // SAFETY: what the entry refers to must stay valid until it completes. `in_flight` owns all
        // of that until then, or until the entry is stuck in a retired ring, which is never read.
        unsafe { state.ring.submission().push(&entry) }.ok()?;
        let (reply, completion) = oneshot::channel();
        let operation = Operation {
            _file: Arc::clone(file),
            _buffers: buffers,
            began,
            reply,
        };
        state.in_flight.insert(state.last_id, operation);
        Some(completion)
    }

    /// Hands the kernel what has been pushed.
    pub(in crate::fs) fn submit(&self) {
        let state = &mut *self.state.lock();
        while !state.is_retired && !state.ring.submission().is_empty() {
            match state.ring.submit() {
                Err(cause) if cause.kind() != ErrorKind::Interrupted => {
                    tracing::warn!(%cause, "io_uring refused a submission; using plain calls");
                    state.is_retired = true;
                    // The kernel takes entries in order.
                    for _ in 0..state.ring.submission().len() {
                        state.in_flight.pop_last();
                    }
                }
                _ => {}
            }
        }
    }

    /// Answers the operations that have completed.
    pub(in crate::fs) fn reap(&self) {
        let state = &mut *self.state.lock();
        for completion in state.ring.completion() {
            let Some(operation) = state.in_flight.remove(&completion.user_data()) else {
                continue;
            };
            if let Some(began) = operation.began {
                self.stopwatch.add(began.elapsed());
            }
            let code = completion.result();
            let result = usize::try_from(code).map_err(|_| io::Error::from_raw_os_error(-code));
            // Its task may have been dropped.
            let _ = operation.reply.send(result);
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // The kernel may still read the buffers of any that are left.
        mem::forget(
            mem::take(&mut self.in_flight)
                .into_values()
                .collect::<Vec<_>>(),
        );
    }
}
