//! A socket with mutual TLS. The handshake advances within ordinary reads and writes, so one that
//! stalls holds up nothing else, and ends as any connection does that never says hello.

use std::io::{self, BufReader, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::danger::ServerCertVerifier;
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::pki_types::{ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};

use super::socket::{Socket, refusal};
use crate::tls::{Tls, explain, provider};
use crate::wire::{Decoder, Filled};

/// rustls asks for 4 KiB at a time, which would be a system call each.
const READ_BUFFER_BYTES: usize = 64 << 10;
/// How much may be encrypted and not yet taken by the socket.
const WRITE_BUFFER_BYTES: usize = 256 << 10;

/// A node's settings for both ends of a connection.
pub struct MutualTls {
    dialling: Arc<ClientConfig>,
    accepting: Arc<ServerConfig>,
    servers: Arc<WebPkiServerVerifier>,
    clients: Arc<dyn ClientCertVerifier>,
    identity: Arc<CertifiedKey>,
}

impl MutualTls {
    pub fn new(tls: &Tls, identity: Arc<CertifiedKey>) -> io::Result<Self> {
        let resolver = Arc::new(SingleCertAndKey::from(identity.clone()));
        let servers = WebPkiServerVerifier::builder_with_provider(tls.roots.clone(), provider());
        let servers = servers.build().map_err(io::Error::other)?;
        let clients = WebPkiClientVerifier::builder_with_provider(tls.roots.clone(), provider());
        let clients = clients.build().map_err(io::Error::other)?;

        let mut dialling = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .with_webpki_verifier(servers.clone())
            .with_client_cert_resolver(resolver.clone());
        let mut accepting = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .with_client_cert_verifier(clients.clone())
            .with_cert_resolver(resolver);
        // A resumed session would let in a certificate that has since expired.
        dialling.resumption = Resumption::disabled();
        accepting.send_tls13_tickets = 0;
        Ok(Self {
            dialling: Arc::new(dialling),
            accepting: Arc::new(accepting),
            servers,
            clients,
            identity,
        })
    }

    /// Checks this node's certificate as would a peer with the same trust, both when it dials
    /// `address` and when it is dialled.
    pub(super) fn check_identity(&self, address: &str) -> io::Result<()> {
        let (name, now) = (server_name(address)?, UnixTime::now());
        let checked = self.identity.end_entity_cert().and_then(|own| {
            let intermediates = &self.identity.cert[1..];
            (self.servers).verify_server_cert(own, intermediates, &name, &[], now)?;
            self.clients.verify_client_cert(own, intermediates, now)
        });
        checked.map(drop).map_err(refused)
    }

    /// `dialled` is the `host:port` that the peer advertises, if this node made the connection.
    pub(super) fn secure(&self, tcp: TcpStream, dialled: Option<&str>) -> io::Result<TlsSocket> {
        let session = match dialled.map(server_name).transpose()? {
            Some(name) => ClientConnection::new(self.dialling.clone(), name).map(Connection::from),
            None => ServerConnection::new(self.accepting.clone()).map(Connection::from),
        };
        let mut session = session.map_err(refused)?;
        session.set_buffer_limit(Some(WRITE_BUFFER_BYTES));
        let tcp = Arc::new(tcp);
        let stream = TlsStream {
            session,
            tcp: BufReader::with_capacity(READ_BUFFER_BYTES, SharedTcp(tcp.clone())),
        };
        Ok(TlsSocket {
            tcp,
            stream: Mutex::new(stream),
        })
    }
}

fn server_name(address: &str) -> io::Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
        .map_err(|_| refusal(format!("no certificate can name the host {host:?}")))
}

fn refused(error: rustls::Error) -> io::Error {
    refusal(explain(&error))
}

pub(super) struct TlsSocket {
    tcp: Arc<TcpStream>,
    /// Both directions have one state. It is held for one call, and never for a wait.
    stream: Mutex<TlsStream>,
}

struct TlsStream {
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
    fn flush(&mut self) -> io::Result<()> {
        while self.session.wants_write() {
            if self.session.write_tls(&mut &*self.tcp.get_ref().0)? == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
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

impl Socket for TlsSocket {
    fn tcp(&self) -> &TcpStream {
        &self.tcp
    }

    fn fill(&self, decoder: &mut Decoder) -> io::Result<Filled> {
        // A read ends with its record, though more may have come.
        decoder
            .fill(&mut *self.stream.lock())
            .map(|filled| match filled {
                Filled::Short => Filled::Full,
                other => other,
            })
    }

    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut stream = self.stream.lock();
        stream.flush()?;
        match stream.session.writer().write_vectored(slices)? {
            // Full, and waiting for the handshake.
            0 => Err(ErrorKind::WouldBlock.into()),
            taken => Ok(taken),
        }
    }

    fn has_unsent(&self) -> bool {
        self.stream.lock().session.wants_write()
    }

    fn flush(&self) -> io::Result<()> {
        self.stream.lock().flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_checked_is_the_advertised_host() {
        for (address, host) in [
            ("node-1:9", "node-1"),
            ("127.0.0.1:9", "127.0.0.1"),
            ("[::1]:9", "::1"),
        ] {
            assert_eq!(server_name(address).unwrap().to_str(), host);
        }
        assert!(server_name("two words:9").is_err());
    }
}
