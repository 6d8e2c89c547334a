//! Reading the values of `ssl.*`.

use rustls::SupportedProtocolVersion;
use rustls::version::{TLS12, TLS13};

use super::pem::PemFile;
use super::principal_rules::PrincipalRules;
use super::value::{Parsed, choice, list};

/// Whether clients must show a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    /// They are not asked for one.
    None,
    /// They may come without one, but not with a bad one.
    Requested,
    /// They must.
    Required,
}

/// The `ssl.*` settings of one listener.
#[derive(Clone, Debug)]
pub struct TlsSettings {
    pub keystore: Option<PemFile>,
    pub key: Option<PemFile>,
    pub truststore: Option<PemFile>,
    pub client_auth: ClientAuth,
    pub versions: Vec<&'static SupportedProtocolVersion>,
    pub principal_rules: PrincipalRules,
}

impl TlsSettings {
    /// The files that it reads.
    pub fn files(&self) -> impl Iterator<Item = &PemFile> {
        let truststore = self
            .truststore
            .iter()
            .filter(|_| self.client_auth != ClientAuth::None);
        self.keystore.iter().chain(&self.key).chain(truststore)
    }
}

pub fn client_auth(text: &str) -> Parsed<ClientAuth> {
    let choices = [
        ("required", ClientAuth::Required),
        ("requested", ClientAuth::Requested),
        ("none", ClientAuth::None),
    ];
    choice(text, &choices)
}

/// A file of another type is refused, with the way to convert it, only if something has to read it.
pub fn store_type(text: &str) -> Parsed<()> {
    choice(text, &[("PEM", ()), ("JKS", ()), ("PKCS12", ())])
}

pub fn versions(text: &str) -> Parsed<Vec<&'static SupportedProtocolVersion>> {
    let choices = [("TLSv1.2", &TLS12), ("TLSv1.3", &TLS13)];
    let mut names = list(text);
    let first = names.next().unwrap_or_default();
    let names = [first].into_iter().chain(names);
    names.map(|name| choice(name, &choices)).collect()
}
