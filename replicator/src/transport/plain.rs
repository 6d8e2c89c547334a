//! A socket with no TLS.

use std::io::{self, IoSlice, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::socket::{Socket, refusal};
use crate::wire::{Decoder, Filled};

pub(super) struct PlainSocket {
    tcp: TcpStream,
    has_begun: AtomicBool,
}

impl PlainSocket {
    pub fn new(tcp: TcpStream) -> Self {
        let has_begun = AtomicBool::new(false);
        Self { tcp, has_begun }
    }
}

impl Socket for PlainSocket {
    fn tcp(&self) -> &TcpStream {
        &self.tcp
    }

    fn fill(&self, decoder: &mut Decoder) -> io::Result<Filled> {
        if !self.has_begun.load(Relaxed) {
            let mut start = [0; 2];
            self.tcp.peek(&mut start)?;
            // A TLS alert or handshake. As a frame's length, either is too long for a hello.
            if matches!(start, [0x15 | 0x16, 0x03]) {
                return Err(refusal("the other side speaks TLS, and this node has none"));
            }
            self.has_begun.store(true, Relaxed);
        }
        decoder.fill(&mut &self.tcp)
    }

    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        (&self.tcp).write_vectored(slices)
    }
}
