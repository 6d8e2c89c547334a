//! The layout of the data directory of a cluster that runs in one process.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use strandline_replicator::NodeId;
use strandline_replicator::store::EmbeddedStore;

use crate::UsageError;
use crate::stderr::say;

const NODE_PREFIX: &str = "node-";

/// Where the embedded store is.
pub fn store_dir(data_dir: &Path) -> PathBuf {
    data_dir.join("metadata")
}

/// Where it is among several data directories, or would be made.
pub fn find_store(data_dirs: &[PathBuf]) -> PathBuf {
    let mut stores = data_dirs.iter().map(|dir| store_dir(dir));
    (stores.find(|store| holds_store(store))).unwrap_or_else(|| store_dir(&data_dirs[0]))
}

/// To open an embedded store that is not there would create it.
pub fn holds_store(store_dir: &Path) -> bool {
    store_dir.join("metadata.redb").exists()
}

/// Where a node's logs are.
pub fn node_dir(data_dir: &Path, node: NodeId) -> PathBuf {
    data_dir.join(format!("{NODE_PREFIX}{node}"))
}

/// The node whose directory has this name.
pub fn node_named(name: &str) -> Option<NodeId> {
    let digits = name.strip_prefix(NODE_PREFIX)?;
    let node = NodeId::new(digits.parse().ok()?);
    (digits == node.to_string()).then_some(node)
}

/// The store is in one of the data directories. A new one must not hide it while its disk is
/// not mounted.
pub fn embedded_store(data_dirs: &[PathBuf]) -> Result<PathBuf, UsageError> {
    let stores = data_dirs.iter().map(|dir| store_dir(dir));
    let mut found: Vec<_> = stores.filter(|store| holds_store(store)).collect();
    found.dedup();
    let is_used = |dir: &PathBuf| node_dir(dir, NodeId::new(1)).exists();
    match &found[..] {
        [store] => Ok(store.clone()),
        [] if data_dirs.len() > 1 && data_dirs.iter().any(is_used) => Err(UsageError::new(
            "none of the data directories holds the metadata store; mount its disk, or \
                     if that is lost, use strandline store rebuild",
        )),
        [] => Ok(store_dir(&data_dirs[0])),
        [one, other, ..] => Err(UsageError::new(format!(
            "both {} and {} hold a metadata store; give the directories of one cluster, each once",
            one.display(),
            other.display()
        ))),
    }
}

/// Opens it, and closes it to other users of the host, as it holds the keys of those who log in.
pub fn open_store(store_dir: &Path) -> anyhow::Result<EmbeddedStore> {
    let store = EmbeddedStore::open(store_dir)?;
    // Not every file system has modes.
    if let Err(error) = fs::set_permissions(store_dir, Permissions::from_mode(0o700)) {
        say(format_args!(
            "warning: cannot close {} to other users: {error}",
            store_dir.display()
        ));
    }
    Ok(store)
}
