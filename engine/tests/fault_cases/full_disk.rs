//! A full disk refuses appends, and nothing else.

use std::fs;
use std::path::Path;
use std::process::Command;

use strandline_engine::sim::SimDisk;
use strandline_engine::{Engine, Error, Log, LogConfig, NewLog};

use crate::child::in_mount_namespace;
use crate::fixture::records::{Contents, batch, contents, placed};
use crate::fixture::waiting::drive;
use crate::fixture::{assert_matches, at, log, name, small_engine};

const BALLAST_BYTES: usize = 1 << 20;

fn append(engine: &Engine, log: &Log) -> Result<Contents, Error> {
    let batch = batch(1, 9000);
    let ticket = log.submit(batch.clone()).blocking()?;
    // A batch that has its offsets has its space.
    let appended = drive(engine, ticket).unwrap();
    Ok(placed(&batch, appended.base_offset))
}

/// Appends until that is refused, and adds what was acknowledged to `expected`.
fn fill_up(engine: &Engine, log: &Log, expected: &mut Contents) {
    let before = expected.len();
    let error = loop {
        match append(engine, log) {
            Ok(placed) => expected.extend(placed),
            Err(error) => break error,
        }
    };
    assert_matches!(error, Error::NoSpace { .. });
    assert!(error.kafka_code() == 56 && !error.may_be_present());
    assert!(expected.len() > before + 10);
    assert_eq!(&contents(log), expected);
}

/// `free_ballast` makes room from outside.
fn check_a_full_disk(mut open: impl FnMut() -> Engine, free_ballast: impl FnOnce()) {
    let engine = open();
    let config = LogConfig::default().segment_bytes(256 << 10);
    let [first, second] = ["a-0", "a-1"].map(|partition| {
        let new = NewLog::new(name(partition)).config(config);
        drive(&engine, engine.create_log(new)).unwrap()
    });
    for _ in 0..50 {
        append(&engine, &second).unwrap();
    }
    let mut expected = Contents::new();
    fill_up(&engine, &first, &mut expected);

    drop(engine);
    let engine = open();
    let first = log(&engine, "a-0");
    assert_eq!(contents(&first), expected);

    drive(&engine, first.delete_before(at(100))).unwrap();
    expected.drain(..100);
    fill_up(&engine, &first, &mut expected);

    drive(&engine, log(&engine, "a-1").delete()).unwrap();
    fill_up(&engine, &first, &mut expected);

    free_ballast();
    fill_up(&engine, &first, &mut expected);

    engine.close().unwrap();
    let engine = open();
    let first = log(&engine, "a-0");
    assert_eq!(contents(&first), expected);
    assert_eq!(first.health().loss, None);
}

#[test]
fn a_full_simulated_disk_serves_deletes_and_resumes() {
    let disk = SimDisk::new(4);
    disk.write("/ballast", &vec![1; BALLAST_BYTES]).unwrap();
    disk.set_capacity(Some(4 << 20));
    let mut seed = 0;
    let open = || {
        seed += 1;
        disk.lose_power();
        let builder = small_engine(Path::new("/data"));
        builder.open_simulated(&disk, seed).unwrap().0
    };
    check_a_full_disk(open, || disk.remove("/ballast").unwrap());
    assert!(disk.violations().is_empty());
}

#[test]
#[ignore = "mounts a tmpfs, which takes root"]
fn a_full_file_system_serves_deletes_and_resumes_without_a_signal() {
    in_mount_namespace(|| {
        let volume = tempfile::tempdir().unwrap();
        let run = |program: &str, arguments: &[&str]| {
            let status = Command::new(program)
                .args(arguments)
                .arg(volume.path())
                .status();
            assert!(status.unwrap().success());
        };
        run("mount", &["-t", "tmpfs", "-o", "size=8m", "tmpfs"]);
        let ballast = volume.path().join("ballast");
        fs::write(&ballast, vec![1; BALLAST_BYTES]).unwrap();
        let open = || small_engine(&volume.path().join("data")).open().unwrap().0;
        check_a_full_disk(open, || fs::remove_file(&ballast).unwrap());
        run("umount", &["--lazy"]);
    });
}

/// btrfs needs new space to overwrite a file, unless that file is marked otherwise.
#[test]
#[ignore = "needs root, btrfs-progs and a kernel with btrfs"]
fn a_full_btrfs_takes_the_journal_and_the_manifest_and_so_does_not_stop_the_engine() {
    in_mount_namespace(|| {
        let dir = tempfile::tempdir().unwrap();
        let run = |script: &str| {
            let status = Command::new("sh")
                .args(["-ec", script])
                .current_dir(&dir)
                .status();
            assert!(status.unwrap().success(), "{script}");
        };
        run(
            "truncate -s 128M image; mkfs.btrfs -q image; mkdir volume; mount -o loop image volume",
        );
        let open = || {
            small_engine(&dir.path().join("volume/data"))
                .open()
                .unwrap()
                .0
        };
        let engine = open();
        let first = drive(&engine, engine.create_log(NewLog::new(name("a-0")))).unwrap();
        let mut expected = append(&engine, &first).unwrap();

        run(
            "! cat /dev/zero >volume/ballast; sync volume/ballast; ! cat /dev/zero >>volume/ballast",
        );
        // The first of these still have space reserved in their segment, and go by the journal.
        let refusal = loop {
            match append(&engine, &first) {
                Ok(placed) => expected.extend(placed),
                Err(error) => break error,
            }
            drive(&engine, first.clear_loss()).unwrap();
        };
        assert_matches!(refusal, Error::NoSpace { .. });
        // Segments are still copied on write, so this may take the log offline.
        let _ = drive(&engine, first.flush());
        assert!(expected.len() > 1 && engine.failure().is_none());

        run("rm volume/ballast; btrfs -q filesystem sync volume");
        drive(&engine, first.reopen()).unwrap();
        assert_eq!(first.health().loss, None);
        expected.extend(append(&engine, &first).unwrap());
        engine.close().unwrap();
        assert_eq!(contents(&log(&open(), "a-0")), expected);
        run("umount --lazy volume");
    });
}
