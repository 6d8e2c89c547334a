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
use crate::node::CertifiedHosts;
use crate::tls::{self, Credentials, Tls, provider};
use crate::wire::{Decoder, Filled};

/// A node's settings for both ends of a connection. Each connection takes them afresh, as they can
/// be renewed.
pub struct MutualTls(Tls);

impl MutualTls {
    /// `None` unless `tls` has an identity.
    pub fn new(tls: &Tls) -> Option<Self> {
        tls.current().identity.map(|_| Self(tls.clone()))
    }

    /// Checks this node's certificate as would a peer with the same trust, both when it dials
    /// `address` and when it is dialled.
    pub(super) fn check_identity(&self, address: &str) -> io::Result<()> {
        let (name, now, ends) = (server_name(address)?, UnixTime::now(), self.ends()?);
        let checked = ends.identity.end_entity_cert().and_then(|own| {
            let intermediates = &ends.identity.cert[1..];
            (ends.servers).verify_server_cert(own, intermediates, &name, &[], now)?;
            ends.clients.verify_client_cert(own, intermediates, now)
        });
        checked.map(drop).map_err(refused)
    }

    /// `dialled` is the `host:port` that the peer advertises, if this node made the connection.
    pub(super) fn secure(&self, tcp: TcpStream, dialled: Option<&str>) -> io::Result<TlsSocket> {
        let session = match dialled.map(server_name).transpose()? {
            Some(name) => self.ends()?.dial(name),
            None => self.ends()?.accept(),
        };
        let tcp = Arc::new(tcp);
        let stream = TlsStream::new(session.map_err(refused)?, tcp.clone());
        Ok(TlsSocket {
            tcp,
            stream: Mutex::new(stream),
        })
    }

    fn ends(&self) -> io::Result<Ends> {
        let Credentials { roots, identity } = self.0.current();
        let servers = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider());
        let clients = WebPkiClientVerifier::builder_with_provider(roots, provider());
        Ok(Ends {
            servers: servers.build().map_err(io::Error::other)?,
            clients: clients.build().map_err(io::Error::other)?,
            identity: identity.expect("a renewal never removes an identity"),
        })
    }
}

/// Neither end resumes a session, which would let in a certificate that has since expired.
struct Ends {
    servers: Arc<WebPkiServerVerifier>,
    clients: Arc<dyn ClientCertVerifier>,
    identity: Arc<CertifiedKey>,
}

impl Ends {
    fn dial(self, name: ServerName<'static>) -> Result<Connection, rustls::Error> {
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_webpki_verifier(self.servers)
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(self.identity)));
        config.resumption = Resumption::disabled();
        ClientConnection::new(config.into(), name).map(Connection::from)
    }

    fn accept(self) -> Result<Connection, rustls::Error> {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(self.clients)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(self.identity)));
        config.send_tls13_tickets = 0;
        ServerConnection::new(config.into()).map(Connection::from)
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

impl CertifiedHosts for TlsSocket {
    fn include(&self, address: &str) -> bool {
        server_name(address).is_ok_and(|name| self.stream.lock().peer_is_named(&name))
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
        self.stream.lock().write_vectored(slices)
    }

    fn certified_hosts(&self) -> Option<&dyn CertifiedHosts> {
        Some(self)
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
