//! From the settings to who speaks TLS with whom. What is less safe than it looks is refused.

use std::net::SocketAddr;

use super::certificates::{Certificates, Sources, lacks};
use super::plan::NodePlan;
use crate::UsageError;
use crate::settings::{ClientAuth, EtcdOptions, Identity, Mechanism, PemFile, Protocol, Settings};

const FOR_CLIENTS: &str = "set listeners=SSL://HOST:PORT or SASL_SSL://HOST:PORT";
const FOR_PEERS: &str = "set security.inter.broker.protocol=SSL";
const FOR_METRICS: &str = "give --metrics-tls";

pub struct Security {
    pub sources: Sources,
    pub certificates: Certificates,
    pub warnings: Vec<String>,
}

/// What the flags and the settings say together.
pub struct Exposure {
    pub metrics_listen: Option<SocketAddr>,
    pub metrics_use_tls: bool,
    pub allows_plaintext: bool,
}

impl Security {
    /// All the nodes of a process have the same hosts and files, so `node` stands for them.
    pub fn new(
        settings: &Settings,
        exposure: &Exposure,
        etcd: &EtcdOptions,
        node: &NodePlan,
    ) -> Result<Self, UsageError> {
        let listeners = settings.listeners();
        let peers = listeners
            .peer_protocols()
            .any(Protocol::has_tls)
            .then(|| listeners.peer_files());
        let sources = Sources {
            listeners: node
                .listeners
                .iter()
                .map(|it| it.settings.tls.clone())
                .collect(),
            metrics: exposure.metrics_use_tls.then(|| listeners.common_tls()),
            peers: peers.transpose().map_err(lacks)?,
            etcd: etcd.tls_files(),
        };
        refuse_missing_protection(settings, &sources, etcd, node)?;
        let certificates = sources.read()?;
        if !exposure.allows_plaintext {
            refuse_open_plaintext(&sources, exposure, node)?;
        }
        let mut security = Self {
            sources,
            certificates,
            warnings: Vec::new(),
        };
        security.warn_of_names(node)?;
        security.warn_of_settings(settings, node);
        Ok(security)
    }

    fn warn_of_names(&mut self, node: &NodePlan) -> Result<(), UsageError> {
        let for_clients = node.listeners.iter().filter_map(|it| {
            let tls = it.settings.tls.as_ref()?;
            Some((
                "clients",
                it.advertised.host.clone(),
                tls.keystore.as_ref()?,
                tls.key.as_ref(),
            ))
        });
        let for_peers = self.sources.peers.iter().filter_map(|files| {
            let host = (node.peer_advertised.as_ref())
                .map_or_else(|| node.peer_listen.ip().to_string(), |it| it.host.clone());
            Some((
                "other nodes",
                host,
                files.chain.as_ref()?,
                files.key.as_ref(),
            ))
        });
        for (callers, host, chain, key) in for_clients.chain(for_peers) {
            if !Identity::read(chain, key)?.names(&host) {
                self.warnings.push(format!(
                    "{callers} are told to connect to {host}, and may refuse a certificate that lacks \
                     it as a subject alternative name"
                ));
            }
        }
        Ok(())
    }

    fn warn_of_settings(&mut self, settings: &Settings, node: &NodePlan) {
        let mut unused = settings.pem_settings();
        unused.retain(|name| {
            self.sources
                .files()
                .map(PemFile::named_by)
                .all(|used| used != name)
        });
        if !unused.is_empty() {
            self.warnings.push(format!(
                "no link uses {}; see listeners, ssl.client.auth and security.inter.broker.protocol",
                unused.join(", ")
            ));
        }
        for listener in &node.listeners {
            let (own, name) = (&listener.settings, listener.settings.name.to_lowercase());
            let asks_for_none = own
                .tls
                .as_ref()
                .is_some_and(|tls| tls.client_auth == ClientAuth::None);
            if own.protocol.has_sasl() && asks_for_none && settings.client_auth != ClientAuth::None
            {
                self.warnings.push(format!(
                    "as in Kafka, a listener with SASL asks for certificates only if listener.name.{name}.ssl.client.auth says so"
                ));
            }
            if own.tls.is_none()
                && !is_loopback(listener.listen)
                && own.mechanisms.contains(&Mechanism::Plain)
            {
                self.warnings.push(format!(
                    "the listener {} has no TLS, so it offers PLAIN only to this host",
                    own.name
                ));
            }
        }
    }
}

fn refuse_missing_protection(
    settings: &Settings,
    sources: &Sources,
    etcd: &EtcdOptions,
    node: &NodePlan,
) -> Result<(), UsageError> {
    let listeners = settings.listeners();
    let controllers =
        |has: fn(Protocol) -> bool| etcd.is_given() && listeners.controller_protocols().any(has);
    let lacks_tls = |name: &String| {
        node.listeners
            .iter()
            .any(|it| it.settings.name == *name && it.settings.tls.is_none())
    };
    let problems = [
        (
            settings.client_auth != ClientAuth::None && sources.listeners.iter().all(Option::is_none)
                || listeners.that_ask_for_certificates().any(lacks_tls),
            format!("ssl.client.auth would protect nothing; {FOR_CLIENTS}"),
        ),
        (
            sources.peers.is_none() && !is_loopback(node.peer_listen) && listeners.peer_protocols().any(Protocol::has_sasl),
            format!("nodes prove who they are only by certificates, and not by SASL; {FOR_PEERS}"),
        ),
        (
            controllers(Protocol::has_tls) && sources.etcd.is_none(),
            "a controller's listener has TLS and etcd does its work, so give --etcd-cacert".into(),
        ),
        (
            controllers(Protocol::has_sasl) && !etcd.logs_in(),
            "a controller's listener has SASL and etcd does its work, so give --etcd-user or --etcd-cert".into(),
        ),
    ];
    (problems.into_iter().find(|(holds, _)| *holds))
        .map_or(Ok(()), |(_, problem)| Err(UsageError::new(problem)))
}

fn refuse_open_plaintext(
    sources: &Sources,
    exposure: &Exposure,
    node: &NodePlan,
) -> Result<(), UsageError> {
    let for_clients = (node.listeners.iter()).map(|it| {
        (
            "clients",
            Some(it.listen),
            it.settings.tls.is_some(),
            FOR_CLIENTS,
        )
    });
    let all = for_clients.chain([
        (
            "other nodes",
            Some(node.peer_listen),
            sources.peers.is_some(),
            FOR_PEERS,
        ),
        (
            "metrics",
            exposure.metrics_listen,
            sources.metrics.is_some(),
            FOR_METRICS,
        ),
    ]);
    let open = all.filter_map(|(whom, address, has_tls, remedy)| {
        let address = address.filter(|&address| !has_tls && !is_loopback(address))?;
        Some(format!("{address} is beyond loopback and has no TLS for {whom}; {remedy}, or give --allow-plaintext"))
    });
    match open.collect::<Vec<_>>().join("\n") {
        none if none.is_empty() => Ok(()),
        problems => Err(UsageError::new(problems)),
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}
