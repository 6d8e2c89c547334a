//! The bytes that nodes exchange, and those that they keep in the store.
//!
//! Every value has a type here that exists only to be encoded, and follows the rules of
//! [`strandline_engine::tagged`]. To add a field, give it the next number in that type, and name it
//! in the two conversions beside it.

mod cluster;
mod cursor;
mod decoder;
mod frame;
mod head;
mod keys;
mod leader;
#[cfg(feature = "sim")]
mod next_release;
mod opaque;
mod partition;
mod rebuild;
mod request;
mod seal;
mod transaction;
mod versions;

pub use cluster::{Closure, ClusterEntry, ClusterId, MemberEntry, Memo, NodeEntry, WentBack};
pub use cursor::{CursorCommand, CursorKey, CursorReply, CursorValue};
pub use decoder::{Decoder, Filled, SLICED_BYTES_MAX};
#[cfg(feature = "sim")]
pub use frame::LENGTH_BYTES;
pub use frame::{Frame, Hello, Place};
pub use keys::{INVENTORY_PREFIX, Key, MEMBERS_PREFIX, NODES_PREFIX, PARTITIONS_PREFIX, PREFIX};
pub use leader::{Answer, LeaderReply, LeaderRequest, Operation};
#[cfg(feature = "sim")]
pub use next_release::{field_of_next_release, with_field_of_next_release};
pub use partition::{decode_state, encode_state, pack_record, unpack_record};
pub use rebuild::{Item, Receipt};
pub use request::{Outcome, REQUEST_BYTES_MAX};
pub use seal::{WireError, checked_body, seal, seal_keeping, unseal, unseal_keeping};
pub use transaction::{
    Participants, ProducerEpoch, TransactionCommand, TransactionReply, TransactionState,
    TransactionStep,
};
pub use versions::Versions;
