//! Ids for idempotent producers.

use std::io;

use rustix::rand::{GetRandomFlags, getrandom};

/// Format version 1 counted ids up from far below this.
const LEAST: i64 = 1 << 62;

/// An id with 62 random bits. A counter would give ids again after its store was restored, and a
/// log would then take a new producer's batches for an old one's retries.
pub fn random_producer_id() -> io::Result<i64> {
    let mut bytes = [0; 8];
    // The kernel never answers so small a request in part.
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(LEAST | (i64::from_ne_bytes(bytes) & (LEAST - 1)))
}
