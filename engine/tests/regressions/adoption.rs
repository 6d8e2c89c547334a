//! Taking over a directory that has no state of ours.

use strandline_engine::Finding;
use strandline_engine::inspect::Inspector;
use strandline_engine::sim::SimDisk;

use crate::fixture::{FIRST_SEGMENT, Node, batch, builder};

/// Kafka would have aged the segment by the last entry of its old time index.
#[test]
fn kafkas_indexes_of_the_active_segment_do_not_outlive_an_append() {
    let disk = SimDisk::new(1);
    let indexes = ["index", "timeindex"].map(|end| FIRST_SEGMENT.replace("log", end));
    disk.create_dir_all("/data/a-0").unwrap();
    disk.write(FIRST_SEGMENT, batch().bytes()).unwrap();
    for index in &indexes {
        disk.write(index, &[0; 24]).unwrap();
    }

    let node = Node::open(&disk, builder());
    node.append();
    disk.lose_power();
    assert_eq!(Node::open(&disk, builder()).end(), 2);
    for index in &indexes {
        assert_eq!(disk.read(index).unwrap_or_default(), [], "{index}");
    }
}

/// A start past the end emptied the log, and an empty file passed for one without entries.
#[test]
fn an_unbelievable_log_start_is_reported_and_drops_nothing() {
    for text in ["0\n1\na 0 6000\n", ""] {
        let (disk, path) = (SimDisk::new(1), "/data/log-start-offset-checkpoint");
        disk.create_dir_all("/data/a-0").unwrap();
        disk.write(FIRST_SEGMENT, batch().bytes()).unwrap();
        disk.write(path, text.as_bytes()).unwrap();

        let (engine, report) = builder().open_simulated(&disk, 1).unwrap();
        let is_report = |finding: &Finding| matches!(finding, Finding::CheckpointIgnored { .. });
        assert!(report.findings().iter().any(is_report), "{text:?}");
        let bounds = engine.logs()[0].bounds();
        assert_eq!((bounds.start.get(), bounds.end.get()), (0, 1));
    }
}

/// With only saved or kept files left, `verify` passed a directory whose logs would not open.
#[test]
fn verify_and_open_agree_on_which_files_show_that_a_state_was_lost() {
    for (file, is_lost) in [
        ("strandline.saved-1", true),
        ("strandline.journal.kept-1", true),
        ("strandline.state-a.tmp", false),
    ] {
        let disk = SimDisk::new(1);
        disk.create_dir_all("/data/a-0").unwrap();
        disk.write(FIRST_SEGMENT, batch().bytes()).unwrap();
        disk.write(format!("/data/{file}"), b"x").unwrap();

        let inspection = Inspector::simulated(&disk).verify("/data").unwrap();
        assert_eq!(
            inspection.notes().any(|note| note.is_failure()),
            is_lost,
            "{file}"
        );
        let offline = Node::open(&disk, builder()).log.health().offline;
        assert_eq!(offline.is_some(), is_lost, "{file}");
    }
}
