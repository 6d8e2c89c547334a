//! A value's encoding: a version byte, a CRC-32C, and the value in postcard's format.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

const VERSION: u8 = 1;

/// Why bytes from a peer or from the store cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WireError {
    /// They are from another release, or are not ours at all.
    #[error("format version {0} is not supported; this release speaks version {VERSION}")]
    Version(u8),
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

pub fn seal(value: &impl Serialize) -> Bytes {
    let mut bytes = Vec::new();
    seal_into(value, &mut bytes);
    bytes.into()
}

pub(super) fn seal_into(value: &impl Serialize, out: &mut Vec<u8>) {
    out.extend_from_slice(&[VERSION, 0, 0, 0, 0]);
    let body = out.len();
    postcard::to_io(value, &mut *out).expect("plain data always encodes into memory");
    let checksum = crc32c::crc32c(&out[body..]);
    out[body - 4..body].copy_from_slice(&checksum.to_le_bytes());
}

pub fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, WireError> {
    let (&[version, checksum @ ..], body) =
        (bytes.split_first_chunk::<5>()).ok_or(WireError::Malformed("a value is cut short"))?;
    if version != VERSION {
        return Err(WireError::Version(version));
    }
    if crc32c::crc32c(body) != u32::from_le_bytes(checksum) {
        return Err(WireError::Checksum);
    }
    match postcard::take_from_bytes(body) {
        Ok((value, [])) => Ok(value),
        _ => Err(WireError::Malformed("a value does not decode")),
    }
}
