//! The files of a cluster whose nodes and clients have an authority each.

use std::fs;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use tempfile::TempDir;

use crate::certificates::{Authority, Identity};

pub struct Keys {
    pub nodes: Authority,
    pub clients: Authority,
    /// What every node shows.
    pub node: Identity,
    dir: TempDir,
}

impl Keys {
    pub fn new() -> Self {
        let nodes = Authority::new();
        Self {
            node: nodes.issue(&["127.0.0.1"]),
            nodes,
            clients: Authority::new(),
            dir: tempfile::tempdir().unwrap(),
        }
    }

    /// Writes a file, and gives its path.
    pub fn file(&self, name: &str, text: &str) -> String {
        let path = self.dir.path().join(name);
        fs::write(&path, text).unwrap();
        path.to_str().unwrap().to_owned()
    }

    pub fn keystore(&self, name: &str, identity: &Identity) -> String {
        self.file(name, &format!("{}{}", identity.key_pem, identity.chain_pem))
    }

    /// For TLS with clients and between nodes.
    pub fn settings(&self, client_auth: &str) -> Vec<String> {
        let node = self.keystore("node.pem", &self.node);
        let clients = self.file("clients.pem", &self.clients.pem());
        let nodes = self.file("nodes.pem", &self.nodes.pem());
        vec![
            "listeners=SSL://127.0.0.1:0".into(),
            "security.inter.broker.protocol=SSL".into(),
            "ssl.keystore.type=PEM".into(),
            format!("ssl.client.auth={client_auth}"),
            format!("ssl.keystore.location={node}"),
            format!("ssl.truststore.location={clients}"),
            format!("peer.ssl.truststore.location={nodes}"),
        ]
    }

    /// A client that the nodes accept.
    pub fn member(&self) -> Arc<ClientConfig> {
        self.client(Some(&self.clients.issue(&[])), rustls::ALL_VERSIONS)
    }

    /// A client that trusts the nodes.
    pub fn client(
        &self,
        identity: Option<&Identity>,
        versions: &[&'static SupportedProtocolVersion],
    ) -> Arc<ClientConfig> {
        let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate(&self.nodes.pem())).unwrap();
        #[allow(deprecated, reason = "the broker has ring too")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = ClientConfig::builder_with_provider(provider.into());
        let builder = builder.with_protocol_versions(versions).unwrap();
        let builder = builder.with_root_certificates(roots);
        Arc::new(match identity {
            None => builder.with_no_client_auth(),
            Some(Identity { chain_pem, key_pem }) => {
                let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes()).unwrap();
                (builder.with_client_auth_cert(vec![certificate(chain_pem)], key)).unwrap()
            }
        })
    }
}
