use std::fs;

use crate::fixture::{FIRST_SEGMENT, LogDir};

fn assert_refused(dir: &LogDir, arguments: &str, code: i32, reason: &str) {
    let outcome = dir.run(arguments);
    assert_eq!((outcome.code, &*outcome.stdout), (code, ""), "{arguments}");
    assert!(outcome.stderr.contains(reason), "{arguments}: {outcome:?}");
}

#[test]
fn wrong_usage_exits_with_2_and_names_the_cause() {
    let dir = LogDir::closed();
    fs::create_dir(dir.path("empty")).unwrap();
    for (arguments, reason) in [
        ("", "Usage"),
        ("dump", "PARTITION_DIR"),
        ("dump t-0 --values --json", "cannot be used with"),
        ("dump t-1 --json", "t-1 does not exist"),
        ("verify nowhere", "nowhere does not exist"),
        (
            &format!("dump {FIRST_SEGMENT}"),
            "is a file, not a directory",
        ),
        ("verify strandline.journal", "is a file, not a directory"),
        ("dump .", ". is a log directory"),
        ("verify t-0/", "t-0/ is a partition directory"),
        ("dump empty", "holds neither segments nor partitions"),
        ("verify empty", "holds neither segments nor partitions"),
        ("describe", "--bootstrap-server"),
        ("describe --bootstrap-server nowhere", "expected HOST:PORT"),
        ("elect t-0", "--bootstrap-server"),
        ("elect t", "a partition is named TOPIC-INDEX"),
        ("elect t-0 --all", "cannot be used with"),
        ("elect t-0 --to 1 --yes", "--unclean"),
        ("repair nowhere", "nowhere does not exist"),
        ("repair t-0", "t-0 is a partition directory"),
        ("repair . t-1", ". has no log t-1"),
        ("store move --data-dir .", "--etcd must say where"),
        (
            "store rebuild --data-dir .",
            "if it is one node's, give --node-id",
        ),
        ("store rebuild --data-dir . --node-id 1", "--all-nodes"),
        (
            "store rebuild --data-dir . --leave-out 74",
            "16 to 32 hexadecimal",
        ),
    ] {
        assert_refused(&dir, arguments, 2, reason);
    }
}

#[test]
fn a_nodes_directory_is_not_taken_for_a_partition() {
    let (node, cluster) = (LogDir::closed(), LogDir::empty());
    fs::rename(node.path(""), cluster.path("node-1")).unwrap();
    assert_refused(
        &cluster,
        "verify .",
        2,
        "holds log directories, such as ./node-1",
    );
    assert_refused(&cluster, "dump node-1", 2, "node-1 is a log directory");
}

#[test]
fn an_old_message_format_is_refused_by_name() {
    // Magic 0, no attributes, and a null key and value.
    let covered = [[0, 0].as_slice(), &[0xff; 8]].concat();
    let crc = crc32fast::hash(&covered).to_be_bytes();
    let message = [[0; 8].as_slice(), &14u32.to_be_bytes(), &crc, &covered].concat();
    let dir = LogDir::empty();
    fs::create_dir(dir.path("t-0")).unwrap();
    fs::write(dir.path(FIRST_SEGMENT), message).unwrap();
    for arguments in ["verify .", "dump t-0 --json"] {
        assert_refused(&dir, arguments, 1, "old format (magic 0) at byte 0");
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let dir = LogDir::closed();
    dir.edit("strandline.state-a", |bytes| {
        bytes[8..12].copy_from_slice(&99u32.to_be_bytes());
        let crc = crc32c::crc32c(&bytes[..508]);
        bytes[508..512].copy_from_slice(&crc.to_be_bytes());
    });
    for arguments in ["verify . --json", "dump t-0"] {
        assert_refused(&dir, arguments, 1, "has format version 99");
    }
}
