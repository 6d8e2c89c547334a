//! What holds for any batch, and for any damage to one.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

type Nullable = Option<Vec<u8>>;

#[derive(Clone, Debug, PartialEq)]
struct Model {
    key: Nullable,
    value: Nullable,
    timestamp: i64,
    headers: Vec<(String, Nullable)>,
}

impl From<Record> for Model {
    fn from(record: Record) -> Self {
        let header = |(key, value): (Bytes, Option<Bytes>)| {
            (String::from_utf8(key.into()).unwrap(), value.map(Vec::from))
        };
        Self {
            key: record.key().map(|key| key.to_vec()),
            value: record.value().map(|value| value.to_vec()),
            timestamp: record.timestamp().unwrap_or(-1),
            headers: record.headers().map(header).collect(),
        }
    }
}

fn models(count_max: usize, len_max: usize) -> impl Strategy<Value = Vec<Model>> {
    let nullable = || option::of(prop_oneof![Just(vec![]), vec(any::<u8>(), ..len_max)]);
    let timestamp = prop_oneof![-1..200_i64, any::<i64>(), Just(i64::MIN), Just(i64::MAX)];
    let name = select(&["", "trace", "größe"][..]).prop_map(String::from);
    let parts = (
        nullable(),
        nullable(),
        timestamp,
        vec((name, nullable()), ..3),
    );
    let model = parts.prop_map(|(key, value, timestamp, headers)| Model {
        key,
        value,
        timestamp,
        headers,
    });
    vec(model, 1..=count_max)
}

fn builder(codec: Codec, models: &[Model]) -> BatchBuilder {
    let mut builder = Batch::builder().codec(codec);
    for model in models {
        let headers = model.headers.iter();
        let headers: Vec<_> = headers
            .map(|(key, value)| (&**key, value.as_deref()))
            .collect();
        let record = NewRecord::new(model.key.as_deref(), model.value.as_deref());
        builder.push_record(record.timestamp(model.timestamp).headers(&headers));
    }
    builder
}

fn built(codec: Codec, models: &[Model]) -> Vec<u8> {
    builder(codec, models).build().unwrap().bytes().to_vec()
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn what_is_built_parses_unchanged_and_reads_back(models in models(80, 150)) {
        for codec in CODECS {
            let builder = builder(codec, &models);
            prop_assert_eq!(builder.len(), models.len());
            prop_assert_eq!(builder.size(), built(Codec::None, &models).len());
            let batch = builder.build()?;
            prop_assert_eq!(batch.header().codec(), codec);
            prop_assert_eq!(&Batch::parse(batch.bytes().clone())?, &batch);

            let records = batch.records().collect::<Result<Vec<_>, _>>()?;
            let offsets = records.iter().map(|record| record.offset().get());
            prop_assert!(offsets.eq(0..models.len() as u64));
            let mut lender = batch.records();
            for owned in &records {
                let lent = lender.next_ref().unwrap()?;
                prop_assert_eq!((lent.offset(), lent.timestamp()), (owned.offset(), owned.timestamp()));
                prop_assert_eq!(lent.key(), owned.key().map(|key| &key[..]));
                prop_assert_eq!(lent.value(), owned.value().map(|value| &value[..]));
            }
            prop_assert_eq!(&records.into_iter().map(Model::from).collect::<Vec<_>>(), &models);
        }
    }

    #[test]
    fn every_cut_is_refused(models in models(3, 12)) {
        for codec in CODECS {
            let batch = built(codec, &models);
            for len in 0..batch.len() {
                let mut cut = batch[..len].to_vec();
                let is_truncated = matches!(refusal(cut.clone()), BatchError::Truncated { .. });
                prop_assert!(is_truncated);
                if len >= BatchHeader::LEN {
                    seal(&mut cut);
                    prop_assert!(Batch::parse(cut.into()).is_err(), "{codec} resealed at {len}");
                }
            }
        }
    }

    #[test]
    fn nothing_may_follow_the_records(models in models(3, 12), junk in vec(any::<u8>(), 1..20)) {
        for codec in CODECS {
            let mut batch = [&built(codec, &models)[..], &junk].concat();
            seal(&mut batch);
            prop_assert!(Batch::parse(batch.into()).is_err(), "{codec}");
        }
    }

    #[test]
    fn every_bit_flip_is_refused(models in models(3, 12)) {
        for codec in CODECS {
            let batch = built(codec, &models);
            for bit in 0..batch.len() * 8 {
                let mut flipped = batch.clone();
                flipped[bit / 8] ^= 1 << (bit % 8);
                // This one turns no epoch into a valid one, which the leader overwrites anyway.
                let harmless = bit == at::EPOCH * 8 + 7;
                prop_assert_eq!(Batch::parse(flipped.into()).is_ok(), harmless, "bit {}", bit);
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn damage_under_a_valid_crc_is_refused_or_readable(
        models in models(4, 12),
        damage in vec(any::<(Index, u8)>(), 1..3),
    ) {
        for codec in CODECS {
            let mut batch = built(codec, &models);
            for (place, byte) in &damage {
                *place.get_mut(&mut batch[BatchHeader::LEN..]) = *byte;
            }
            seal(&mut batch);
            let read: Result<Vec<_>, _> = stored(batch.clone()).records().collect();
            prop_assert_eq!(Batch::parse(batch.into()).is_ok(), read.is_ok(), "{}", codec);
        }
    }

    #[test]
    fn varints_of_every_length_read_back(bits: i64, shift in 0..64) {
        let value = bits >> shift;
        let bytes = varints(&[value]);
        prop_assert_eq!(bytes.len(), varint::len(value));
        let mut bytes = bytes.into_iter();
        let read = varint::read(varint::I64_LEN_MAX, || bytes.next().ok_or(()));
        prop_assert_eq!((read, bytes.next()), (Ok(Some(value)), None));
    }
}
