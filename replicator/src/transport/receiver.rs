//! Moves bytes from one socket to the node, and never waits. One worker owns it.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::sender::Sender;
use super::socket::{Socket, refusal};
use super::stream::{Security, Stream};
use crate::node::{Connection, Node};
use crate::wire::{Decoder, Filled};

/// How many reads a connection gets before the others have their turn.
const READS_PER_TURN: usize = 4;

pub struct Receiver {
    connection: Arc<Connection>,
    remote: SocketAddr,
    socket: Arc<dyn Socket>,
    sender: Arc<Sender>,
    decoder: Decoder,
    /// Readiness is reported only when it changes, so it is remembered here.
    is_readable: bool,
    is_hung_up: bool,
    wants_flush: bool,
}

impl Receiver {
    pub fn new(
        connection: Arc<Connection>,
        stream: Stream,
        security: &Security,
    ) -> io::Result<Self> {
        let (remote, socket) = (stream.remote(), stream.secure(security)?);
        Ok(Self {
            sender: Arc::new(Sender::new(connection.clone(), socket.clone())),
            connection,
            remote,
            socket,
            decoder: Decoder::default(),
            is_readable: false,
            is_hung_up: false,
            wants_flush: false,
        })
    }

    pub fn connection(&self) -> &Arc<Connection> {
        &self.connection
    }

    pub fn remote(&self) -> SocketAddr {
        self.remote
    }

    /// The same socket's other direction.
    pub fn sender(&self) -> &Arc<Sender> {
        &self.sender
    }

    pub fn register(&self, registry: &Registry, token: Token) -> io::Result<()> {
        let interest = Interest::READABLE | Interest::WRITABLE;
        registry.register(
            &mut SourceFd(&self.socket.tcp().as_raw_fd()),
            token,
            interest,
        )
    }

    pub fn deregister(&self, registry: &Registry) -> io::Result<()> {
        registry.deregister(&mut SourceFd(&self.socket.tcp().as_raw_fd()))
    }

    pub fn note(&mut self, event: &Event) {
        self.is_hung_up |= event.is_read_closed() || event.is_error();
        self.is_readable |= event.is_readable() || self.is_hung_up;
        self.wants_flush |= event.is_writable();
    }

    /// Whether it has more to do without any new event.
    pub fn is_busy(&self) -> bool {
        self.is_readable || self.wants_flush
    }

    /// Whether the sender may be able to go on, since the last call.
    pub fn take_wants_flush(&mut self) -> bool {
        std::mem::take(&mut self.wants_flush)
    }

    pub fn read(&mut self, node: &Node) -> io::Result<()> {
        for _ in 0..READS_PER_TURN {
            if !self.is_readable || self.connection.is_closed() {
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
            let hosts = self.socket.certified_hosts();
            (node
                .peers()
                .receive(&self.connection, &mut self.decoder, hosts))
            .map_err(|error| refusal(error.to_string()))?;
            self.wants_flush |= self.socket.has_unsent();
        }
        Ok(())
    }
}
