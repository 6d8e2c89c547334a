//! A compacted segment that is removed before it has its name.

use strandline_engine::inspect::Inspector;
use strandline_engine::{Error, Flaw};

use super::rig::{DIR, Rig, config, offsets, step, table};
use crate::fixture::assert_matches;

/// Two segments that the next pass makes into a filler and the second's batch. With a `surplus`
/// of 61, a filler's size, those are exactly as long as the first.
fn two_segments(surplus: usize) -> Rig {
    let rig = Rig::new(config());
    for len in [100 + surplus, 100] {
        rig.put("a", &"v".repeat(len));
        rig.roll();
    }
    rig
}

fn path(suffix: &str) -> String {
    format!("{DIR}/{:020}.{suffix}", 0)
}

#[test]
fn an_old_segment_never_passes_for_the_one_that_the_state_has_recorded() {
    for surplus in [61, 100] {
        let rig = two_segments(surplus);
        let before = table(&rig.log);
        let read = |path| rig.disk.read(path).unwrap();
        let old: Vec<_> = rig.files("log").into_iter().map(read).collect();
        rig.disk.keep_crash_points(1.0);
        rig.maintain();
        let new = rig.disk.read(path("log")).unwrap();
        assert_eq!(new.len() == old[0].len(), surplus == 61);

        let mut losses = 0;
        for disk in rig.disk.take_crash_points() {
            disk.crash_process();
            if disk.remove(path("log.cleaned")).is_err() {
                continue;
            }
            let inspection = Inspector::simulated(&disk).verify("/data").unwrap();
            let recovered = rig.open_on(disk);
            let offline = recovered.log.health().offline;
            assert_eq!(inspection.is_sound(), offline.is_none(), "{inspection:?}");
            let Some(Error::Damaged(damage)) = offline else {
                assert_eq!(table(&recovered.log), before);
                continue;
            };
            losses += 1;
            assert_eq!(damage.flaw, Flaw::Missing);
            assert_eq!(damage.path.to_str().unwrap(), path("log"));
            recovered.wait(recovered.log.salvage()).unwrap();
            let mut kept = recovered.disk.files();
            kept.retain(|path| path.to_string_lossy().contains("strandline.aside-"));
            let read = |path| recovered.disk.read(path).unwrap();
            assert_eq!(kept.into_iter().map(read).collect::<Vec<_>>(), old);
        }
        assert!(losses > 0);
    }
}

#[test]
fn a_draft_that_is_lost_before_it_is_recorded_only_ends_the_pass() {
    let rig = two_segments(61);
    let maintained = rig.engine.maintain();
    while rig.disk.remove(path("log.cleaned")).is_err() {
        assert!(step(&rig.engine));
    }
    assert_matches!(rig.wait(maintained), Err(Error::Io { .. }));
    assert_eq!(offsets(&rig.log), [0, 1]);
    rig.check_files();
    rig.maintain();
    assert_eq!(offsets(&rig.log), [1]);
}
