use std::fs;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::eventually_eq;
use crate::requests::text;
use crate::site::{Site, VALUES, rot, shorten};

const FORCE: &str = "elect t-0 --to 1 --unclean";

/// Node 1 has lost all but the first record, and node 2, which has them all, is down.
fn leaderless() -> Site {
    let mut site = Site::with_records(2, &[]);
    site.stop(Signal::TERM);
    site.damage(1, shorten);
    site.start(1);
    let look = || {
        site.described(&[
            "/leader",
            "/replicas/0/standing",
            "/replicas/0/log_end_offset",
        ])
    };
    eventually_eq(look, json!([null, "trusted", 1]));
    site
}

/// Changes the partition's record, and nothing that `elect` shows.
fn set_min_isr_to_1(site: &Site) {
    let config = AlterableConfig::default().with_name(text("min.insync.replicas"));
    let topic = AlterConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(text("t"))
        .with_configs(vec![config.with_value(Some(text("1")))]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![topic]);
    assert_eq!(site.connect().call(1, &request).responses[0].error_code, 0);
    eventually_eq(|| site.described(&["/min_isr"]), json!([1]));
}

fn order(site: &Site, order: &Value) -> Value {
    let frame = [
        &[0x7d, 0, 0, 0, 0, 0, 0, 1, 0xff, 0xff],
        order.to_string().as_bytes(),
    ]
    .concat();
    let mut client = site.connect();
    client.send_bytes(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat());
    serde_json::from_slice(&client.receive_frame()[4..]).unwrap()
}

#[test]
fn leadership_moves_to_a_named_node_and_back_to_the_preferred_one() {
    let site = Site::with_records(2, &[]);
    site.ask("elect t-0")
        .succeeds()
        .prints("t-0: node 1 leads already\n");
    site.ask("elect t-0 --to 2")
        .succeeds()
        .prints("t-0: node 2 leads\n");
    assert_eq!(site.described(&["/leader", "/epoch"]), json!([2, 1]));
    site.append("t", "more");
    site.ask("elect t-0")
        .succeeds()
        .prints("t-0: node 1 leads\n");
    // Where it is not needed, nothing is forced.
    site.ask("elect t-0 --to 2 --unclean").succeeds();
    let state = site.described(&["/leader", "/epoch", "/unclean_epoch"]);
    assert_eq!(state, json!([2, 3, null]));
    site.expect_values("t", &[&VALUES[..], &["more"]].concat());

    site.ask("elect --all")
        .succeeds()
        .prints("t-0: node 1 leads\n");
    site.ask("elect t-0 --to 3")
        .fails(1, "node 3 is not a replica of t-0");
    site.ask("elect t-1").fails(1, "there is no partition t-1");
}

#[test]
fn an_unclean_election_says_what_is_lost_and_needs_consent_to_just_that() {
    let mut site = leaderless();
    site.ask("elect t-0")
        .fails(1, "node 1 may lack committed records");
    (site.ask("elect t-0 --to 2 --unclean --yes")).fails(1, "cannot lead while it is down");
    let stale = site
        .ask(FORCE)
        .prints("node 1: keeps offsets 0..1; new records take the offsets from 1 on\n")
        .prints(
            "node 2: down; loses whatever it has from offset 1 on; it holds all that is committed",
        )
        .consent();
    set_min_isr_to_1(&site);
    let refused = site.ask(&format!("{FORCE} {stale}"));
    let current = refused
        .fails(1, "the state is not the one confirmed")
        .consent();
    site.ask(&format!("{FORCE} --yes=")).consent();
    assert_eq!(site.described(&["/leader"]), json!([null]));

    site.ask(&format!("{FORCE} {current}"))
        .succeeds()
        .prints("t-0: node 1 leads\n");
    let epochs = site.described(&["/epoch", "/unclean_epoch"]);
    assert!(epochs[0] == epochs[1] && !epochs[0].is_null(), "{epochs}");
    assert_eq!(site.append("t", "new"), 1);
    site.stop(Signal::TERM);
    site.start(2);
    site.wait_for_isr(&[1, 2]);
    site.expect_values("t", &[VALUES[0], "new"]);
}

#[test]
fn all_that_wait_are_explained_and_then_settled_at_once() {
    let mut site = Site::with_records(2, &[]);
    site.create("-u", &[2, 1], &[]);
    site.append("-u", "lost");
    site.create("well", &[1], &[]);
    site.stop(Signal::TERM);
    site.damage(1, shorten);
    fs::write(site.path("node-1/-u-0/00000000000000000000.log"), []).unwrap();
    site.start(1);
    let flags = format!("--unclean --bootstrap-server {}", site.addresses()[0]);
    site.process(0)
        .wait_for_line(&format!("`strandline elect --all {flags}`"));
    let why = "trusted (has the most; the partition waits: the replicas that hold every committed \
               record are down (node 2); start node 2, or see what going on would lose with";
    (site
        .ask("describe")
        .prints(&format!("{why} `strandline elect t-0 {flags}`)\n")))
    .prints(&format!("{why} `strandline elect {flags} -- -u-0`)\n"));

    site.ask("elect --all")
        .fails(1, "2 partitions are not settled");
    let consent = (site.ask("elect --all --unclean"))
        .prints("-u-0: an unclean election makes node 1's log the only history\n")
        .prints("t-0: an unclean election makes node 1's log the only history\n")
        .consent();
    assert_eq!(site.described(&["/leader"]), json!([null]));
    let settled = site
        .ask(&format!("elect --all --unclean {consent}"))
        .succeeds();
    assert!(
        settled
            .stdout
            .ends_with("\n-u-0: node 1 leads\nt-0: node 1 leads\n")
    );
    site.ask("elect --all --unclean")
        .succeeds()
        .prints("no partition needs an election\n");
    site.ask("elect --all --to 1")
        .fails(2, "cannot be used with");
}

#[test]
fn a_restarted_leader_that_waits_for_a_lost_node_can_be_forced() {
    let mut site = Site::with_records(2, &[]);
    site.stop(Signal::KILL);
    site.start(1);
    site.process(0).wait_for_line("must compare its log");
    site.ask("elect t-0").fails(1, "start node 2, or see what");
    site.ask("elect t-0 --unclean --yes")
        .succeeds()
        .prints("t-0: node 1 leads\n");
    assert!(!site.described(&["/unclean_epoch"])[0].is_null());
    assert!(!site.ask("describe").stdout.contains("waits"));
}

#[test]
fn a_replica_that_lags_is_shown_and_cannot_displace_a_leader() {
    let mut site = Site::with_records(2, &[("min.insync.replicas", "1")]);
    site.stop(Signal::KILL);
    site.start(1);
    site.wait_for_isr(&[1]);
    site.stop(Signal::TERM);
    // Node 2 starts afresh, and cannot copy past the rot.
    site.damage(1, rot);
    fs::remove_dir_all(site.path("node-2")).unwrap();
    site.start(2);
    let look = || site.described(&["/leader", "/replicas/1/log_end_offset", "/replicas/1/lag"]);
    eventually_eq(look, json!([1, 1, 2]));
    for flags in ["", "--unclean --yes"] {
        (site.ask(&format!("elect t-0 --to 2 {flags}"))).fails(1, "node 2 is not in sync");
    }
}

#[test]
fn a_withheld_copy_is_forced_with_a_warning_that_it_will_be_cut() {
    let mut site = Site::with_records(1, &[]);
    site.stop(Signal::TERM);
    site.damage(1, shorten);
    site.start(1);
    let look = || site.described(&["/isr", "/replicas/0/standing"]);
    eventually_eq(look, json!([[], "withheld"]));
    let forced = site.ask(&format!("{FORCE} --yes")).succeeds();
    forced.prints("node 1: loses all from its first bad batch on");
    assert_eq!(site.append("t", "new"), 1);
}

#[test]
fn a_node_forces_no_election_on_a_record_that_has_changed() {
    let site = leaderless();
    let version = || {
        let describe = json!({ "describe": { "selection": "all", "only_replicas": false } });
        order(&site, &describe)["Ok"]["partitions"][0]["version"].clone()
    };
    let force = |version| {
        order(
            &site,
            &json!({ "force": { "partition": "t-0", "to": 1, "version": version } }),
        )
    };
    let seen = version();
    set_min_isr_to_1(&site);
    assert!(
        force(seen)["Err"]
            .as_str()
            .unwrap()
            .contains("changed meanwhile")
    );
    assert_eq!(site.described(&["/leader"]), json!([null]));
    assert_eq!(force(version()), json!({ "Ok": null }));
}

#[test]
#[ignore = "needs script"]
fn a_terminal_is_asked_and_its_answer_counts_only_for_what_it_was_shown() {
    let site = leaderless();
    let program = env!("CARGO_BIN_EXE_strandline");
    let line = format!(
        "'{program}' {FORCE} --bootstrap-server {}",
        site.addresses()[0]
    );
    let answer = |answer: &str, meanwhile: fn(&Site)| {
        let mut script = Command::new("script");
        script.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
        let mut child = script
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut keyboard, mut screen) =
            (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let (mut shown, mut byte) = (Vec::new(), [0]);
        while !shown.ends_with(b"Type yes to go on: ") {
            screen.read_exact(&mut byte).unwrap();
            shown.extend(byte);
        }
        meanwhile(&site);
        writeln!(keyboard, "{answer}").unwrap();
        let rest = std::io::read_to_string(screen).unwrap();
        (child.wait().unwrap().code().unwrap(), rest)
    };
    for (typed, meanwhile, code, said) in [
        ("", (|_| {}) as fn(&Site), 1, "nothing was done"),
        ("yes", set_min_isr_to_1, 1, "has changed meanwhile"),
        ("yes", |_| {}, 0, "t-0: node 1 leads"),
    ] {
        let outcome = answer(typed, meanwhile);
        assert!(outcome.0 == code && outcome.1.contains(said), "{outcome:?}");
    }
}
