use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use kafka_protocol::messages::DeleteTopicsRequest;
use rustix::process::Signal;
use serde_json::json;

use crate::fixture::{
    FIRST_SEGMENT, LAST_SEGMENT, LogDir, command, files, lines, pair, pair_len, run_in,
};
use crate::harness::eventually_eq;
use crate::requests::name;
use crate::site::{Site, VALUES, rot, shorten};

const KEPT: &str = "strandline.repairs/1";

/// Repairs `t-0` for the price that was shown, and checks that it then has the offsets below `end`.
#[track_caller]
fn repair(dir: &LogDir, shown: &[&str], end: u64) {
    let outcome = shown
        .iter()
        .fold(dir.run("repair ."), |outcome, line| outcome.prints(line));
    let consent = outcome
        .prints(&format!("keeps offsets 0..{end}\n"))
        .consent();
    let repaired = run_in(&dir.path(""), &format!("repair . t-0 {consent}"));
    repaired
        .succeeds()
        .prints(&format!("t-0: repaired; it ends at {end}\n"));
    assert_eq!(
        dir.run("dump t-0 --values").succeeds().stdout,
        lines(0..end)
    );
    dir.run("repair .").succeeds().prints("nothing to repair\n");
}

#[test]
fn what_is_dropped_is_shown_first_and_its_files_are_kept_whole() {
    let (dir, len) = (LogDir::closed(), pair_len());
    dir.edit(FIRST_SEGMENT, |bytes| bytes[2 * len - 1] ^= 1);
    let originals = [FIRST_SEGMENT, LAST_SEGMENT].map(|name| fs::read(dir.path(name)).unwrap());
    let shown = [
        &format!("t-0: ./{FIRST_SEGMENT} is damaged at byte {len}"),
        "drops offsets 2..10",
        &format!(
            "drops {} bytes of ./{FIRST_SEGMENT}, from byte {len}\n",
            2 * len
        ),
        &format!("drops all {} bytes of ./{LAST_SEGMENT}\n", 2 * len),
        "there is no other replica\n",
    ];
    repair(&dir, &shown, 2);
    let kept = |name| fs::read(dir.path(&format!("{KEPT}/{name}"))).unwrap();
    assert_eq!([FIRST_SEGMENT, LAST_SEGMENT].map(kept), originals);
    let readable = dir.run(&format!("dump {KEPT}/t-0 --values")).stdout;
    assert_eq!(readable, lines(0..2) + &lines(6..10));
    assert_eq!(
        fs::metadata(dir.path("strandline.journal")).unwrap().len(),
        128 << 10
    );
    dir.run("verify .").succeeds();
}

#[test]
fn a_repair_that_is_killed_can_be_run_again() {
    // These come just before the directory is opened, and just before the cut.
    for last_seen in ["there is no other replica", "the original files are kept"] {
        let dir = LogDir::closed();
        dir.edit(FIRST_SEGMENT, |bytes| bytes[2 * pair_len() - 1] ^= 1);
        let originals = [FIRST_SEGMENT, LAST_SEGMENT].map(|name| fs::read(dir.path(name)).unwrap());
        let mut repair = command(&dir.path(""), "repair . --yes");
        let mut repair = repair.stdout(Stdio::piped()).spawn().unwrap();
        let mut shown = BufReader::new(repair.stdout.take().unwrap()).lines();
        assert!(shown.any(|line| line.unwrap().contains(last_seen)));
        repair.kill().unwrap();
        repair.wait().unwrap();

        run_in(&dir.path(""), "repair . --yes").succeeds();
        assert_eq!(dir.run("dump t-0 --values").succeeds().stdout, lines(0..2));
        let kept = Vec::from_iter(files(&dir.path("strandline.repairs")).into_values());
        assert!(originals.iter().all(|original| kept.contains(original)));
    }
}

#[test]
fn missing_files_are_repaired() {
    let dir = LogDir::closed();
    fs::remove_file(dir.path(LAST_SEGMENT)).unwrap();
    repair(&dir, &["drops offsets 6..10"], 6);
    fs::remove_dir_all(dir.path("t-0")).unwrap();
    repair(&dir, &["drops offsets 0..6"], 0);
}

#[test]
fn records_that_only_the_journal_held_are_counted_and_kept() {
    let dir = LogDir::empty();
    let (engine, log) = dir.fill();
    log.flush().blocking().unwrap();
    log.append(pair(10)).unwrap();
    drop((engine, log));
    dir.edit(LAST_SEGMENT, |bytes| bytes.truncate(pair_len() + 1));
    repair(&dir, &["drops offsets 8..12"], 8);
    let kept = files(&dir.path(KEPT)).into_values();
    let records = &pair(10).bytes()[61..].to_vec();
    assert_eq!(kept.filter(|bytes| bytes.ends_with(records)).count(), 1);
}

#[test]
fn a_damaged_journal_costs_only_what_follows_the_damage() {
    let dir = LogDir::empty();
    drop(dir.fill());
    dir.edit("strandline.journal", |bytes| {
        let records = &pair(6).bytes()[61..].to_vec();
        let at = bytes.windows(records.len()).position(|it| it == records);
        bytes[at.unwrap()] ^= 1;
    });
    // The segments' share of what was only in the page cache is lost too.
    fs::write(dir.path(LAST_SEGMENT), []).unwrap();
    repair(
        &dir,
        &["gives up any offsets from 6 on that the damage hides"],
        6,
    );
}

#[test]
fn consent_does_not_cover_further_damage() {
    let dir = LogDir::closed();
    dir.edit(LAST_SEGMENT, |bytes| bytes[30] ^= 1);
    let consent = dir.run("repair .").consent();
    dir.edit(FIRST_SEGMENT, |bytes| bytes[30] ^= 1);
    dir.run(&format!("repair . {consent}"))
        .fails(1, "not the one confirmed");
}

#[test]
fn nothing_is_cut_without_a_state_or_a_place_for_the_originals() {
    let dir = LogDir::closed();
    dir.edit(FIRST_SEGMENT, |bytes| bytes[30] ^= 1);
    fs::write(dir.path("strandline.repairs"), []).unwrap();
    let before = fs::read(dir.path(FIRST_SEGMENT)).unwrap();
    run_in(&dir.path(""), "repair . --yes").fails(1, "the original files cannot be kept");
    assert_eq!(fs::read(dir.path(FIRST_SEGMENT)).unwrap(), before);
    fs::remove_file(dir.path("strandline.repairs")).unwrap();
    dir.remove_our_files();
    dir.run("repair . --yes")
        .fails(1, "nothing vouches for its logs");
}

#[test]
fn a_lone_replica_comes_back_and_takes_writes() {
    for (damage, standing) in [(rot as fn(&mut _), "trusted"), (shorten, "withheld")] {
        let mut site = Site::with_records(1, &[]);
        site.stop(Signal::TERM);
        let original = site.damage(1, damage);
        site.start(1);
        eventually_eq(
            || site.described(&["/replicas/0/standing"]),
            json!([standing]),
        );
        site.run("repair node-1 --yes").fails(1, "node-1 is in use");
        site.stop(Signal::KILL);

        let repaired = site.run("repair node-1 --yes").succeeds();
        (repaired.prints("drops offsets 1..3")).prints(&format!("kept in node-1/{KEPT}\n"));
        site.start(1);
        assert_eq!(site.append("t", "new"), 1);
        site.expect_values("t", &[VALUES[0], "new"]);
        assert!(!site.described(&["/unclean_epoch"])[0].is_null());

        let delete = DeleteTopicsRequest::default().with_topic_names(vec![name("t")]);
        site.connect().call(3, &delete);
        eventually_eq(|| site.path("node-1/t-0").exists(), false);
        let kept = site.path(&format!("node-1/{KEPT}/{FIRST_SEGMENT}"));
        assert_eq!(fs::read(kept).unwrap(), original);
    }
}

fn lose_manifest(site: &Site, node: i32) {
    fs::remove_file(site.path(&format!("node-{node}/strandline.state-a"))).unwrap();
    fs::write(
        site.path(&format!("node-{node}/strandline.state-b")),
        "junk",
    )
    .unwrap();
}

#[test]
fn a_lone_replica_without_its_manifest_comes_back_with_its_records() {
    for has_started_since in [false, true] {
        let mut site = Site::with_records(1, &[]);
        site.stop(Signal::TERM);
        lose_manifest(&site, 1);
        if has_started_since {
            site.start(1);
            let standing = || site.described(&["/replicas/0/standing"]);
            eventually_eq(standing, json!(["withheld"]));
            site.stop(Signal::TERM);
        } else {
            let before = files(&site.path("node-1"));
            site.run("repair node-1")
                .prints("both copies of the manifest are lost");
            assert!(files(&site.path("node-1")) == before);
        }

        let repaired = site.run("repair node-1 --yes").succeeds();
        repaired.prints("t-0: repaired; it ends at 3\n");
        site.run("verify node-1").succeeds();
        site.start(1);
        assert_eq!(site.append("t", "new"), 3);
        site.expect_values("t", &[&VALUES[..], &["new"]].concat());
        assert!(!site.described(&["/unclean_epoch"])[0].is_null());
    }
}

#[test]
fn one_of_two_replicas_without_its_manifest_is_left_to_copy_the_other() {
    let mut site = Site::with_records(2, &[]);
    site.stop(Signal::TERM);
    lose_manifest(&site, 2);
    site.run("repair node-2 --yes")
        .fails(1, "start this node once");
    site.start(2);
    site.wait_for_isr(&[1, 2]);
    site.expect_values("t", &VALUES);
}

#[test]
fn a_copy_that_another_can_restore_is_left_alone() {
    let mut site = Site::with_records(2, &[]);
    site.stop(Signal::TERM);
    site.damage(2, shorten);
    let before = files(&site.path("node-2"));
    site.run("repair node-2 --yes")
        .fails(1, "all that is committed is on node 1");

    fs::rename(site.path("metadata"), site.path("elsewhere")).unwrap();
    site.run("repair node-2 --yes")
        .fails(2, "give --etcd or --store-dir");
    let mut stranger = Site::with_records(1, &[]);
    stranger.stop(Signal::KILL);
    let wrong = format!(
        "repair node-2 --yes --store-dir {}",
        stranger.path("metadata").display()
    );
    site.run(&wrong)
        .fails(1, "the store has no record of this copy");
    assert!(files(&site.path("node-2")) == before);

    fs::rename(site.path("elsewhere"), site.path("metadata")).unwrap();
    site.start(2);
    site.expect_values("t", &VALUES);
}

#[test]
fn replicas_that_are_out_of_sync_are_named_and_then_follow() {
    let mut site = Site::with_records(2, &[("min.insync.replicas", "1")]);
    site.stop(Signal::KILL);
    site.start(1);
    site.wait_for_isr(&[1]);
    site.stop(Signal::TERM);
    site.damage(1, rot);
    let repaired = site.run("repair node-1 --yes").succeeds();
    repaired.prints("the copies on node 2 are out of sync, but may hold more");
    site.start(2);
    assert_eq!(site.append("t", "new"), 1);
    site.expect_values("t", &[VALUES[0], "new"]);
}
