//! From the command line and the settings to what each node is, before anything is opened.

use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use strandline_replicator::NodeId;
use strandline_replicator::store::EtcdStore;

use super::{Serve, say};
use crate::settings::{Address, Settings};

const DEFAULT_PORT: u16 = 9092;

/// A command line or a setting that cannot be right.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(String);

pub struct Plan {
    pub store: StorePlan,
    pub nodes: Vec<NodePlan>,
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

impl UsageError {
    pub(super) fn new(problem: impl Display) -> Self {
        Self(problem.to_string())
    }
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
        match (&self.etcd, &self.peer_listen) {
            (Some(etcd), Some(peers)) => self.one_node(first, etcd, resolve(peers)?, settings),
            _ => self.whole_cluster(&first, settings),
        }
    }

    fn one_node(
        &self,
        node: NodePlan,
        etcd: &str,
        peer_listen: SocketAddr,
        settings: &Settings,
    ) -> Result<Plan, UsageError> {
        if peer_listen.ip().is_unspecified() && settings.advertised_peer.is_none() {
            let problem = "--peer-listen is every interface, so set advertised.peer.address";
            return Err(UsageError::new(problem));
        }
        if self.data_dir.join("metadata/metadata.redb").exists() {
            return Err(self.made_otherwise("without"));
        }
        let mut store =
            EtcdStore::new(etcd).map_err(|e| UsageError::new(format!("--etcd: {e}")))?;
        if let Some(prefix) = &self.etcd_prefix {
            store = store.with_prefix(prefix);
        }
        let node = NodePlan {
            peer_listen,
            peer_advertised: settings.advertised_peer.clone(),
            ..node
        };
        Ok(Plan {
            store: StorePlan::Etcd(store),
            nodes: vec![node],
        })
    }

    fn whole_cluster(&self, first: &NodePlan, settings: &Settings) -> Result<Plan, UsageError> {
        if self.data_dir.join("replication-offset-checkpoint").exists() {
            return Err(self.made_otherwise("by Kafka or with"));
        }
        let count = self.nodes.unwrap_or(1);
        let dir_of = |id: u16| self.data_dir.join(format!("node-{id}"));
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
        Ok(Plan {
            store: StorePlan::Embedded(self.data_dir.join("metadata")),
            nodes: nodes.collect::<Result<_, _>>()?,
        })
    }

    fn made_otherwise(&self, how: &str) -> UsageError {
        let dir = self.data_dir.display();
        UsageError::new(format!("{dir} was made {how} --etcd"))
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
