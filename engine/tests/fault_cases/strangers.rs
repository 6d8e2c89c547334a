//! A freshly formatted volume is not empty.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use strandline_engine::Finding;

use crate::child::{give_up_root, in_child};
use crate::fixture::waiting::wait;
use crate::fixture::{Node, log};
use crate::{all_contents, populate};

#[test]
fn lost_and_found_and_other_strangers_are_reported_and_left_alone() {
    in_child(|| {
        give_up_root();
        let node = Node::new();
        let strangers = [".snapshot", "lost+found", "notes.txt"].map(|name| node.path(name));
        let [snapshot, lost, notes] = &strangers;
        let kept = [snapshot.join("0.log"), lost.join("#12"), notes.clone()];
        for file in &kept {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "not ours").unwrap();
        }
        fs::set_permissions(lost, Permissions::from_mode(0o000)).unwrap();
        fs::read_dir(lost).unwrap_err();

        let open = || {
            let (engine, findings) = node.recover();
            let reported = findings.iter().filter_map(|finding| match finding {
                Finding::Stranger { path } => Some(path),
                _ => None,
            });
            assert!(reported.eq(&strangers), "{findings:?}");
            engine
        };
        let expected = populate(&open());
        let engine = open();
        assert_eq!(all_contents(&engine), expected);
        wait(log(&engine, "a-0").delete()).unwrap();
        engine.close().unwrap();

        fs::set_permissions(lost, Permissions::from_mode(0o700)).unwrap();
        for file in kept {
            assert_eq!(fs::read_to_string(file).unwrap(), "not ours");
        }
    });
}

#[test]
fn strangers_among_the_segments_are_left_alone() {
    let node = Node::new();
    let expected = populate(&node.open());
    let strangers = [
        "a-0/notes.txt",
        "a-0/17.log",
        "a-0/00000000000000000000.log.bak",
    ];
    for name in strangers {
        fs::write(node.path(name), "not ours").unwrap();
    }
    assert_eq!(all_contents(&node.open()), expected);
    assert!(strangers.iter().all(|name| node.path(name).exists()));
}
