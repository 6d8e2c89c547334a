//! The layout of the data directory of a cluster that runs in one process.

use std::path::{Path, PathBuf};

use strandline_replicator::NodeId;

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
