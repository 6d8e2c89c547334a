//! Moves bytes from a connection's outbox to its socket. Any thread may do that, and none waits.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;

use super::socket::Socket;
use crate::node::Connection;

const SLICES_PER_WRITE: usize = 256;

pub struct Sender {
    connection: Arc<Connection>,
    socket: Arc<dyn Socket>,
    /// Taken from the outbox, and not yet written. Whoever has this lock writes.
    unsent: Mutex<VecDeque<Bytes>>,
    /// A flush has been asked for since the latest one began.
    is_wanted: AtomicBool,
}

/// How a flush has ended.
#[must_use]
#[derive(PartialEq, Eq)]
pub enum Flushed {
    /// All is sent, or the rest is left to another thread or to the socket's next event.
    Done,
    /// Another thread has left its flush to this one, which must see that it is made.
    Again,
}

impl Sender {
    pub(super) fn new(connection: Arc<Connection>, socket: Arc<dyn Socket>) -> Self {
        Self {
            connection,
            socket,
            unsent: Mutex::default(),
            is_wanted: AtomicBool::new(false),
        }
    }

    /// Writes what all partitions have queued, in as few system calls as it fits in.
    pub fn flush(&self) -> io::Result<Flushed> {
        self.is_wanted.store(true, SeqCst);
        // With the fence below: either this thread gets the lock, or its holder sees the flag.
        fence(SeqCst);
        let Some(mut unsent) = self.unsent.try_lock() else {
            return Ok(Flushed::Done);
        };
        self.is_wanted.store(false, SeqCst);
        let sent = self.send(&mut unsent).and_then(|()| {
            self.connection.take_outbox(&mut unsent);
            self.send(&mut unsent)
        });
        match sent {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.connection.handle_blocked(&mut unsent);
            }
            sent => sent?,
        }
        drop(unsent);
        fence(SeqCst);
        Ok(match self.is_wanted.load(SeqCst) {
            true => Flushed::Again,
            false => Flushed::Done,
        })
    }

    fn send(&self, unsent: &mut VecDeque<Bytes>) -> io::Result<()> {
        while !unsent.is_empty() {
            let chunks = unsent.iter().take(SLICES_PER_WRITE);
            let slices: Vec<_> = chunks.map(|chunk| IoSlice::new(chunk)).collect();
            let mut written = match self.socket.write(&slices) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                written => written?,
            };
            while let Some(chunk) = unsent.pop_front_if(|chunk| chunk.len() <= written) {
                written -= chunk.len();
            }
            if let Some(chunk) = unsent.front_mut() {
                chunk.advance(written);
            }
        }
        self.socket.flush()
    }
}
