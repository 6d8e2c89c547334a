//! `strandline restore`: a new cluster from backups.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use strandline_engine::backup::Backup;
use strandline_replicator::store::MetadataStore;
use strandline_replicator::{NodeId, Rebuild};

use super::output::{count, nodes, shell_word, write_result};
use super::stopped::{create_private, expect_dir, expect_empty};
use super::store::{Plan, how_to_serve, start_of_log_id};
use crate::UsageError;
use crate::backup::{Catalog, Saved, merge_topics};
use crate::data_dir::{node_dir, open_store, store_dir};
use crate::settings::EtcdOptions;

/// The ids that `serve` gives the nodes of one process.
const EMBEDDED_IDS: std::ops::RangeInclusive<u32> = 1..=64;

/// Make a new cluster from backups
///
/// Fills empty data directories and an empty metadata store, and leaves the backups as they are.
/// Without --etcd, the store is an embedded one in DIR/metadata.
#[derive(clap::Args)]
pub struct Restore {
    /// What `strandline backup` made. Give it once for each backup, if the nodes have one each
    #[arg(long, value_name = "BACKUP", required = true)]
    from: Vec<PathBuf>,
    /// The directory to give `serve`, or one for each disk. It must be empty or missing
    #[arg(long, value_name = "DIR", required = true)]
    data_dir: Vec<PathBuf>,
    /// Restore only this node, into DIR itself. Run this once for each node; the last run finishes
    #[arg(long, value_name = "ID", requires_all = ["etcd", "all_nodes"])]
    #[arg(value_parser = clap::value_parser!(u32).range(..=i64::from(i32::MAX)))]
    node_id: Option<u32>,
    /// Every node of the new cluster, with --node-id
    #[arg(long, value_name = "ID[,...]", value_delimiter = ',')]
    #[arg(requires = "node_id")]
    all_nodes: Vec<u32>,
    /// Where two logs claim one name, the start of the id of those that are not to be served
    #[arg(long, value_name = "LOG_ID", value_parser = start_of_log_id)]
    leave_out: Vec<String>,
    /// Add replicas to each partition that has fewer, on new nodes if need be
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    replication_factor: Option<u8>,
    #[command(flatten)]
    etcd: EtcdOptions,
}

impl Restore {
    /// Returns once nodes can start, or with --node-id, once this one's part is done.
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        let (etcd, (backups, saved)) = (self.etcd.connect()?, self.open_backups()?);
        let dirs = self.dirs(&backups)?;
        let named = self.all_nodes.iter().copied().map(NodeId::new);
        let all: BTreeSet<_> = named.chain(dirs.keys().copied()).collect();
        self.check_nodes(&all, etcd.is_some())?;
        self.check_dirs()?;
        (self.data_dir.iter()).try_for_each(|dir| create_private(dir, None))?;

        let hint = match &etcd {
            Some(_) => how_to_serve(&dirs),
            None => self.how_to_serve_all(&all),
        };
        let store: Box<dyn MetadataStore> = match etcd {
            Some(etcd) => Box::new(etcd),
            None => Box::new(open_store(&store_dir(&self.data_dir[0]))?),
        };
        // First, so that no node starts on what an interrupted restore leaves.
        let rebuild = Rebuild::begin(&*store, all.iter().copied())?;
        let filled = self.fill(rebuild, (&backups, &saved), &dirs, &all);
        let outcome = filled.with_context(|| {
            let dir = self.data_dir[0].display();
            format!("the restore has failed; empty {dir} before you run it again")
        })?;
        match outcome {
            Ok(report) => write_result(out, format!("{report}{hint}")),
            Err(awaited) => {
                let awaited = nodes(&awaited);
                write_result(out, format!("not finished: run this for {awaited} too"))
            }
        }
    }

    /// Returns what the new cluster has, or else the nodes that other runs have yet to restore.
    fn fill(
        &self,
        rebuild: Rebuild,
        (backups, Saved { topics, access }): (&BTreeMap<NodeId, Backup>, &Saved),
        dirs: &BTreeMap<NodeId, Vec<PathBuf>>,
        all: &BTreeSet<NodeId>,
    ) -> anyhow::Result<Result<String, Vec<NodeId>>> {
        // The run that finishes may have a backup that knows less of the topics.
        let mut memos = BTreeMap::new();
        for (name, topic) in topics.iter().filter(|_| self.node_id.is_some()) {
            memos.insert(name.clone(), serde_json::to_string(topic)?);
        }
        for (&node, dirs) in dirs {
            if let Some(backup) = backups.get(&node) {
                rebuild.add_backup(node, backup, dirs, &memos)?;
                continue;
            }
            for dir in dirs {
                fs::create_dir_all(dir)
                    .with_context(|| format!("cannot create {}", dir.display()))?;
            }
            rebuild.add_empty(node)?;
        }
        let awaited = rebuild.awaited()?;
        if !awaited.is_empty() {
            return Ok(Err(awaited));
        }
        let (found, replicas) = (rebuild.partitions()?, self.replicas());
        let mut topics = topics.clone();
        for (name, memo) in rebuild.memos()? {
            merge_topics(&mut topics, [(name, serde_json::from_str(&memo)?)]);
        }
        let plan = Plan::new(found, all, &self.leave_out, replicas, Some(&topics))?;
        let mut shown = plan.to_string();
        if access.is_none() {
            shown += "the backup could not read the metadata store, so no users, ACLs or quotas are restored\n";
        }
        let (topics, partitions) = plan.commit(rebuild, access.clone().unwrap_or_default())?;
        let topics = count(topics as u64, "topic", "topics");
        let partitions = count(partitions as u64, "partition", "partitions");
        Ok(Ok(format!("{shown}restored {topics}, {partitions}")))
    }

    fn replicas(&self) -> usize {
        self.replication_factor.map_or(1, usize::from)
    }

    fn open_backups(&self) -> anyhow::Result<(BTreeMap<NodeId, Backup>, Saved)> {
        let (mut backups, mut saved) = (BTreeMap::new(), Saved::default());
        for from in &self.from {
            expect_dir(from)?;
            let catalog = Catalog::read(from)?;
            for node in catalog.nodes {
                let backup = Backup::open(node_dir(from, node))?;
                if backups.insert(node, backup).is_some() {
                    let problem = format!("two of the backups are of node {node}; give one");
                    bail!(UsageError::new(problem));
                }
            }
            merge_topics(&mut saved.topics, catalog.saved.topics);
            // Two backups' ACLs together could allow more than either did.
            saved.access = catalog.saved.access.or(saved.access);
        }
        let owners = backups.values().filter_map(Backup::owner);
        let clusters: BTreeSet<_> = owners.map(|owner| owner.cluster()).collect();
        ensure!(clusters.len() <= 1, "the backups are of different clusters");
        Ok((backups, saved))
    }

    /// The nodes of this run, and their directories.
    fn dirs(
        &self,
        backups: &BTreeMap<NodeId, Backup>,
    ) -> Result<BTreeMap<NodeId, Vec<PathBuf>>, UsageError> {
        if let Some(id) = self.node_id {
            let node = NodeId::new(id);
            let problem = if !self.all_nodes.contains(&id) {
                format!("--all-nodes must include {id}")
            } else if !backups.contains_key(&node) && self.replication_factor.is_none() {
                format!(
                    "no backup is of node {id}; to start it empty and have it copy from the \
                     others, give --replication-factor"
                )
            } else {
                return Ok([(node, self.data_dir.clone())].into());
            };
            return Err(UsageError::new(problem));
        }
        let new = (EMBEDDED_IDS.map(NodeId::new)).filter(|node| !backups.contains_key(node));
        let new = new.take(self.replicas().saturating_sub(backups.len()));
        let dirs_of = |node| self.data_dir.iter().map(move |dir| node_dir(dir, node));
        let nodes = backups.keys().copied().chain(new);
        Ok(nodes.map(|node| (node, dirs_of(node).collect())).collect())
    }

    fn check_nodes(&self, all: &BTreeSet<NodeId>, has_etcd: bool) -> Result<(), UsageError> {
        let unservable = all.iter().find(|it| !EMBEDDED_IDS.contains(&it.get()));
        let (replicas, count) = (self.replicas(), all.len());
        Err(UsageError::new(match unservable {
            Some(node) if !has_etcd => {
                format!("node {node} needs --etcd, as one process runs only nodes 1 to 64")
            }
            _ if replicas > count => format!(
                "--replication-factor {replicas} needs as many nodes, and --all-nodes has {count}"
            ),
            _ => return Ok(()),
        }))
    }

    fn check_dirs(&self) -> anyhow::Result<()> {
        for dir in &self.data_dir {
            expect_empty(dir)?;
            let absolute = std::path::absolute(dir)?;
            let mut resolved = absolute.ancestors().flat_map(fs::canonicalize);
            let nearest = resolved.next().unwrap_or_default();
            let mut backups = self.from.iter().flat_map(fs::canonicalize);
            if backups.any(|backup| nearest.starts_with(backup)) {
                let problem = format!("{} is inside a backup", dir.display());
                bail!(UsageError::new(problem));
            }
        }
        Ok(())
    }

    fn how_to_serve_all(&self, all: &BTreeSet<NodeId>) -> String {
        let flag = |dir: &PathBuf| format!("--data-dir {} ", shell_word(&dir.to_string_lossy()));
        let dirs: String = self.data_dir.iter().map(flag).collect();
        let nodes = all.last().map_or(1, |node| node.get());
        format!("\nserve it with {dirs}--nodes {nodes}")
    }
}
