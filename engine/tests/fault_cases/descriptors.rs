//! Running out of descriptors is an inconvenience, and never corruption.

use std::fs::{self, File};
use std::iter;

use rustix::process::{Resource, Rlimit, setrlimit};
use strandline_engine::{Error, Finding, LogConfig};

use crate::child::in_child;
use crate::fixture::records::{append, batch, contents, placed};
use crate::fixture::{Node, assert_matches, claimed, create, files, log};
use crate::{all_contents, populate};

fn limit_descriptors(count: u64) {
    let (current, maximum) = (Some(count), Some(64));
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();
}

#[test]
fn five_hundred_indexes_are_rebuilt_with_sixty_four_descriptors() {
    in_child(|| {
        limit_descriptors(64);
        let node = Node::new();
        let engine = node.open();
        create(&engine, "a-0");
        let first = claimed(&engine, "a-0");
        let batches: Vec<_> = (0..1000).map(|_| batch(1, 1500)).collect();
        let place = |batch| placed(batch, first.try_append(batch).unwrap().base_offset);
        let expected: Vec<_> = batches.iter().flat_map(place).collect();
        engine.close().unwrap();
        for index in files::with_extension(&node.path("a-0"), "index") {
            fs::remove_file(index).unwrap();
        }

        let (engine, findings) = node.recover();
        assert_eq!(findings.len(), 500);
        for finding in findings {
            assert_matches!(finding, Finding::IndexRebuilt { .. });
        }
        assert!(contents(&log(&engine, "a-0")) == expected);
    });
}

#[test]
fn a_roll_without_a_descriptor_is_refused_and_later_succeeds() {
    in_child(|| {
        limit_descriptors(64);
        for node in Node::in_every_mode() {
            let engine = node.open();
            let mut expected = populate(&engine);
            let first = log(&engine, "a-0");
            // Merely using up the rest would not do: the engine gives up those that it has cached.
            limit_descriptors(0);
            let refusal = first.append(batch(1, 4000)).unwrap_err();
            assert!(refusal.is_retriable() && !refusal.may_be_present());
            assert!(
                refusal.to_string().contains("Too many open files"),
                "{refusal}"
            );

            limit_descriptors(64);
            expected[0].extend(append(&first, batch(1, 4000)));
            assert_eq!(all_contents(&engine), expected);
            engine.close().unwrap();
            assert_eq!(all_contents(&node.open()), expected);
        }
    });
}

#[test]
fn recovery_that_runs_out_of_descriptors_at_any_point_finds_no_damage() {
    in_child(|| {
        limit_descriptors(64);
        let node = Node::new();
        let expected = populate(&node.open());
        let mut taken: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();
        let (engine, report) = loop {
            match node.builder().open() {
                Ok(opened) => break opened,
                Err(error) => assert_matches!(error, Error::Io { .. }),
            }
            taken.pop().unwrap();
        };
        drop(taken);
        assert_eq!(report.offline().count(), 0, "{report:?}");
        assert!(engine.logs().iter().all(|log| log.health().loss.is_none()));
        assert_eq!(all_contents(&engine), expected);
    });
}

#[test]
fn large_segments_are_removed_with_few_descriptors_to_spare() {
    in_child(|| {
        limit_descriptors(64);
        let node = Node::new();
        let engine = node.open();
        let first = create(&engine, "a-0");
        let config = LogConfig::default().max_batch_bytes(2 << 20);
        first.reconfigure(config).blocking().unwrap();
        for _ in 0..8 {
            first.append(batch(1, 1 << 20)).unwrap();
            first.roll().blocking().unwrap();
        }
        engine.close().unwrap();

        let engine = node.open();
        let first = log(&engine, "a-0");
        let mut taken: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();
        taken.truncate(taken.len() - 6);
        first.delete_before(first.bounds().end).blocking().unwrap();
        drop(taken);
        assert_eq!(files::with_extension(&node.path("a-0"), "log").len(), 1);
    });
}
