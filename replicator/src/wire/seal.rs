//! A value's envelope: a version byte, a CRC-32C, and the value in the tagged encoding.

use bytes::Bytes;
use minicbor::{Decode, Encode};
use strandline_engine::tagged::{self, Unknown};

use super::versions::Versions;

const VERSION: u8 = 2;
const UNDECODABLE: WireError = WireError::Malformed("a value does not decode");

/// Why bytes from a peer or from the store cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WireError {
    /// They are from another release, or are not ours at all.
    #[error("format version {0} is not supported; this release speaks version {VERSION}")]
    Version(u8),
    /// The peer is from a release too far from this one.
    #[error("the peer follows versions {0}, and this node none of them")]
    NoCommonVersion(Versions),
    /// They were damaged.
    #[error("the checksum does not match")]
    Checksum,
    /// A frame announces more than is allowed.
    #[error("a frame of {bytes} bytes is over the limit of {limit}")]
    TooLarge {
        /// Its stated size.
        bytes: usize,
        /// The limit.
        limit: usize,
    },
    /// They are intact, but make no sense.
    #[error("{0}")]
    Malformed(&'static str),
}

pub fn seal(value: &impl Encode<()>) -> Bytes {
    seal_keeping(value, &Unknown::default())
}

pub fn seal_keeping(value: &impl Encode<()>, unknown: &Unknown) -> Bytes {
    let mut bytes = Vec::new();
    seal_into(&mut bytes, |out| {
        out.extend(tagged::encode_keeping(value, unknown))
    });
    bytes.into()
}

pub(super) fn seal_into(out: &mut Vec<u8>, write_body: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[VERSION, 0, 0, 0, 0]);
    let body = out.len();
    write_body(out);
    let checksum = crc32c::crc32c(&out[body..]);
    out[body - 4..body].copy_from_slice(&checksum.to_le_bytes());
}

pub fn unseal<'b, T: Decode<'b, ()>>(bytes: &'b [u8]) -> Result<T, WireError> {
    tagged::decode(checked_body(bytes, VERSION)?).map_err(|_| UNDECODABLE)
}

pub fn unseal_keeping<'b, T>(bytes: &'b [u8]) -> Result<(T, Unknown), WireError>
where
    T: Decode<'b, ()> + Encode<()>,
{
    tagged::decode_keeping(checked_body(bytes, VERSION)?).map_err(|_| UNDECODABLE)
}

/// What the envelope holds, if it is intact and of the version `expected`.
pub fn checked_body(bytes: &[u8], expected: u8) -> Result<&[u8], WireError> {
    let (&[version, checksum @ ..], body) =
        (bytes.split_first_chunk::<5>()).ok_or(WireError::Malformed("a value is cut short"))?;
    if version != expected {
        return Err(WireError::Version(version));
    }
    if crc32c::crc32c(body) != u32::from_le_bytes(checksum) {
        return Err(WireError::Checksum);
    }
    Ok(body)
}
