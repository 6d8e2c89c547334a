//! Adopting a directory in which Kafka's cleaner was interrupted.

use strandline_engine::Batch;
use strandline_engine::inspect::Inspector;
use strandline_engine::sim::SimDisk;

use super::rig::{DIR, Rig, config, offsets};
use crate::fixture::records::stamped;

/// A file's base, extension and offsets.
type Segment<'a> = (u64, &'a str, &'a [u64]);

const OLD: [Segment; 3] = [(0, "log", &[0, 1]), (2, "log", &[2, 3]), (4, "log", &[4])];
const SWAP: Segment = (0, "log.swap", &[1, 3]);

fn directory(segments: &[Segment]) -> SimDisk {
    let disk = SimDisk::new(1);
    disk.create_dir_all(DIR).unwrap();
    let batch = Batch::builder()
        .record(Some(b"a"), Some(b"1"))
        .build()
        .unwrap();
    for (base, extension, offsets) in segments {
        let bytes: Vec<_> = offsets
            .iter()
            .flat_map(|&offset| stamped(&batch, offset, 0))
            .collect();
        disk.write(format!("{DIR}/{base:020}.{extension}"), &bytes)
            .unwrap();
    }
    disk
}

fn check(disk: SimDisk, expected: &[u64]) {
    let inspection = Inspector::simulated(&disk).verify("/data").unwrap();
    assert!(inspection.is_sound());
    assert_eq!(inspection.logs()[0].records, expected.len() as u64);
    let pattern = Rig::new(config());
    disk.keep_crash_points(1.0);
    drop(pattern.open_on(disk.clone()));
    for disk in disk.take_crash_points().into_iter().chain([disk]) {
        disk.keep_crash_points(0.0);
        disk.lose_power();
        let rig = pattern.open_on(disk);
        assert_eq!(offsets(&rig.log), expected);
        assert_eq!(rig.files("swap").len(), 0);
        rig.check_files();
    }
}

#[test]
fn a_swap_file_replaces_the_segments_that_it_covers() {
    for removed in 0..=2 {
        check(directory(&[&OLD[removed..], &[SWAP]].concat()), &[1, 3, 4]);
    }
}

#[test]
fn files_that_were_not_finished_are_dropped() {
    let cleaned = [(0, "log.cleaned", &[1][..]), (2, "log.swap", &[3])];
    check(directory(&[&OLD[..], &cleaned].concat()), &[0, 1, 2, 3, 4]);

    let disk = directory(&[&OLD[..], &[SWAP]].concat());
    disk.truncate(format!("{DIR}/{:020}.log.swap", 0), 100)
        .unwrap();
    check(disk, &[0, 1, 2, 3, 4]);
}
