//! The commands for a stopped cluster, as the first of this release to meet its data.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::contents::{PLAIN, PLAIN_END, PLAIN_SECOND_EPOCH, Stop};
use crate::open::Embedded;
use crate::opening::{copy_of, plain_records, read_committed};

fn run(dir: &Path, arguments: &str) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_strandline"));
    let output = command
        .current_dir(dir)
        .args(arguments.split(' '))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn expect_records_below(dir: &Path, end: u64) {
    let node = Embedded::open(dir);
    assert_eq!(read_committed(&node.partition(PLAIN)), plain_records(end));
    node.close();
}

#[test]
fn a_lost_store_is_rebuilt() {
    let dir = copy_of(Stop::Killed);
    fs::remove_dir_all(dir.path().join("metadata")).unwrap();
    run(dir.path(), "store rebuild --data-dir . --yes");
    expect_records_below(dir.path(), PLAIN_END + 1);
}

#[test]
fn a_damaged_log_is_repaired() {
    let dir = copy_of(Stop::Closed);
    let segment = dir
        .path()
        .join(format!("node-1/t-0/{PLAIN_SECOND_EPOCH:020}.log"));
    let mut bytes = fs::read(&segment).unwrap();
    bytes[30] ^= 1;
    fs::write(segment, bytes).unwrap();
    run(dir.path(), "repair node-1 t-0 --yes");
    expect_records_below(dir.path(), PLAIN_SECOND_EPOCH);
}
