//! Reading the values of `ssl.*`.

use rustls::SupportedProtocolVersion;
use rustls::version::{TLS12, TLS13};

use super::error::Expected;
use super::pem::{FROM_JKS, FROM_PKCS12};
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

pub fn client_auth(text: &str) -> Parsed<ClientAuth> {
    let choices = [
        ("required", ClientAuth::Required),
        ("requested", ClientAuth::Requested),
        ("none", ClientAuth::None),
    ];
    choice(text, &choices)
}

pub fn store_type(text: &str) -> Parsed<()> {
    let conversion = match text.to_uppercase().as_str() {
        "JKS" => format!("`{FROM_JKS}` and `{FROM_PKCS12}`"),
        "PKCS12" => format!("`{FROM_PKCS12}`"),
        _ => return choice(text, &[("PEM", ())]),
    };
    let wanted = format!("PEM (convert the store with {conversion})");
    Err(Expected::new(wanted))
}

pub fn versions(text: &str) -> Parsed<Vec<&'static SupportedProtocolVersion>> {
    let choices = [("TLSv1.2", &TLS12), ("TLSv1.3", &TLS13)];
    let mut names = list(text);
    let first = names.next().unwrap_or_default();
    let names = [first].into_iter().chain(names);
    names.map(|name| choice(name, &choices)).collect()
}
