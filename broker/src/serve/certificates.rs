//! Every certificate that the process shows or trusts, read again when its file changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use strandline_replicator::Tls;

use crate::UsageError;
use crate::connection::ServerTls;
use crate::settings::{
    Authorities, ClientAuth, ClientFiles, Identity, PemFile, TlsSettings, crypto_provider,
};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// Where they come from. `None` is plaintext.
pub struct Sources {
    pub listeners: Vec<Option<TlsSettings>>,
    pub metrics: Option<TlsSettings>,
    pub peers: Option<ClientFiles>,
    pub etcd: Option<ClientFiles>,
}

/// Clones share what they hold.
#[derive(Clone)]
pub struct Certificates {
    pub listeners: Vec<Option<ServerTls>>,
    pub metrics: Option<ServerTls>,
    pub peers: Option<Tls>,
    pub etcd: Option<Tls>,
    pub expiries: Expiries,
}

/// When each certificate that is shown expires, by the setting that names it.
pub type Expiries = Arc<Mutex<BTreeMap<String, u64>>>;

impl Sources {
    pub fn files(&self) -> impl Iterator<Item = &PemFile> {
        let served = self
            .listeners
            .iter()
            .flatten()
            .chain(&self.metrics)
            .flat_map(TlsSettings::files);
        served.chain(
            self.peers
                .iter()
                .chain(&self.etcd)
                .flat_map(ClientFiles::all),
        )
    }

    pub fn read(&self) -> Result<Certificates, UsageError> {
        let mut reading = Reading::default();
        let listeners = self
            .listeners
            .iter()
            .map(|tls| tls.as_ref().map(|it| reading.server(it)).transpose());
        let listeners = listeners.collect::<Result<_, _>>()?;
        let metrics = self
            .metrics
            .as_ref()
            .map(|it| reading.server(it))
            .transpose()?;
        let (of_nodes, peers) = self
            .peers
            .as_ref()
            .map(|it| reading.client(it))
            .transpose()?
            .unzip();
        let (_, etcd) = self
            .etcd
            .as_ref()
            .map(|it| reading.client(it))
            .transpose()?
            .unzip();
        if of_nodes.is_some_and(|of_nodes| {
            reading
                .of_clients
                .iter()
                .any(|it| it.are_trusted_by(&of_nodes))
        }) {
            return Err(UsageError::new(
                "clients and nodes share an authority, so a client could pass for a node; \
                 give peer.ssl.truststore.location one that signs only the nodes' certificates",
            ));
        }
        let expiries = Arc::new(Mutex::new(reading.expiries));
        Ok(Certificates {
            listeners,
            metrics,
            peers,
            etcd,
            expiries,
        })
    }

    /// Never returns. Files that cannot be used leave the former certificates in force.
    pub fn keep_current(&self, certificates: &Certificates) {
        let look = || Vec::from_iter(self.files().map(PemFile::contents));
        // The files may have changed since they were first read.
        let (mut tried, mut seen) = (None, look());
        loop {
            thread::sleep(LOOK_INTERVAL);
            let former = std::mem::replace(&mut seen, look());
            // Files that are still changing may be half written.
            if seen != former || tried.as_ref() == Some(&seen) {
                continue;
            }
            let is_news = tried.replace(former).is_some();
            match self.read().map(|newer| certificates.renew(&newer)) {
                Ok(()) if is_news => tracing::info!("the certificates have been read again"),
                Ok(()) => {}
                Err(error) => tracing::error!("the former certificates stay in use: {error}"),
            }
        }
    }
}

impl Certificates {
    fn renew(&self, newer: &Self) {
        let servers =
            |it: &Self| Vec::from_iter(it.listeners.iter().flatten().chain(&it.metrics).cloned());
        servers(self)
            .iter()
            .zip(servers(newer))
            .for_each(|(own, newer)| own.renew(&newer));
        let clients = |it: &Self| Vec::from_iter(it.peers.iter().chain(&it.etcd).cloned());
        clients(self)
            .iter()
            .zip(clients(newer))
            .for_each(|(own, newer)| own.renew(&newer));
        *self.expiries.lock() = newer.expiries.lock().clone();
    }
}

#[derive(Default)]
struct Reading {
    of_clients: Vec<Authorities>,
    expiries: BTreeMap<String, u64>,
}

impl Reading {
    fn server(&mut self, settings: &TlsSettings) -> Result<ServerTls, UsageError> {
        let provider = crypto_provider();
        let verifier = match (settings.client_auth, &settings.truststore) {
            (ClientAuth::None, _) => WebPkiClientVerifier::no_client_auth(),
            (_, None) => {
                return Err(UsageError::new(
                    "ssl.client.auth needs ssl.truststore.location",
                ));
            }
            (client_auth, Some(file)) => {
                let authorities = Authorities::read(file)?;
                let strict = WebPkiClientVerifier::builder_with_provider(
                    authorities.roots(),
                    provider.clone(),
                );
                self.of_clients.push(authorities);
                let built = match client_auth {
                    ClientAuth::Requested => strict.allow_unauthenticated().build(),
                    _ => strict.build(),
                };
                built.map_err(UsageError::new)?
            }
        };
        let keystore = settings
            .keystore
            .as_ref()
            .ok_or_else(|| lacks("ssl.keystore.location"))?;
        let identity = Identity::read(keystore, settings.key.as_ref())?;
        self.note(keystore, &identity);
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&settings.versions)
            .map_err(UsageError::new)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.certified_key())));
        // Connections are long, so resuming saves little, and it would outlast a certificate's expiry.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(ServerTls::new(config))
    }

    fn client(&mut self, files: &ClientFiles) -> Result<(Authorities, Tls), UsageError> {
        let (authorities, identity) = files.read()?;
        (files.chain.iter().zip(&identity)).for_each(|(file, identity)| self.note(file, identity));
        authorities
            .tls(identity.as_ref())
            .map(|tls| (authorities, tls))
    }

    fn note(&mut self, file: &PemFile, identity: &Identity) {
        self.expiries.extend(
            identity
                .expiry()
                .map(|expiry| (file.named_by().to_owned(), expiry)),
        );
    }
}

pub fn lacks(setting: &str) -> UsageError {
    UsageError::new(format!("TLS needs {setting}, a PEM file"))
}
