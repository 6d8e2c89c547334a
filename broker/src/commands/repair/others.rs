//! What a partition's other replicas mean for a cut. Only the metadata store knows of them.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use strandline_engine::inspect::LogSummary;
use strandline_engine::{LogId, PartitionName};
use strandline_replicator::NodeId;
use strandline_replicator::Replicas;
use strandline_replicator::store::{EmbeddedStore, MetadataStore};

use super::plan::has_lost_id;
use crate::UsageError;
use crate::commands::output::nodes;
use crate::data_dir::{holds_store, store_dir};
use crate::settings::EtcdOptions;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct StoreOptions {
    /// The embedded store that knows the other replicas [default: metadata, beside LOG_DIR]
    #[arg(long, value_name = "DIR", conflicts_with = "etcd")]
    store_dir: Option<PathBuf>,
    #[command(flatten)]
    etcd: EtcdOptions,
}

/// The other replicas of a last copy, none of which is known to hold all that is committed.
#[derive(Default, PartialEq)]
pub struct Others {
    nodes: Vec<NodeId>,
    /// Whose the last copy is, and its id in the store. `None` if it is no replica.
    copy: Option<(NodeId, LogId)>,
}

impl StoreOptions {
    pub fn open(&self, log_dir: &Path) -> anyhow::Result<Box<dyn MetadataStore>> {
        if let Some(etcd) = self.etcd.connect()? {
            return Ok(Box::new(etcd));
        }
        let beside = || store_dir(&log_dir.join(".."));
        let dir = self.store_dir.clone().unwrap_or_else(beside);
        if !holds_store(&dir) {
            let problem = format!(
                "only the metadata store knows whether this is a last copy, and there is none in \
                 {}; give --etcd or --store-dir",
                dir.display()
            );
            return Err(UsageError::new(problem).into());
        }
        Ok(Box::new(EmbeddedStore::open(dir)?))
    }
}

impl Others {
    /// The inner error says why the log must not be cut.
    pub fn of(
        name: &PartitionName,
        log: &LogSummary,
        store: Option<&dyn MetadataStore>,
    ) -> anyhow::Result<Result<Self, String>> {
        let has_lost_id = has_lost_id(log);
        if !log.is_replicated && !has_lost_id {
            return Ok(Ok(Self::default()));
        }
        let replicas = Replicas::read(store.context("the directory has changed")?, name)?;
        let replicas = replicas.filter(|it| has_lost_id || Some(it.log_id()) == log.id);
        // The directory's id went with the manifest, and the store learns the new one at a start.
        let owner = |it: &Replicas| {
            let seated = log.disk_id.and_then(|disk| it.node_on(disk));
            seated.or(it.lone_node().filter(|_| has_lost_id))
        };
        let Some((me, replicas)) = replicas.and_then(|it| Some((owner(&it)?, it))) else {
            let advice = match has_lost_id {
                true => {
                    "if it is the right store, start this node once, so that it reports the loss"
                }
                false => "is it the right store?",
            };
            return Ok(Err(format!(
                "the store has no record of this copy; {advice}"
            )));
        };
        let others = || replicas.nodes().iter().copied().filter(|&node| node != me);
        let electable: Vec<_> = others().filter(|&it| replicas.is_electable(it)).collect();
        Ok(match electable[..] {
            [] => Ok(Self {
                nodes: others().collect(),
                copy: Some((me, replicas.log_id())),
            }),
            _ => Err(format!(
                "it is not the last copy, as all that is committed is on {}; start this node, and \
                 it copies what it finds damaged",
                nodes(&electable)
            )),
        })
    }

    /// The id that the replicas' logs share.
    pub fn log_id(&self) -> Option<LogId> {
        self.copy.map(|(_, id)| id)
    }

    /// Asks that the last copy lead next, if it is a replica. Once cut, it would otherwise wait for
    /// an operator to accept the loss a second time.
    pub fn elect_copy(
        &self,
        store: &dyn MetadataStore,
        name: &PartitionName,
    ) -> anyhow::Result<()> {
        if let Some((node, _)) = self.copy {
            Replicas::force_election(store, name, node)?;
        }
        Ok(())
    }
}

impl fmt::Display for Others {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.nodes[..] {
            [] => writeln!(f, "  there is no other replica"),
            _ => writeln!(
                f,
                "  the copies on {} are out of sync, but may hold more than this one keeps, and \
                 will drop that if this one leads; to keep one of those instead, leave this node \
                 stopped and use strandline elect --unclean",
                nodes(&self.nodes)
            ),
        }
    }
}
