//! What it finds, with nobody reading.

use strandline_engine::sim::Fault;
use strandline_engine::{Epoch, Flaw, LogConfig};

use super::{Rig, builder, segment};
use crate::fixture::at;

/// Two batches in a sealed segment, and two of another epoch in the active one, closed.
fn specimen() -> Rig {
    let rig = Rig::new(builder(), LogConfig::default());
    rig.seal("ab", 4);
    rig.log.begin_epoch(Epoch::new(3)).unwrap();
    rig.append("cd", 4);
    rig.engine.close().unwrap();
    rig
}

#[test]
fn a_flipped_bit_in_any_byte_is_marked_at_its_batch_and_nothing_is_changed() {
    let specimen = specimen();
    let len = specimen.segment_bytes(0);
    for (base, byte) in [0, 2]
        .into_iter()
        .flat_map(|base| (0..len).map(move |at| (base, at)))
    {
        let mut rig = specimen.fork();
        (rig.disk.flip_bit(segment(base), byte, (byte % 8) as u8)).unwrap();
        let operations = rig.disk.operations();
        rig.finish_pass();

        let health = rig.log.health();
        let found = health.damage.map(|damage| (damage.path, damage.position));
        let batch = byte - byte % (len / 2);
        assert_eq!(found, Some((segment(base), batch)), "byte {byte}");
        assert_eq!(rig.disk.operations(), operations);
        assert!(!rig.log.read(at(2 - base), 1).unwrap().is_empty());
    }
}

#[test]
fn a_missing_or_short_segment_is_damage() {
    let specimen = specimen();
    for len in [None, Some(0), Some(specimen.segment_bytes(0) / 2)] {
        let mut rig = specimen.fork();
        match len {
            Some(len) => rig.disk.truncate(segment(0), len).unwrap(),
            None => rig.disk.remove(segment(0)).unwrap(),
        }
        rig.finish_pass();
        let damage = rig.log.health().damage.unwrap();
        assert_eq!(damage.flaw, Flaw::Missing);
        assert_eq!(damage.position, len.unwrap_or(0));
    }
}

#[test]
fn rot_at_the_end_of_a_batch_of_several_pieces_is_found() {
    let mut rig = Rig::new(builder(), LogConfig::default());
    rig.seal("ab", 600_000);
    let len = rig.segment_bytes(0);
    rig.disk.flip_bit(segment(0), len - 1, 0).unwrap();
    rig.finish_pass();
    assert_eq!(rig.log.health().damage.unwrap().position, len / 2);
}

#[test]
fn a_read_that_times_out_is_counted_and_is_no_damage() {
    let mut rig = specimen().fork();
    rig.disk.set_fault_rate_on(Fault::FailedRead, "0.log", 1.0);
    rig.finish_pass();
    assert_eq!(rig.log.health().damage, None);
    assert_eq!(rig.engine.metrics().scrub_failures, 1);
    assert_eq!(rig.scrubbed_bytes(), rig.segment_bytes(2));
}

#[test]
fn a_read_that_succeeds_on_a_retry_skips_nothing() {
    let mut rig = specimen().fork();
    rig.disk.inject_on(Fault::FailedRead, "0.log");
    rig.finish_pass();
    rig.assert_nothing_found();
    assert_eq!(rig.disk.fault_count(Fault::FailedRead), 1);
    assert_eq!(
        rig.scrubbed_bytes(),
        rig.segment_bytes(0) + rig.segment_bytes(2)
    );
}

#[test]
fn an_unreadable_sector_is_damage() {
    let mut rig = Rig::new(builder(), LogConfig::default());
    rig.seal("ab", 10_000);
    rig.disk.make_unreadable(segment(0), 9000).unwrap();
    rig.finish_pass();
    let damage = rig.log.health().damage.unwrap();
    assert_eq!((damage.flaw, damage.position), (Flaw::Unreadable, 8192));
}

#[test]
fn an_unreadable_sector_is_written_again_if_the_cache_has_it() {
    let mut rig = Rig::new(builder(), LogConfig::default());
    rig.seal("ab", 10_000);
    (rig.disk.make_unreadable_behind_cache(segment(0), 9000)).unwrap();
    for _ in 0..2 {
        rig.finish_pass();
        assert_eq!(rig.log.health().damage, None);
        assert_eq!(rig.engine.metrics().scrub_rewrites, 1);
    }
}

#[test]
fn a_lack_of_descriptors_skips_nothing() {
    let mut rig = specimen().fork();
    for _ in 0..3 {
        rig.disk.inject_on(Fault::TooManyOpenFiles, "0.log");
    }
    rig.finish_pass();
    rig.assert_nothing_found();
    assert_eq!(rig.disk.fault_count(Fault::TooManyOpenFiles), 3);
    assert_eq!(
        rig.scrubbed_bytes(),
        rig.segment_bytes(0) + rig.segment_bytes(2)
    );
}

#[test]
fn damage_goes_with_its_segment_and_the_scrub_goes_on() {
    let mut rig = Rig::new(builder(), LogConfig::default());
    rig.seal("ab", 4);
    rig.seal("cd", 4);
    rig.disk.flip_bit(segment(0), 70, 0).unwrap();
    rig.finish_pass();
    rig.wait(rig.log.delete_before(at(1)));
    assert_eq!(rig.log.health().damage.unwrap().path, segment(0));

    rig.wait(rig.log.delete_before(at(2)));
    assert_eq!(rig.log.health().damage, None);
    let before = rig.scrubbed_bytes();
    rig.finish_pass();
    assert_eq!(rig.scrubbed_bytes() - before, rig.segment_bytes(2));
}
