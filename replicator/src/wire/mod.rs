//! The bytes that nodes exchange, and those that they keep in the store.

mod decoder;
mod frame;
mod keys;
mod seal;

pub use decoder::{Decoder, Filled};
#[cfg(feature = "sim")]
pub use frame::LENGTH_BYTES;
pub use frame::{ClusterId, Frame, Hello};
pub use keys::{Key, NodeEntry, PREFIX, decode_record};
pub use seal::{WireError, seal, unseal};
