//! Writes and syncs that are awaited, so that many are in flight together.
//!
//! One thread runs an event loop of tasks that never block. Their writes and syncs go through
//! io_uring, and whatever that cannot or will not do goes to a pool of threads as a plain call.
//! A simulated disk has neither the ring nor any thread, and a seed orders the steps.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use super::handle::{Disk, File};
use super::real::Ring;
use crate::cork;
use crate::error::{Error, Result};
use crate::task::{Executor, Supervisor, Threads, Timers};

/// The most writes that are worth having in flight on one disk.
pub(crate) const DEPTH: usize = 32;
/// A sync waits behind those writes three times: for its extents, its inode and the flush.
const SYNCS_PER_WRITE: usize = 3;

/// What an event loop needs from a real host.
pub(crate) struct Reactor {
    ring: Option<Ring>,
    /// Wakes the loop.
    event: OwnedFd,
    opened: Instant,
}

impl Reactor {
    pub fn new(ring: Option<Ring>) -> io::Result<Self> {
        Ok(Self {
            ring,
            event: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            opened: Instant::now(),
        })
    }

    fn run(&self, events: &Executor, timers: &Timers) {
        let supervisor = events.supervisor();
        let ring = self.ring.as_ref();
        ring.inspect(|ring| ring.widen(((1 + SYNCS_PER_WRITE) * DEPTH) as u32));
        loop {
            ring.inspect(|ring| ring.reap());
            timers.advance(self.opened.elapsed());
            // The acknowledgements of all the syncs that have ended leave together.
            supervisor.guard(|| {
                cork::hold(|| {
                    (0..events.ready_count()).for_each(|_| events.run(0));
                    ring.inspect(|ring| ring.submit());
                });
            });
            let now = self.opened.elapsed();
            let timeout = timers.advance(now).map(|deadline| deadline - now);
            if !events.park(|| self.wait(timeout)) {
                return;
            }
        }
    }

    fn wait(&self, timeout: Option<Duration>) {
        let ring = self.ring.as_ref().map_or(self.event.as_fd(), Ring::fd);
        let mut fds =
            [self.event.as_fd(), ring].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // After an interruption, the loop merely goes round.
        let _ = poll(&mut fds, timeout.as_ref());
        if !fds[0].revents().is_empty() {
            let _ = rustix::io::read(&self.event, &mut [0; 8]);
        }
    }

    fn wake(&self) {
        // It fails only if the counter is full, and then the loop is awake.
        let _ = rustix::io::write(&self.event, &1_u64.to_ne_bytes());
    }
}

pub(crate) struct IoQueue {
    disk: Disk,
    /// `None` on a simulated disk.
    reactor: Option<Arc<Reactor>>,
    events: Executor,
    blocking: Executor,
    timers: Arc<Timers>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl IoQueue {
    pub fn new(disk: Disk, reactor: Option<Reactor>, supervisor: &Arc<Supervisor>) -> Self {
        let reactor = reactor.map(Arc::new);
        let woken = reactor.clone();
        let wake = move || woken.iter().for_each(|reactor| reactor.wake());
        let blocking = match reactor {
            // So that a manifest or an open never waits behind the writes and the syncs.
            Some(_) => Threads::Pool {
                name: "strand-io",
                max: 3 * DEPTH,
            },
            None => Threads::Owner(Box::new(|| ())),
        };
        Self {
            disk,
            reactor,
            events: Executor::new(Threads::Owner(Box::new(wake)), supervisor),
            blocking: Executor::new(blocking, supervisor),
            timers: Arc::default(),
            thread: Mutex::default(),
        }
    }

    pub fn start(&self) -> io::Result<()> {
        if let Some(reactor) = self.reactor.clone() {
            let (events, timers) = (self.events.clone(), Arc::clone(&self.timers));
            let thread = thread::Builder::new().name("strand-events".into());
            *self.thread.lock() = Some(thread.spawn(move || reactor.run(&events, &timers))?);
        }
        self.blocking.start()
    }

    pub fn stop(&self) {
        self.events.stop();
        self.blocking.stop();
        drop(self.thread.lock().take().map(JoinHandle::join));
    }

    pub fn is_simulated(&self) -> bool {
        self.reactor.is_none()
    }

    /// The event loop. Only its tasks may [write](Self::write), [sync](Self::sync) or wait for
    /// the [timers](Self::timers), and they must not block.
    pub fn events(&self) -> &Executor {
        &self.events
    }

    /// For plain calls that an acknowledgement may be waiting for.
    pub fn blocking(&self) -> &Executor {
        &self.blocking
    }

    pub fn timers(&self) -> &Timers {
        &self.timers
    }

    /// How many syncs are worth having in flight for each write. Without a ring, each takes a thread.
    pub fn syncs_per_write(&self) -> usize {
        self.ring().map_or(1, |_| SYNCS_PER_WRITE)
    }

    /// Runs `work`, and says how long it took. Nothing takes time on a simulated disk.
    pub async fn timed<T>(&self, work: impl Future<Output = T>) -> (T, Option<Duration>) {
        let began = self.reactor.as_ref().map(|_| Instant::now());
        (work.await, began.map(|began| began.elapsed()))
    }

    pub async fn write(&self, file: &File, buffers: Vec<Bytes>, position: u64) -> Result<()> {
        let len: usize = buffers.iter().map(Bytes::len).sum();
        if let Some(ring) = self.ring()
            && let Some(Ok(written)) = ring.write(file.raw(), &buffers, position).await
            && written == len
        {
            return Ok(());
        }
        // Unlike a sync, a write can be made again. The plain call says what is wrong.
        let file = file.clone();
        let write = move || {
            let mut slices: Vec<_> = buffers.iter().map(|buffer| IoSlice::new(buffer)).collect();
            file.write_vectored(&mut slices, position)
        };
        self.blocking.call(write).await
    }

    /// Syncs at least the first `len` bytes. Without such a bound, a sync would also wait for what
    /// is appended meanwhile, and so end only when the writer stalls.
    pub async fn sync(&self, file: &File, len: u32) -> Result<()> {
        if let Some(ring) = self.ring() {
            match ring.sync(file.raw(), len).await {
                Some(Ok(_)) => return Ok(()),
                Some(Err(cause)) if !was_cut_short(&cause) => {
                    return Err(Error::io("sync", file.path(), cause));
                }
                _ => {}
            }
        }
        let (disk, file) = (self.disk.clone(), file.clone());
        self.blocking.call(move || disk.sync(&file)).await
    }

    fn ring(&self) -> Option<&Ring> {
        self.reactor.as_ref()?.ring.as_ref()
    }
}

/// Such a sync has not failed, as no page has been given up. A ring cancels what it can start no
/// worker for.
fn was_cut_short(cause: &io::Error) -> bool {
    cause.kind() == ErrorKind::Interrupted || cause.raw_os_error() == Some(libc::ECANCELED)
}
