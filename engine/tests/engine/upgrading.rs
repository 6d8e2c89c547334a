//! A directory of format version 1 is upgraded by opening it, and a crash at any step is safe.

use std::fs;
use std::path::Path;

use strandline_engine::inspect::Inspector;
use strandline_engine::sim::SimDisk;
use strandline_engine::{Engine, Error, Log, Owner};

use crate::fixture::{STATE_COPIES, assert_matches};

/// The last release of version 1 wrote these.
const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../broker/tests/format_v1");

fn load(disk: &SimDisk, from: &Path, to: &Path) {
    disk.create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        match from.is_dir() {
            true => load(disk, &from, &to),
            false => disk.write(to, &fs::read(from).unwrap()).unwrap(),
        }
    }
}

fn sample(name: &str) -> SimDisk {
    let (disk, from) = (SimDisk::new(1), format!("{SAMPLES}/{name}/node-1"));
    load(&disk, from.as_ref(), "/data".as_ref());
    disk
}

fn open(disk: &SimDisk) -> Result<Engine, Error> {
    let builder = Engine::builder("/data").journal_bytes(32 << 10);
    Ok(builder.open_simulated(disk, 1)?.0)
}

fn versions(disk: &SimDisk) -> [u8; 2] {
    STATE_COPIES.map(|copy| disk.read(format!("/data/{copy}")).unwrap()[11])
}

fn stored_bytes(log: &Log) -> Vec<u8> {
    let (mut bytes, mut next) = (Vec::new(), log.bounds().start);
    while next < log.bounds().end {
        let records = log.read_to_end(next, usize::MAX).unwrap();
        bytes.extend(records.bytes());
        next = records.next_offset();
    }
    bytes
}

fn everything(engine: &Engine) -> Vec<impl PartialEq + std::fmt::Debug + use<>> {
    let logs = engine.logs().into_iter().map(|log| {
        assert!(log.health().offline.is_none(), "{:?}", log.health());
        let producers = log.producers().into_iter();
        let producers = Vec::from_iter(producers.map(|own| (own.producer_id, own.last_batch)));
        let identity = (log.id(), log.config(), log.epochs());
        (identity, log.bounds(), producers, stored_bytes(&log))
    });
    logs.collect()
}

#[test]
fn an_upgrade_survives_a_crash_at_every_step() {
    for name in ["closed", "killed"] {
        let original = sample(name);
        let untouched = original.content_hash();
        let inspector = Inspector::simulated(&original);
        assert!(inspector.verify("/data").unwrap().is_sound());
        assert_eq!(original.content_hash(), untouched);
        assert_eq!(versions(&original), [1, 1]);

        let upgraded = original.fork();
        upgraded.keep_crash_points(1.0);
        let engine = open(&upgraded).unwrap();
        let (points, expected) = (upgraded.take_crash_points(), everything(&engine));
        assert_eq!(versions(&upgraded), [2, 2]);
        assert!(
            points
                .iter()
                .any(|disk| versions(disk) == [1, 2] || versions(disk) == [2, 1])
        );
        for point in points {
            for crash in [SimDisk::crash_process, SimDisk::lose_power] {
                let disk = point.fork();
                crash(&disk);
                assert_eq!(everything(&open(&disk).unwrap()), expected);
                assert_eq!(versions(&disk), [2, 2]);
            }
        }
    }
}

#[test]
fn a_directory_of_version_1_takes_its_first_claim() {
    let engine = open(&sample("closed")).unwrap();
    assert!(engine.logs().iter().any(|log| log.is_replicated()));
    drop(engine.claim(Owner::new(7, 1)).unwrap());
    let other = engine.claim(Owner::new(7, 2));
    assert_matches!(other, Err(Error::OtherOwner { .. }));
}
