//! TLS to etcd.

use std::time::Duration;

use ureq::Agent;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::failure::Failure;
use super::gateway::agent_config;
use crate::store::contract::StoreError;
use crate::tls::{Identity, Tls, TlsError, explain, provider};

/// Includes the handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn agent(tls: &Tls) -> Result<Agent, StoreError> {
    let config = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider())
        .root_certs(RootCerts::new_with_certs(&convert(&tls.authorities)))
        .client_cert(tls.identity.as_ref().map(client_certificate).transpose()?);
    let config = agent_config()
        .https_only(true)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .tls_config(config.build());
    Ok(config.build().new_agent())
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

/// `None` unless it is TLS that failed.
pub(super) fn failure(error: &ureq::Error) -> Option<Failure> {
    let ureq::Error::Io(error) = error else {
        return None;
    };
    let error = error.get_ref()?.downcast_ref()?;
    Some(match error {
        rustls::Error::InvalidCertificate(_) => Failure::Unsent(explain(error)),
        // Any other can come after the handshake, and so after the request.
        _ => Failure::Unknown(explain(error)),
    })
}
