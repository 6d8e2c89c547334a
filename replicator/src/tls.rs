//! Whom a node trusts, and how it proves who it is.

use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::CertifiedKey;

/// The certificate authorities to trust, and optionally an identity to present. No other
/// authority is trusted, not even the operating system's.
///
/// ```no_run
/// use std::fs::read;
/// use strandline_replicator::Tls;
///
/// let tls = Tls::trusting(&read("ca.pem")?)?
///     .with_identity(&read("node-1.pem")?, &read("node-1.key")?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Tls(Arc<RwLock<Credentials>>);

/// What a [`Tls`] holds at one moment.
#[derive(Clone)]
pub(crate) struct Credentials {
    pub roots: Arc<RootCertStore>,
    pub identity: Option<Arc<CertifiedKey>>,
}

/// Why certificates or a key cannot be used. No message quotes the input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what it is")]
pub enum TlsError {
    #[error("there is no certificate in the PEM; expected a BEGIN CERTIFICATE section")]
    NoCertificate,
    #[error("the certificates' PEM is cut short or damaged")]
    MalformedCertificatePem,
    #[error("certificate {number} in the PEM cannot be used: {reason}")]
    InvalidCertificate { number: usize, reason: String },
    #[error("there is no private key in the PEM; expected PKCS #8, PKCS #1 or SEC1")]
    NoKey,
    #[error("the private key's PEM is cut short or damaged")]
    MalformedKeyPem,
    #[error("the private key is encrypted; decrypt it, for example with `openssl pkey`")]
    EncryptedKey,
    #[error("the private key is not RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519")]
    UnsupportedKey,
    #[error("the private key does not match the first certificate of the chain")]
    KeyMismatch,
}

impl Tls {
    /// Trusts every certificate in `authorities_pem`.
    ///
    /// # Errors
    /// If it holds no certificate, or a damaged one.
    pub fn trusting(authorities_pem: &[u8]) -> Result<Self, TlsError> {
        let mut roots = RootCertStore::empty();
        for (number, authority) in (1..).zip(certificates(authorities_pem)?) {
            let added = roots.add(authority);
            added.map_err(|error| invalid_certificate(number, &error))?;
        }
        Ok(Self::of(Credentials {
            roots: Arc::new(roots),
            identity: None,
        }))
    }

    /// Presents `chain_pem`: its owner's certificate, then any intermediate authorities. One file
    /// that holds both the chain and the key can be given as both.
    ///
    /// # Errors
    /// If either is missing or damaged, or the key is encrypted or is not the certificate's.
    pub fn with_identity(self, chain_pem: &[u8], key_pem: &[u8]) -> Result<Self, TlsError> {
        let (chain, key) = (certificates(chain_pem)?, private_key(key_pem)?);
        let key = provider().key_provider.load_private_key(key);
        let certified = CertifiedKey::new(chain, key.map_err(|_| TlsError::UnsupportedKey)?);
        certified.keys_match().map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => TlsError::KeyMismatch,
            _ => invalid_certificate(1, &error),
        })?;
        let identity = Some(Arc::new(certified));
        Ok(Self::of(Credentials {
            identity,
            ..self.current()
        }))
    }

    /// Takes the authorities and the identity of `newer`, here and in every clone. A node or a store
    /// that was given one uses them for its new connections, and keeps those that are open. If `newer`
    /// has no identity, the present one stays.
    pub fn renew(&self, newer: &Self) {
        let (newer, mut own) = (newer.current(), self.0.write());
        own.roots = newer.roots;
        own.identity = newer.identity.or(own.identity.take());
    }

    fn of(credentials: Credentials) -> Self {
        Self(Arc::new(RwLock::new(credentials)))
    }

    pub(crate) fn current(&self) -> Credentials {
        self.0.read().clone()
    }

    /// For a server that is no node, and so may offer only TLS 1.2.
    #[cfg(feature = "etcd")]
    pub(crate) fn client_config(&self) -> Result<rustls::ClientConfig, rustls::Error> {
        let Credentials { roots, identity } = self.current();
        let builder = rustls::ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        Ok(match identity.map(rustls::sign::SingleCertAndKey::from) {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(identity)),
            None => builder.with_no_client_auth(),
        })
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Credentials { roots, identity } = self.current();
        f.debug_struct("Tls")
            .field("authorities", &roots.len())
            .field("has_identity", &identity.is_some())
            .finish()
    }
}

/// Always named, since the process's default provider is the application's to choose.
#[allow(
    deprecated,
    reason = "ring has no post-quantum exchange, but builds with a C compiler alone"
)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// What the certificate of the server at `HOST:PORT` must name.
pub(crate) fn server_name(address: &str) -> Result<ServerName<'static>, String> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
        .map_err(|_| format!("no certificate can name the host {host:?}"))
}

/// Why a session failed, in an operator's words.
pub(crate) fn explain(error: &rustls::Error) -> String {
    use rustls::CertificateError::{BadSignature, UnknownIssuer};
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    use rustls::InvalidMessage::{InvalidContentType, UnknownProtocolVersion};
    match error {
        InvalidMessage(InvalidContentType | UnknownProtocolVersion) => {
            "the other side does not speak TLS".into()
        }
        rustls::Error::NoCertificatesPresented => "the other side has no certificate".into(),
        InvalidCertificate(UnknownIssuer | BadSignature) => {
            "the certificate is not from a trusted authority".into()
        }
        InvalidCertificate(reason) => format!("the certificate is refused: {reason}"),
        AlertReceived(alert) => {
            format!("the other side refused TLS ({alert:?}); check this side's certificate")
        }
        _ => format!("TLS failed: {error}"),
    }
}

// The parser's own errors are dropped here and below, since they can quote a line of a key.
fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(TlsError::NoCertificate),
        Ok(found) => Ok(found),
        Err(_) => Err(TlsError::MalformedCertificatePem),
    }
}

fn private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, TlsError> {
    // PKCS #8 says so in its label, and OpenSSL's older form in a header.
    let is_encrypted = || pem.windows(9).any(|word| word == b"ENCRYPTED");
    PrivateKeyDer::from_pem_slice(pem).map_err(|error| match error {
        _ if is_encrypted() => TlsError::EncryptedKey,
        pem::Error::NoItemsFound => TlsError::NoKey,
        _ => TlsError::MalformedKeyPem,
    })
}

fn invalid_certificate(number: usize, error: &rustls::Error) -> TlsError {
    let reason = match error {
        rustls::Error::InvalidCertificate(reason) => reason.to_string(),
        _ => error.to_string(),
    };
    TlsError::InvalidCertificate { number, reason }
}
