//! The bytes that the engine stores. Nothing here does I/O.

pub(crate) mod batch;
pub(crate) mod journal;
pub(crate) mod schema;
pub mod tagged;
