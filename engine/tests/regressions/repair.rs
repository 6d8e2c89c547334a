//! A damaged log gets its own bytes back from another replica, and loses nothing.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use strandline_engine::inspect::Inspector;
use strandline_engine::sim::{Fault, SimDisk};
use strandline_engine::{
    Batch, Batches, Claim, Cleanup, Engine, EngineBuilder, Epoch, Error, LogConfig, NewLog, Offset,
    ReplicaLog, Shedding, Ticket, Tombstones,
};

use crate::fixture::{FIRST_SEGMENT, builder, drive, name};

const SECTOR: u64 = 4096;
/// The batches of the sealed segment, and of the active one.
const SEALED: u64 = 100;
const ACTIVE: u64 = 60;
const ACTIVE_SEGMENT: &str = "/data/a-0/00000000000000000100.log";

struct Replica {
    disk: SimDisk,
    engine: Engine,
    log: ReplicaLog,
    _claim: Claim,
}

fn batch(key: u8, value: &[u8]) -> Batch {
    let builder = Batch::builder().timestamp(1);
    builder.record(Some(&[key]), Some(value)).build().unwrap()
}

fn plain(offset: u64) -> Batch {
    batch(offset as u8, &[offset as u8; 100])
}

fn position_of(index: u64) -> u64 {
    index * plain(0).bytes().len() as u64
}

impl Replica {
    fn open(disk: SimDisk) -> Self {
        Self::open_with(disk, builder())
    }

    fn open_with(disk: SimDisk, builder: EngineBuilder) -> Self {
        let (engine, _) = builder.open_simulated(&disk, 1).unwrap();
        let claim = engine.claim_for_repair().unwrap();
        let log = claim.log(&name()).unwrap_or_else(|| {
            let new = NewLog::new(name()).config(LogConfig::default().index_interval_bytes(0));
            drive(&engine, claim.create_log(new, None)).unwrap()
        });
        Self {
            disk,
            engine,
            log,
            _claim: claim,
        }
    }

    /// Freshly opened, so that nothing is cached.
    fn holding(epoch: u32, make: impl Fn(u64) -> Batch) -> Self {
        let this = Self::open(SimDisk::new(1));
        this.log.begin_epoch(Epoch::new(epoch)).unwrap();
        for offset in 0..SEALED + ACTIVE {
            if offset == SEALED {
                drive(&this.engine, this.log.roll()).unwrap();
            }
            this.log.try_append(&make(offset)).unwrap();
        }
        this.log.raise_high_watermark(Offset::MAX);
        this.restarted(|_| {})
    }

    fn new() -> Self {
        Self::holding(0, plain)
    }

    fn restarted(self, meanwhile: impl FnOnce(&SimDisk)) -> Self {
        self.engine.close().unwrap();
        meanwhile(&self.disk);
        Self::open(self.disk.clone())
    }

    fn read_all(&self) -> Result<Vec<u8>, Error> {
        let (mut bytes, mut offset) = (Vec::new(), Offset::ZERO);
        while offset < self.log.bounds().end {
            let records = self.log.read_to_end(offset, usize::MAX)?;
            bytes.extend_from_slice(records.bytes());
            offset = records.next_offset();
        }
        Ok(bytes)
    }

    fn survey(&self) -> Result<(), Error> {
        assert!(self.read_all().is_err());
        drive(&self.engine, self.log.survey())
    }

    fn fetch(&self, peer: &Self) -> Bytes {
        let offsets = self.log.damaged_offsets().unwrap();
        drive(&peer.engine, peer.log.read_for_repair(offsets)).unwrap()
    }

    fn repair(&self, batches: Bytes) -> Result<(), Error> {
        drive(&self.engine, self.log.repair(batches))
    }

    /// Returns the offsets that it has asked for.
    fn repair_from(&self, peer: &Self) -> Vec<(u64, u64)> {
        let mut asked = Vec::new();
        drive(&self.engine, self.log.reopen()).ok();
        while self.read_all().is_err() {
            self.survey().unwrap();
            while let Some(offsets) = self.log.damaged_offsets() {
                asked.push((offsets.start.get(), offsets.end.get()));
                self.repair(self.fetch(peer)).unwrap();
            }
            drive(&self.engine, self.log.reopen()).ok();
        }
        asked
    }

    fn assert_equals(&self, peer: &Self) {
        assert!(self.read_all().unwrap() == peer.read_all().unwrap());
        let health = self.log.health();
        assert_eq!((health.damage, health.loss), (None, None));
        assert_eq!(self.disk.violations(), []);
        let is_extra =
            |path: &PathBuf| ["aside", ".tmp"].map(|it| path.to_string_lossy().contains(it));
        assert!(!self.disk.files().iter().flat_map(is_extra).any(|it| it));
    }
}

#[test]
fn a_flipped_bit_anywhere_in_a_batch_costs_that_batch_alone_and_no_space() {
    let (own, peer) = (Replica::new(), Replica::new());
    own.disk.set_capacity(Some(own.disk.used_bytes()));
    for byte in 0..position_of(1) {
        (own.disk.flip_bit(FIRST_SEGMENT, position_of(7) + byte, 1)).unwrap();
        assert_eq!(own.repair_from(&peer), [(7, 8)], "byte {byte}");
    }
    own.assert_equals(&peer);
}

type Harm = fn(&SimDisk);

const HARMS: [Harm; 7] = [
    |disk| disk.flip_bit(FIRST_SEGMENT, 5000, 0).unwrap(),
    |disk| disk.overwrite(FIRST_SEGMENT, SECTOR, &[0; 5000]).unwrap(),
    |disk| disk.make_unreadable(FIRST_SEGMENT, SECTOR).unwrap(),
    |disk| (disk.make_unreadable(FIRST_SEGMENT, position_of(SEALED) - 1)).unwrap(),
    |disk| disk.make_unreadable(ACTIVE_SEGMENT, SECTOR).unwrap(),
    |disk| disk.truncate(FIRST_SEGMENT, 5000).unwrap(),
    |disk| disk.remove(FIRST_SEGMENT).unwrap(),
];

#[test]
fn every_kind_of_damage_is_repaired_durably_whether_it_came_before_the_opening_or_after() {
    let peer = Replica::new();
    for harm in HARMS {
        let running = Replica::new();
        harm(&running.disk);
        for own in [running, Replica::new().restarted(harm)] {
            assert_eq!(own.repair_from(&peer).len(), 1);
            own.assert_equals(&peer);
            own.disk.lose_power();
            Replica::open(own.disk.clone()).assert_equals(&peer);
        }
    }
}

#[test]
fn a_power_cut_at_any_step_leaves_a_log_that_is_sound_or_can_be_repaired_again() {
    let peer = Replica::new();
    for harm in HARMS {
        let own = Replica::new().restarted(harm);
        own.disk.keep_crash_points(1.0);
        own.repair_from(&peer);
        let points = own.disk.take_crash_points();
        assert!(points.len() > 3);
        for disk in points.iter().flat_map(|it| [it.fork(), it.fork()]) {
            disk.lose_power();
            let own = Replica::open(disk);
            own.repair_from(&peer);
            own.assert_equals(&peer);
        }
    }
}

#[test]
fn a_hole_is_filled_in_pieces_by_replicas_that_are_damaged_in_it_too() {
    let [own, first, second] = [(); 3].map(|()| Replica::new());
    own.disk.remove(FIRST_SEGMENT).unwrap();
    (first.disk.flip_bit(FIRST_SEGMENT, position_of(41) - 1, 0)).unwrap();
    let second = second.restarted(|disk| disk.truncate(FIRST_SEGMENT, position_of(70)).unwrap());
    assert!(second.log.health().offline.is_some());

    own.survey().unwrap();
    for (peer, from) in [(&first, 0), (&second, 40), (&first, 70)] {
        assert_eq!(own.log.damaged_offsets().unwrap().start.get(), from);
        assert!(own.disk.read(FIRST_SEGMENT).is_err());
        own.repair(own.fetch(peer)).unwrap();
    }
    assert_eq!(first.repair_from(&second), [(40, 41)]);
    assert_eq!(second.repair_from(&own), [(70, SEALED)]);
    own.assert_equals(&first);
    second.assert_equals(&Replica::new());
}

#[test]
fn what_readers_hold_stays_as_it_is_and_appends_go_on_afterwards() {
    let (own, peer) = (Replica::new(), Replica::new());
    let held = own.log.read(Offset::new(SEALED), usize::MAX).unwrap();
    for index in [3, 30] {
        (own.disk
            .flip_bit(ACTIVE_SEGMENT, position_of(index) + 80, 0))
        .unwrap();
    }
    assert_eq!(own.repair_from(&peer), [(103, 104), (130, 131)]);
    assert!(peer.read_all().unwrap().ends_with(held.bytes()));
    for replica in [&own, &peer] {
        replica.log.try_append(&plain(0)).unwrap();
    }
    own.restarted(|_| {}).assert_equals(&peer);
}

#[test]
fn batches_that_were_not_there_before_are_refused_and_change_nothing() {
    let (own, peer) = (Replica::new(), Replica::new());
    own.disk.overwrite(FIRST_SEGMENT, 500, &[0; 400]).unwrap();
    own.survey().unwrap();
    let (damaged, wanted) = (own.disk.read(FIRST_SEGMENT).unwrap(), own.fetch(&peer));
    let mut rotten = wanted.to_vec();
    rotten[100] ^= 1;
    let too_many = peer.log.read(Offset::new(2), usize::MAX).unwrap();
    for wrong in [
        Bytes::new(),
        rotten.into(),
        wanted.slice(..wanted.len() - 1),
        wanted.slice(position_of(1) as usize..),
        too_many.into_bytes(),
        own.fetch(&Replica::holding(1, plain)),
        own.fetch(&Replica::holding(0, |_| batch(0, &[0; 99]))),
        own.fetch(&Replica::holding(0, |_| batch(0, &[0; 101]))),
    ] {
        assert!(matches!(own.repair(wrong), Err(Error::Misfit { .. })));
        assert!(own.disk.read(FIRST_SEGMENT).unwrap() == damaged);
    }
    own.repair(wanted).unwrap();
    own.assert_equals(&peer);
}

/// The first batch has the keys 0 and 1, of which compaction removes `replaced`.
fn compacted(replaced: u8) -> Replica {
    let this = Replica::holding(0, |offset| match offset {
        0 => {
            let first = Batch::builder().timestamp(1).record(Some(&[0]), Some(b"a"));
            first.record(Some(&[1]), Some(b"b")).build().unwrap()
        }
        1 => batch(replaced, b"c"),
        _ => plain(offset),
    });
    let config = this.log.config().cleanup(Cleanup::Compact);
    drive(&this.engine, this.log.reconfigure(config)).unwrap();
    (this.log).allow_shedding(Shedding::Compaction, Tombstones::Keep);
    drive(&this.engine, this.engine.maintain()).unwrap();
    this.restarted(|_| {})
}

#[test]
fn a_compacted_batch_is_taken_only_in_the_version_that_was_there() {
    let (own, same, other) = (compacted(0), compacted(0), compacted(1));
    for byte in [18, 65] {
        own.disk.flip_bit(FIRST_SEGMENT, byte, 0).unwrap();
        own.survey().unwrap();
        let (right, wrong) = (own.fetch(&same), own.fetch(&other));
        let header = *Batches::new(wrong.clone())
            .next()
            .unwrap()
            .unwrap()
            .header();
        assert_eq!((header.record_count(), wrong.len()), (1, right.len()));
        assert!(matches!(own.repair(wrong), Err(Error::Misfit { .. })));
        own.repair(right).unwrap();
        own.assert_equals(&same);
    }
}

#[test]
fn a_repair_whose_write_or_sync_fails_keeps_the_damage_known_and_can_be_made_again() {
    let peer = Replica::new();
    for fault in [Fault::FailedWrite, Fault::FailedSync] {
        let own = Replica::new();
        own.disk.flip_bit(FIRST_SEGMENT, 5000, 0).unwrap();
        own.survey().unwrap();
        own.disk.inject_on(fault, ".log");
        assert!(own.repair(own.fetch(&peer)).is_err());
        assert!(own.log.health().damage.is_some());
        own.repair(own.fetch(&peer)).unwrap();
        own.disk.lose_power();
        Replica::open(own.disk.clone()).assert_equals(&peer);
    }
}

#[test]
fn a_block_that_stays_bad_when_it_is_written_is_left_behind_in_the_old_file() {
    let (own, peer) = (Replica::new(), Replica::new());
    own.disk.flip_bit(ACTIVE_SEGMENT, 5000, 0).unwrap();
    own.survey().unwrap();
    (own.disk).inject_on(Fault::MisdirectedWrite, "100.log");
    own.repair(own.fetch(&peer)).unwrap();
    assert_eq!(own.disk.fault_count(Fault::MisdirectedWrite), 1);
    for replica in [&own, &peer] {
        replica.log.try_append(&plain(0)).unwrap();
    }
    // What the write has hit instead is damage like any other.
    assert_eq!(own.repair_from(&peer).len(), 1);
    own.restarted(|_| {}).assert_equals(&peer);
}

#[test]
fn a_log_that_opens_with_a_short_last_segment_is_not_repaired_as_it_may_have_lost_more() {
    let own = Replica::new().restarted(|disk| disk.truncate(ACTIVE_SEGMENT, 5000).unwrap());
    assert!(matches!(own.survey(), Err(Error::Damaged(_))));
    assert_eq!(own.log.damaged_offsets(), None);
}

#[test]
fn damage_that_a_second_look_does_not_show_is_forgotten_but_only_once() {
    let own = Replica::new();
    for is_believed in [false, true] {
        own.disk.flip_bit(FIRST_SEGMENT, 5000, 0).unwrap();
        assert!(own.read_all().is_err());
        own.disk.flip_bit(FIRST_SEGMENT, 5000, 0).unwrap();
        assert_eq!(drive(&own.engine, own.log.survey()).is_err(), is_believed);
        assert_eq!(own.log.health().damage.is_some(), is_believed);
    }
}

/// The move had copied the bad bytes, saw no change in the segment, and deleted the mended one.
#[test]
fn a_move_does_not_undo_a_repair_that_overtakes_it() {
    let (own, peer) = (Replica::new(), Replica::new());
    own.engine.close().unwrap();
    let own = Replica::open_with(own.disk.clone(), builder().add_dir("/other"));
    // So that the move takes many steps.
    for offset in 0..100 {
        for replica in [&own, &peer] {
            replica.log.try_append(&plain(offset)).unwrap();
            drive(&replica.engine, replica.log.roll()).unwrap();
        }
    }
    (own.disk.flip_bit(FIRST_SEGMENT, position_of(7) + 80, 1)).unwrap();
    let step = || assert!(own.engine.step_upkeep(Duration::ZERO));
    let finish = |mut ticket: Ticket<()>| loop {
        match ticket.try_take() {
            Some(outcome) => return outcome.unwrap(),
            None => step(),
        }
    };
    let mut moved = own.log.move_to("/other");
    let copy = FIRST_SEGMENT.replace("/data", "/other");
    while own.disk.read(&copy).map_or(true, |bytes| bytes.is_empty()) {
        step();
    }
    assert!(own.read_all().is_err());
    finish(own.log.survey());
    finish(own.log.repair(own.fetch(&peer)));
    assert!(moved.try_take().is_none());
    drive(&own.engine, moved).unwrap();
    own.assert_equals(&peer);
}

#[test]
fn a_salvage_keeps_aside_the_records_that_only_the_journal_has() {
    let own = Replica::new();
    own.log
        .try_append(&batch(0, b"only in the journal"))
        .unwrap();
    while own.engine.step_commit() {}
    assert_eq!(own.log.bounds().durable_end.get(), SEALED + ACTIVE + 1);
    own.disk.lose_power();
    own.disk.truncate(FIRST_SEGMENT, position_of(7)).unwrap();
    let own = Replica::open(own.disk.clone());
    drive(&own.engine, own.log.salvage()).unwrap();
    assert_eq!(own.log.bounds().end.get(), 7);

    let disk = own.restarted(|_| {}).disk;
    let is_journalled = |path: &PathBuf| path.to_string_lossy().ends_with("-journalled");
    let aside = disk.files().into_iter().find(is_journalled).unwrap();
    let mut values = Vec::new();
    let read = Inspector::simulated(&disk).read_log(aside, |found| {
        values.extend(
            found
                .batch()
                .records()
                .map(|it| it.unwrap().value().cloned()),
        );
        ControlFlow::Continue(())
    });
    read.unwrap();
    assert_eq!(values, [Some("only in the journal".into())]);
}

/// The copy had zeros for that block, and the log passed for sound until someone read there.
#[test]
fn a_block_that_fails_after_the_survey_stays_known_when_the_segment_is_copied() {
    let (own, peer) = (Replica::new(), Replica::new());
    own.disk.make_unreadable(FIRST_SEGMENT, 2 * SECTOR).unwrap();
    own.survey().unwrap();
    own.disk.make_unreadable(FIRST_SEGMENT, SECTOR).unwrap();
    own.repair(own.fetch(&peer)).unwrap();
    assert!(!own.disk.is_unreadable(FIRST_SEGMENT, SECTOR));
    assert_eq!(own.log.health().damage.unwrap().position, SECTOR);
    assert_eq!(own.repair_from(&peer).len(), 1);
    own.assert_equals(&peer);
}
