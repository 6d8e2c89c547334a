//! What the engine asks of its host, once, when it opens.

use std::hash::{BuildHasher, RandomState};

use rustix::process::{Resource, getrlimit};

/// A seed that differs from call to call, and from process to process.
pub(crate) fn random_seed() -> u64 {
    // The standard library keys this hasher from the kernel's generator.
    RandomState::new().hash_one(())
}

/// How many descriptors the whole process may hold.
pub(crate) fn open_files_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
