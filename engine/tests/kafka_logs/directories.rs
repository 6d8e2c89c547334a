//! Opening, copying and comparing log directories.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use strandline_engine::{Batch, Engine, EngineBuilder};

/// The reference material that is kept beside the workspace.
pub fn shared(name: &str) -> PathBuf {
    let crate_dir = Path::new(env!("CARGO_MANIFEST_DIR"));
    crate_dir.join("../../shared").join(name)
}

pub fn builder(root: &Path) -> EngineBuilder {
    Engine::builder(root).journal_bytes(64 << 10)
}

pub fn batch(values: &[&str]) -> Batch {
    let mut builder = Batch::builder().timestamp(1_700_000_000_000);
    for value in values {
        builder.push(None, Some(value.as_bytes()));
    }
    builder.build().unwrap()
}

/// Every file under `root`, by its path from there.
pub fn files(root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let (mut files, mut dirs) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(dir) = dirs.pop() {
        for entry in fs::read_dir(dir).unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                dirs.push(path);
            } else {
                let name = path.strip_prefix(root).unwrap().to_owned();
                files.insert(name, fs::read(&path).unwrap());
            }
        }
    }
    files
}

/// A writable copy.
pub fn copy_of(root: &Path) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    for (name, bytes) in files(root) {
        let path = copy.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    copy
}

/// The base offset and path of each segment, in order.
pub fn segments(dir: &Path) -> BTreeMap<u64, PathBuf> {
    let paths = fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let segment = |path: PathBuf| {
        let base = path
            .file_name()?
            .to_str()?
            .strip_suffix(".log")?
            .parse()
            .ok()?;
        Some((base, path))
    };
    paths.filter_map(segment).collect()
}
