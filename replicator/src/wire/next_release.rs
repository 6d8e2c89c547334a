//! A field that only a later release knows, for a simulated node that plays one.

use bytes::Bytes;
use minicbor::{Decode, Encode};
use strandline_engine::LogId;

use super::seal::{WireError, seal_keeping, unseal, unseal_keeping};

/// To this type, all of today's other fields are the unknown ones.
#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
struct NextPartition {
    #[n(0)] log_id: LogId,
    #[n(1000)] level: Option<u32>,
}

/// The feature level at which a node of the [next release](crate::sim::as_next_release) last wrote
/// this partition's state. A node of this release must keep it, without knowing of it.
pub fn field_of_next_release(state: &[u8]) -> Option<u32> {
    unseal::<NextPartition>(state).ok()?.level
}

pub fn with_field_of_next_release(state: &[u8], level: u32) -> Result<Bytes, WireError> {
    let (mut next, unknown) = unseal_keeping::<NextPartition>(state)?;
    next.level = Some(level);
    Ok(seal_keeping(&next, &unknown))
}
