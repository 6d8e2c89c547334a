//! The log directories of a cluster that ran in one process.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use strandline_replicator::NodeId;

use crate::commands::stopped::expect_dir;
use crate::data_dir::node_named;

/// Each node's directories in `data_dirs`.
pub fn node_dirs(data_dirs: &[PathBuf]) -> anyhow::Result<BTreeMap<NodeId, Vec<PathBuf>>> {
    let mut dirs = BTreeMap::<_, Vec<_>>::new();
    for data_dir in data_dirs {
        expect_dir(data_dir)?;
        let entries = fs::read_dir(data_dir).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        for entry in entries.with_context(|| format!("cannot list {}", data_dir.display()))? {
            if let Some(node) = entry.file_name().to_str().and_then(node_named) {
                dirs.entry(node).or_default().push(entry.path());
            }
        }
    }
    Ok(dirs)
}

/// A line for each node, on how to start it on etcd.
pub fn how_to_serve(dirs: &BTreeMap<NodeId, Vec<PathBuf>>) -> String {
    let lines = dirs.iter().map(|(id, dirs)| {
        let flag = |dir: &PathBuf| format!("--data-dir {} ", dir.display());
        let dirs: String = dirs.iter().map(flag).collect();
        format!("\nserve node {id} with {dirs}--node-id {id}, and the same --etcd flags")
    });
    lines.collect()
}
