//! Which directories belong together, and where new logs go.

use std::time::Duration;

use strandline_engine::{Batch, Error, LogId, Offset, Owner};

use super::{Host, Simulated, batch, disk_of, drive, end};
use crate::fixture::waiting::wait;
use crate::fixture::{assert_matches, create, files, log, new_log};

#[test]
fn logs_are_spread_and_survive_a_crash_in_any_order_of_directories() {
    let host = Host::new();
    let (engine, _) = host.open(&["a", "b", "c"]);
    let new = |index| engine.create_log(new_log(&format!("t-{index}")));
    for ticket in (0..9).map(new).collect::<Vec<_>>() {
        wait(ticket).unwrap().append(batch()).unwrap();
    }
    let counts: Vec<_> = engine.disks().iter().map(|disk| disk.logs).collect();
    assert_eq!((counts, engine.metrics().appends), (vec![3, 3, 3], 9));
    wait(engine.maintain()).unwrap();
    let id = engine.disk_id();
    drop(engine);

    let (engine, _) = host.open(&["c", "a", "b"]);
    assert_eq!(engine.logs().iter().map(end).collect::<Vec<_>>(), [1; 9]);
    assert_eq!(engine.disk_id(), id);
    engine.close().unwrap();
    assert_matches!(host.open(&["a", "b", "c"]).1[..], []);
}

#[test]
fn names_ids_and_the_limit_on_logs_hold_across_disks() {
    let host = Host::new();
    let (engine, _) = host.builder(&["a", "b"]).max_logs(3).open().unwrap();
    let twice = [(); 2].map(|()| engine.create_log(new_log("t-0").id(LogId::new(7))));
    let [first, second] = twice.map(wait);
    assert_matches!(second, Err(Error::Exists { .. }));
    let same_id = engine.create_log(new_log("t-1").id(LogId::new(7)));
    assert_matches!(wait(same_id), Err(Error::IdInUse { .. }));

    let _not_awaited = first.unwrap().delete();
    let _logs = ["t-0", "t-1", "t-2"].map(|name| create(&engine, name));
    let fourth = engine.create_log(new_log("t-3"));
    assert_matches!(wait(fourth), Err(Error::TooManyLogs { limit: 3 }));
}

#[test]
fn a_new_log_goes_where_there_is_most_room() {
    let disks = Simulated::new();
    disks.0[0].set_capacity(Some(8 << 20));
    let engine = disks.open(Simulated::builder());
    let place = |name| disk_of(&drive(&engine, engine.create_log(new_log(name))).unwrap());
    assert_eq!(["t-0", "t-1"].map(place), ["b", "b"]);

    disks.0[1].set_capacity(Some(4 << 20));
    while engine.step_upkeep(Duration::from_secs(1)) {}
    assert_eq!(["t-2", "t-3", "t-4"].map(place), ["a", "a", "a"]);
}

#[test]
fn adding_a_directory_keeps_the_identity_and_the_owner() {
    let (host, owner) = (Host::new(), Owner::new(1, 1));
    let (engine, _) = host.open(&["a"]);
    let claim = engine.claim(owner).unwrap();
    wait(claim.create_log(new_log("t-0"), None)).unwrap();
    wait(claim.set_memo("memo".into())).unwrap();
    let id = engine.disk_id();
    engine.close().unwrap();

    let (engine, _) = host.open(&["b", "a"]);
    assert_eq!((engine.disk_id(), log(&engine, "t-0").disk_id()), (id, id));
    engine.close().unwrap();

    host.unmount("a");
    let (engine, _) = host.open(&["b", "a"]);
    assert_eq!((engine.disk_id(), engine.owner()), (id, Some(owner)));
    let claim = engine.claim(owner).unwrap();
    assert_eq!(claim.memo(), "memo");
    wait(claim.set_memo("later".into())).unwrap();
    engine.close().unwrap();

    host.mount("a");
    let (engine, _) = host.open(&["a", "b"]);
    assert_eq!(engine.claim(owner).unwrap().memo(), "later");
}

#[test]
fn a_directory_given_twice_is_refused_under_any_name() {
    let host = Host::new();
    host.open(&["a"]).0.close().unwrap();
    std::os::unix::fs::symlink(host.dir("a"), host.dir("link")).unwrap();
    std::fs::create_dir(host.dir("copy")).unwrap();
    files::copy_tree(&host.dir("a"), &host.dir("copy"));
    for dirs in [["a", "a"], ["a", "link"], ["a", "copy"], ["new", "new/"]] {
        assert_matches!(host.builder(&dirs).open(), Err(Error::SameDirectory { .. }));
    }
}

#[test]
fn a_directory_that_is_anothers_or_is_in_use_is_refused() {
    let host = Host::new();
    for (dirs, node) in [
        (&["a"][..], 1),
        (&["b"], 2),
        (&["c", "d"], 3),
        (&["e", "f"], 3),
    ] {
        let (engine, _) = host.open(dirs);
        drop(engine.claim(Owner::new(1, node)).unwrap());
        engine.close().unwrap();
    }
    for dirs in [["a", "b"], ["a", "c"], ["c", "f"]] {
        let refused = host.builder(&dirs).open();
        assert_matches!(refused, Err(Error::ForeignDirectory { .. }));
    }
    let _running = host.open(&["a"]);
    assert_matches!(host.builder(&["new", "a"]).open(), Err(Error::InUse { .. }));
    assert!(!host.dir("new").exists());
}

#[test]
fn the_cache_and_the_open_files_are_limited_for_all_disks_together() {
    const CACHE_BYTES: u64 = 256 << 10;
    const FILES: u64 = 12;
    let host = Host::new();
    let builder = host
        .builder(&["a", "b", "c"])
        .max_open_files(FILES as usize);
    let (engine, _) = builder.cache_bytes(CACHE_BYTES as usize).open().unwrap();
    let logs = Vec::from_iter((0..30).map(|index| create(&engine, &format!("t-{index}"))));
    let batch = Batch::builder().record(None, Some(&[7; 2000]));
    let batch = batch.build().unwrap();
    let mut most = (0, 0);
    for log in logs.iter().cycle().take(4 * logs.len()) {
        let appended = [(); 5].map(|()| log.try_submit(&batch).unwrap());
        appended.into_iter().for_each(|it| _ = wait(it).unwrap());
        // What is not yet synced in its segment cannot be let go of.
        wait(log.flush()).unwrap();
        assert!(!log.read(Offset::ZERO, 100).unwrap().is_empty());
        let metrics = engine.metrics();
        most = (
            most.0.max(metrics.memory_bytes),
            most.1.max(metrics.open_files),
        );
    }
    assert!(engine.disks().iter().all(|disk| disk.logs == 10));
    assert!(
        (CACHE_BYTES / 2..=CACHE_BYTES).contains(&most.0),
        "{most:?}"
    );
    assert!((FILES / 2..=FILES).contains(&most.1), "{most:?}");
}
