//! From the command line and the settings to what each node is, before anything is opened.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use strandline_replicator::NodeId;
use strandline_replicator::store::EtcdStore;

use super::Serve;
use super::security::{Exposure, Security};
use crate::UsageError;
use crate::backup::is_backup;
use crate::data_dir::{embedded_store, holds_store, node_dir, store_dir};
use crate::settings::{Address, ListenerSettings, Settings};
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
    /// Never empty.
    pub listeners: Vec<ListenerPlan>,
    pub peer_listen: SocketAddr,
    pub peer_advertised: Option<Address>,
}

pub struct ListenerPlan {
    pub settings: Arc<ListenerSettings>,
    pub listen: SocketAddr,
    /// Port 0 stands for the port listened on.
    pub advertised: Address,
}

impl Serve {
    pub(super) fn plan(&mut self, settings: &Settings) -> Result<Plan, UsageError> {
        if self.data_dir.is_empty() {
            self.data_dir = settings.log_dirs.clone();
        }
        if self.data_dir.is_empty() {
            return Err(UsageError::new("give --data-dir, or set log.dirs"));
        }
        let etcd = self.store.over(settings)?;
        let first = NodePlan {
            id: NodeId::new(self.node_id.or(settings.node_id).unwrap_or(1)),
            dirs: self.data_dir.clone(),
            rack: settings.rack(0).map(str::to_owned),
            listeners: self.listeners(settings)?,
            peer_listen: (Ipv4Addr::LOCALHOST, 0).into(),
            peer_advertised: None,
        };
        let nodes = match etcd.is_given() {
            true => {
                let peers = match self.peer_listen.as_ref().or(settings.peer_listen.as_ref()) {
                    Some(address) => resolve(address)?,
                    None if !self.store.is_given() => {
                        say(format_args!(
                            "warning: without peer.listen, only nodes on this host can connect"
                        ));
                        first.peer_listen
                    }
                    None => return Err(UsageError::new("--etcd needs --peer-listen")),
                };
                vec![self.one_node(first, peers, settings)?]
            }
            false => self.whole_cluster(&first, settings)?,
        };
        refuse_shared_ports(&nodes)?;
        let metrics_listen = self
            .metrics_listen
            .as_ref()
            .or(settings.metrics_listen.as_ref());
        let exposure = Exposure {
            metrics_listen: metrics_listen.map(resolve).transpose()?,
            metrics_use_tls: self.metrics_tls || settings.metrics_use_tls,
            allows_plaintext: self.allow_plaintext || settings.allow_plaintext,
        };
        if exposure.metrics_use_tls && metrics_listen.is_none() {
            return Err(UsageError::new(
                "--metrics-tls needs --metrics-listen, and so do the settings for them",
            ));
        }
        let security = Security::new(settings, &exposure, &etcd, &nodes[0])?;
        let store = match etcd.connect_with(security.certificates.etcd.clone())? {
            Some(etcd) => StorePlan::Etcd(etcd),
            None => StorePlan::Embedded(embedded_store(&self.data_dir)?),
        };
        Ok(Plan {
            store,
            nodes,
            metrics_listen: exposure.metrics_listen,
            security,
        })
    }

    fn listeners(&self, settings: &Settings) -> Result<Vec<ListenerPlan>, UsageError> {
        let mut flag = self.listen.as_ref();
        let each = settings.listeners().for_clients().into_iter().map(|own| {
            let listen = match flag.take().or(own.listen.as_ref()) {
                Some(address) => resolve(address)?,
                None => (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into(),
            };
            let advertised = own
                .advertised
                .clone()
                .unwrap_or_else(|| own_address(listen));
            Ok(ListenerPlan {
                settings: own.into(),
                listen,
                advertised,
            })
        });
        each.collect()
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
            let listeners = first.listeners.iter().map(|it| {
                Ok(ListenerPlan {
                    settings: it.settings.clone(),
                    listen: (it.listen.ip(), shifted(it.listen.port())?).into(),
                    advertised: Address {
                        host: it.advertised.host.clone(),
                        port: shifted(it.advertised.port)?,
                    },
                })
            });
            Ok(NodePlan {
                id: NodeId::new(u32::from(index) + 1),
                dirs: dirs_of(index + 1).collect(),
                rack: settings.rack(index.into()).map(str::to_owned),
                listeners: listeners.collect::<Result<_, UsageError>>()?,
                peer_listen: first.peer_listen,
                peer_advertised: None,
            })
        });
        nodes.collect()
    }
}

fn made_otherwise(dir: &Path, how: &str) -> UsageError {
    UsageError::new(format!("{} was made {how} --etcd", dir.display()))
}

/// Each further node of a process takes the next port of every listener.
fn refuse_shared_ports(nodes: &[NodePlan]) -> Result<(), UsageError> {
    let mut taken = BTreeSet::new();
    let mut all = nodes
        .iter()
        .flat_map(|node| &node.listeners)
        .map(|it| it.listen);
    all.find(|&it| it.port() != 0 && !taken.insert(it))
        .map_or(Ok(()), |address| {
            Err(UsageError::new(format!(
                "two listeners would take {address}; put their ports at least {} apart",
                nodes.len()
            )))
        })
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
