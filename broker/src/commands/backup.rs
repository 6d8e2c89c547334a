//! `strandline backup`: a copy of each node's logs, whether it runs or not.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use strandline_engine::Error;
use strandline_engine::backup::{self, StoppedEngine};
use strandline_replicator::NodeId;
use strandline_replicator::store::EmbeddedStore;

use super::location::Location;
use super::output::{count, write_result};
use super::stopped::{create_private, expect_dir, expect_empty, is_log_dir};
use super::store::node_dirs;
use crate::UsageError;
use crate::backup::{Catalog, Client, LeftOut, Made, Request, Saved, read_saved};
use crate::data_dir::{find_store, holds_store, node_dir};
use crate::stderr::say;

/// Back up the nodes of a data directory, running or stopped
///
/// Run it on the nodes' host, as their user or as root. Clients go on meanwhile, and the backup holds
/// all that was acknowledged before. On the logs' own file system, sealed segments are hard-linked.
#[derive(clap::Args)]
pub struct Backup {
    /// Where to put the backup. It must be empty or missing
    #[arg(long, value_name = "BACKUP")]
    to: PathBuf,
    /// A partition not to back up, such as a damaged one. With NODE, only that node's replica
    #[arg(long, value_name = "[NODE:]TOPIC-N")]
    leave_out: Vec<LeftOut>,
    #[command(flatten)]
    location: Location,
}

enum Node {
    Running(Client),
    Stopped(NodeId, Box<StoppedEngine>),
}

impl Backup {
    /// Returns once the backup is durable.
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        let (data_dirs, etcd) = self.location.resolve()?;
        let found = find_nodes(&data_dirs)?;
        expect_empty(&self.to)?;
        let leave_out = BTreeSet::from_iter(self.leave_out.iter().cloned());
        let reached = found.iter().map(|(id, dirs)| reach(*id, dirs));
        let mut nodes = reached.collect::<anyhow::Result<Vec<_>>>()?;
        let writer = nodes.iter().find_map(|node| match node {
            Node::Running(client) => Some(client.user()),
            Node::Stopped(..) => None,
        });
        create_private(&self.to, writer)?;
        // All are asked before any is waited for, so that their parts are close in time.
        for (node, dirs) in nodes.iter_mut().zip(found.values()) {
            if let Node::Running(client) = node {
                client.send(&Request::new(&self.to, &leave_out, dirs)?)?;
            }
        }

        let (mut ids, mut saved) = (BTreeSet::new(), None);
        for (node, (_, dirs)) in nodes.into_iter().zip(&found) {
            let made = self.finish(node, &leave_out).with_context(|| {
                let (dir, to) = (dirs[0].display(), self.to.display());
                format!("{to} is no backup, as {dir} was not backed up")
            })?;
            let (id, logs) = (made.node, count(made.logs as u64, "log", "logs"));
            let (linked, copied) = (made.linked_bytes, made.copied_bytes);
            let line = format!("node {id}: {logs}, {linked} bytes linked, {copied} bytes copied");
            write_result(out, line)?;
            ids.insert(id);
            saved = saved.or(made.saved);
        }
        for LeftOut { node, name } in &leave_out {
            if let Some(node) = node.filter(|node| !ids.contains(node)) {
                say(format_args!(
                    "warning: --leave-out {node}:{name} names no node of this backup"
                ));
            }
        }
        let saved = saved.or_else(|| match &etcd {
            Some(etcd) => read_saved(etcd).ok(),
            None => read_embedded(&find_store(&data_dirs)),
        });
        if saved.is_none() {
            say(format_args!(
                "warning: no metadata store could be read, so the backup lacks the users, the ACLs, the quotas, and the topics' \
                 partition counts, min.insync.replicas and unclean.leader.election.enable; for a \
                 stopped node on etcd, give --config or the --etcd flags"
            ));
        }
        Catalog::new(ids, saved.unwrap_or_default()).write(&self.to)?;
        write_result(out, format!("backed up to {}", self.to.display()))
    }

    fn finish(&self, node: Node, leave_out: &BTreeSet<LeftOut>) -> anyhow::Result<Made> {
        match node {
            Node::Running(client) => {
                let made = client.wait()?;
                // In another mount namespace, the same path leads elsewhere.
                backup::Backup::open(node_dir(&self.to, made.node)).context(
                    "the node has made its part, but not here; if it runs in a container, run \
                     this there",
                )?;
                Ok(made)
            }
            Node::Stopped(id, engine) => {
                let is_wanted = LeftOut::filter(leave_out, id);
                let summary = engine.backup_only(node_dir(&self.to, id), is_wanted)?;
                Ok(Made::new(id, summary, None))
            }
        }
    }
}

/// Each node's directories, with its id if their names give it.
fn find_nodes(data_dirs: &[PathBuf]) -> anyhow::Result<BTreeMap<Option<NodeId>, Vec<PathBuf>>> {
    if data_dirs.is_empty() {
        bail!(UsageError::new(
            "give --data-dir, or a --config that has log.dirs"
        ));
    }
    data_dirs.iter().try_for_each(|dir| expect_dir(dir))?;
    if data_dirs.iter().any(|dir| is_log_dir(dir)) {
        return Ok([(None, data_dirs.to_vec())].into());
    }
    let nodes = node_dirs(data_dirs)?;
    if nodes.is_empty() {
        bail!(UsageError::new(format!(
            "{} holds no logs; give the directory that serve is given",
            data_dirs[0].display()
        )));
    }
    Ok((nodes.into_iter().map(|(id, dirs)| (Some(id), dirs))).collect())
}

fn reach(id: Option<NodeId>, dirs: &[PathBuf]) -> anyhow::Result<Node> {
    for dir in dirs {
        let client = Client::connect(dir);
        if let Some(client) = client.with_context(|| format!("cannot reach {}", dir.display()))? {
            return Ok(Node::Running(client));
        }
    }
    let engine = StoppedEngine::lock(dirs).map_err(|error| match error {
        Error::InUse { .. } => anyhow!(
            "{error}, and no node answers for it; if one is starting, try again, and if one runs \
             in a container, run this there"
        ),
        error => error.into(),
    })?;
    let id = (engine.owner().map(|owner| NodeId::new(owner.node()))).or(id);
    let id = id.with_context(|| {
        let dir = dirs[0].display();
        format!("{dir} names no node as its owner; serve it once on this release")
    })?;
    Ok(Node::Stopped(id, engine.into()))
}

fn read_embedded(dir: &Path) -> Option<Saved> {
    let store = holds_store(dir).then(|| EmbeddedStore::open(dir))?;
    read_saved(&store.ok()?).ok()
}
