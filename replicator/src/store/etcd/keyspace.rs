//! Maps the store's keys to etcd's and back.

use std::ops::Range;

use super::wire::KeyValue;
use crate::store::contract::{Entry, Version};

#[derive(Clone, Debug)]
pub(super) struct Keyspace {
    root: String,
}

impl Keyspace {
    pub(super) fn under(prefix: &str) -> Self {
        let mut root = prefix.to_owned();
        // Otherwise "orders" would see the keys of "orders-test".
        if !root.is_empty() && !root.ends_with('/') {
            root.push('/');
        }
        Self { root }
    }

    pub(super) fn key(&self, key: &str) -> Vec<u8> {
        [self.root.as_bytes(), key.as_bytes()].concat()
    }

    /// The etcd keys that start with `prefix`.
    pub(super) fn range(&self, prefix: &str) -> Range<Vec<u8>> {
        let start = self.key(prefix);
        match start.split_last() {
            // No byte of UTF-8 is 0xff.
            Some((last, rest)) => start.clone()..[rest, &[last + 1]].concat(),
            // etcd's way to say "every key".
            None => vec![0]..vec![0],
        }
    }

    /// `None` for a key that this store cannot have written.
    pub(super) fn entry(&self, pair: KeyValue) -> Option<Entry> {
        let key = str::from_utf8(&pair.key).ok()?.strip_prefix(&self.root)?;
        let version = Version::new(pair.mod_revision);
        Some(Entry::new(key, pair.value.into(), version))
    }
}
