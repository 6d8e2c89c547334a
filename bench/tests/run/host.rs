//! What a run says of its host, and how it treats the disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{assert_refused, command, failed, interrupt, json_of, names_in, run};

#[test]
fn the_share_of_the_device_counts_every_replica() {
    // The system's temporary folder may be in memory.
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let args = "--seconds 0.1 --replicas 2 --durability page-cache --json";
    let json = json_of(&command(dir.path(), args).output().unwrap());
    let number = |pointer| json.pointer(pointer).unwrap().as_f64().unwrap();
    let logs = number("/device/logs_megabytes_per_second");
    let copies = logs / number("/megabytes_per_second");
    assert!((2.0..2.1).contains(&copies), "{json}");
    let share = logs / number("/device/limit_megabytes_per_second");
    assert!(
        (number("/device/logs_share") / share - 1.0).abs() < 1e-9,
        "{json}"
    );
    assert!(json["host"]["file_system"]["kind"].is_string(), "{json}");
    assert!(names_in(dir.path()).is_empty());
}

#[test]
fn ctrl_c_gives_the_figures_so_far_and_removes_what_the_run_created_and_nothing_else() {
    let dir = TempDir::new().unwrap();
    fs::create_dir(dir.path().join("strandline-bench-other")).unwrap();
    let args = "--durability page-cache --report out.html";
    interrupt(dir.path(), args);
    let report = dir.path().join("out.html");
    let page = fs::read_to_string(&report).unwrap();
    assert!(page.contains(">FAIL<") && page.contains("Throughput over time"));
    fs::remove_file(report).unwrap();
    assert_eq!(names_in(dir.path()), ["strandline-bench-other"]);
}

struct Tmpfs(PathBuf);

impl Tmpfs {
    fn mount(dir: &Path, size: &str) -> Self {
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", &format!("size={size}"), "tmpfs"]);
        assert!(mount.arg(dir).status().unwrap().success());
        Self(dir.to_owned())
    }
}

impl Drop for Tmpfs {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg(&self.0).status();
    }
}

#[test]
#[ignore = "needs root, to mount a small tmpfs"]
fn a_small_tmpfs_is_warned_of_and_never_filled() {
    let dir = TempDir::new().unwrap();
    let _mounted = Tmpfs::mount(dir.path(), "200m");
    assert_refused(
        &run(dir.path(), "--dir logs"),
        1,
        "not enough space in logs",
    );
    assert!(names_in(dir.path()).is_empty());

    let args = "--durability page-cache --partitions 3 --seconds 600 --dir logs --json";
    let json = failed(&command(dir.path(), args).output().unwrap(), "cut_short");
    assert!(
        json["ran_out_of_space"] == true && json["verified"] == true,
        "{json}"
    );
    assert!(
        json["warnings"]
            .to_string()
            .contains("a sync means nothing here: tmpfs")
    );
    assert!(json["device"].is_null());
    let space = rustix::fs::statvfs(dir.path()).unwrap();
    assert!(space.f_bavail * space.f_frsize > 100 << 20);
}
