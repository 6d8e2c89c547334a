//! Puts a [`Tls`] in the HTTP client's terms.

use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use crate::store::contract::StoreError;
use crate::tls::{Identity, Tls, TlsError, provider};

pub(super) fn tls_config(tls: &Tls) -> Result<TlsConfig, StoreError> {
    let config = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider())
        .root_certs(RootCerts::new_with_certs(&convert(&tls.authorities)))
        .client_cert(tls.identity.as_ref().map(client_certificate).transpose()?);
    Ok(config.build())
}

fn client_certificate(identity: &Identity) -> Result<ClientCert, StoreError> {
    let key = PrivateKey::from_pem(&identity.key_pem)
        .map_err(|_| StoreError::Refused(TlsError::MalformedKeyPem.to_string()))?;
    Ok(ClientCert::new_with_certs(
        &convert(&identity.certified.cert),
        key,
    ))
}

fn convert(certificates: &[impl AsRef<[u8]>]) -> Vec<Certificate<'static>> {
    let each = certificates
        .iter()
        .map(|der| Certificate::from_der(der.as_ref()).to_owned());
    each.collect()
}
