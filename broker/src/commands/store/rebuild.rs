//! `strandline store rebuild`: a new store from the logs.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use strandline_engine::inspect::{Inspection, Inspector};
use strandline_replicator::store::{EmbeddedStore, MetadataStore, StoreError};
use strandline_replicator::{NodeId, RecoveredPartition};

use super::node_dirs::{how_to_serve, node_dirs};
use crate::cluster::unused_producer_ids;
use crate::commands::report::{count, listed, nodes, say, write_result};
use crate::commands::stopped::{Stopped, holds_store, store_dir};
use crate::settings::{EtcdOptions, UsageError};
use crate::topics::{recover_topics, rivals};

/// Make a new metadata store from the logs of a stopped cluster
///
/// Reads the logs and changes none. The new store must be empty; without --etcd, it is an embedded
/// one in DIR/metadata. After a crash or an error, run it again.
#[derive(clap::Args)]
pub struct Rebuild {
    /// The directory that `serve` is given
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// The node that DIR belongs to. Run this once for each node; the last run finishes
    #[arg(long, value_name = "ID", requires_all = ["etcd", "all_nodes"])]
    #[arg(value_parser = clap::value_parser!(u32).range(..=i64::from(i32::MAX)))]
    node_id: Option<u32>,
    /// Every node that still has its logs, with --node-id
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
    #[command(flatten)]
    etcd: EtcdOptions,
}

fn start_of_log_id(text: &str) -> Result<String, &'static str> {
    let is_valid = (16..=32).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_hexdigit());
    (is_valid.then(|| text.to_ascii_lowercase())).ok_or("expected 16 to 32 hexadecimal digits")
}

impl Rebuild {
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        let (etcd, dirs) = (self.etcd.connect()?, self.dirs()?);
        let held: Result<Vec<_>, _> = dirs.values().map(|dir| Stopped::hold(dir)).collect();
        let _held = held?;
        let inspections: Result<Vec<_>, _> = dirs.values().map(|dir| inspect(dir)).collect();
        let inspections = inspections?;

        let embedded = store_dir(&self.data_dir);
        // It would stay usable beside the new one.
        ensure!(
            etcd.is_none() || !holds_store(&embedded) || EmbeddedStore::open(&embedded).is_err(),
            "{} is not lost; use strandline store move, or move it away",
            embedded.display()
        );
        let (hint, remedy) = match etcd {
            Some(_) => (
                how_to_serve(&dirs),
                "give an unused --etcd-prefix".to_owned(),
            ),
            None => (String::new(), format!("move {} away", embedded.display())),
        };
        let unfit = |error| match error {
            StoreError::Refused(why) => {
                anyhow::anyhow!("{why}; if that store is of no use, {remedy}")
            }
            error => error.into(),
        };
        let store: Box<dyn MetadataStore> = match etcd {
            Some(etcd) => Box::new(etcd),
            None => Box::new(EmbeddedStore::open(&embedded).map_err(unfit)?),
        };
        let all = (self.all_nodes.iter().copied().map(NodeId::new)).chain(dirs.keys().copied());
        let rebuild = strandline_replicator::Rebuild::begin(&*store, all).map_err(unfit)?;
        for (&node, inspection) in dirs.keys().zip(&inspections) {
            rebuild.add(node, inspection)?;
            let logs = inspection.logs().iter().filter(|log| log.is_replicated);
            let logs = count(logs.count() as u64, "log", "logs");
            write_result(out, format!("node {node} has {logs}"))?;
        }
        match &rebuild.awaited()?[..] {
            [] => write_result(out, self.finish(rebuild)? + &hint),
            awaited => write_result(
                out,
                format!("not finished: run this for {} too", nodes(awaited)),
            ),
        }
    }

    fn dirs(&self) -> anyhow::Result<BTreeMap<NodeId, PathBuf>> {
        let problem = match self.node_id {
            Some(id) if self.all_nodes.contains(&id) => {
                return Ok([(NodeId::new(id), self.data_dir.clone())].into());
            }
            Some(id) => format!("--all-nodes must include {id}"),
            None => match node_dirs(&self.data_dir)? {
                // A topic named `node` has such directories too.
                dirs if !dirs.is_empty() && !self.data_dir.join("strandline.state-a").exists() => {
                    return Ok(dirs);
                }
                _ => format!(
                    "{} holds no nodes' directories; if it is one node's, give --node-id",
                    self.data_dir.display()
                ),
            },
        };
        bail!(UsageError::new(problem))
    }

    fn finish(&self, rebuild: strandline_replicator::Rebuild) -> anyhow::Result<String> {
        let mut partitions = rebuild.partitions()?;
        let producers = partitions
            .iter()
            .filter_map(RecoveredPartition::greatest_producer_id);
        let producer_ids = unused_producer_ids(producers, SystemTime::now());
        for start in &self.leave_out {
            let before = partitions.len();
            partitions.retain(|partition| !partition.log_id().to_string().starts_with(start));
            ensure!(
                partitions.len() < before,
                "--leave-out {start} matches no log"
            );
        }
        if let Some([one, other]) = rivals(&partitions) {
            let claim = |(start, partition): (String, &RecoveredPartition)| {
                format!(
                    "{start} ({} on {})",
                    partition.name(),
                    nodes(partition.replicas())
                )
            };
            bail!(
                "a node has missed a deletion, so two logs claim one name: {} and {}; see which is \
                 the earlier with strandline dump, and run this again with --leave-out and its id",
                claim(one),
                claim(other),
            );
        }
        let topics = recover_topics(&mut partitions)?;
        rebuild.finish(
            &partitions,
            topics.entries.iter().cloned().chain([producer_ids]),
        )?;

        let warn = |names: String, what: &str| {
            if !names.is_empty() {
                say(format_args!("warning: {what}: {names}"));
            }
        };
        let those = |are: fn(&&RecoveredPartition) -> bool| {
            listed(partitions.iter().filter(are).map(RecoveredPartition::name))
        };
        warn(
            those(|partition| !partition.has_candidate()),
            "the logs do not show which replica has all that is committed, so these have no \
             leader until strandline elect --unclean names one",
        );
        warn(
            those(|partition| partition.is_config_merged()),
            "the logs differ in their settings, so these have the ones that keep the most",
        );
        warn(
            listed(&topics.missing),
            "no log was found of these, so they start empty",
        );
        say(format_args!(
            "note: min.insync.replicas is a majority for every topic; no log records it"
        ));
        Ok(format!(
            "rebuilt the store: {}, {}",
            count(topics.entries.len() as u64, "topic", "topics"),
            count(partitions.len() as u64, "partition", "partitions"),
        ))
    }
}

fn inspect(dir: &Path) -> anyhow::Result<Inspection> {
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
    Ok(inspection)
}
