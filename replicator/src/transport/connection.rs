//! Moves bytes between one socket and its link, and never waits.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use mio::event::Event;
use mio::{Registry, Token};

use super::socket::{Socket, refusal};
use super::stream::{Security, Stream};
use crate::node::{Link, Node};
use crate::wire::{Decoder, Filled};

/// How many reads a connection gets before the others have their turn.
const READS_PER_TURN: usize = 8;
const SLICES_PER_WRITE: usize = 256;

pub struct Connection {
    pub link: Arc<Link>,
    pub remote: SocketAddr,
    socket: Box<dyn Socket>,
    decoder: Decoder,
    /// Taken from the outbox, and not yet written.
    unsent: VecDeque<Bytes>,
    /// Readiness is reported only when it changes, so it is remembered here.
    is_readable: bool,
    is_writable: bool,
    is_hung_up: bool,
    pub wants_flush: bool,
}

impl Connection {
    pub fn new(
        link: Arc<Link>,
        stream: Stream,
        security: &Security,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Self> {
        Ok(Self {
            link,
            remote: stream.remote,
            socket: stream.register(security, registry, token)?,
            decoder: Decoder::default(),
            unsent: VecDeque::new(),
            is_readable: false,
            is_writable: false,
            is_hung_up: false,
            wants_flush: true,
        })
    }

    pub fn note(&mut self, event: &Event) {
        self.is_hung_up |= event.is_read_closed() || event.is_error();
        self.is_readable |= event.is_readable() || self.is_hung_up;
        self.is_writable |= event.is_writable();
    }

    /// Whether it has more to do without any new event.
    pub fn is_busy(&self) -> bool {
        self.is_readable || (self.is_writable && self.wants_flush)
    }

    pub fn read(&mut self, node: &Node) -> io::Result<()> {
        for _ in 0..READS_PER_TURN {
            if !self.is_readable || self.link.is_closed() {
                break;
            }
            match self.socket.fill(&mut self.decoder) {
                Ok(Filled::Full) => {}
                // Asking again would only cost a system call: more bytes bring a new event.
                Ok(Filled::Short) => self.is_readable = self.is_hung_up,
                Ok(Filled::Ended) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_readable = false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
            node.peers()
                .receive(&self.link, &mut self.decoder)
                .map_err(|error| refusal(error.to_string()))?;
            self.wants_flush |= self.socket.has_unsent();
        }
        Ok(())
    }

    /// Writes what all partitions have queued, in as few system calls as it fits in.
    pub fn write(&mut self) -> io::Result<()> {
        if !(self.wants_flush && self.is_writable) {
            return Ok(());
        }
        if self.unsent.is_empty() {
            self.link.take_outbox(&mut self.unsent);
            self.wants_flush = false;
        }
        loop {
            match self.send_unsent() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    (self.is_writable, self.wants_flush) = (false, true);
                    return Ok(());
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                sent => return sent,
            }
        }
    }

    fn send_unsent(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            let chunks = self.unsent.iter().take(SLICES_PER_WRITE);
            let slices: Vec<_> = chunks.map(|chunk| IoSlice::new(chunk)).collect();
            let written = self.socket.write(&slices)?;
            self.advance(written);
        }
        self.socket.flush()
    }

    fn advance(&mut self, mut written: usize) {
        while let Some(chunk) = self.unsent.pop_front_if(|chunk| chunk.len() <= written) {
            written -= chunk.len();
        }
        if let Some(chunk) = self.unsent.front_mut() {
            chunk.advance(written);
        }
    }
}
