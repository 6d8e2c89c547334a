//! What a producer may send, and what the builder makes.

use super::*;
use crate::ids::{Epoch, Offset};

fn sound() -> Vec<u8> {
    assemble(
        Codec::None,
        2,
        &[bare_record(0, 0), bare_record(0, 1)].concat(),
    )
}

fn bad_field(field: &'static str, value: i64) -> BatchError {
    BatchError::BadField { field, value }
}

#[test]
fn the_builder_writes_each_field_where_kafka_expects_it() {
    let mut builder = Batch::builder()
        .producer(7, 8, 9)
        .transactional(true)
        .timestamp(5);
    builder.push(Some(b"k"), None);
    builder.push_record(
        NewRecord::new(None, Some(b""))
            .timestamp(69)
            .headers(&[("h", Some(b"v"))]),
    );
    let batch = builder.build().unwrap();

    let covered = [
        &[0, 0x10][..],
        &1_i32.to_be_bytes(),
        &5_i64.to_be_bytes(),
        &69_i64.to_be_bytes(),
        &7_i64.to_be_bytes(),
        &8_i16.to_be_bytes(),
        &9_i32.to_be_bytes(),
        &2_i32.to_be_bytes(),
        &[14, 0, 0, 0, 2, b'k', 1, 0],
        &[22, 0, 0x80, 1, 2, 1, 0, 2, 2, b'h', 2, b'v'],
    ]
    .concat();
    let crc = crc32c::crc32c(&covered).to_be_bytes();
    let expected = [
        &[0; 8][..],
        &[0, 0, 0, 69],
        &[0xff; 4],
        &[2],
        &crc,
        &covered,
    ]
    .concat();
    assert_eq!(batch.bytes(), &expected);

    let header = batch.header();
    assert_eq!(header.producer_id(), Some(7));
    assert_eq!(header.producer_epoch(), Some(8));
    assert_eq!(header.base_sequence(), Some(9));
    assert_eq!((header.epoch(), header.is_transactional()), (None, true));
}

#[test]
fn the_builder_refuses_what_parse_would() {
    let one = || Batch::builder().record(None, None);
    let cases = [
        (Batch::builder(), BatchError::Empty),
        (one().transactional(true), BatchError::MissingProducer),
        (one().producer(-2, 0, 0), bad_field("producer id", -2)),
        (one().producer(1, -1, 0), bad_field("producer epoch", -1)),
        (
            one().producer(1, 0, -1),
            BatchError::MissingSequence { producer_id: 1 },
        ),
    ];
    for (builder, error) in cases {
        assert_eq!(builder.build(), Err(error));
    }
}

#[test]
fn the_size_limits_hold_for_building_and_parsing() {
    let (limit, zeros) = (Batch::SIZE_MAX, vec![0; 256 << 20]);
    let builder = Batch::builder()
        .capacity(usize::MAX)
        .record(None, Some(&zeros[..limit]));
    let size = builder.size();
    assert_eq!(builder.build(), Err(BatchError::TooLarge { size, limit }));

    let mut stated = sound();
    put(&mut stated, at::LENGTH, (size as i32 - 12).to_be_bytes());
    assert_eq!(refusal(stated), BatchError::TooLarge { size, limit });

    let builder = Batch::builder()
        .codec(Codec::Zstd)
        .record(None, Some(&zeros));
    let limit = zeros.len();
    assert_eq!(builder.build(), Err(BatchError::RecordsTooLarge { limit }));
}

#[test]
fn a_sound_batch_is_not_copied() {
    let bytes = Bytes::from(sound());
    let batch = Batch::parse(bytes.clone()).unwrap();
    assert_eq!(batch.bytes().as_ptr(), bytes.as_ptr());
    assert_eq!(batch.header().max_timestamp(), None);
}

#[test]
fn a_wrong_max_timestamp_is_corrected() {
    for codec in CODECS {
        let builder = Batch::builder()
            .codec(codec)
            .timestamp(20)
            .record(None, None);
        let batch = builder
            .timestamp(30)
            .record(None, None)
            .timestamp(10)
            .record(None, None);
        let batch = batch.build().unwrap();
        assert_eq!(batch.header().max_timestamp(), Some(30));
        for wrong in [-1_i64, 10, 31] {
            let sent = with(
                batch.bytes().to_vec(),
                at::MAX_TIMESTAMP,
                wrong.to_be_bytes(),
            );
            assert_eq!(Batch::parse(sent.into()).unwrap(), batch);
        }
    }
}

#[test]
fn each_bad_header_is_refused_by_name_and_code() {
    use BatchError::*;
    let i32_at = |at, value: i32| with(sound(), at, value.to_be_bytes());
    let i64_at = |at, value: i64| with(sound(), at, value.to_be_bytes());
    let flagged = |bits: u16| with(sound(), at::ATTRIBUTES, bits.to_be_bytes());
    let mut short = sound();
    put(&mut short, at::LENGTH, 48_i32.to_be_bytes());
    let last_base = i64::MAX - 2;

    #[rustfmt::skip]
    let cases = [
        (vec![], Truncated { needed: 61, available: 0 }, 2),
        (sound()[..70].to_vec(), Truncated { needed: 75, available: 70 }, 2),
        (sound().repeat(2), TrailingBytes { extra: 75 }, 87),
        (with(sound(), at::MAGIC, [1])[..30].to_vec(), BadMagic { magic: 1 }, 87),
        (with(sound(), at::MAGIC, [3]), BadMagic { magic: 3 }, 2),
        (short, bad_field("length", 48), 2),
        (i32_at(at::EPOCH, -2), bad_field("leader epoch", -2), 2),
        (i32_at(at::RECORD_COUNT, -1), bad_field("record count", -1), 2),
        (i32_at(at::LAST_OFFSET_DELTA, -1), bad_field("last offset delta", -1), 2),
        (i64_at(at::BASE_OFFSET, -1), bad_field("base offset", -1), 2),
        (i64_at(at::BASE_OFFSET, last_base + 1), bad_field("base offset", last_base + 1), 2),
        (i64_at(at::BASE_OFFSET, last_base), BaseOffsetSet { base_offset: last_base as u64 }, 87),
        (i32_at(at::RECORD_COUNT, 0), Empty, 87),
        (i32_at(at::LAST_OFFSET_DELTA, i32::MAX), CountMismatch { records: 2, offsets: 1 << 31 }, 87),
        (i64_at(at::PRODUCER_ID, 0), MissingSequence { producer_id: 0 }, 87),
        (flagged(5), UnknownCodec { id: 5 }, 76),
        (flagged(attribute::CONTROL), Control, 87),
        (flagged(attribute::LOG_APPEND_TIME), LogAppendTime, 32),
        (flagged(attribute::DELETE_HORIZON), DeleteHorizon, 87),
        (flagged(attribute::TRANSACTIONAL), MissingProducer, 87),
    ];
    for (batch, error, code) in cases {
        assert_eq!(refusal(batch), error);
        assert_eq!(error.kafka_code(), code, "{error}");
    }
}

#[test]
fn each_bad_record_is_refused_in_every_codec() {
    use RecordFlaw::*;
    let most = i64::from(i32::MAX);
    let second = |fields: &[i64]| framed(&varints(fields));
    let cases = [
        (vec![], Truncated),
        (varints(&[20, 0, 0, 1, -1, 10]), Truncated),
        (vec![0x80; 6], Varint),
        (varints(&[most + 1]), Varint),
        (framed(&[&[0][..], &[0x80; 11]].concat()), Varint),
        (varints(&[-1]), Negative(-1)),
        (second(&[0, 0, 1, -2, -1, 0]), Negative(-2)),
        (second(&[0, 0, 1, -1, -1, -1]), Negative(-1)),
        (second(&[0, 0, 1, -1, -1, 1, -1, -1]), Negative(-1)),
        (second(&[0, 0, 1, -1, most, 0]), Length),
        (second(&[0, 0, 1, -1, -1, most]), Truncated),
        (second(&[0, 0, 1, -1, -1, 0, 0]), Length),
        (varints(&[5, 0, 0, 1, -1, -1, 0]), Length),
        (bare_record(0, 0), OffsetDelta(0)),
        (bare_record(0, 2), OffsetDelta(2)),
        (bare_record(0, -1), OffsetDelta(-1)),
    ];
    for codec in CODECS {
        for (record, flaw) in &cases {
            let records = [&bare_record(0, 0), &record[..]].concat();
            let batch = assemble(codec, 2, &compressed(codec, &records));
            let read: Vec<_> = stored(batch.clone()).records().map(Result::err).collect();
            assert_eq!(
                read,
                [None, Some(bad_record(1, *flaw))],
                "{codec} {record:?}"
            );
            assert_eq!(refusal(batch), bad_record(1, *flaw), "{codec} {record:?}");
        }
    }
}

#[test]
fn the_stated_count_must_be_the_true_one() {
    for codec in CODECS {
        let payload = compressed(codec, &[bare_record(0, 0), bare_record(0, 1)].concat());
        let too_few = assemble(codec, 1, &payload);
        let excess = BatchError::ExcessRecords { count: 1 };
        assert_eq!(
            stored(too_few.clone()).records().last(),
            Some(Err(excess.clone()))
        );
        assert_eq!(refusal(too_few), excess);
        let too_many = assemble(codec, i32::MAX, &payload);
        assert_eq!(refusal(too_many), bad_record(2, RecordFlaw::Truncated));
    }
}

#[test]
fn a_stamp_sets_offset_and_epoch_and_keeps_the_crc() {
    let mut batch = sound();
    let lead = BatchHeader::parse(&batch)
        .unwrap()
        .stamp(Offset::new(40), Epoch::MAX);
    put(&mut batch, 0, lead);
    let header = BatchHeader::parse(&batch).unwrap();
    assert_eq!(
        (header.base_offset().get(), header.end_offset().get()),
        (40, 42)
    );
    assert_eq!(
        (header.epoch(), header.size()),
        (Some(Epoch::MAX), batch.len())
    );
    assert_eq!(header.verify(&[&batch[..], b"next"].concat()), Ok(()));
}
