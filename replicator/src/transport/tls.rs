//! A socket with mutual TLS. The handshake advances within ordinary reads and writes, so one that
//! stalls holds up nothing else, and ends as any connection does that never says hello.

use std::io::{self, IoSlice, Write};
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
use super::tls_stream::{TlsStream, refused};
use crate::tls::{self, Tls, provider};
use crate::wire::{Decoder, Filled};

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
        let tcp = Arc::new(tcp);
        let stream = TlsStream::new(session.map_err(refused)?, tcp.clone());
        Ok(TlsSocket {
            tcp,
            stream: Mutex::new(stream),
        })
    }
}

fn server_name(address: &str) -> io::Result<ServerName<'static>> {
    tls::server_name(address).map_err(refusal)
}

pub(super) struct TlsSocket {
    tcp: Arc<TcpStream>,
    /// Both directions have one state. It is held for one call, and never for a wait.
    stream: Mutex<TlsStream>,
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
        self.stream.lock().write_vectored(slices)
    }

    fn has_unsent(&self) -> bool {
        self.stream.lock().has_unsent()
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
