//! Files that shrink under their mappings, and hosts that refuse mappings.

use std::fs;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use strandline_engine::{Engine, Error, Flaw, Log, LogConfig, NewLog};

use crate::child::{in_child, refuse_system_call};
use crate::fixture::records::{Contents, check_every_lookup, contents, fill};
use crate::fixture::waiting::wait;
use crate::fixture::{Node, assert_matches, at, files, log, name};
use crate::{all_contents, populate};

/// One segment, whose index has several pages, opened again and read once.
fn mapped_log(node: &Node) -> (Engine, Log, Contents) {
    let engine = node.open();
    let config = LogConfig::default().index_interval_bytes(0);
    let created = engine.create_log(NewLog::new(name("a-0")).config(config));
    let expected = fill(&wait(created).unwrap(), 1100);
    engine.close().unwrap();
    let engine = node.open();
    let log = log(&engine, "a-0");
    check_every_lookup(&log, &expected);
    (engine, log, expected)
}

#[test]
fn a_segment_that_is_truncated_between_two_reads_is_damaged_and_can_be_salvaged() {
    for len in [0, 5000, 8192] {
        let node = Node::new();
        let (_engine, log, expected) = mapped_log(&node);
        files::set_len(&node.segments("a-0")[0], len);

        assert_matches!(log.read(at(2000), 1), Err(Error::Damaged(damage)) if damage.flaw == Flaw::Missing);
        assert!(log.health().damage.is_some());
        wait(log.salvage()).unwrap();
        let kept = contents(&log);
        assert!(expected.starts_with(&kept) && kept.is_empty() == (len == 0));
        fill(&log, 1);
    }
}

#[test]
fn an_index_that_is_truncated_between_two_reads_is_rebuilt() {
    let node = Node::new();
    let (engine, log, expected) = mapped_log(&node);
    let index = node.segments("a-0")[0].with_extension("index");
    let original = fs::read(&index).unwrap();
    files::set_len(&index, 0);

    check_every_lookup(&log, &expected);
    engine.close().unwrap();
    assert_eq!(fs::read(&index).unwrap(), original);
}

/// Reads a directory of many segments after `restrict`. Returns how many stayed mapped.
fn mappings_after(restrict: impl FnOnce()) -> usize {
    let node = Node::new();
    let engine = node.open();
    let expected = populate(&engine);
    engine.close().unwrap();
    let engine = node.open();
    restrict();
    assert_eq!(all_contents(&engine), expected);
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    maps.matches(node.dir().to_str().unwrap()).count()
}

#[test]
fn plain_reads_serve_on_a_kernel_that_cannot_fault_pages_in() {
    in_child(|| {
        assert!(mappings_after(|| ()) > 10);
        let refuse = || refuse_system_call(libc::SYS_madvise, libc::EINVAL);
        assert_eq!(mappings_after(refuse), 0);
    });
}

#[test]
fn plain_reads_take_over_at_the_limit_of_the_address_space() {
    in_child(|| {
        let mapped = mappings_after(|| {
            let sizes = fs::read_to_string("/proc/self/statm").unwrap();
            let pages: u64 = sizes.split(' ').next().unwrap().parse().unwrap();
            // Each segment's mapping takes 1 MiB.
            let current = Some(pages * 4096 + (7 << 19));
            let limit = Rlimit {
                current,
                ..getrlimit(Resource::As)
            };
            setrlimit(Resource::As, limit).unwrap();
        });
        assert!(mapped <= 3, "{mapped}");
    });
}
