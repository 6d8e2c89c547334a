//! What the simulated disk keeps, and what it may lose, when it crashes.

use std::collections::BTreeSet;
use std::io::{self, IoSlice};

use super::conformance::{Fixture, blocks, contents, write};
use crate::fs::sim::{CrashEffect, Fault, SimDisk, Unsynced};
use crate::fs::{Access, BLOCK, SECTOR};

/// A disk with one durable file, `/a`.
pub(super) fn disk_with(seed: u64, bytes: &[u8]) -> (SimDisk, Fixture) {
    let disk = SimDisk::new(seed);
    disk.write("/a", bytes).unwrap();
    let on = Fixture::simulated(&disk);
    (disk, on)
}

/// Everything that `look` sees after many different power losses.
pub(super) fn outcomes<T: Ord>(disk: &SimDisk, look: impl Fn(&SimDisk) -> T) -> BTreeSet<T> {
    let outcome = |_| {
        let fork = disk.fork();
        fork.lose_power();
        look(&fork)
    };
    (0..500).map(outcome).collect()
}

pub(super) fn file_a(disk: &SimDisk) -> Vec<u8> {
    disk.read("/a").unwrap()
}

/// The one byte that fills each sector.
fn sector_bytes(bytes: &[u8]) -> Vec<u8> {
    let fill = |sector: &[u8]| {
        assert!(sector == [sector[0]; SECTOR], "torn within a sector");
        sector[0]
    };
    bytes.chunks(SECTOR).map(fill).collect()
}

fn names(disk: &SimDisk) -> String {
    Fixture::simulated(disk).list().join(", ")
}

#[test]
fn each_unsynced_sector_is_independently_old_or_new() {
    let (disk, on) = disk_with(0, &[0; 5 * SECTOR]);
    write(
        &*on.open("a", Access::Write).unwrap(),
        &[1; 3 * SECTOR],
        SECTOR as u64,
    );
    let all = (0..8).map(|bits| vec![0, bits & 1, bits >> 1 & 1, bits >> 2, 0]);
    assert_eq!(
        outcomes(&disk, |disk| sector_bytes(&file_a(disk))),
        all.collect()
    );
}

#[test]
fn an_unsynced_append_may_be_cut_zeroed_or_junk_but_spares_synced_bytes() {
    let (disk, on) = disk_with(0, b"synced");
    write(&*on.open("a", Access::Write).unwrap(), &[1; 100], 6);
    let seen = outcomes(&disk, |disk| {
        let bytes = file_a(disk);
        let tail = bytes.strip_prefix(b"synced").unwrap();
        assert!(tail.len() <= 100);
        match tail {
            [] => "none",
            _ if tail == [1; 100] => "whole",
            _ if tail.iter().all(|&byte| byte == 1) => "cut",
            _ if tail.iter().all(|&byte| byte == 0) => "zeros",
            _ => "junk",
        }
    });
    assert_eq!(seen, ["none", "whole", "cut", "zeros", "junk"].into());
}

#[test]
fn an_unsynced_cut_may_be_undone() {
    let (disk, on) = disk_with(0, b"abcd");
    on.open("a", Access::Write).unwrap().set_len(2).unwrap();
    let seen = outcomes(&disk, file_a);
    let expected = ["ab", "abc", "abcd", "ab\0", "ab\0\0"];
    assert_eq!(seen, expected.map(Vec::from).into());
}

#[test]
fn random_edits_survive_when_synced_and_not_otherwise() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (disk, _) = disk_with(seed, b"");
        for _ in 0..10 {
            let on = Fixture::simulated(&disk);
            let file = on.open("a", Access::Write).unwrap();
            let mut synced = contents(&*file);
            // The start of the first change since the sync: all before it must survive.
            let mut untouched = synced.len();
            for _ in 0..rng.u8(..8) {
                let position = rng.usize(..3 * BLOCK);
                untouched = untouched.min(position);
                match rng.u8(..4) {
                    0 => {
                        on.sync(&*file).unwrap();
                        synced = contents(&*file);
                        untouched = synced.len();
                    }
                    1 => file.set_len(position as u64).unwrap(),
                    _ => write(
                        &*file,
                        &vec![rng.u8(1..); rng.usize(..2 * BLOCK)],
                        position as u64,
                    ),
                }
            }
            for (unsynced, expected) in [
                (Unsynced::Lost, &synced),
                (Unsynced::Kept, &contents(&*file)),
            ] {
                let fork = disk.fork();
                fork.lose_power_with(unsynced);
                assert!(file_a(&fork) == *expected, "seed {seed}, {unsynced:?}");
            }
            disk.lose_power();
            assert!(
                file_a(&disk).starts_with(&synced[..untouched]),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn unsynced_names_are_independently_lost_even_if_their_files_are_synced() {
    let (disk, on) = disk_with(0, b"");
    on.sync(&*on.create("b", b"x")).unwrap();
    on.disk.create_dir(&on.path("c")).unwrap();
    on.disk.remove_file(&on.path("a")).unwrap();
    assert_eq!(outcomes(&disk, names).len(), 8);
    on.sync_root();
    assert_eq!(outcomes(&disk, names), ["b 1, c/ 0".to_owned()].into());
}

#[test]
fn a_rename_is_atomic_even_if_its_old_name_is_reused() {
    let (disk, on) = disk_with(0, b"1");
    disk.write("/b", b"22").unwrap();
    on.disk.rename(&on.path("a"), &on.path("b")).unwrap();
    on.sync(&*on.create("a", b"333")).unwrap();
    let expected = ["a 1, b 2", "b 1", "a 3, b 1"];
    assert_eq!(outcomes(&disk, names), expected.map(String::from).into());
}

#[test]
fn a_removed_directory_may_return_with_its_files() {
    let (disk, on) = disk_with(0, b"");
    disk.create_dir_all("/d").unwrap();
    disk.write("/d/a", b"back").unwrap();
    on.disk.remove_file(&on.path("d/a")).unwrap();
    on.disk.remove_dir(&on.path("d")).unwrap();
    disk.remove("/a").unwrap();
    let seen = outcomes(&disk, |disk| disk.read("/d/a").ok());
    assert_eq!(seen, [None, Some(b"back".to_vec())].into());
}

#[test]
fn a_durable_write_covers_its_own_blocks_only() {
    let (disk, on) = disk_with(0, &blocks(2, 0));
    write(&*on.open("a", Access::Write).unwrap(), &blocks(2, 1), 0);
    let mut writer = on.disk.open_durable(&on.path("a")).unwrap();
    writer.write_at(&blocks(1, 2), BLOCK as u64).unwrap();
    let seen = outcomes(&disk, |disk| {
        (file_a(disk)[0], sector_bytes(&file_a(disk)[BLOCK..]))
    });
    assert_eq!(seen, [(0, vec![2; 8]), (1, vec![2; 8])].into());
}

#[test]
fn an_interrupted_durable_write_is_torn_by_sector() {
    let new_sectors = |seed| {
        let (disk, on) = disk_with(seed, &blocks(1, 0));
        let mut writer = on.disk.open_durable(&on.path("a")).unwrap();
        disk.crash_after(1);
        assert!(writer.write_at(&blocks(1, 1), 0).is_err());
        disk.lose_power();
        sector_bytes(&file_a(&disk)).iter().sum()
    };
    assert_eq!(
        (0..500).map(new_sectors).collect::<BTreeSet<u8>>(),
        (0..=8).collect()
    );
}

#[test]
fn a_crash_may_fall_between_any_two_syncs_of_one_call() {
    let survivors = |seed| {
        let (disk, on) = disk_with(seed, b"");
        disk.write("/b", b"").unwrap();
        let (a, b) = (on.create("a", b"x"), on.create("b", b"x"));
        disk.crash_after(1);
        assert!(on.disk.sync(&[&*a, &*b]).iter().all(Result::is_err));
        disk.lose_power_with(Unsynced::Lost);
        names(&disk)
    };
    let expected = ["a 0, b 0", "a 0, b 1", "a 1, b 0"].map(String::from);
    assert_eq!(
        (0..50).map(survivors).collect::<BTreeSet<_>>(),
        expected.into()
    );
}

#[test]
fn the_trip_counts_changes_and_stops_everything() {
    let (disk, on) = disk_with(0, b"");
    disk.crash_after(3);
    let file = on.create("b", b"x");
    contents(&*file);
    assert_eq!((disk.operations(), disk.has_crashed()), (2, false));
    assert!(on.sync(&*file).is_err());
    assert!(file.len().is_err() && file.set_len(0).is_err());
    assert!(disk.backend().list(&on.root).is_err());
    assert_eq!((disk.operations(), disk.has_crashed()), (3, true));
    disk.crash_process();
    assert_eq!(names(&disk), "a 0, b 1");
    disk.crash_after(0);
    assert!(disk.has_crashed());
}

#[test]
fn a_process_crash_kills_all_handles_and_keeps_the_cache_unsynced() {
    let (disk, on) = disk_with(0, b"");
    let lock = on.disk.lock(&on.root).unwrap();
    let file = on.create("a", b"cached");
    let mapping = file.map(6, lock.clone()).unwrap();
    let _view = mapping.clone().view(0..6).unwrap();
    disk.crash_process();
    assert!(on.disk.list(&on.root).is_err() && file.len().is_err() && mapping.view(0..1).is_err());

    let next = Fixture::simulated(&disk);
    assert!(next.sync(&*file).is_err());
    let _lock = next.disk.lock(&on.root).unwrap();
    lock.release();
    assert!(next.disk.lock(&on.root).is_err());
    assert_eq!(contents(&*next.create("a", b"C")), b"Cached");
    assert_eq!(disk.violations(), []);
    disk.lose_power_with(Unsynced::Lost);
    assert_eq!(file_a(&disk), b"");
}

/// Runs a workload under every fault, and sums up all that can be seen of the disk.
fn stormy_history(seed: u64, forks: bool) -> (u64, Vec<(&'static str, u64)>) {
    let disk = SimDisk::new(seed);
    Fault::ALL
        .iter()
        .for_each(|&fault| disk.set_fault_rate(fault, 0.03));
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..200 {
        let on = Fixture::simulated(&disk);
        disk.crash_after(rng.u64(1..20));
        while !disk.has_crashed() {
            on.disk.hold_up();
            let name = rng.u8(..4).to_string();
            let _ = on
                .open(&name, Access::Create)
                .and_then(|file| -> io::Result<()> {
                    file.write_at(&[IoSlice::new(&[rng.u8(..); 3000])], rng.u64(..9000))?;
                    file.read_at(&mut [0; 100], 0)?;
                    match rng.u8(..5) {
                        0 => on.sync(&*file),
                        1 => on.sync(&*on.open("", Access::Directory)?),
                        2 => on.disk.rename(&on.path(&name), &on.path("0")),
                        3 => file.set_len(rng.u64(..9000)),
                        _ => Ok(()),
                    }
                });
        }
        if forks {
            disk.fork().lose_power();
        }
        if rng.bool() {
            disk.lose_power()
        } else {
            disk.crash_process()
        }
    }
    (disk.content_hash(), disk.counts())
}

#[test]
fn a_seed_replays_exactly_whatever_its_forks_do() {
    let history = stormy_history(1, false);
    assert_eq!(history, stormy_history(1, true));
    assert_ne!(history.0, stormy_history(2, false).0);
    assert_eq!(history.1.len(), Fault::ALL.len() + CrashEffect::ALL.len());
    assert!(history.1.iter().all(|&(_, count)| count > 0), "{history:?}");
}

#[test]
fn tampering_is_durable_at_once_and_uncounted() {
    let (disk, _) = disk_with(0, b"hello");
    let before = disk.content_hash();
    disk.flip_bit("/a", 0, 5).unwrap();
    assert_ne!(disk.content_hash(), before);
    assert!(disk.flip_bit("/a", 5, 0).is_err() && disk.flip_bit("/a", 0, 8).is_err());
    disk.overwrite("/a", 4, b"!?!").unwrap();
    disk.truncate("/a", 6).unwrap();
    disk.create_dir_all("/d/e").unwrap();
    for path in ["/b", "/d/e/f", "/d/g"] {
        disk.write(path, b"x").unwrap();
    }
    disk.remove("/b").unwrap();
    disk.wipe("/d/e").unwrap();
    assert!(disk.create_dir_all("/a").is_err() && disk.overwrite("/a", u64::MAX, b"x").is_err());

    let expected = (vec!["/a".into(), "/d/g".into()], b"Hell!?".to_vec());
    assert_eq!(
        outcomes(&disk, |disk| (disk.files(), file_a(disk))),
        [expected].into()
    );
    assert_eq!(disk.operations(), 0);
}
