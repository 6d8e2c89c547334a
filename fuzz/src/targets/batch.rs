//! Record batches and their codecs.

use std::sync::LazyLock;

use bytes::Bytes;
use strandline_engine::{Batch, BatchHeader, Batches, Codec, NewRecord, Record};

use super::checksums::seal_batch;
use super::input::Input;

const CODECS: [Codec; 5] = [
    Codec::None,
    Codec::Gzip,
    Codec::Snappy,
    Codec::Lz4,
    Codec::Zstd,
];
/// The framing's magic, its versions and the length of its first block.
const SNAPPY_FRAMING_BYTES: usize = 20;

/// A valid batch in each codec, and one in snappy without its framing.
static SAMPLES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let sample = |codec| {
        let mut builder = Batch::builder().codec(codec).timestamp(1000);
        builder.push(Some(b"key"), Some(&b"value ".repeat(8)));
        let headers = [("name", Some(&b"text"[..])), ("null", None)];
        builder.push_record(NewRecord::new(None, None).timestamp(7).headers(&headers));
        builder.build().unwrap().bytes().to_vec()
    };
    let mut bare = sample(Codec::Snappy);
    bare.drain(BatchHeader::LEN..BatchHeader::LEN + SNAPPY_FRAMING_BYTES);
    CODECS.map(sample).into_iter().chain([bare]).collect()
});

/// What a producer may send can be read back whole; no stored batch yields records out of order.
pub fn batch(input: &[u8]) {
    let mut input = Input(input);
    let (sample, repairs) = (input.pick(&SAMPLES), input.flag());
    let codec = *input.pick(&CODECS);
    let mut bytes = input.edit(sample);
    if repairs {
        seal_batch(&mut bytes);
    }
    let bytes = Bytes::from(bytes);

    for stored in Batches::new(bytes.clone()).flatten() {
        let header = stored.header();
        let offsets = || stored.records().flatten().map(|record| record.offset());
        assert!(offsets().is_sorted_by(|a, b| a < b));
        assert!(
            offsets().all(|offset| (header.base_offset()..header.end_offset()).contains(&offset))
        );
    }
    if let Ok(batch) = Batch::parse(bytes.clone()) {
        assert_eq!(batch.bytes()[BatchHeader::LEN..], bytes[BatchHeader::LEN..]);
        check_accepted(&batch, codec);
    }
}

fn check_accepted(batch: &Batch, codec: Codec) {
    assert_eq!(Batch::parse(batch.bytes().clone()).as_ref(), Ok(batch));
    let records: Vec<Record> = batch.records().map(Result::unwrap).collect();
    let offsets = records.iter().map(|record| record.offset().get());
    assert!(offsets.eq(0..batch.header().record_count().into()));
    let timestamps = records.iter().filter_map(Record::timestamp);
    assert_eq!(
        timestamps.filter(|&millis| millis >= 0).max(),
        batch.header().max_timestamp()
    );

    let mut builder = Batch::builder().codec(codec);
    for record in &records {
        builder.push(
            record.key().map(|key| &key[..]),
            record.value().map(|value| &value[..]),
        );
    }
    let rebuilt = Batch::parse(builder.build().unwrap().bytes().clone()).unwrap();
    let fields = |record: Record| (record.key().cloned(), record.value().cloned());
    assert!(
        rebuilt
            .records()
            .flatten()
            .map(fields)
            .eq(records.into_iter().map(fields))
    );
}
