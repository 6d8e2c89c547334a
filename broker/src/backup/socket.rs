//! How `strandline backup` reaches a running node: one line of JSON each way, on a Unix socket.
//!
//! The request names a path for the node to write to, so no client port takes it. The node obeys
//! only its own user and root, who could write there anyway. The socket is in Linux's abstract
//! namespace and is named for a data directory's inode, so it leaves no file, even after a crash.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};
use strandline_engine::backup::Summary;
use strandline_engine::{Engine, PartitionName};
use strandline_replicator::NodeId;
use strandline_replicator::store::MetadataStore;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

use super::catalog::{Saved, read_saved};
use crate::data_dir::node_dir;

const REQUEST_BYTES_MAX: u64 = 16 << 20;
/// After a failure to accept, such as for lack of descriptors.
const ACCEPT_DELAY: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The absolute path of the backup, in which the node makes its own directory.
    pub to: OsString,
    pub leave_out: BTreeSet<LeftOut>,
    /// The directories that the command takes for the node's, each with its path for messages.
    dirs: Vec<(Inode, String)>,
}

/// A device and a number on it. Unlike a path, they are the same in every mount namespace.
type Inode = (u64, u64);

/// A partition that is not backed up, on one node or on all.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LeftOut {
    pub node: Option<NodeId>,
    pub name: PartitionName,
}

impl FromStr for LeftOut {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (node, name) = match text.split_once(':') {
            Some((node, name)) => {
                let id = node.parse().map_err(|_| format!("{node} is no node id"))?;
                (Some(NodeId::new(id)), name)
            }
            None => (None, text),
        };
        let name = PartitionName::from_str(name).map_err(|error| error.to_string())?;
        Ok(Self { node, name })
    }
}

impl LeftOut {
    /// Whether a partition of `node` is to be backed up.
    pub fn filter(all: &BTreeSet<Self>, node: NodeId) -> impl Fn(&PartitionName) -> bool + use<> {
        let own = all.iter().filter(|it| it.node.is_none_or(|it| it == node));
        let own = BTreeSet::from_iter(own.map(|it| it.name.clone()));
        move |name| !own.contains(name)
    }
}

impl Request {
    pub fn new(to: &Path, leave_out: &BTreeSet<LeftOut>, dirs: &[PathBuf]) -> io::Result<Self> {
        let identify = |dir: &PathBuf| inode(dir).map(|it| (it, dir.display().to_string()));
        Ok(Self {
            to: std::path::absolute(to)?.into(),
            leave_out: leave_out.clone(),
            dirs: dirs.iter().map(identify).collect::<io::Result<_>>()?,
        })
    }
}

/// One node's part of a backup.
#[derive(Serialize, Deserialize)]
pub struct Made {
    pub node: NodeId,
    pub logs: usize,
    pub linked_bytes: u64,
    pub copied_bytes: u64,
    /// `None` if the metadata store could not be read.
    pub saved: Option<Saved>,
}

impl Made {
    pub fn new(node: NodeId, summary: Summary, saved: Option<Saved>) -> Self {
        Self {
            node,
            logs: summary.logs,
            linked_bytes: summary.linked_bytes,
            copied_bytes: summary.copied_bytes,
            saved,
        }
    }
}

fn inode(dir: &Path) -> io::Result<Inode> {
    fs::metadata(dir).map(|found| (found.dev(), found.ino()))
}

fn address(dir: &Path) -> io::Result<SocketAddr> {
    let (device, number) = inode(dir)?;
    SocketAddr::from_abstract_name(format!("strandline/{device:x}/{number:x}"))
}

fn is_trusted(user: u32) -> bool {
    user == 0 || user == geteuid().as_raw()
}

/// Takes requests for each of the engine's directories, on the current runtime. A node serves its
/// clients even if it cannot.
pub fn listen(node: NodeId, engine: &Engine, store: &Arc<dyn MetadataStore>) {
    for disk in engine.disks().iter().filter(|disk| disk.failure.is_none()) {
        let bind = || {
            let listener = UnixListener::bind_addr(&address(&disk.dir)?)?;
            listener.set_nonblocking(true)?;
            tokio::net::UnixListener::from_std(listener)
        };
        match bind() {
            Ok(listener) => drop(tokio::spawn(accept(
                listener,
                node,
                engine.clone(),
                Arc::clone(store),
            ))),
            Err(error) => {
                let dir = disk.dir.display();
                tracing::warn!(%node, %dir, %error, "strandline backup cannot reach this node");
            }
        }
    }
}

async fn accept(
    listener: tokio::net::UnixListener,
    node: NodeId,
    engine: Engine,
    store: Arc<dyn MetadataStore>,
) {
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_DELAY).await;
            continue;
        };
        let (engine, store) = (engine.clone(), Arc::clone(&store));
        tokio::spawn(async move {
            let outcome = obey(&mut stream, node, &engine, store).await;
            let outcome = outcome.map_err(|error| format!("{error:#}"));
            if let Ok(line) = serde_json::to_string(&outcome) {
                // The command may have been interrupted.
                let _ = stream.write_all(format!("{line}\n").as_bytes()).await;
            }
        });
    }
}

async fn obey(
    stream: &mut tokio::net::UnixStream,
    node: NodeId,
    engine: &Engine,
    store: Arc<dyn MetadataStore>,
) -> anyhow::Result<Made> {
    ensure!(
        is_trusted(stream.peer_cred()?.uid()),
        "only root and the user that the node runs as may ask it for a backup"
    );
    let mut line = Vec::new();
    let mut reader = tokio::io::BufReader::new(stream.take(REQUEST_BYTES_MAX));
    reader.read_until(b'\n', &mut line).await?;
    let request: Request = serde_json::from_slice(&line).context("the request is malformed")?;

    // A disk that is out may hang, and the engine refuses the backup in any case.
    let disks = engine.disks();
    if disks.iter().all(|disk| disk.failure.is_none()) {
        let own = Vec::from_iter(disks.iter().flat_map(|disk| inode(&disk.dir)));
        for (given, path) in &request.dirs {
            ensure!(
                own.contains(given),
                "{path} is not a directory of node {node}; give one node's directories, or the \
                 directory that holds all the nodes"
            );
        }
    }

    let dir = node_dir(request.to.as_ref(), node);
    let backup = engine.backup_only(dir, LeftOut::filter(&request.leave_out, node));
    // An outage of the store is no time to go without a backup.
    let saved = tokio::task::spawn_blocking(move || read_saved(&*store).ok());
    Ok(Made::new(node, backup.await?, saved.await?))
}

/// A connection to a running node.
pub struct Client {
    stream: UnixStream,
    user: u32,
}

impl Client {
    /// `None` if no node is serving the log directory `dir`.
    pub fn connect(dir: &Path) -> anyhow::Result<Option<Self>> {
        let stream = match UnixStream::connect_addr(&address(dir)?) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => return Ok(None),
            connected => connected?,
        };
        // Any user can take a name in that namespace.
        let user = socket_peercred(&stream)?.uid.as_raw();
        ensure!(
            is_trusted(user) || user == fs::metadata(dir)?.uid(),
            "user {user} answers for it, and does not own it; run this as the node's user"
        );
        Ok(Some(Self { stream, user }))
    }

    /// Whom the node runs as.
    pub fn user(&self) -> u32 {
        self.user
    }

    pub fn send(&mut self, request: &Request) -> anyhow::Result<()> {
        let line = serde_json::to_string(request)? + "\n";
        // A node that refuses has hung up, and its answer says why.
        let _ = self.stream.write_all(line.as_bytes());
        Ok(())
    }

    pub fn wait(self) -> anyhow::Result<Made> {
        let mut line = String::new();
        let read = BufReader::new(self.stream).read_line(&mut line);
        ensure!(
            read.is_ok() && line.ends_with('\n'),
            "the node stopped before its backup was complete"
        );
        let outcome: Result<Made, String> = serde_json::from_str(&line)?;
        outcome.map_err(|reason| anyhow!(reason))
    }
}
