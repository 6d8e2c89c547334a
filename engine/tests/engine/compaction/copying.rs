//! Replicas of a compacted log, and cuts inside one.

use strandline_engine::inspect::Inspector;
use strandline_engine::{Epoch, Offset};

use super::rig::{self, Rig, batches, compacted, config, shape, table};
use crate::fixture::at;
use crate::fixture::records::stamped;

fn follower() -> Rig {
    Rig::replica(config())
}

/// Copies a batch at a time, as far as `end`.
fn copy(leader: &Rig, follower: &Rig, end: Offset) {
    let mut next = follower.log.bounds().end;
    while next < end {
        let bytes = leader.log.read_to_end(next, 1).unwrap().into_bytes();
        next = follower.log.try_append_copied(next, bytes).unwrap();
    }
    follower.log.raise_high_watermark(next);
    follower.wait(follower.log.flush()).unwrap();
}

#[test]
fn a_follower_catches_up_from_any_offset() {
    let original = Rig::new(config());
    for round in 0..24 {
        original.log.begin_epoch(Epoch::new(round / 9)).unwrap();
        let key = if round % 8 == 4 { round } else { round % 2 }.to_string();
        let batch = original.batch(&[(&key, Some("1")), ("hot", Some("2"))]);
        original.append(if round < 3 {
            batch.producer(7, 0, 2 * round as i32)
        } else {
            batch
        });
    }
    let leader = original.after_power_loss();
    leader.compact();
    assert_eq!(
        table(&leader.log),
        compacted(&table(&original.log), u64::MAX)
    );

    for batch in batches(&original.log) {
        let follower = follower();
        copy(&original, &follower, batch.header().base_offset());
        copy(&leader, &follower, leader.log.bounds().end);
        let follower = follower.after_power_loss();
        assert_eq!(follower.log.epochs(), leader.log.epochs());
        assert_eq!(follower.log.producers()[0].last_sequence, Some(5));
        follower.compact();
        assert_eq!(table(&follower.log), table(&leader.log));
        follower.check_files();
    }
}

#[test]
fn a_cut_inside_a_filler_ends_the_log_just_there_whenever_the_power_fails() {
    let rig = Rig::new(config());
    for key in ["a", "b", "c", "c", "c", "c", "c"] {
        rig.put(key, "value");
    }
    rig.compact();
    let whole = shape(&rig.log);
    let held = rig.log.read(at(2), 1).unwrap();
    rig.disk.keep_crash_points(1.0);
    rig.wait(rig.log.truncate_to(at(4))).unwrap();
    let cut = "0..1 data(1), 1..2 data(1), 2..4 filler";
    assert_eq!(
        (shape(&rig.log), rig.log.bounds().high_watermark),
        (cut.into(), at(4))
    );
    assert_eq!(
        held.batches()
            .next()
            .unwrap()
            .unwrap()
            .header()
            .end_offset(),
        at(6)
    );

    for point in rig.disk.take_crash_points() {
        point.keep_crash_points(0.0);
        point.lose_power();
        assert!(
            Inspector::simulated(&point)
                .verify("/data")
                .unwrap()
                .is_sound()
        );
        let recovered = rig.open_on(point);
        let found = shape(&recovered.log);
        assert!(found == cut || found == whole, "{found}");
        recovered.check_files();
    }
    assert_eq!(rig.put("d", "value"), 4);
    assert_eq!(
        shape(&rig.after_power_loss().log),
        format!("{cut}, 4..5 data(1)")
    );
}

#[test]
fn gaps_are_filled_unless_they_are_too_wide() {
    let (rig, far) = (Rig::new(config()), 1 << 40);
    for (base, epoch, key) in [(3, 1, "a"), (10, 1, "b"), (20, 2, "a"), (far, 2, "c")] {
        let batch = rig.batch(&[(key, Some("value"))]).build().unwrap();
        let end = rig.log.bounds().end;
        rig.log
            .try_append_copied(end, stamped(&batch, base, epoch))
            .unwrap();
    }
    let epochs = rig.log.epochs();
    rig.compact();
    let rig = rig.after_power_loss();
    assert_eq!(rig::offsets(&rig.log), [10, 20, far]);
    let first = rig.log.read(at(0), 1 << 20).unwrap();
    let bases: Vec<_> = first
        .batches()
        .map(|batch| batch.unwrap().header().base_offset().get())
        .collect();
    assert_eq!(bases, [0, 3, 10, 11, 20]);
    rig.check_files();

    let follower = follower();
    copy(&rig, &follower, rig.log.bounds().end);
    assert_eq!(
        (table(&follower.log), follower.log.epochs()),
        (table(&rig.log), epochs)
    );
}
