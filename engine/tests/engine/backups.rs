//! Backups of running and stopped engines, and restores. The crash simulation makes them too.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use strandline_engine::backup::{Backup, StoppedEngine};
use strandline_engine::inspect::{InspectError, Inspector};
use strandline_engine::sim::{Fault, SimDisk};
use strandline_engine::{Batch, Cleanup, Engine, Error, Log, Owner, Ticket};

use crate::fixture::records::{
    Contents, append, batch, check_every_lookup, contents, fill, placed,
};
use crate::fixture::waiting::{drive, wait};
use crate::fixture::{
    Node, assert_matches, at, claimed, create, create_replica, files, log, name, new_log,
    small_engine, small_segments,
};

fn restored(backup: &Path) -> Node {
    let node = Node::new();
    Backup::open(backup).unwrap().restore([node.dir()]).unwrap();
    node
}

#[test]
fn a_backup_holds_all_that_was_acknowledged_while_appends_go_on() {
    for node in Node::in_every_mode() {
        let (engine, backup, is_over) = (node.open(), Node::new(), AtomicBool::new(false));
        let (busy, empty) = (create(&engine, "a-0"), create(&engine, "b-0"));
        let acknowledged = fill(&busy, 200);
        let summary = thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    append(&busy, batch(1, 24));
                }
            });
            let summary = wait(engine.backup(backup.dir()));
            is_over.store(true, Relaxed);
            summary.unwrap()
        });
        assert!(summary.logs == 2 && summary.linked_bytes > 20_000);
        assert!(summary.copied_bytes <= 4096);
        let inspection = Inspector::new().verify(backup.dir()).unwrap();
        assert_eq!(inspection.notes().next(), None);

        let copy = restored(backup.dir());
        let (copy, findings) = copy.recover();
        assert_matches!(findings[..], []);
        let (found, held) = (log(&copy, "a-0"), contents(&log(&copy, "a-0")));
        assert!(held.starts_with(&acknowledged) && contents(&busy).starts_with(&held));
        check_every_lookup(&found, &held);
        assert_eq!((found.id(), found.config()), (busy.id(), small_segments()));
        assert_eq!(log(&copy, "b-0").bounds(), empty.bounds());
        assert_ne!(copy.disk_id(), engine.disk_id());
    }
}

#[test]
fn a_backup_has_no_append_without_those_that_were_acknowledged_before_it() {
    let (node, is_over) = (Node::new(), AtomicBool::new(false));
    let engine = node.open();
    let logs = Vec::from_iter((0..32).map(|index| create(&engine, &format!("a-{index}"))));
    // Both ways round, whatever the order in which a backup takes the logs.
    let pairs = [(0, 31), (30, 1)];
    let backups = [(); 8].map(|()| Node::new());
    thread::scope(|scope| {
        for (first, second) in pairs {
            let (pair, is_over) = ([&logs[first], &logs[second]], &is_over);
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    pair.iter().for_each(|log| drop(append(log, batch(1, 24))));
                }
            });
        }
        let made = backups.each_ref().map(|it| wait(engine.backup(it.dir())));
        is_over.store(true, Relaxed);
        assert!(made.iter().all(Result::is_ok), "{made:?}");
    });
    for backup in &backups {
        let copy = restored(backup.dir());
        let copy = copy.open();
        let end = |index| contents(&log(&copy, &format!("a-{index}"))).len();
        for (first, second) in pairs.map(|(first, second)| (end(first), end(second))) {
            assert!((second..=second + 1).contains(&first), "{first}, {second}");
        }
    }
}

#[test]
fn neither_the_engine_nor_a_restored_one_changes_a_backup() {
    let (node, backup) = (Node::new(), Node::new());
    let engine = node.open();
    let expected = fill(&create(&engine, "a-0"), 300);
    wait(engine.backup(backup.dir())).unwrap();
    let before = files::fingerprint(backup.dir());
    let copy = restored(backup.dir());
    for (node, engine) in [(&node, engine), (&copy, copy.open())] {
        let (log, segments) = (log(&engine, "a-0"), node.segments("a-0"));
        let base = |index: usize| files::batch_starts(&segments[index])[0].1;
        let (inside, boundary, whole) = (base(5) + 7, base(4), base(1));
        for end in [inside, boundary, boundary - 1] {
            wait(log.truncate_to(at(end))).unwrap();
            fill(&log, 5);
        }
        wait(log.delete_before(at(whole))).unwrap();
        wait(log.reset_to(at(whole))).unwrap();
        fill(&log, 5);
        engine.close().unwrap();
        assert_eq!(files::fingerprint(backup.dir()), before);
    }
    let again = restored(backup.dir());
    assert_eq!(contents(&log(&again.open(), "a-0")), expected);
}

#[test]
fn a_replica_comes_with_its_owner_and_what_is_not_committed_yet() {
    let (node, backup, owner) = (Node::new(), Node::new(), Owner::new(7, 2));
    let engine = node.open();
    drop(engine.claim(owner).unwrap());
    let replica = create_replica(&engine, "a-0");
    let expected = fill(&replica, 200);
    replica.raise_high_watermark(at(3));
    assert_eq!(wait(engine.backup(backup.dir())).unwrap().linked_bytes, 0);
    wait(replica.truncate_to(at(3))).unwrap();

    assert_eq!(Backup::open(backup.dir()).unwrap().owner(), Some(owner));
    let copy = restored(backup.dir());
    let copy = copy.open();
    let found = claimed(&copy, "a-0");
    assert!(found.is_replicated() && copy.owner() == Some(owner));
    assert_eq!(found.bounds().high_watermark, at(3));
    assert_eq!(contents(&found), expected);
}

#[test]
fn several_directories_go_into_one_backup_and_come_back_as_any_number() {
    let temp = tempfile::tempdir().unwrap();
    let dirs = ["one", "two", "live", "stopped", "x", "y", "z"];
    let [one, two, live, stopped, x, y, z] = dirs.map(|dir| temp.path().join(dir));
    let (engine, _) = small_engine(&one).add_dir(&two).open().unwrap();
    let names = ["a-0", "a-1", "a-2", "a-3"];
    let expected = names.map(|name| fill(&create(&engine, name), 60));
    assert!(engine.disks().iter().all(|disk| disk.logs > 0));
    wait(engine.backup(&live)).unwrap();
    assert_matches!(StoppedEngine::lock([&one, &two]), Err(Error::InUse { .. }));
    engine.close().unwrap();
    let refusal = StoppedEngine::lock([&one]).unwrap_err().to_string();
    assert!(refusal.contains("is one of 2 directories"), "{refusal}");
    let both = StoppedEngine::lock([&one, &two]).unwrap();
    both.backup(&stopped).unwrap();

    Backup::open(&live).unwrap().restore([&x, &y]).unwrap();
    Backup::open(&stopped).unwrap().restore([&z]).unwrap();
    for builder in [small_engine(&x).add_dir(&y), small_engine(&z)] {
        let (copy, _) = builder.open().unwrap();
        assert!(copy.disks().iter().all(|disk| disk.logs >= 2));
        assert_eq!(names.map(|name| contents(&log(&copy, name))), expected);
    }
}

#[test]
fn a_crashed_engine_is_backed_up_with_its_journal_and_left_as_it_is() {
    let (node, backup) = (Node::new(), Node::new());
    let engine = node.open();
    let mut expected = fill(&create(&engine, "a-0"), 100);
    wait(log(&engine, "a-0").flush()).unwrap();
    expected.extend(fill(&log(&engine, "a-0"), 60));
    let crashed = node.copy();
    let before = files::fingerprint(crashed.dir());
    let stopped = StoppedEngine::lock([crashed.dir()]).unwrap();
    assert!(stopped.backup(backup.dir()).unwrap().linked_bytes > 0);
    assert_eq!(files::fingerprint(crashed.dir()), before);
    let copy = restored(backup.dir());
    check_every_lookup(&log(&copy.open(), "a-0"), &expected);
}

#[test]
fn nothing_is_overwritten_and_nothing_passes_for_what_it_is_not() {
    let (node, backup, taken, free) = (Node::new(), Node::new(), Node::new(), Node::new());
    let engine = node.open();
    fill(&create(&engine, "a-0"), 10);
    fs::write(taken.path("notes"), "mine").unwrap();
    let refusal = wait(engine.backup(taken.dir()));
    assert_matches!(refusal, Err(Error::NotEmpty { .. }));
    assert_matches!(wait(engine.backup(node.dir())), Err(Error::InUse { .. }));
    wait(engine.backup(backup.dir())).unwrap();
    let before = files::fingerprint(backup.dir());

    let opened = Backup::open(backup.dir()).unwrap();
    assert_eq!(opened.logs(), [name("a-0")]);
    for dir in [taken.dir(), backup.dir()] {
        let refusal = opened.restore([free.dir(), dir]);
        assert_matches!(refusal, Err(Error::NotEmpty { .. }));
    }
    assert!(files::fingerprint(free.dir()).is_empty());
    assert_eq!(files::fingerprint(taken.dir()).len(), 1);
    assert_matches!(backup.builder().open(), Err(Error::IsBackup { .. }));
    assert_matches!(Backup::open(node.dir()), Err(Error::NotABackup { .. }));
    let refusal = StoppedEngine::lock([taken.dir()]);
    assert_matches!(refusal, Err(Error::NoManifest { .. }));
    assert_eq!(files::fingerprint(backup.dir()), before);
    engine.close().unwrap();
    assert_matches!(wait(engine.backup(free.dir())), Err(Error::Closed));
}

#[test]
fn other_users_cannot_read_a_backup_or_a_restore() {
    let (node, place) = (Node::new(), Node::new());
    let (backup, copy) = (place.path("new/backup"), place.path("copy"));
    wait(node.open().backup(&backup)).unwrap();
    Backup::open(&backup).unwrap().restore([&copy]).unwrap();
    for dir in [backup, copy] {
        assert_eq!(fs::metadata(dir).unwrap().mode() & 0o777, 0o700);
    }
}

#[test]
#[ignore = "needs root"]
fn another_users_directory_takes_no_backup() {
    let (node, theirs) = (Node::new(), Node::new());
    chown(theirs.dir(), Some(4242), None).unwrap();
    let refusal = wait(node.open().backup(theirs.dir())).unwrap_err();
    assert!(refusal.to_string().contains("user 4242 owns it"));
    assert!(files::fingerprint(theirs.dir()).is_empty());
}

#[test]
fn a_damaged_log_fails_the_backup_unless_it_is_left_out() {
    let (node, backup) = (Node::new(), Node::new());
    let engine = node.open();
    for name in ["a-0", "b-0"] {
        fill(&create(&engine, name), 100);
    }
    engine.close().unwrap();
    files::flip_bit(&node.segments("b-0")[0], 70);
    let engine = node.open();
    log(&engine, "b-0").read(at(0), 1).unwrap_err();
    let refusal = wait(engine.backup(backup.dir())).unwrap_err().to_string();
    assert!(refusal.starts_with("cannot copy b-0: "), "{refusal}");
    let summary = wait(engine.backup_only(backup.dir(), |name| name.topic() != "b"));
    assert_eq!(summary.unwrap().logs, 1);
}

fn open_on(disk: &SimDisk, dir: &str) -> Result<Engine, Error> {
    let builder = small_engine(dir.as_ref()).journal_bytes(16 << 10);
    builder.open_simulated(disk, 1).map(|(engine, _)| engine)
}

fn add(engine: &Engine, log: &Log, batches: usize) -> Contents {
    let add = |_| {
        let batch = batch(2, 300);
        let appended = drive(engine, log.try_submit(&batch).unwrap()).unwrap();
        placed(&batch, appended.base_offset)
    };
    (0..batches).flat_map(add).collect()
}

fn simulated(refuses_links: bool) -> (SimDisk, Engine, Log, Contents) {
    let disk = SimDisk::new(1);
    disk.refuse_links(refuses_links);
    let engine = open_on(&disk, "/data").unwrap();
    let log = drive(&engine, engine.create_log(new_log("a-0"))).unwrap();
    let expected = add(&engine, &log, 20);
    (disk, engine, log, expected)
}

/// What a restore of `/backup` gives.
fn backed_up(disk: &SimDisk) -> Result<Contents, Error> {
    let disk = disk.fork();
    Backup::open_simulated(&disk, "/backup", 2)?.restore(["/check"])?;
    Ok(contents(&log(&open_on(&disk, "/check")?, "a-0")))
}

#[test]
fn what_a_power_loss_leaves_of_a_backup_or_a_restore_is_whole_or_refused() {
    for refuses_links in [false, true] {
        let (disk, engine, _, expected) = simulated(refuses_links);
        let crashes = || {
            let mut points = disk.take_crash_points();
            points.push(disk.fork());
            points.iter().for_each(SimDisk::lose_power);
            points
        };
        let is_blank = |disk: &SimDisk, dir| !disk.files().iter().any(|it| it.starts_with(dir));
        disk.keep_crash_points(1.0);
        let summary = drive(&engine, engine.backup("/backup")).unwrap();
        assert_eq!(summary.linked_bytes == 0, refuses_links);
        let (points, mut refusals) = (crashes(), 0);
        for point in &points {
            match backed_up(point) {
                Ok(found) => assert_eq!(found, expected),
                Err(Error::Incomplete { .. }) => {
                    let verified = Inspector::simulated(point).verify("/backup");
                    assert_matches!(verified, Err(InspectError::Engine(_)));
                    refusals += 1;
                }
                Err(_) => assert!(is_blank(point, "/backup")),
            }
        }
        assert!(refusals > 10 && backed_up(points.last().unwrap()).is_ok());

        let backup = Backup::open_simulated(&disk, "/backup", 3).unwrap();
        backup.restore(["/restored"]).unwrap();
        let (points, mut refusals) = (crashes(), 0);
        for point in points.iter().filter(|it| !is_blank(it, "/restored")) {
            match open_on(point, "/restored") {
                Ok(copy) => assert_eq!(contents(&log(&copy, "a-0")), expected),
                Err(Error::Incomplete { .. }) => refusals += 1,
                Err(error) => panic!("{error}"),
            }
        }
        let last = open_on(points.last().unwrap(), "/restored").unwrap();
        assert!(refusals > 10 && last.logs().len() == 1);
    }
}

#[test]
fn a_failed_backup_leaves_nothing_and_harms_nothing() {
    for (fault, path) in [(Fault::FailedSync, ".index"), (Fault::NoSpace, "a.tmp")] {
        let (disk, engine, log, mut expected) = simulated(true);
        drive(&engine, log.flush()).unwrap();
        disk.inject_on(fault, path);
        drive(&engine, engine.backup("/backup")).unwrap_err();
        assert!(disk.files().iter().all(|path| path.starts_with("/data")));
        expected.extend(add(&engine, &log, 1));
        drive(&engine, engine.backup("/backup")).unwrap();
        assert_eq!(backed_up(&disk).unwrap(), expected);
    }
}

/// The log is truncated and written again for as long as the backup runs.
#[test]
fn a_backup_that_truncations_keep_overtaking_still_ends() {
    let (disk, engine, log, expected) = simulated(true);
    let (mut ticket, mut versions) = (engine.backup("/backup"), vec![expected]);
    let step = || engine.step_commit() || engine.step_upkeep(Duration::ZERO);
    let (mut truncating, mut appending) = (Some(log.truncate_to(at(6))), Vec::new());
    let summary = loop {
        assert!(step() && versions.len() < 100);
        if let Some(summary) = ticket.try_take() {
            break summary.unwrap();
        }
        if let Some(truncated) = truncating.as_mut().and_then(|it| it.try_take()) {
            truncated.unwrap();
            appending.extend((0..20).map(|_| log.try_submit(&batch(2, 300)).unwrap()));
            versions.extend([versions[0][..6].to_vec(), contents(&log)]);
            truncating = Some(log.truncate_to(at(6)));
        }
    };
    assert!(summary.logs == 1 && versions.contains(&backed_up(&disk).unwrap()));
}

type State = BTreeMap<String, Contents>;

fn state(engine: &Engine) -> State {
    let logs = engine.logs().into_iter();
    logs.map(|it| (it.name().to_string(), contents(&it)))
        .collect()
}

fn step(engine: &Engine) -> bool {
    engine.step_commit() | engine.step_upkeep(Duration::ZERO) | engine.step_compaction()
}

/// Takes no more steps than the ticket needs.
fn until<T>(engine: &Engine, mut ticket: Ticket<T>) -> T {
    loop {
        match ticket.try_take() {
            Some(answer) => return answer.unwrap(),
            None => assert!(step(engine)),
        }
    }
}

/// A backup gets `delay` steps ahead, and then the first and the last log are written around `rival`.
/// Returns which of the engine's states the backup holds.
fn state_in_backup(rival: &str, delay: usize) -> usize {
    let disk = SimDisk::new(1);
    let builder = small_engine("/one".as_ref()).add_dir("/two");
    let (engine, _) = (builder
        .journal_bytes(16 << 10)
        .open_simulated(&disk, delay as u64))
    .unwrap();
    let compacted = new_log("z-0").config(small_segments().cleanup(Cleanup::Compact));
    let [first, slow, last] =
        [new_log("a-0"), new_log("m-0"), compacted].map(|it| until(&engine, engine.create_log(it)));
    let write = |log: &Log| {
        let value = log.bounds().end.to_string().repeat(100);
        let batch = Batch::builder().record(Some(b"key"), Some(value.as_bytes()));
        until(&engine, log.try_submit(&batch.build().unwrap()).unwrap());
    };
    for log in [&slow; 80].into_iter().chain([&last]) {
        write(log);
        until(&engine, log.roll());
    }

    let (ticket, mut states) = (engine.backup("/backup"), vec![state(&engine)]);
    (0..delay).for_each(|_| _ = step(&engine));
    let mut then = |change: &dyn Fn()| {
        change();
        states.push(state(&engine));
    };
    then(&|| write(&first));
    then(&|| write(&last));
    then(&|| match rival {
        "truncation" => until(&engine, last.truncate_to(at(0))),
        "retention" => until(&engine, last.delete_before(at(2))),
        "deletion" => until(&engine, last.delete()),
        "move" => ["/one", "/two"]
            .into_iter()
            .for_each(|dir| until(&engine, last.move_to(dir))),
        _ => {
            until(&engine, last.roll());
            until(&engine, engine.maintain());
            assert_eq!(contents(&last).len(), 1);
        }
    });
    then(&|| drop(until(&engine, engine.create_log(new_log("n-0")))));
    then(&|| write(&log(&engine, "n-0")));
    then(&|| write(&first));
    until(&engine, ticket);

    let disk = disk.fork();
    disk.lose_power();
    let backup = Backup::open_simulated(&disk, "/backup", 2).unwrap();
    backup.restore(["/check"]).unwrap();
    let inspection = Inspector::simulated(&disk).verify("/check").unwrap();
    assert_eq!(inspection.notes().next(), None);
    let found = state(&open_on(&disk, "/check").unwrap());
    let place = states.iter().rposition(|it| *it == found);
    place.unwrap_or_else(|| panic!("after {delay} steps and a {rival}, the logs were never so"))
}

#[test]
fn whatever_overtakes_a_backup_it_holds_all_the_logs_at_one_instant() {
    for rival in ["truncation", "retention", "deletion", "move", "compaction"] {
        let places = [0, 10, 20, 40, 80, 2000].map(|delay| state_in_backup(rival, delay));
        let [_, overtaken @ .., undisturbed] = places;
        let is_retaken = overtaken.iter().any(|&place| place >= 3);
        assert!(is_retaken && undisturbed == 0, "{rival}: {places:?}");
    }
}
