//! How the directories were made. It writes whatever format this release has, into a temporary
//! folder, which `FORMAT_SAMPLES` replaces with one to keep:
//!
//! ```sh
//! FORMAT_SAMPLES=$PWD/samples cargo test -p strandline --test format_v1 generate
//! ```

use std::path::{Path, PathBuf};

use kafka_protocol::messages::{InitProducerIdRequest, LeaveGroupRequest};
use rustix::process::Signal;
use strandline_engine::{Batch, Marker, Offset};
use strandline_replicator::Acks;

use crate::contents::{
    COMPACTED, FIRST_TIMESTAMP, GROUP_OFFSET, IDEMPOTENT, PLAIN, PLAIN_END, PLAIN_SECOND_EPOCH,
    PLAIN_START, Stop, TRANSACTIONAL, TRANSACTIONS, plain_batch, topic_settings,
};
use crate::group_requests::{NO_MEMBER, group, join};
use crate::harness::eventually_eq;
use crate::open::{Embedded, copy_tree, serve, verify, wait_until_led};

/// The topics, a group, and the first epoch.
fn begin_as_a_broker(dir: &Path) {
    let (mut process, mut client) = serve(dir);
    for topic in [PLAIN, COMPACTED, TRANSACTIONS] {
        let settings = topic_settings(if topic == COMPACTED {
            "compact"
        } else {
            "delete"
        });
        let settings = Vec::from_iter(settings.iter().map(|(name, value)| (*name, &**value)));
        client.create(topic, 1, &settings);
        wait_until_led(&mut client, topic);
    }
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    assert_eq!(client.call(4, &request).producer_id.0, IDEMPOTENT);
    for offset in 0..PLAIN_SECOND_EPOCH {
        let written = client.write(PLAIN, plain_batch(offset).bytes().clone());
        assert_eq!(written.error_code, 0);
    }

    let mut coordinator = client.coordinator();
    let joined = coordinator.join_alone(&join(""));
    coordinator.commit_first((&joined.member_id, joined.generation_id), GROUP_OFFSET);
    let leave = LeaveGroupRequest::default().with_group_id(group());
    let left = coordinator.call(0, &leave.with_member_id(joined.member_id));
    assert_eq!(left.error_code, 0);
    assert!(process.stop(Signal::TERM).success());
}

/// The second epoch, with transactions, which the broker has no coordinator for.
fn go_on_with_the_libraries(dir: &Path) {
    let node = Embedded::open(dir);
    let append = |topic, batch| _ = node.partition(topic).append(batch, Acks::All).unwrap();
    let log = |topic| node.engine.log(node.partition(topic).name()).unwrap();
    let dated = || Batch::builder().timestamp(FIRST_TIMESTAMP);

    (PLAIN_SECOND_EPOCH..PLAIN_END).for_each(|offset| append(PLAIN, plain_batch(offset)));
    let start = Offset::new(PLAIN_START);
    (node.partition(PLAIN).delete_before(start).blocking()).unwrap();

    let [aborted, committed, open] = TRANSACTIONAL;
    for (id, value, marker) in [
        (aborted, "aborted", Some(Marker::abort(aborted, 2, 3))),
        (
            committed,
            "committed",
            Some(Marker::commit(committed, 2, 3)),
        ),
        (open, "open", None),
    ] {
        let batch = dated().producer(id, 2, 0).transactional(true);
        let batch = batch.record(None, Some(value.as_bytes())).build().unwrap();
        let batches = [batch].into_iter().chain(marker.map(Batch::marker));
        batches.for_each(|batch| append(TRANSACTIONS, batch));
        // So that the abort is in a `.txnindex`.
        log(TRANSACTIONS).roll().blocking().unwrap();
    }

    let records = [("a", Some("1")), ("b", Some("1")), ("c", Some("1"))];
    for (key, value) in records.into_iter().chain([("a", Some("2")), ("b", None)]) {
        let batch = dated().record(Some(key.as_bytes()), value.map(str::as_bytes));
        append(COMPACTED, batch.build().unwrap());
    }
    let compacted = log(COMPACTED);
    compacted.roll().blocking().unwrap();
    let maintain = || node.engine.maintain().blocking().unwrap();
    eventually_eq(|| (maintain(), compacted.compacted_to().get()).1, 5);
    node.close();
}

fn end_by_being_killed(dir: &Path) {
    let (mut process, mut client) = serve(dir);
    wait_until_led(&mut client, PLAIN);
    let mut coordinator = client.coordinator();
    let written = client.write(PLAIN, plain_batch(PLAIN_END).bytes().clone());
    assert_eq!(written.error_code, 0);
    coordinator.commit_first(NO_MEMBER, GROUP_OFFSET + 1);
    process.stop(Signal::KILL);
}

#[test]
fn this_release_writes_what_the_frozen_directories_hold() {
    let temp = tempfile::tempdir().unwrap();
    let root = std::env::var_os("FORMAT_SAMPLES").map_or(temp.path().into(), PathBuf::from);
    let [closed, killed] = [Stop::Closed, Stop::Killed].map(|stop| root.join(stop.folder()));
    assert!(!closed.exists() && !killed.exists(), "{root:?} is taken");
    begin_as_a_broker(&closed);
    go_on_with_the_libraries(&closed);
    copy_tree(&closed, &killed);
    end_by_being_killed(&killed);

    // A checkpoint may have come before the kill, so the frozen one is checked for its journal.
    for (dir, stop) in [(closed, Stop::Closed), (killed, Stop::Killed)] {
        verify(&dir);
        let copy = tempfile::tempdir().unwrap();
        copy_tree(&dir, copy.path());
        crate::opening::check_with_the_libraries(copy.path(), stop);
    }
}
