//! Batches written by hand, so that the tests can make what the builder will not.

mod codecs;
mod properties;
mod stored;
mod validation;

use bytes::Bytes;

use super::header::{at, attribute, put, seal};
use super::*;

const CODECS: [Codec; 5] = [
    Codec::None,
    Codec::Gzip,
    Codec::Snappy,
    Codec::Lz4,
    Codec::Zstd,
];

fn varints(values: &[i64]) -> Vec<u8> {
    let mut out = Vec::new();
    for &value in values {
        varint::write(&mut out, value);
    }
    out
}

/// `body` behind its length.
fn framed(body: &[u8]) -> Vec<u8> {
    [&varints(&[body.len() as i64]), body].concat()
}

/// A record with a null key and value.
fn bare_record(timestamp_delta: i64, offset_delta: i64) -> Vec<u8> {
    framed(&varints(&[0, timestamp_delta, offset_delta, -1, -1, 0]))
}

fn compressed(codec: Codec, records: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    codec.compress(records, &mut out).unwrap();
    out
}

/// A batch that states `count` records, around any `payload`. Its CRC is right.
fn assemble(codec: Codec, count: i32, payload: &[u8]) -> Vec<u8> {
    let mut batch = [&[0xff; BatchHeader::LEN], payload].concat();
    put(&mut batch, at::BASE_OFFSET, [0; 8]);
    put(&mut batch, at::MAGIC, [2]);
    put(&mut batch, at::ATTRIBUTES, [0, codec as u8]);
    put(
        &mut batch,
        at::LAST_OFFSET_DELTA,
        (count - 1).max(0).to_be_bytes(),
    );
    with(batch, at::RECORD_COUNT, count.to_be_bytes())
}

/// `batch` with one field changed, and its CRC right again.
fn with<const N: usize>(mut batch: Vec<u8>, at: usize, field: [u8; N]) -> Vec<u8> {
    put(&mut batch, at, field);
    seal(&mut batch);
    batch
}

fn refusal(batch: Vec<u8>) -> BatchError {
    Batch::parse(batch.into()).unwrap_err()
}

fn stored(batch: Vec<u8>) -> StoredBatch {
    Batches::new(batch.into()).next().unwrap().unwrap()
}

fn bad_record(index: u32, flaw: RecordFlaw) -> BatchError {
    BatchError::BadRecord { index, flaw }
}
