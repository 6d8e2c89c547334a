//! From the command line and the settings to what each node is, before anything is opened.

use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use strandline_replicator::NodeId;
use strandline_replicator::store::EtcdStore;

use super::Serve;
use super::security::{FOR_CLIENTS, FOR_METRICS, FOR_PEERS, Security};
use crate::UsageError;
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
    pub dir: PathBuf,
    pub rack: Option<String>,
    pub listen: SocketAddr,
    /// Port 0 stands for the port listened on.
    pub advertised: Address,
    pub peer_listen: SocketAddr,
    pub peer_advertised: Option<Address>,
}

impl Serve {
    pub(super) fn plan(&self, settings: &Settings) -> Result<Plan, UsageError> {
        let listen = match self.listen.as_ref().or(settings.listen.as_ref()) {
            Some(address) => resolve(address)?,
            None => (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into(),
        };
        let first = NodePlan {
            id: NodeId::new(self.node_id.unwrap_or(1)),
            dir: self.data_dir.clone(),
            rack: settings.rack(0).map(str::to_owned),
            listen,
            advertised: (settings.advertised.clone()).unwrap_or_else(|| own_address(listen)),
            peer_listen: (Ipv4Addr::LOCALHOST, 0).into(),
            peer_advertised: None,
        };
        let (store, nodes) = match (self.store.connect()?, &self.peer_listen) {
            (Some(etcd), Some(peers)) => {
                let node = self.one_node(first, resolve(peers)?, settings)?;
                (StorePlan::Etcd(etcd), vec![node])
            }
            _ => {
                let store = StorePlan::Embedded(store_dir(&self.data_dir));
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
        if settings.store_needs_tls && !self.store.uses_tls() {
            let problem =
                "a controller's listener is SSL and etcd does its work, so give --etcd-cacert";
            return Err(UsageError::new(problem));
        }
        if peer_listen.ip().is_unspecified() && settings.advertised_peer.is_none() {
            let problem = "--peer-listen is every interface, so set advertised.peer.address";
            return Err(UsageError::new(problem));
        }
        if holds_store(&store_dir(&self.data_dir)) {
            return Err(self.made_otherwise("without"));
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
        if self.data_dir.join("replication-offset-checkpoint").exists() {
            return Err(self.made_otherwise("by Kafka or with"));
        }
        let count = self.nodes.unwrap_or(1);
        let dir_of = |id: u16| node_dir(&self.data_dir, NodeId::new(id.into()));
        if dir_of(count + 1).exists() {
            let dir = dir_of(count + 1);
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
                dir: dir_of(index + 1),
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

    fn made_otherwise(&self, how: &str) -> UsageError {
        let dir = self.data_dir.display();
        UsageError::new(format!("{dir} was made {how} --etcd"))
    }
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
