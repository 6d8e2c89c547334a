//! Makes edited files pass their checksums again.

use crc32c::{crc32c, crc32c_append};
use strandline_engine::{BatchHeader, DiskId};

pub(super) const SECTOR: usize = 512;

fn put(bytes: &mut [u8], at: usize, value: u32) {
    bytes[at..at + 4].copy_from_slice(&value.to_be_bytes());
}

/// Makes all of `bytes` one batch.
pub(super) fn seal_batch(bytes: &mut [u8]) {
    if bytes.len() >= BatchHeader::LEN {
        put(bytes, 8, bytes.len() as u32 - 12);
        put(bytes, 17, crc32c(&bytes[21..]));
    }
}

/// Goes from batch to batch by their stated lengths.
pub(super) fn seal_segment(mut bytes: &mut [u8]) {
    while let Some(&length) = bytes.get(8..).and_then(<[u8]>::first_chunk)
        && let Some(batch) = bytes.split_off_mut(..12 + u32::from_be_bytes(length) as usize)
    {
        seal_batch(batch);
    }
}

/// Makes all that follows the header sector the body.
pub(super) fn seal_state(bytes: &mut [u8]) {
    if let Some((header, body)) = bytes.split_at_mut_checked(SECTOR) {
        header[20..28].copy_from_slice(&(body.len() as u64).to_be_bytes());
        put(header, 28, crc32c(body));
        put(header, SECTOR - 4, crc32c(&header[..SECTOR - 4]));
    }
}

/// Makes the last four bytes the checksum of the rest.
pub(super) fn seal_snapshot(bytes: &mut [u8]) {
    if let Some(end) = bytes.len().checked_sub(4) {
        put(bytes, end, crc32c(&bytes[..end]));
    }
}

pub(super) fn seal_journal(bytes: &mut [u8], disk_id: DiskId) {
    let salt = crc32c(&disk_id.get().to_be_bytes());
    for (position, sector) in (0..).zip(bytes.chunks_exact_mut(SECTOR)) {
        put(sector, 0, crc32c_append(salt ^ position, &sector[4..]));
    }
}

/// An index's checksum is in the state, so this sets the last four bytes to give that of `sound`.
pub(super) fn seal_index(bytes: &mut Vec<u8>, sound: &[u8]) {
    const POLYNOMIAL: u32 = 0x82f6_3b78;
    let shift_back = |register: u32, _| match register >> 31 {
        0 => register << 1,
        _ => (register ^ POLYNOMIAL) << 1 | 1,
    };
    bytes.resize(sound.len() - 4, 0);
    let needed = (0..32).fold(!crc32c(sound), shift_back);
    bytes.extend((needed ^ !crc32c(bytes)).to_le_bytes());
    assert_eq!(crc32c(bytes), crc32c(sound));
}
