//! How the simulated disk misbehaves while it runs, and what it holds against its user.

use std::collections::BTreeSet;
use std::io::{ErrorKind, IoSlice};

use super::conformance::{blocks, contents, refusal, write};
use super::sim_crashes::{disk_with, file_a, outcomes};
use crate::fs::sim::Fault;
use crate::fs::{Access, BLOCK, SECTOR};

#[test]
fn a_failed_sync_leaves_bytes_that_only_look_written() {
    let (disk, on) = disk_with(0, b"old");
    let file = on.create("a", b"new");
    disk.inject(Fault::FailedSync);
    assert!(on.sync(&*file).is_err());
    on.sync(&*file).unwrap();
    assert_eq!(contents(&*file), b"new");
    assert_eq!(outcomes(&disk, file_a), [b"old".to_vec()].into());

    write(&*file, b"new", 0);
    on.sync(&*file).unwrap();
    assert_eq!(outcomes(&disk, file_a), [b"new".to_vec()].into());
}

#[test]
fn faults_keep_to_their_suffix_and_are_counted() {
    let (disk, on) = disk_with(0, b"");
    let (log, index) = (on.create("0.log", b""), on.create("0.index", b""));
    disk.inject_on(Fault::FailedSync, ".log");
    assert!(matches!(
        on.disk.sync(&[&*index, &*log, &*index])[..],
        [Ok(()), Err(_), Ok(())]
    ));
    assert_eq!(disk.fault_count(Fault::FailedSync), 1);

    disk.set_fault_rate_on(Fault::TooManyOpenFiles, ".index", 1.0);
    disk.set_fault_rate_on(Fault::TooManyOpenFiles, ".index", 0.25);
    let errors = |name| {
        (0..400)
            .filter_map(|_| on.open(name, Access::Read).err())
            .collect::<Vec<_>>()
    };
    assert!(errors("0.log").is_empty());
    let struck = errors("0.index");
    assert!((60..140).contains(&struck.len()));
    assert_eq!(struck[0].raw_os_error(), Some(libc::EMFILE));
    assert_eq!(
        disk.fault_count(Fault::TooManyOpenFiles),
        struck.len() as u64
    );
    disk.clear_faults();
    assert!(errors("0.index").is_empty());
}

#[test]
fn short_transfers_make_progress_and_wait_for_a_real_chance() {
    let (disk, on) = disk_with(0, &blocks(2, 0));
    let file = on.open("a", Access::Write).unwrap();
    disk.inject(Fault::ShortWrite);
    write(&*file, b"x", 0);
    assert_eq!(disk.fault_count(Fault::ShortWrite), 0);
    assert_eq!(file.write_at(&[IoSlice::new(b"yz")], 1).unwrap(), 1);
    assert!(file_a(&disk).starts_with(b"xy\0"));

    disk.inject(Fault::ShortRead);
    assert_eq!(file.read_at(&mut [0; 2], 0).unwrap(), 1);

    disk.inject(Fault::ShortWrite);
    let mut writer = on.disk.open_durable(&on.path("a")).unwrap();
    assert_eq!(writer.write_at(&blocks(2, 1), 0).unwrap(), BLOCK);
}

#[test]
fn a_failed_write_may_leave_any_prefix() {
    let left = |seed| {
        let (disk, on) = disk_with(seed, b"");
        disk.inject(Fault::FailedWrite);
        assert!(
            on.create("a", b"")
                .write_at(&[IoSlice::new(b"xy")], 0)
                .is_err()
        );
        file_a(&disk)
    };
    assert_eq!(
        (0..50).map(left).collect::<BTreeSet<_>>(),
        ["", "x", "xy"].map(Vec::from).into()
    );
}

#[test]
fn a_full_disk_refuses_all_but_reserved_space() {
    let block = BLOCK as u64;
    let (disk, on) = disk_with(0, &blocks(1, 0));
    let (hog, file) = (on.create("a", b""), on.create("b", b""));
    disk.set_capacity(Some(3 * block));
    file.reserve(0..block).unwrap();
    assert_eq!(
        hog.write_at(&[IoSlice::new(&blocks(2, 1))], block).unwrap(),
        BLOCK
    );
    assert_eq!(
        refusal(hog.write_at(&[IoSlice::new(b"x")], 2 * block)),
        ErrorKind::StorageFull
    );
    assert_eq!(refusal(file.reserve(0..block + 1)), ErrorKind::StorageFull);
    assert_eq!(
        refusal(on.open("c", Access::Create)),
        ErrorKind::StorageFull
    );
    assert_eq!(disk.fault_count(Fault::NoSpace), 4);

    disk.set_capacity(Some(0));
    disk.set_fault_rate(Fault::NoSpace, 1.0);
    write(&*file, &blocks(1, 1), 0);
    disk.clear_faults();

    disk.set_capacity(Some(3 * block));
    on.disk.remove_file(&on.path("a")).unwrap();
    assert_eq!(disk.used_bytes(), 3 * block);
    drop(hog);
    file.reserve(0..3 * block).unwrap();
    file.set_len(block).unwrap();
    assert_eq!(disk.used_bytes(), block);
}

#[test]
fn rot_flips_one_bit_for_good() {
    let (disk, on) = disk_with(0, &[0; 100]);
    disk.inject(Fault::BitRot);
    let rotten = contents(&*on.open("a", Access::Read).unwrap());
    assert_eq!(rotten.iter().map(|byte| byte.count_ones()).sum::<u32>(), 1);
    assert_eq!(outcomes(&disk, file_a), [rotten].into());
}

#[test]
fn a_misdirected_write_lands_anywhere_but_its_place() {
    let landing = |(seed, position)| {
        let (disk, on) = disk_with(seed, &[0; 3 * SECTOR]);
        disk.inject(Fault::MisdirectedWrite);
        write(&*on.create("a", b""), b"x", position);
        let bytes = file_a(&disk);
        (
            bytes.iter().position(|&byte| byte == b'x').unwrap(),
            bytes.len(),
        )
    };
    let landings = |position| {
        (0..50)
            .map(|seed| (seed, position))
            .map(landing)
            .collect::<BTreeSet<_>>()
    };
    assert_eq!(landings(513), [(1, 1536), (1025, 1536)].into());
    assert_eq!(
        landings(1536),
        [(0, 1537), (512, 1537), (1024, 1537)].into()
    );
}

#[test]
fn only_changing_viewed_bytes_is_a_violation() {
    let (disk, on) = disk_with(0, b"0123456789");
    let file = on.open("a", Access::Write).unwrap();
    let mapping = file.map(100, on.disk.lock(&on.root).unwrap()).unwrap();
    let view = mapping.clone().view(2..5).unwrap();
    write(&*file, b"xx234xx", 0);
    disk.flip_bit("/a", 3, 0).unwrap();
    write(&*file, b"2", 3);
    write(&*file, b"3", 3);
    file.set_len(5).unwrap();
    assert_eq!(disk.violations(), []);

    write(&*file, b"x", 4);
    file.set_len(4).unwrap();
    assert!(mapping.view(0..5).is_err());
    drop(view);
    file.set_len(0).unwrap();
    let found: Vec<_> = disk.violations().iter().map(ToString::to_string).collect();
    let expected = [
        "/a: a view of bytes 2..5 was overwritten",
        "/a: a view of bytes 2..5 was cut short",
        "/a: a view of bytes 0..5 reached past the end of the file",
    ];
    assert_eq!(found, expected);
}
