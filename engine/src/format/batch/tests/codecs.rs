//! Framings that other clients write, and payloads made to exhaust memory.

use std::io::Write;

use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};

use super::layout::RECORDS_SIZE_MAX;
use super::*;

fn records_with_value(value: &[u8]) -> Vec<u8> {
    let batch = Batch::builder().record(None, Some(value)).build().unwrap();
    batch.bytes()[BatchHeader::LEN..].to_vec()
}

fn only_value(codec: Codec, payload: &[u8]) -> Bytes {
    let batch = Batch::parse(assemble(codec, 1, payload).into()).unwrap();
    batch
        .records()
        .next()
        .unwrap()
        .unwrap()
        .value()
        .unwrap()
        .clone()
}

fn complaint(codec: Codec, payload: &[u8]) -> String {
    match refusal(assemble(codec, 1, payload)) {
        BatchError::Compression { reason, .. } => reason,
        other => panic!("{other}"),
    }
}

fn lz4(frame: FrameInfo, records: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(records).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn records_may_span_blocks_and_buffers() {
    let mut rng = fastrand::Rng::with_seed(1);
    let values: Vec<Vec<u8>> = [70_000, 3, 16_384, 40_000, 0]
        .map(|len| (0..len).map(|_| rng.u8(..4)).collect())
        .into();
    for codec in CODECS {
        let mut builder = Batch::builder().codec(codec);
        for value in &values {
            builder.push(None, Some(value));
        }
        let batch = Batch::parse(builder.build().unwrap().bytes().clone()).unwrap();
        let records: Vec<_> = batch.records().map(Result::unwrap).collect();
        assert!(
            records
                .iter()
                .map(|record| record.value().unwrap())
                .eq(&values),
            "{codec}"
        );
    }
}

#[test]
fn snappy_is_read_without_framing_even_at_its_densest() {
    let value = vec![0; 1 << 20];
    let raw = snap::raw::Encoder::new()
        .compress_vec(&records_with_value(&value))
        .unwrap();
    assert_eq!(only_value(Codec::Snappy, &raw), value);
}

#[test]
fn a_snappy_block_cannot_state_more_than_it_could_hold() {
    let states_128_mib = [0x80, 0x80, 0x80, 0x40, 0, 0];
    let framing = compressed(Codec::Snappy, &[]);
    let in_framing = [&framing[..], &[0, 0, 0, 6], &states_128_mib].concat();
    for payload in [&states_128_mib, &in_framing[..]] {
        let expected = "a block states 134217728 bytes, and may hold at most 132";
        assert_eq!(complaint(Codec::Snappy, payload), expected);
    }
}

#[test]
fn lz4_is_read_with_every_optional_field() {
    let records = records_with_value(b"value");
    let frame = FrameInfo::new()
        .content_size(Some(records.len() as u64))
        .block_checksums(true)
        .content_checksum(true);
    assert_eq!(only_value(Codec::Lz4, &lz4(frame, &records)), "value");
}

#[test]
fn linked_lz4_blocks_are_refused() {
    let frame = FrameInfo::new().block_mode(BlockMode::Linked);
    let payload = lz4(frame, &bare_record(0, 0));
    assert_eq!(complaint(Codec::Lz4, &payload), "its blocks are linked");
}

#[test]
fn an_empty_lz4_block_hides_nothing() {
    let mut payload = compressed(Codec::Lz4, &bare_record(0, 0));
    let end_mark = payload.len() - 4;
    payload.splice(end_mark..end_mark, [0, 0, 0, 0x80, 1, 0, 0, 0x80, 42]);
    let error = refusal(assemble(Codec::Lz4, 1, &payload));
    assert_eq!(error, BatchError::ExcessRecords { count: 1 });
}

#[test]
fn the_zstd_window_is_bounded() {
    let with_window = |log| {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.window_log(log).unwrap();
        encoder.write_all(&records_with_value(b"value")).unwrap();
        encoder.finish().unwrap()
    };
    assert_eq!(only_value(Codec::Zstd, &with_window(27)), "value");
    assert!(complaint(Codec::Zstd, &with_window(28)).contains("too much memory"));
}

#[test]
fn a_stated_length_is_not_believed() {
    let too_large = BatchError::RecordsTooLarge {
        limit: RECORDS_SIZE_MAX,
    };
    for codec in &CODECS[1..] {
        for (len, error) in [
            (200 << 20, bad_record(0, RecordFlaw::Truncated)),
            (1 << 30, too_large.clone()),
        ] {
            let records = varints(&[len + 10, 0, 0, 0, -1, len]);
            let batch = assemble(*codec, 1, &compressed(*codec, &records));
            assert_eq!(
                stored(batch.clone()).records().next(),
                Some(Err(error.clone()))
            );
            assert_eq!(refusal(batch), error);
        }
    }
}

#[test]
fn a_bomb_is_refused_at_the_limit() {
    // Zstd frames may be joined, so a gigabyte of records needs no gigabyte to make.
    let len = 8 << 20;
    let value_and_no_headers = compressed(Codec::Zstd, &vec![0; len as usize + 1]);
    let bomb = |count: i32| {
        let mut payload = Vec::new();
        for index in 0..count {
            let lead = varints(&[0, 0, index.into(), -1, len]);
            let length = varints(&[lead.len() as i64 + len + 1]);
            payload.extend(compressed(Codec::Zstd, &[length, lead].concat()));
            payload.extend(&value_and_no_headers);
        }
        assemble(Codec::Zstd, count, &payload)
    };
    assert!(Batch::parse(bomb(31).into()).is_ok());

    let error = BatchError::RecordsTooLarge {
        limit: RECORDS_SIZE_MAX,
    };
    assert_eq!(refusal(bomb(128)), error);
    let mut records = stored(bomb(128)).records();
    assert_eq!(records.nth(31), Some(Err(error)));
    assert_eq!(records.next(), None);
}

#[test]
fn a_batch_in_another_codec_has_the_same_records_and_producer() {
    let builder = Batch::builder()
        .timestamp(7)
        .producer(1, 2, 3)
        .transactional(true);
    let builder = builder
        .record(Some(b"k"), Some(&[0; 500]))
        .record(None, None);
    for (from, to) in CODECS.iter().flat_map(|&from| CODECS.map(|to| (from, to))) {
        let [given, expected] = [from, to].map(|it| builder.clone().codec(it).build().unwrap());
        assert_eq!(given.recompressed(to).unwrap(), expected, "{from} to {to}");
    }
}
