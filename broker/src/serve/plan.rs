//! From the command line and the settings to what each node is, before anything is opened.

use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use strandline_replicator::NodeId;
use strandline_replicator::store::EtcdStore;

use super::Serve;
use super::security::{FOR_CLIENTS, FOR_METRICS, FOR_PEERS, Security};
use crate::UsageError;
use crate::backup::is_backup;
use crate::data_dir::{holds_store, node_dir, store_dir};
use crate::settings::{Address, Settings};
use crate::stderr::say;

const DEFAULT_PORT: u16 = 9092;

pub struct Plan {
    pub store: StorePlan,
    pub nodes: Vec<NodePlan>,
    pub metrics_listen: Option<SocketAddr>,
    pub security: Security,
}

pub enum StorePlan {
    Embedded(PathBuf),
    Etcd(EtcdStore),
}

pub struct NodePlan {
    pub id: NodeId,
    /// Never empty.
    pub dirs: Vec<PathBuf>,
    pub rack: Option<String>,
    pub listen: SocketAddr,
    /// Port 0 stands for the port listened on.
    pub advertised: Address,
    pub peer_listen: SocketAddr,
    pub peer_advertised: Option<Address>,
}

impl Serve {
    pub(super) fn plan(&mut self, settings: &Settings) -> Result<Plan, UsageError> {
        if self.data_dir.is_empty() {
            self.data_dir = settings.log_dirs.clone();
        }
        if self.data_dir.is_empty() {
            return Err(UsageError::new("give --data-dir, or set log.dirs"));
        }
        let is_etcd_a_setting = self.store.fall_back_on(settings)?;
        let listen = match self.listen.as_ref().or(settings.listen.as_ref()) {
            Some(address) => resolve(address)?,
            None => (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into(),
        };
        let first = NodePlan {
            id: NodeId::new(self.node_id.or(settings.node_id).unwrap_or(1)),
            dirs: self.data_dir.clone(),
            rack: settings.rack(0).map(str::to_owned),
            listen,
            advertised: (settings.advertised.clone()).unwrap_or_else(|| own_address(listen)),
            peer_listen: (Ipv4Addr::LOCALHOST, 0).into(),
            peer_advertised: None,
        };
        let (store, nodes) = match self.store.connect()? {
            Some(etcd) => {
                let peers = match self.peer_listen.as_ref().or(settings.peer_listen.as_ref()) {
                    Some(address) => resolve(address)?,
                    None if is_etcd_a_setting => {
                        say(format_args!(
                            "warning: without peer.listen, only nodes on this host can connect"
                        ));
                        first.peer_listen
                    }
                    None => return Err(UsageError::new("--etcd needs --peer-listen")),
                };
                let node = self.one_node(first, peers, settings)?;
                (StorePlan::Etcd(etcd), vec![node])
            }
            None => {
                let store = StorePlan::Embedded(self.embedded_store()?);
                (store, self.whole_cluster(&first, settings)?)
            }
        };
        let plan = Plan {
            store,
            metrics_listen: self.metrics_listen.as_ref().map(resolve).transpose()?,
            security: Security::new(settings, self.metrics_tls, &nodes[0])?,
            nodes,
        };
        if !self.allow_plaintext {
            plan.refuse_open_plaintext()?;
        }
        Ok(plan)
    }

    fn one_node(
        &self,
        node: NodePlan,
        peer_listen: SocketAddr,
        settings: &Settings,
    ) -> Result<NodePlan, UsageError> {
        if self.node_id.or(settings.node_id).is_none() {
            return Err(UsageError::new(
                "--etcd needs --node-id, or the setting node.id",
            ));
        }
        if self.nodes.is_some() {
            return Err(UsageError::new(
                "--nodes cannot be used with the setting etcd",
            ));
        }
        if settings.store_needs_tls && !self.store.uses_tls() {
            let problem =
                "a controller's listener is SSL and etcd does its work, so give --etcd-cacert";
            return Err(UsageError::new(problem));
        }
        if peer_listen.ip().is_unspecified() && settings.advertised_peer.is_none() {
            let problem = "--peer-listen is every interface, so set advertised.peer.address";
            return Err(UsageError::new(problem));
        }
        if let Some(dir) = self.data_dir.iter().find(|it| holds_store(&store_dir(it))) {
            return Err(made_otherwise(dir, "without"));
        }
        Ok(NodePlan {
            peer_listen,
            peer_advertised: settings.advertised_peer.clone(),
            ..node
        })
    }

    fn whole_cluster(
        &self,
        first: &NodePlan,
        settings: &Settings,
    ) -> Result<Vec<NodePlan>, UsageError> {
        if self.node_id.is_some() || self.peer_listen.is_some() {
            return Err(UsageError::new("--node-id and --peer-listen need --etcd"));
        }
        if settings.node_id.is_some() {
            say(format_args!("warning: node.id has no effect without etcd"));
        }
        let is_one_nodes = |dir: &&PathBuf| dir.join("replication-offset-checkpoint").exists();
        if let Some(dir) = self.data_dir.iter().find(is_one_nodes) {
            return Err(made_otherwise(dir, "by Kafka or with"));
        }
        if let Some(dir) = self.data_dir.iter().find(|dir| is_backup(dir)) {
            let problem = format!("{} is a backup; use strandline restore", dir.display());
            return Err(UsageError::new(problem));
        }
        let count = self.nodes.unwrap_or(1);
        let dirs_of =
            |id: u16| (self.data_dir.iter()).map(move |dir| node_dir(dir, NodeId::new(id.into())));
        if let Some(dir) = dirs_of(count + 1).find(|dir| dir.exists()) {
            say(format_args!(
                "warning: --nodes {count} leaves out {}, whose partitions may stay offline",
                dir.display()
            ));
        }
        let nodes = (0..count).map(|index| {
            let shifted = |port: u16| match port {
                0 => Ok(0),
                port => (port.checked_add(index)).ok_or_else(|| {
                    UsageError::new(format!("{count} ports do not fit from {port}"))
                }),
            };
            Ok(NodePlan {
                id: NodeId::new(u32::from(index) + 1),
                dirs: dirs_of(index + 1).collect(),
                rack: settings.rack(index.into()).map(str::to_owned),
                listen: (first.listen.ip(), shifted(first.listen.port())?).into(),
                advertised: Address {
                    host: first.advertised.host.clone(),
                    port: shifted(first.advertised.port)?,
                },
                peer_listen: first.peer_listen,
                peer_advertised: None,
            })
        });
        nodes.collect()
    }

    /// The store is in one of the data directories. A new one must not hide it while its disk is
    /// not mounted.
    fn embedded_store(&self) -> Result<PathBuf, UsageError> {
        let stores = self.data_dir.iter().map(|dir| store_dir(dir));
        let mut found: Vec<_> = stores.filter(|store| holds_store(store)).collect();
        found.dedup();
        let is_used = |dir: &PathBuf| node_dir(dir, NodeId::new(1)).exists();
        match &found[..] {
            [store] => Ok(store.clone()),
            [] if self.data_dir.len() > 1 && self.data_dir.iter().any(is_used) => {
                Err(UsageError::new(
                    "none of the data directories holds the metadata store; mount its disk, or \
                     if that is lost, use strandline store rebuild",
                ))
            }
            [] => Ok(store_dir(&self.data_dir[0])),
            [one, other, ..] => Err(UsageError::new(format!(
                "both {} and {} hold a metadata store; give the directories of one cluster, each once",
                one.display(),
                other.display()
            ))),
        }
    }
}

fn made_otherwise(dir: &Path, how: &str) -> UsageError {
    UsageError::new(format!("{} was made {how} --etcd", dir.display()))
}

impl Plan {
    fn refuse_open_plaintext(&self) -> Result<(), UsageError> {
        let (node, security) = (&self.nodes[0], &self.security);
        let listeners = [
            (
                "clients",
                Some(node.listen),
                security.clients.is_some(),
                FOR_CLIENTS,
            ),
            (
                "other nodes",
                Some(node.peer_listen),
                security.peers.is_some(),
                FOR_PEERS,
            ),
            (
                "metrics",
                self.metrics_listen,
                security.metrics.is_some(),
                FOR_METRICS,
            ),
        ];
        let open = listeners
            .into_iter()
            .filter_map(|(whom, address, has_tls, remedy)| {
                let address =
                    address.filter(|a| !has_tls && !a.ip().to_canonical().is_loopback())?;
                Some(format!(
                    "{address} is beyond loopback and has no TLS for {whom}; {remedy}, or give \
                 --allow-plaintext"
                ))
            });
        match open.collect::<Vec<_>>().join("\n") {
            none if none.is_empty() => Ok(()),
            problems => Err(UsageError::new(problems)),
        }
    }
}

/// Clients try IPv4 first, so that is what a name stands for if it has both kinds.
fn resolve(address: &Address) -> Result<SocketAddr, UsageError> {
    let unknown = |why: &dyn Display| UsageError::new(format!("cannot resolve {address}: {why}"));
    let found = (address.host.as_str(), address.port).to_socket_addrs();
    let best = found
        .map_err(|e| unknown(&e))?
        .min_by_key(SocketAddr::is_ipv6);
    best.ok_or_else(|| unknown(&"it has no address"))
}

/// What clients are told by default. For every interface, that is the host's name, as in Kafka.
fn own_address(listen: SocketAddr) -> Address {
    let host = match listen.ip().is_unspecified() {
        true => (rustix::system::uname().nodename().to_string_lossy()).into_owned(),
        false => listen.ip().to_string(),
    };
    let port = listen.port();
    Address { host, port }
}
