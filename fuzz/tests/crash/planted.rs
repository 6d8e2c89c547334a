//! The planted bugs must keep up with the code that they spoil.

use std::fs;
use std::path::{Path, PathBuf};

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path())
}

/// Each hunk of a unified diff: its file, and the lines that it expects there.
fn hunks(patch: &str) -> Vec<(&str, String)> {
    let mut hunks = Vec::new();
    for section in patch.split("\n--- a/").skip(1) {
        let file = section.lines().next().unwrap();
        for hunk in section.split("\n@@").skip(1) {
            let lines = hunk.lines().skip(1);
            let old = lines.filter_map(|line| {
                line.strip_prefix([' ', '-'])
                    .or(line.is_empty().then_some(""))
            });
            hunks.push((file, old.map(|line| format!("\n{line}")).collect()));
        }
    }
    hunks
}

#[test]
fn every_patch_still_applies() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let planted = workspace.join("fuzz/planted");
    assert!(entries(&planted.join("crash")).count() >= 15);
    let folders = entries(&planted).filter(|path| path.is_dir());
    let files = folders.flat_map(|folder| entries(&folder));
    for path in files.filter(|path| path.extension().is_some_and(|end| end == "patch")) {
        let patch = format!("\n{}", fs::read_to_string(&path).unwrap());
        assert!(!hunks(&patch).is_empty(), "{path:?} changes nothing");
        for (file, old) in hunks(&patch) {
            let source = format!("\n{}", fs::read_to_string(workspace.join(file)).unwrap());
            assert!(source.contains(&old), "{path:?} expects in {file}:{old}");
        }
    }
}
