//! The log directories of a cluster that ran in one process.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use strandline_replicator::NodeId;

use crate::commands::stopped::expect_dir;
use crate::data_dir::node_named;

/// Each node's directory in `data_dir`.
pub fn node_dirs(data_dir: &Path) -> anyhow::Result<BTreeMap<NodeId, PathBuf>> {
    expect_dir(data_dir)?;
    let entries = fs::read_dir(data_dir).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.with_context(|| format!("cannot list {}", data_dir.display()))?;
    let dirs = entries.into_iter().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        Some((node_named(&name)?, entry.path()))
    });
    Ok(dirs.collect())
}

/// A line for each node, on how to start it on etcd.
pub fn how_to_serve(dirs: &BTreeMap<NodeId, PathBuf>) -> String {
    let lines = dirs.iter().map(|(id, dir)| {
        let dir = dir.display();
        format!("\nserve node {id} with --data-dir {dir} --node-id {id}, and the same --etcd flags")
    });
    lines.collect()
}
