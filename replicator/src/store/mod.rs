//! Where a cluster keeps who leads and who is in sync: a versioned store of opaque bytes.

mod contract;

pub use contract::{
    Change, Entry, Listing, MetadataStore, Registration, StoreError, Swap, SwapOutcome, Version,
    Watch,
};
