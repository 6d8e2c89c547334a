//! From the settings to who speaks TLS with whom. A setting that would protect nothing is refused.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use strandline_replicator::Tls;

use super::plan::NodePlan;
use crate::UsageError;
use crate::settings::{Authorities, ClientAuth, Identity, PemFile, Settings, crypto_provider};

pub const FOR_CLIENTS: &str = "set listeners=SSL://HOST:PORT";
pub const FOR_PEERS: &str = "set security.inter.broker.protocol=SSL";
pub const FOR_METRICS: &str = "give --metrics-tls";

/// `None` is plaintext.
pub struct Security {
    pub clients: Option<Arc<ServerConfig>>,
    pub metrics: Option<Arc<ServerConfig>>,
    pub peers: Option<Tls>,
    pub warnings: Vec<String>,
}

/// The files that the settings name.
struct Files<'a> {
    keystore: Option<PemFile<'a>>,
    key: Option<PemFile<'a>>,
    truststore: Option<PemFile<'a>>,
    peer_keystore: Option<PemFile<'a>>,
    peer_key: Option<PemFile<'a>>,
    peer_truststore: Option<PemFile<'a>>,
}

impl Security {
    /// All the nodes of a process have the same hosts and files, so `node` stands for them.
    pub fn new(
        settings: &Settings,
        for_metrics: bool,
        node: &NodePlan,
    ) -> Result<Self, UsageError> {
        let files = Files::of(settings);
        files.refuse_unused(settings, for_metrics)?;
        let mut security = Self {
            clients: None,
            metrics: None,
            peers: None,
            warnings: Vec::new(),
        };
        let of_clients = match settings.client_auth {
            ClientAuth::None => None,
            _ => Some(Authorities::read(files.truststore.ok_or_else(|| {
                UsageError::new("ssl.client.auth needs ssl.truststore.location")
            })?)?),
        };
        if settings.clients_use_tls || for_metrics {
            let identity = Identity::read(files.keystore.ok_or_else(lacks_keystore)?, files.key)?;
            let config = server_config(settings, &identity, of_clients.as_ref())?;
            security.metrics = for_metrics.then(|| config.clone());
            if settings.clients_use_tls {
                security.clients = Some(config);
                security.expect_name(&identity, &node.advertised.host, "clients");
            }
        }
        if settings.tls_versions.len() == 1 && !settings.clients_use_tls && !for_metrics {
            let warning = "ssl.enabled.protocols has no effect, as clients do not use TLS";
            security.warnings.push(warning.into());
        }
        if settings.peers_use_tls {
            security.secure_peers(&files, of_clients.as_ref(), node)?;
        }
        let is_for_peers = settings.peers_use_tls && files.peer_truststore.is_none();
        if files.truststore.is_some() && of_clients.is_none() && !is_for_peers {
            let warning = "ssl.truststore.location keeps no client out, as ssl.client.auth is none";
            security.warnings.push(warning.into());
        }
        Ok(security)
    }

    fn secure_peers(
        &mut self,
        files: &Files,
        of_clients: Option<&Authorities>,
        node: &NodePlan,
    ) -> Result<(), UsageError> {
        let identity = match files.peer_keystore {
            Some(own) => Identity::read(own, files.peer_key)?,
            None => Identity::read(files.keystore.ok_or_else(lacks_keystore)?, files.key)?,
        };
        let truststore = files.peer_truststore.or(files.truststore).ok_or_else(|| {
            UsageError::new("TLS between nodes needs peer.ssl.truststore.location")
        })?;
        let authorities = Authorities::read(truststore)?;
        if of_clients.is_some_and(|of_clients| of_clients.overlap(&authorities)) {
            let warning = "clients and nodes share an authority, so a client can pass for a node; \
                           give peer.ssl.truststore.location another";
            self.warnings.push(warning.into());
        }
        let host = match &node.peer_advertised {
            Some(address) => address.host.clone(),
            None => node.peer_listen.ip().to_string(),
        };
        self.expect_name(&identity, &host, "other nodes");
        self.peers = Some(authorities.tls(Some(&identity))?);
        Ok(())
    }

    fn expect_name(&mut self, identity: &Identity, host: &str, callers: &str) {
        if !identity.names(host) {
            self.warnings.push(format!(
                "{callers} are told to connect to {host}, and may refuse a certificate that lacks \
                 it as a subject alternative name"
            ));
        }
    }
}

impl<'a> Files<'a> {
    fn of(settings: &'a Settings) -> Self {
        let file = |name, path: &'a Option<PathBuf>| PemFile::given(name, path.as_deref());
        Self {
            keystore: file("ssl.keystore.location", &settings.keystore),
            key: file("ssl.key.location", &settings.key),
            truststore: file("ssl.truststore.location", &settings.truststore),
            peer_keystore: file("peer.ssl.keystore.location", &settings.peer_keystore),
            peer_key: file("peer.ssl.key.location", &settings.peer_key),
            peer_truststore: file("peer.ssl.truststore.location", &settings.peer_truststore),
        }
    }

    fn refuse_unused(&self, settings: &Settings, for_metrics: bool) -> Result<(), UsageError> {
        let unused = |name: &str, remedy: &str| {
            Err(UsageError::new(format!(
                "{name} would protect nothing; {remedy}"
            )))
        };
        if settings.client_auth != ClientAuth::None && !settings.clients_use_tls {
            return unused("ssl.client.auth", FOR_CLIENTS);
        }
        let (serves, peers) = (
            settings.clients_use_tls || for_metrics,
            settings.peers_use_tls,
        );
        let serves_or_stands_in = |own: Option<PemFile>| serves || peers && own.is_none();
        for (file, is_used, remedy) in [
            (
                self.keystore,
                serves_or_stands_in(self.peer_keystore),
                FOR_CLIENTS,
            ),
            (
                self.truststore,
                serves_or_stands_in(self.peer_truststore),
                FOR_CLIENTS,
            ),
            (
                self.key,
                self.keystore.is_some(),
                "set ssl.keystore.location",
            ),
            (self.peer_keystore, peers, FOR_PEERS),
            (self.peer_truststore, peers, FOR_PEERS),
            (
                self.peer_key,
                self.peer_keystore.is_some(),
                "set peer.ssl.keystore.location",
            ),
        ] {
            if let Some(file) = file.filter(|_| !is_used) {
                return unused(file.named_by(), remedy);
            }
        }
        Ok(())
    }
}

fn lacks_keystore() -> UsageError {
    UsageError::new("TLS needs ssl.keystore.location, a PEM file with a certificate and its key")
}

fn server_config(
    settings: &Settings,
    identity: &Identity,
    of_clients: Option<&Authorities>,
) -> Result<Arc<ServerConfig>, UsageError> {
    let provider = crypto_provider();
    let verifier = of_clients.map(|authorities| {
        let strict =
            WebPkiClientVerifier::builder_with_provider(authorities.roots(), provider.clone());
        match settings.client_auth {
            ClientAuth::Requested => strict.allow_unauthenticated().build(),
            _ => strict.build(),
        }
    });
    let verifier = verifier.transpose().map_err(UsageError::new)?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&settings.tls_versions)
        .map_err(UsageError::new)?
        .with_client_cert_verifier(verifier.unwrap_or_else(WebPkiClientVerifier::no_client_auth))
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.certified_key())));
    // Connections are long, so resuming saves little, and it would outlast a certificate's expiry.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}
