//! A listener's certificates, which can be replaced while it serves.

use std::sync::Arc;

use parking_lot::RwLock;
use rustls::ServerConfig;
use tokio_rustls::TlsAcceptor;

/// Clones share what they hold.
#[derive(Clone)]
pub struct ServerTls(Arc<RwLock<Arc<ServerConfig>>>);

impl ServerTls {
    pub fn new(config: ServerConfig) -> Self {
        Self(Arc::new(RwLock::new(config.into())))
    }

    /// Connections that are open go on as they are.
    pub fn renew(&self, newer: &Self) {
        let config = newer.0.read().clone();
        *self.0.write() = config;
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.0.read().clone().into()
    }
}
