//! Counts the open connections of each address, user and client.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Holder {
    Address(IpAddr),
    User(String),
    /// A user, and a client id.
    Client(String, String),
}

#[derive(Clone, Default)]
pub struct ConnectionCounts(Arc<Mutex<HashMap<Holder, usize>>>);

/// One connection's place in a count, until it is dropped.
pub struct ConnectionPermit(ConnectionCounts, Holder);

impl ConnectionCounts {
    pub fn try_enter(&self, holder: Holder, limit: usize) -> Option<ConnectionPermit> {
        let mut counts = self.0.lock();
        (counts.get(&holder).unwrap_or(&0) < &limit).then(|| {
            *counts.entry(holder.clone()).or_default() += 1;
            ConnectionPermit(self.clone(), holder)
        })
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let mut counts = self.0.0.lock();
        match counts.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = counts.remove(&self.1),
        }
    }
}
