//! `strandline store rebuild`: a new store from the logs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use strandline_engine::inspect::{Inspection, Inspector};
use strandline_replicator::NodeId;
use strandline_replicator::store::{EmbeddedStore, MetadataStore, StoreError};

use super::node_dirs::{how_to_serve, node_dirs};
use super::rebuild_plan::Plan;
use crate::UsageError;
use crate::commands::consent::Consent;
use crate::commands::output::{count, nodes, write_result};
use crate::commands::stopped::{Stopped, is_log_dir};
use crate::data_dir::{find_store, holds_store};
use crate::settings::EtcdOptions;
use crate::stderr::say;

/// Make a new metadata store from the logs of a stopped cluster
///
/// Reads the logs and changes none. It says what the store would hold, and asks. The new store must
/// be empty; without --etcd, it is an embedded one in DIR/metadata. After a crash or an error, run it again.
#[derive(clap::Args)]
pub struct Rebuild {
    /// The directory that `serve` is given, or each of them. An empty one stands for a lost disk
    #[arg(long, value_name = "DIR", required = true)]
    data_dir: Vec<PathBuf>,
    /// The node that DIR belongs to. Run this once for each node; the last run finishes
    #[arg(long, value_name = "ID", requires_all = ["etcd", "all_nodes"])]
    #[arg(value_parser = clap::value_parser!(u32).range(..=i64::from(i32::MAX)))]
    node_id: Option<u32>,
    /// Every node that still has its logs or is to get replicas, with --node-id
    #[arg(
        long,
        value_name = "ID[,...]",
        value_delimiter = ',',
        requires = "node_id"
    )]
    all_nodes: Vec<u32>,
    /// Where two logs claim one name, the start of the id of those that are not to be served
    #[arg(long, value_name = "LOG_ID", value_parser = start_of_log_id)]
    leave_out: Vec<String>,
    /// Add replicas to each partition that has fewer. A node with an empty directory can take them
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    replication_factor: Option<u8>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    etcd: EtcdOptions,
}

pub fn start_of_log_id(text: &str) -> Result<String, &'static str> {
    let is_valid = (16..=32).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_hexdigit());
    (is_valid.then(|| text.to_ascii_lowercase())).ok_or("expected 16 to 32 hexadecimal digits")
}

impl Rebuild {
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        let (etcd, dirs) = (self.etcd.connect()?, self.dirs()?);
        let named = self.all_nodes.iter().copied().map(NodeId::new);
        let all: BTreeSet<_> = named.chain(dirs.keys().copied()).collect();
        let replicas = self.replication_factor.map_or(1, usize::from);
        if replicas > all.len() {
            bail!(UsageError::new(format!(
                "--replication-factor {replicas} needs as many nodes, and this rebuild has {}; \
                 give each new node an empty directory",
                all.len()
            )));
        }
        let held: Result<Vec<_>, _> = dirs
            .values()
            .flatten()
            .map(|dir| Stopped::hold(dir))
            .collect();
        let _held = held?;
        let inspections: Result<Vec<_>, _> =
            dirs.values().map(|dirs| self.inspect_all(dirs)).collect();
        let inspections = inspections?;

        let embedded = find_store(&self.data_dir);
        // It would stay usable beside the new one.
        ensure!(
            etcd.is_none() || !holds_store(&embedded) || EmbeddedStore::open(&embedded).is_err(),
            "{} is not lost; use strandline store move, or move it away",
            embedded.display()
        );
        let hint = etcd
            .as_ref()
            .map(|_| how_to_serve(&dirs))
            .unwrap_or_default();
        let store: Box<dyn MetadataStore> = match etcd {
            Some(etcd) => Box::new(etcd),
            None => Box::new(open_embedded(&embedded)?),
        };
        let rebuild = strandline_replicator::Rebuild::begin(&*store, all.iter().copied())?;
        for (&node, inspections) in dirs.keys().zip(&inspections) {
            rebuild.add_disks(node, inspections)?;
        }
        let awaited = rebuild.awaited()?;
        if !awaited.is_empty() {
            return write_result(
                out,
                format!("not finished: run this for {} too", nodes(&awaited)),
            );
        }

        let plan = Plan::new(rebuild.partitions()?, &all, &self.leave_out, replicas, None)?;
        self.consent
            .obtain(out, &plan.to_string(), plan.placement())?;
        let (topics, partitions) = plan.commit(rebuild, Default::default())?;
        let topics = count(topics as u64, "topic", "topics");
        let partitions = count(partitions as u64, "partition", "partitions");
        write_result(
            out,
            format!("rebuilt the store: {topics}, {partitions}{hint}"),
        )
    }

    /// Those of one node's directories that are not empty.
    fn inspect_all(&self, dirs: &[PathBuf]) -> anyhow::Result<Vec<Inspection>> {
        let inspections = dirs.iter().filter_map(|dir| inspect(dir).transpose());
        let inspections = inspections.collect::<Result<Vec<_>, _>>()?;
        let had = inspections.iter().map(Inspection::dir_count).max();
        if let Some(had) = had.filter(|&had| had > self.data_dir.len()) {
            bail!(UsageError::new(format!(
                "{} is one of {had} directories; give --data-dir for each, with an empty \
                 directory for a disk that is lost",
                dirs[0].display()
            )));
        }
        Ok(inspections)
    }

    fn dirs(&self) -> anyhow::Result<BTreeMap<NodeId, Vec<PathBuf>>> {
        let problem = match self.node_id {
            Some(id) if self.all_nodes.contains(&id) => {
                return Ok([(NodeId::new(id), self.data_dir.clone())].into());
            }
            Some(id) => format!("--all-nodes must include {id}"),
            None => match node_dirs(&self.data_dir)? {
                dirs if !dirs.is_empty() && !self.data_dir.iter().any(|dir| is_log_dir(dir)) => {
                    return Ok(dirs);
                }
                _ => format!(
                    "{} holds no nodes' directories; if it is one node's, give --node-id",
                    self.data_dir[0].display()
                ),
            },
        };
        bail!(UsageError::new(problem))
    }
}

fn open_embedded(dir: &Path) -> anyhow::Result<EmbeddedStore> {
    EmbeddedStore::open(dir).map_err(|error| match error {
        StoreError::Refused(why) => {
            anyhow!(
                "{why}; if that store is of no use, move {} away",
                dir.display()
            )
        }
        error => error.into(),
    })
}

/// `None` for an empty directory, or the root of a new file system.
fn inspect(dir: &Path) -> anyhow::Result<Option<Inspection>> {
    let mut entries =
        fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))?;
    if entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == "lost+found")) {
        say(format_args!("warning: {} is empty", dir.display()));
        return Ok(None);
    }
    let inspection = Inspector::new().verify(dir)?;
    (inspection.disk_id()).with_context(|| {
        let dir = dir.display();
        format!("{dir} has no state to vouch for its logs; rebuild without this node")
    })?;
    for note in inspection.notes().filter(|note| note.is_failure()) {
        say(format_args!("warning: {note}"));
    }
    for log in inspection.logs().iter().filter(|log| !log.is_replicated) {
        say(format_args!(
            "warning: {} is no replica, and is left out",
            log.dir.display()
        ));
    }
    Ok(Some(inspection))
}
