//! Certificates and keys, from PEM files. No message repeats a file's path, or what it holds.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::verify_server_name;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{Error, RootCertStore};
use strandline_replicator::Tls;

use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::Decode;

use super::{file, properties};
use crate::UsageError;

const FROM_PKCS12: &str = "openssl pkcs12 -in STORE.p12 -nodes -out STORE.pem";
const FROM_JKS: &str =
    "keytool -importkeystore -srckeystore STORE.jks -destkeystore STORE.p12 -deststoretype PKCS12";

/// A file, and the setting or flag that names it.
#[derive(Clone, Debug)]
pub struct PemFile {
    named_by: String,
    path: PathBuf,
}

/// The files of one that dials: whom it trusts, and what it shows.
#[derive(Clone, Debug)]
pub struct ClientFiles {
    pub authorities: PemFile,
    pub chain: Option<PemFile>,
    pub key: Option<PemFile>,
}

/// Those whose certificates are believed.
pub struct Authorities {
    pem: String,
    roots: Arc<RootCertStore>,
    /// The subjects of the certificates, and the issuers of those that another authority has signed.
    subjects: Vec<String>,
    parents: Vec<String>,
}

/// A certificate, any intermediate ones after it, and its key.
pub struct Identity {
    chain_pem: String,
    key_pem: String,
    certified: Arc<CertifiedKey>,
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum exchange, but builds with a C compiler alone"
)]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// A certificate's subject, as RFC 2253 writes it.
pub fn subject(certificate: &CertificateDer) -> Option<String> {
    let parsed = CertificateInner::<Raw>::from_der(certificate).ok()?;
    Some(parsed.tbs_certificate().subject().to_string())
}

impl ClientFiles {
    pub fn read(&self) -> Result<(Authorities, Option<Identity>), UsageError> {
        let identity = (self.chain.as_ref()).map(|chain| Identity::read(chain, self.key.as_ref()));
        Ok((Authorities::read(&self.authorities)?, identity.transpose()?))
    }

    pub fn all(&self) -> impl Iterator<Item = &PemFile> {
        [&self.authorities]
            .into_iter()
            .chain(&self.chain)
            .chain(&self.key)
    }
}

impl PemFile {
    pub fn given(named_by: &str, path: Option<&Path>) -> Option<Self> {
        path.map(|path| Self {
            named_by: named_by.to_owned(),
            path: path.to_owned(),
        })
    }

    pub fn named_by(&self) -> &str {
        &self.named_by
    }

    /// What it holds now, to tell whether it has changed.
    pub fn contents(&self) -> Option<Vec<u8>> {
        file::bytes(&self.path).ok()
    }

    fn text(&self) -> Result<String, UsageError> {
        let bytes = file::bytes(&self.path).map_err(|why| self.error(why))?;
        let text = match bytes[..] {
            [0xfe, 0xed, 0xfe, 0xed, ..] => Err(format!(
                "this is JKS, and only PEM is read; convert it with `{FROM_JKS}` and `{FROM_PKCS12}`"
            )),
            [0x30, 0x80..=0x84, ..] => Err(format!(
                "this is PKCS12 or DER, and only PEM is read; convert it with `{FROM_PKCS12}`, or \
                 with `openssl x509` or `openssl pkey` and `-inform DER`"
            )),
            _ => Ok(file::decode(&bytes)),
        };
        // Pasting indents the lines, and joining files can leave a section in mid-line.
        let text = (text.map_err(|why| self.error(why))?).replace("-----BEGIN ", "\n-----BEGIN ");
        let lines = text.split(['\n', '\r']);
        let lines = lines.map(|line| line.trim_matches(properties::is_blank));
        Ok(lines.flat_map(|line| [line, "\n"]).collect())
    }

    fn sections<T: PemObject>(&self, text: &str) -> Result<Vec<T>, UsageError> {
        let is_paired = text.matches("-----BEGIN ").count() == text.matches("-----END ").count();
        // The parser's own errors quote the file.
        let sections = T::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>();
        (sections.ok().filter(|_| is_paired))
            .ok_or_else(|| self.error("a PEM section is cut short, or its lines were altered"))
    }

    fn certificates(&self, text: &str) -> Result<Vec<CertificateDer<'static>>, UsageError> {
        Some(self.sections(text)?)
            .filter(|found| !found.is_empty())
            .ok_or_else(|| self.error("it has no `-----BEGIN CERTIFICATE-----`"))
    }

    fn key(&self, text: &str) -> Result<PrivateKeyDer<'static>, UsageError> {
        if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(self.error(
                "the key is encrypted; decrypt it with `openssl pkey`, into a file that only the \
                 broker's user can read",
            ));
        }
        let mut keys = self.sections(text)?;
        match (keys.pop(), keys.is_empty()) {
            (Some(key), true) => Ok(key),
            (Some(_), false) => Err(self.error("it has more than one private key")),
            (None, _) => Err(self.error("it has no `-----BEGIN PRIVATE KEY-----`")),
        }
    }

    fn error(&self, problem: impl std::fmt::Display) -> UsageError {
        UsageError::new(format!("{}: {problem}", self.named_by))
    }
}

impl Authorities {
    pub fn read(file: &PemFile) -> Result<Self, UsageError> {
        let (pem, mut roots) = (file.text()?, RootCertStore::empty());
        let (mut subjects, mut parents) = (Vec::new(), Vec::new());
        for (number, certificate) in (1..).zip(file.certificates(&pem)?) {
            if let Ok(parsed) = CertificateInner::<Raw>::from_der(&certificate) {
                let (subject, issuer) = (
                    parsed.tbs_certificate().subject(),
                    parsed.tbs_certificate().issuer(),
                );
                subjects.push(subject.to_string());
                parents.extend((issuer != subject).then(|| issuer.to_string()));
            }
            (roots.add(certificate))
                .map_err(|why| file.error(format!("certificate {number} is unusable: {why}")))?;
        }
        let roots = Arc::new(roots);
        Ok(Self {
            pem,
            roots,
            subjects,
            parents,
        })
    }

    pub fn roots(&self) -> Arc<RootCertStore> {
        self.roots.clone()
    }

    /// Whether one of these is one of `others`, or was signed by one.
    pub fn are_trusted_by(&self, others: &Self) -> bool {
        (self.roots.roots.iter()).any(|root| others.roots.roots.contains(root))
            || self
                .parents
                .iter()
                .any(|parent| others.subjects.contains(parent))
    }

    /// For the replicator and its store: trusts these, and shows `identity`.
    pub fn tls(&self, identity: Option<&Identity>) -> Result<Tls, UsageError> {
        let tls = Tls::trusting(self.pem.as_bytes()).and_then(|tls| match identity {
            Some(own) => tls.with_identity(own.chain_pem.as_bytes(), own.key_pem.as_bytes()),
            None => Ok(tls),
        });
        tls.map_err(UsageError::new)
    }
}

impl Identity {
    /// The key is with the chain, unless it has a file of its own.
    pub fn read(chain_file: &PemFile, key_file: Option<&PemFile>) -> Result<Self, UsageError> {
        let chain_pem = chain_file.text()?;
        let key_pem = key_file.map_or_else(|| Ok(chain_pem.clone()), PemFile::text)?;
        let key_file = key_file.unwrap_or(chain_file);
        let (key, chain) = (
            key_file.key(&key_pem)?,
            chain_file.certificates(&chain_pem)?,
        );
        let certified = CertifiedKey::from_der(chain, key, &crypto_provider());
        let certified = certified.map_err(|error| match error {
            Error::InconsistentKeys(_) => chain_file
                .error("the first certificate is not the key's; authorities' must come after it"),
            Error::InvalidCertificate(_) => {
                chain_file.error("the first certificate is damaged, or is not X.509 version 3")
            }
            _ => {
                key_file.error("the key must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
            }
        })?;
        Ok(Self {
            chain_pem,
            key_pem,
            certified: Arc::new(certified),
        })
    }

    pub fn certified_key(&self) -> Arc<CertifiedKey> {
        self.certified.clone()
    }

    /// When the first of its chain's certificates expires, in seconds since 1970.
    pub fn expiry(&self) -> Option<u64> {
        let parsed =
            (self.certified.cert.iter()).flat_map(|it| CertificateInner::<Raw>::from_der(it));
        parsed
            .map(|it| {
                it.tbs_certificate()
                    .validity()
                    .not_after
                    .to_unix_duration()
                    .as_secs()
            })
            .min()
    }

    /// Whether `host` is among the certificate's subject alternative names.
    pub fn names(&self, host: &str) -> bool {
        let own = self.certified.end_entity_cert();
        match (
            own.and_then(ParsedCertificate::try_from),
            ServerName::try_from(host),
        ) {
            (Ok(certificate), Ok(name)) => verify_server_name(&certificate, &name).is_ok(),
            _ => false,
        }
    }
}
