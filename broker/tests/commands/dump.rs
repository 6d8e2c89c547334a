use std::fs;
use std::io::Read;
use std::os::unix::fs::symlink;
use std::process::Stdio;

use serde_json::json;
use strandline_engine::{Batch, Codec, Engine, LogConfig, NewRecord, Offset};

use crate::fixture::{FIRST_SEGMENT, LogDir, command, lines, pair_len, run_in};

/// Holds the offsets from 3, which is inside a batch, up to 10.
fn with_raised_start() -> LogDir {
    let dir = LogDir::empty();
    let (engine, log) = dir.fill();
    log.delete_before(Offset::new(3)).blocking().unwrap();
    engine.close().unwrap();
    dir
}

#[test]
fn values_are_all_that_it_prints() {
    let outcome = LogDir::closed().run("dump t-0 --values");
    assert_eq!((outcome.code, &*outcome.stderr), (0, ""));
    assert_eq!(outcome.stdout, lines(0..10));
}

#[test]
fn it_honours_the_log_start_in_our_state_and_in_kafkas_checkpoint() {
    let dir = with_raised_start();
    assert_eq!(dir.run("dump t-0 --values").stdout, lines(3..10));
    assert_eq!(dir.run("dump t-0 --json").json()["record_count"], 7);
    dir.remove_our_files();
    assert_eq!(dir.run("dump t-0 --values").stdout, lines(3..10));
}

#[test]
fn it_names_and_reads_what_a_replica_has_truncated() {
    let dir = LogDir::closed();
    dir.remove_our_files();
    let builder = Engine::builder(dir.path("")).journal_bytes(64 << 10);
    let (engine, _) = builder.adopt_as_replicas().open().unwrap();
    let claim = engine.claim_for_repair().unwrap();
    let log = claim.log(&"t-0".parse().unwrap()).unwrap();
    log.truncate_to(Offset::new(2)).blocking().unwrap();
    engine.close().unwrap();

    let outcome = dir.run("dump t-0 --values");
    assert_eq!((outcome.code, outcome.stdout), (0, lines(0..2)));
    let words = outcome.stderr.split_whitespace();
    let files = words.filter(|word| word.contains("strandline.aside-"));
    let dumps = files.map(|file| dir.run(&format!("dump {file} --values")));
    let values: String = dumps.map(|dump| dump.succeeds().stdout).collect();
    assert_eq!(values, lines(2..10));
}

#[test]
fn any_spelling_of_the_path_finds_the_state() {
    let dir = with_raised_start();
    fs::create_dir(dir.path("t-0/inner")).unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    symlink(dir.path("t-0"), elsewhere.path().join("link")).unwrap();
    for (from, path) in [
        (dir.path(""), "t-0/"),
        (dir.path(""), "./t-0/."),
        (dir.path("t-0"), "."),
        (dir.path("t-0"), "../t-0//"),
        (dir.path("t-0/inner"), ".."),
        (elsewhere.path().to_owned(), "link"),
    ] {
        let outcome = run_in(&from, &format!("dump {path} --values"));
        assert_eq!((outcome.code, outcome.stdout), (0, lines(3..10)), "{path}");
    }
}

#[test]
fn a_copy_of_a_partition_under_another_name_can_be_read() {
    let (dir, elsewhere) = (LogDir::closed(), LogDir::empty());
    fs::rename(dir.path("t-0"), elsewhere.path("backup")).unwrap();
    assert_eq!(elsewhere.run("dump backup --values").stdout, lines(0..10));
}

#[test]
fn keys_headers_tombstones_and_binary_values_are_shown() {
    let dir = LogDir::empty();
    let (engine, log) = dir.create(LogConfig::default());
    let mut batch = Batch::builder().codec(Codec::Zstd).timestamp(5);
    batch.push_record(NewRecord::new(Some(b"k"), None).headers(&[("h", Some(b"v"))]));
    batch.push(None, Some(b"\xff\x1b\n"));
    log.append(batch.build().unwrap()).unwrap();
    engine.close().unwrap();

    let dumped = dir.run("dump t-0 --json").json();
    let headers = json!([{"key": "h", "value": "v"}]);
    let records = json!([
        {"offset": 0, "timestamp": 5, "key": "k", "value": null, "headers": headers},
        {"offset": 1, "timestamp": 5, "key": null, "value": {"base64": "/xsK"}, "headers": []},
    ]);
    assert_eq!(dumped["batches"][0]["records"], records);
    assert_eq!(dumped["batches"][0]["codec"], "zstd");
    assert_eq!(dumped["log_end_offset"], 2);

    let text = dir.run("dump t-0").stdout;
    let text: Vec<_> = text.lines().collect();
    assert!(
        text[0].starts_with("batch 0..2 epoch=0 codec=zstd"),
        "{text:?}"
    );
    assert_eq!(text[1], r#"  0 timestamp=5 key="k" value=null "h":"v""#);
    assert_eq!(text[2], r#"  1 timestamp=5 key=null value="\xff\u{1b}\n""#);
    let values = command(&dir.path(""), "dump t-0 --values")
        .output()
        .unwrap();
    assert_eq!(values.stdout, b"\n\xff\x1b\n\n");
}

#[test]
fn an_empty_log_is_valid_json() {
    let dir = LogDir::empty();
    dir.create(LogConfig::default()).0.close().unwrap();
    let dumped = dir.run("dump t-0 --json").json();
    assert_eq!(
        (&dumped["batches"], &dumped["ok"]),
        (&json!([]), &json!(true))
    );
}

#[test]
fn damage_is_never_printed_and_fails_the_dump() {
    let dir = LogDir::closed();
    dir.edit(FIRST_SEGMENT, |bytes| bytes[pair_len() + 67] ^= 1);
    let outcome = dir.run("dump t-0 --values");
    assert_eq!(
        (outcome.code, outcome.stdout),
        (1, lines(0..2) + &lines(6..10))
    );
    let place = format!("{FIRST_SEGMENT} at byte {}", pair_len());
    assert!(outcome.stderr.contains(&place), "{}", outcome.stderr);
}

#[test]
fn a_closed_pipe_ends_it_quietly_and_a_full_disk_does_not() {
    let dir = LogDir::empty();
    let (engine, log) = dir.create(LogConfig::default());
    let batch = Batch::builder().record(None, Some(&[b'x'; 900_000]));
    log.append(batch.build().unwrap()).unwrap();
    engine.close().unwrap();

    for form in ["--values", "--json"] {
        let mut dump = command(&dir.path(""), &format!("dump t-0 {form}"));
        let mut child = (dump.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()).unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));

        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        let output = dump.stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(output.stderr.starts_with(b"error: cannot write to stdout"));
    }
}
