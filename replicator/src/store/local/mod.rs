//! The two stores that live inside the process. They differ only in whether a write goes to a
//! file before it is shown.

mod embedded;
mod file;
mod history;
mod memory;
mod shared;
mod table;

pub use embedded::EmbeddedStore;
pub use memory::MemoryStore;
