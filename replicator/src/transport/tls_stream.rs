//! TLS over a socket that does not block.

use std::io::{self, BufReader, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::Connection;
use rustls::client::verify_server_name;
use rustls::pki_types::ServerName;
use rustls::server::ParsedCertificate;

use super::socket::refusal;
use crate::tls::explain;

/// rustls asks for 4 KiB at a time, which would be a system call each.
const READ_BUFFER_BYTES: usize = 64 << 10;
/// How much may be encrypted and not yet taken by the socket.
const WRITE_BUFFER_BYTES: usize = 256 << 10;

pub struct TlsStream {
    session: Connection,
    tcp: BufReader<SharedTcp>,
}

struct SharedTcp(Arc<TcpStream>);

impl Read for SharedTcp {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

impl TlsStream {
    pub fn new(mut session: Connection, tcp: Arc<TcpStream>) -> Self {
        session.set_buffer_limit(Some(WRITE_BUFFER_BYTES));
        let tcp = BufReader::with_capacity(READ_BUFFER_BYTES, SharedTcp(tcp));
        Self { session, tcp }
    }

    /// Whether the other side's certificate has `name` among its subject alternative names.
    pub fn peer_is_named(&self, name: &ServerName) -> bool {
        let own = self.session.peer_certificates().and_then(<[_]>::first);
        let parsed = own.and_then(|own| ParsedCertificate::try_from(own).ok());
        parsed.is_some_and(|parsed| verify_server_name(&parsed, name).is_ok())
    }

    pub fn has_unsent(&self) -> bool {
        self.session.wants_write()
    }

    /// Goes on with the handshake until it is over, or the socket would block.
    #[cfg(feature = "etcd")]
    pub fn shake_hands(&mut self) -> io::Result<()> {
        while self.session.is_handshaking() {
            self.flush()?;
            self.decrypt()?;
        }
        Ok(())
    }

    /// Takes in more of the stream. Called only with no plaintext waiting, which bounds that.
    fn decrypt(&mut self) -> io::Result<()> {
        let read = self.session.read_tls(&mut self.tcp);
        let is_hung_up = match &read {
            Ok(bytes) => *bytes == 0,
            Err(error) => error.kind() == ErrorKind::ConnectionReset,
        };
        // Whoever merely checks that this node's port is open does the same, and is no refusal.
        let has_dialled = matches!(self.session, Connection::Client(_));
        if is_hung_up && has_dialled && self.session.is_handshaking() {
            return Err(refusal(
                "the other side hung up during the handshake; does it have TLS?",
            ));
        }
        read?;
        if let Err(error) = self.session.process_new_packets() {
            // The alert tells the other side's operator why.
            _ = self.flush();
            return Err(refused(error));
        }
        Ok(())
    }
}

impl Read for TlsStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.session.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.decrypt()?,
                // Frames have lengths, so an end with no notice cannot pass off part of one.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                read => return read,
            }
        }
    }
}

impl Write for TlsStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.flush()?;
        match self.session.writer().write_vectored(slices)? {
            // Full, and waiting for the handshake.
            0 => Err(ErrorKind::WouldBlock.into()),
            taken => Ok(taken),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.session.wants_write() {
            if self.session.write_tls(&mut &*self.tcp.get_ref().0)? == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
        }
        Ok(())
    }
}

pub(super) fn refused(error: rustls::Error) -> io::Error {
    refusal(explain(&error))
}
