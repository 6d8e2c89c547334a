//! Recognises the message formats that came before record batches.

use super::header::at;

/// CRC, magic, attributes, and the lengths of key and value.
const LENGTH_MIN: usize = 4 + 1 + 1 + 4 + 4;

/// The magic of the whole and intact version 0 or 1 message that `bytes` start with, if they do.
///
/// This tells an old log, which must be left alone, from damage: zeros have magic 0 too.
pub(crate) fn legacy_magic(bytes: &[u8]) -> Option<u8> {
    let (length, rest) = bytes.get(at::LENGTH..)?.split_first_chunk()?;
    let length = usize::try_from(i32::from_be_bytes(*length)).ok()?;
    let (crc, covered) = rest.get(..length)?.split_first_chunk()?;
    let magic = *covered.first()?;
    (magic <= 1 && length >= LENGTH_MIN && crc32fast::hash(covered) == u32::from_be_bytes(*crc))
        .then_some(magic)
}
