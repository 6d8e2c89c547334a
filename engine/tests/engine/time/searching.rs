//! A search by time answers as a linear scan would.

use std::time::Duration;

use fastrand::Rng;
use strandline_engine::sim::Unsynced;
use strandline_engine::{Batch, Codec, Epoch, Error, Isolation, LogConfig, Marker};

use super::{batch_bytes, tens};
use crate::fixture::records::stamped;
use crate::fixture::timed::{CODECS, Timed, dated};
use crate::fixture::{assert_matches, at};

/// Random operations on a replica.
struct Run {
    timed: Timed,
    rng: Rng,
    /// Timestamps lie about here, which drifts up.
    trend: i64,
    /// Where the high watermark or a cut may go.
    batch_ends: Vec<u64>,
}

fn draw_config(rng: &mut Rng) -> LogConfig {
    let config = LogConfig::default().segment_bytes(rng.u32(400..4000));
    let kept = (rng.u8(..4) == 0).then(|| rng.u64(..4000));
    config
        .index_interval_bytes(rng.u32(..500))
        .retention_bytes(kept)
}

impl Run {
    fn draw_batch(&mut self) -> Batch {
        let rng = &mut self.rng;
        self.trend += rng.i64(0..4);
        let draw = |_| match rng.u8(..20) {
            0 => rng.i64(-3..0),
            1 => self.trend + rng.i64(0..40),
            _ => self.trend + rng.i64(-5..5),
        };
        let count = 1 + self.trend % 4;
        let timestamps: Vec<_> = (0..count).map(draw).collect();
        // The others take far longer to set up.
        let codec = self.rng.choice([Codec::None, Codec::None, Codec::Snappy]);
        dated(codec.unwrap(), &timestamps)
    }

    fn place(&mut self) {
        let batch = self.draw_batch();
        self.timed.place(&batch).unwrap();
        self.batch_ends.push(self.timed.span().1);
    }

    fn copy_after_a_gap(&mut self) {
        let (batch, end) = (self.draw_batch(), self.timed.span().1);
        let base = end + self.rng.u64(1..4);
        let end = self
            .timed
            .log
            .try_append_copied(at(end), stamped(&batch, base, 0));
        self.batch_ends.push(end.unwrap().get());
        let timestamps = batch
            .records()
            .map(|own| own.unwrap().timestamp().unwrap_or(-1));
        self.timed.records.extend((base..).zip(timestamps));
    }

    /// The power fails while the newest batches are past the mark that a flush is recording.
    fn lose_power_in_a_flush(&mut self) {
        let _flush = self.timed.log.flush();
        for _ in 0..self.rng.u8(1..5) {
            self.timed.engine.step_upkeep(Duration::ZERO);
            self.place();
        }
        self.timed.lose_power();
    }

    fn step(&mut self) {
        let (log, bounds) = (self.timed.log.clone(), self.timed.log.bounds());
        let recent = self.batch_ends.iter().rev().nth(self.rng.usize(..8));
        let recent = recent.map_or(bounds.end, |&end| at(end));
        match self.rng.u8(..30) {
            0 => self.timed.wait(log.roll()),
            1 => self.timed.wait(log.reconfigure(draw_config(&mut self.rng))),
            2 => self.timed.maintain_after(1),
            3 => self.timed.restart(),
            4 => self.lose_power_in_a_flush(),
            5 => self.timed.wait(log.salvage()),
            6 | 7 => self.timed.wait(log.truncate_to(recent)),
            8 => {
                let start = self
                    .rng
                    .u64(bounds.start.get()..=bounds.high_watermark.get());
                self.timed.wait(log.delete_before(at(start)));
            }
            9 => self.copy_after_a_gap(),
            10..=16 => log.raise_high_watermark(recent),
            _ => (0..self.rng.u8(1..5)).for_each(|_| self.place()),
        }
        self.timed.settle();
        let end = self.timed.span().1;
        self.timed.records.retain(|&(offset, _)| offset < end);
        self.batch_ends.retain(|&batch_end| batch_end <= end);
        let times = [0; 4].map(|_| self.rng.i64(-2..self.trend + 45));
        self.timed
            .check_searches(times.into_iter().chain([self.trend - 8]));
    }
}

#[test]
fn searches_match_a_linear_scan_whatever_happens_to_the_log() {
    for seed in 0..24 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let timed = Timed::replica(seed, draw_config(&mut rng));
        let mut run = Run {
            timed,
            rng,
            trend: 0,
            batch_ends: Vec::new(),
        };
        (0..100).for_each(|_| run.step());
        run.timed.close_and_check_files();
    }
}

#[test]
fn the_newest_record_is_found_inside_a_batch_of_each_codec() {
    for codec in CODECS {
        let mut timed = Timed::new(tens());
        timed.log.begin_epoch(Epoch::new(4)).unwrap();
        timed.place(&dated(codec, &[10, 40, 20, 40, 30])).unwrap();
        timed.settle();
        let newest = timed
            .log
            .max_timestamp(Isolation::default())
            .unwrap()
            .unwrap();
        assert_eq!(
            (newest.offset, newest.timestamp, newest.epoch),
            (at(1), 40, Some(Epoch::new(4)))
        );
        for start in 1..=5 {
            timed.wait(timed.log.delete_before(at(start)));
            timed.check_every_search();
        }
    }
}

#[test]
fn a_committed_search_stops_at_an_open_transaction() {
    let mut timed = Timed::new(tens());
    timed.append([10]);
    let open = Batch::builder()
        .producer(1, 0, 0)
        .transactional(true)
        .timestamp(20);
    timed
        .place(&open.record(None, None).build().unwrap())
        .unwrap();
    timed.append([30]);
    let answers = |timed: &Timed, isolation| {
        let found = [
            timed.log.offset_at_time(15, isolation),
            timed.log.max_timestamp(isolation),
        ];
        found.map(|found| found.unwrap().map(|found| found.offset.get()))
    };
    assert_eq!(
        answers(&timed, Isolation::ReadUncommitted),
        [Some(1), Some(2)]
    );
    assert_eq!(answers(&timed, Isolation::ReadCommitted), [None, Some(0)]);

    timed
        .place(&Batch::marker(Marker::commit(1, 0, 0).timestamp(25)))
        .unwrap();
    timed.settle();
    assert_eq!(
        answers(&timed, Isolation::ReadCommitted),
        [Some(1), Some(2)]
    );
}

#[test]
fn a_search_reads_only_near_its_answer_and_an_opening_reads_no_batch() {
    let mut timed = Timed::new(tens());
    timed.append(0..25);
    timed.engine.close().unwrap();
    let segments = timed.files("log");
    for (segment, spoiled) in segments.iter().zip([10, 4, 2]) {
        let junk = vec![0xff; spoiled * batch_bytes() as usize];
        timed.disk.overwrite(segment, 0, &junk).unwrap();
    }
    let timed = timed.on(timed.disk.clone());
    timed.check_searches([17, 19, 24, 25]);
    assert_eq!(timed.log.health().damage, None);
    assert_matches!(
        timed.log.offset_at_time(3, Isolation::default()),
        Err(Error::Damaged(_))
    );
}

#[test]
fn a_cut_beside_damage_works_and_hides_no_record_from_a_search() {
    let mut timed = Timed::new(tens().index_interval_bytes(1 << 20));
    timed.append([10, 50, 20, 60]);
    timed.restart();
    // The second batch's max timestamp now reads 18.
    let position = u64::from(batch_bytes()) + 42;
    timed
        .disk
        .flip_bit(&timed.files("log")[0], position, 5)
        .unwrap();
    timed.wait(timed.log.truncate_to(at(3)));
    assert_eq!(timed.span(), (0, 3));
    assert_matches!(
        timed.log.offset_at_time(40, Isolation::default()),
        Err(Error::Damaged(_))
    );
    assert_matches!(
        timed.log.max_timestamp(Isolation::default()),
        Err(Error::Damaged(_))
    );

    timed.wait(timed.log.salvage());
    assert_eq!(timed.span(), (0, 1));
    timed.check_every_search();
    timed.close_and_check_files();
}

#[test]
fn an_adopted_log_gets_time_indexes_of_its_own() {
    let mut timed = Timed::new(tens());
    timed.append((0..35).map(|index| index * 7 % 40));
    timed.engine.close().unwrap();
    for path in timed.disk.files() {
        if path.to_str().unwrap().contains("strandline.") {
            timed.disk.remove(path).unwrap();
        } else if path.extension().is_some_and(|found| found == "timeindex") {
            timed.disk.write(path, &[1; 36]).unwrap();
        }
    }
    timed.disk.lose_power_with(Unsynced::Kept);
    let timed = timed.on(timed.disk.clone());
    timed.check_every_search();
    timed.close_and_check_files();
}
