//! Random histories, against a model that keeps every record.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use strandline_engine::{Codec, Epoch, NewLog};

use super::rig::{self, HOUR, Rig, Table, batches, compacted, config, table};
use crate::fixture::{at, name};

const CODECS: [Codec; 5] = [
    Codec::None,
    Codec::Gzip,
    Codec::Snappy,
    Codec::Lz4,
    Codec::Zstd,
];

#[derive(Default)]
struct Model {
    committed: Table,
    /// Each producer's next sequence, and its open transaction.
    producers: BTreeMap<i64, (i32, Table)>,
    epoch: u32,
    /// The epoch of each offset.
    epochs: Vec<u32>,
    /// When compaction first passed each offset.
    passed_at: Vec<i64>,
}

impl Model {
    /// Producer 0 stands for none, 1 is idempotent, and the others are transactional.
    fn write(&mut self, rig: &Rig, rng: &mut Rng) {
        let record = |_| {
            let value = (rng.u8(..5) > 0).then(|| rng.u32(..).to_string());
            (rng.u8(..12).to_string(), value)
        };
        let mut records: Vec<_> = (0..4).map(record).collect();
        records.truncate(rng.usize(1..=4));
        let borrowed: Vec<_> = (records
            .iter()
            .map(|(key, value)| (&**key, value.as_deref())))
        .collect();
        let mut batch = rig
            .batch(&borrowed)
            .codec(CODECS[rng.usize(..CODECS.len())]);
        let id = rng.i64(0..4);
        let (sequence, open) = self.producers.entry(id).or_default();
        if id > 0 {
            batch = batch.producer(id, 0, *sequence).transactional(id > 1);
            *sequence += records.len() as i32;
        }
        let written = (rig.append(batch)..).zip(records);
        if id > 1 { open } else { &mut self.committed }.extend(written);
    }

    fn end_transaction(&mut self, rig: &Rig, id: i64, commits: bool) {
        let open = std::mem::take(&mut self.producers.entry(id).or_default().1);
        if !open.is_empty() {
            rig.end_transaction(id, commits);
            self.committed.extend(open.into_iter().filter(|_| commits));
        }
    }

    fn check(&mut self, rig: &Rig) {
        let (bounds, now) = (rig.log.bounds(), rig.engine.unix_millis());
        let clean_to = rig.log.compacted_to().get();
        assert!(clean_to >= self.passed_at.len() as u64);
        self.passed_at.resize(clean_to as usize, now);
        self.epochs.resize(bounds.end.get() as usize, self.epoch);

        let (found, mut expected) = (table(&rig.log), compacted(&self.committed, clean_to));
        expected.retain(|offset, (_, value)| {
            let passed_at = self.passed_at.get(*offset as usize);
            let has_had_its_time = passed_at.is_some_and(|at| now - at >= HOUR.as_millis() as i64);
            let is_spent = value.is_none() && has_had_its_time && !found.contains_key(offset);
            (bounds.start..bounds.last_stable).contains(&at(*offset)) && !is_spent
        });
        assert_eq!(found, expected);
        for batch in batches(&rig.log) {
            let header = batch.header();
            let offsets = header.base_offset().max(bounds.start).get()..header.end_offset().get();
            let mut epochs = offsets.map(|offset| Epoch::new(self.epochs[offset as usize]));
            assert!(epochs.all(|epoch| Some(epoch) == header.epoch()));
        }
    }
}

fn run(seed: u64) {
    let (mut rng, mut model) = (Rng::with_seed(seed), Model::default());
    let builder = rig::builder().compaction_map_bytes([150, 400, 1 << 20][rng.usize(..3)]);
    let config = config().segment_bytes(rng.u32(300..2000));
    let new = NewLog::new(name("a-0")).config(config.min_dirty_ratio(rng.f64() / 2.0));
    let mut rig = Rig::with(builder, new);
    for _ in 0..150 {
        match rng.u8(..100) {
            0..50 => model.write(&rig, &mut rng),
            50..68 => model.end_transaction(&rig, rng.i64(2..4), rng.bool()),
            68..82 => rig.maintain(),
            82..86 => rig.roll(),
            86..93 => rig.pass_time(HOUR.mul_f64(rng.f64())),
            93..96 => {
                model.epoch += 1;
                rig.log.begin_epoch(Epoch::new(model.epoch)).unwrap();
                model.write(&rig, &mut rng);
            }
            96 => {
                let start = rng.u64(..=rig.log.bounds().last_stable.get() / 2);
                rig.wait(rig.log.delete_before(at(start))).unwrap();
            }
            _ => rig = rig.after_power_loss(),
        }
        model.check(&rig);
    }

    // Given time, nothing is left but the newest values.
    (2..4).for_each(|id| model.end_transaction(&rig, id, rng.bool()));
    rig.wait(rig.log.reconfigure(config)).unwrap();
    for round in 0..3 {
        let (key, value) = (format!("last {round}"), String::new());
        model
            .committed
            .insert(rig.put(&key, &value), (key, Some(value)));
        rig.pass_time(3 * HOUR);
        rig.roll();
        while rig.log.compacted_to() < rig.log.bounds().end {
            rig.maintain();
        }
        model.check(&rig);
    }
    let (found, start) = (table(&rig.log), rig.log.bounds().start);
    assert!(found.values().all(|(_, value)| value.is_some()));
    let mut unmarked = BTreeSet::new();
    for batch in batches(&rig.log) {
        let header = batch.header();
        if header.is_control() {
            assert!(unmarked.remove(&header.producer_id()), "{header:?}");
        } else if !header.is_filler() {
            assert!(header.record_count() > 0, "{header:?}");
            let mut offsets = batch.records().map(|record| record.unwrap().offset());
            assert!(offsets.all(|offset| offset < start || found.contains_key(&offset.get())));
            unmarked.insert(header.producer_id());
        }
    }
    rig.check_files();
}

#[test]
fn a_log_holds_what_the_model_keeps() {
    for seed in 0..12 {
        println!("seed {seed}");
        run(seed);
    }
}
