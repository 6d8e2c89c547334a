//! What a partition's other replicas mean for a cut. Only the metadata store knows of them.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use strandline_engine::inspect::LogSummary;
use strandline_engine::{DiskId, PartitionName};
use strandline_replicator::NodeId;
use strandline_replicator::Replicas;
use strandline_replicator::store::{EmbeddedStore, MetadataStore};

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
#[derive(PartialEq)]
pub struct Others(Vec<NodeId>);

/// Asks that the copy on `disk` lead next, if it is a replica. Once cut, it would otherwise wait
/// for an operator to accept the loss a second time.
pub fn elect_copy(
    store: &dyn MetadataStore,
    name: &PartitionName,
    disk: DiskId,
) -> anyhow::Result<()> {
    if let Some(replicas) = Replicas::read(store, name)?
        && let Some(node) = replicas.node_on(disk)
    {
        Replicas::force_election(store, name, node)?;
    }
    Ok(())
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
        disk: DiskId,
        store: Option<&dyn MetadataStore>,
    ) -> anyhow::Result<Result<Self, String>> {
        if !log.is_replicated {
            return Ok(Ok(Self(Vec::new())));
        }
        let replicas = Replicas::read(store.context("the directory has changed")?, name)?;
        let replicas = replicas.filter(|replicas| Some(replicas.log_id()) == log.id);
        let Some((me, replicas)) = replicas.and_then(|it| Some((it.node_on(disk)?, it))) else {
            return Ok(Err(
                "the store has no record of this copy; is it the right store?".into(),
            ));
        };
        let others = || replicas.nodes().iter().copied().filter(|&node| node != me);
        let electable: Vec<_> = others().filter(|&it| replicas.is_electable(it)).collect();
        Ok(match electable[..] {
            [] => Ok(Self(others().collect())),
            _ => Err(format!(
                "it is not the last copy, as all that is committed is on {}; start this node, and \
                 it copies what it finds damaged",
                nodes(&electable)
            )),
        })
    }
}

impl fmt::Display for Others {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0[..] {
            [] => writeln!(f, "  there is no other replica"),
            _ => writeln!(
                f,
                "  the copies on {} are out of sync, but may hold more than this one keeps, and \
                 will drop that if this one leads; to keep one of those instead, leave this node \
                 stopped and use strandline elect --unclean",
                nodes(&self.0)
            ),
        }
    }
}
