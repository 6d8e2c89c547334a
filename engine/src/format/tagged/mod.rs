//! The encoding of every value that Strandline stores or sends, other than record batches.
//!
//! A value is a CBOR map from field numbers to fields, derived with [`minicbor`] on a type that
//! exists only to be stored. A reader skips the fields that it does not know, and
//! [`decode_keeping`] and [`encode_keeping`] carry them through a rewrite. So a release can add a
//! field without stopping the one before it.
//!
//! ```
//! use minicbor::{Decode, Encode};
//! use strandline_engine::tagged;
//!
//! #[derive(Encode, Decode)]
//! #[cbor(map)]
//! struct Older {
//!     #[n(1)] count: u32,
//! }
//!
//! #[derive(Encode, Decode)]
//! #[cbor(map)]
//! struct Newer {
//!     #[n(1)] count: u32,
//!     #[n(2)] limit: Option<u32>,
//! }
//!
//! let stored = tagged::encode(&Newer { count: 1, limit: Some(9) });
//! let (older, unknown) = tagged::decode_keeping::<Older>(&stored)?;
//! let stored = tagged::encode_keeping(&Older { count: older.count + 1 }, &unknown);
//!
//! let newer: Newer = tagged::decode(&stored)?;
//! assert_eq!((newer.count, newer.limit), (2, Some(9)));
//! # Ok::<(), tagged::DecodeError>(())
//! ```
//!
//! # Rules for a stored type
//!
//! - It is marked `#[cbor(map)]`, and a field's number is never used for anything else.
//! - A field that is added later is an `Option`, or is marked `#[cbor(default)]`.
//! - Field 0 is only for what identifies the value, such as a log's id. Unknown fields describe
//!   the value that they came with, so they are dropped when field 0 changes. The elements of a
//!   list keep their unknown fields only if they have a field 0 to be recognised by.
//! - A field that an older release must not ignore needs a new format version or feature level.

mod log_config;
mod unknown;

use minicbor::{Decode, Decoder, Encode};

pub use log_config::{LogConfigV1, StoredLogConfig};
pub use unknown::Unknown;

/// Bytes that are not a value of the type asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

/// Encodes a new value.
pub fn encode(value: &impl Encode<()>) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes);
    bytes
}

/// Appends what [`encode`] would return to `out`.
pub fn encode_into(value: &impl Encode<()>, out: &mut Vec<u8>) {
    minicbor::encode(value, out).expect("plain data always encodes into memory");
}

/// Encodes a changed value, with the fields that [`decode_keeping`] did not know.
pub fn encode_keeping(value: &impl Encode<()>, unknown: &Unknown) -> Vec<u8> {
    unknown.merge_into(encode(value))
}

/// Decodes a value that fills `bytes`, and skips its unknown fields.
pub fn decode<'b, T: Decode<'b, ()>>(bytes: &'b [u8]) -> Result<T, DecodeError> {
    let mut decoder = Decoder::new(bytes);
    let value = (decoder.decode()).map_err(|error| DecodeError(error.to_string()))?;
    match bytes.len() - decoder.position() {
        0 => Ok(value),
        extra => Err(DecodeError(format!("{extra} bytes follow the value"))),
    }
}

/// Decodes a value that may be written back, and sets its unknown fields aside, at any depth.
pub fn decode_keeping<'b, T>(bytes: &'b [u8]) -> Result<(T, Unknown), DecodeError>
where
    T: Decode<'b, ()> + Encode<()>,
{
    let value = decode(bytes)?;
    let unknown = Unknown::between(bytes, encode(&value));
    Ok((value, unknown))
}
