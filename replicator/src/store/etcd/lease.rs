//! Registrations, each a key on a lease of its own.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::client::{Client, READ_TIMEOUT, Resend};
use super::failure::Status;
use super::member::Member;
use super::wire::{Grant, KeepAlive, Lease, Put, Revoke};
use crate::store::contract::{Registration, StoreError};

/// A renewal gives each endpoint this share of the lease, so that it gets past a frozen one in time.
const ATTEMPTS_PER_TTL: u32 = 4;

pub(super) fn register(
    client: &Client,
    key: Vec<u8>,
    value: Bytes,
    ttl: Duration,
) -> Result<Box<dyn Registration>, StoreError> {
    let seconds = ttl.as_secs() + u64::from(ttl.subsec_nanos() > 0);
    let sent_at = Instant::now();
    // A lease granted twice, or left behind by a failure below, just lapses.
    let Lease { id, seconds } = client.call(&Grant { seconds })?;
    client.call_once(&Put {
        key,
        value,
        lease: id,
    })?;

    let granted = Duration::from_secs(seconds.unsigned_abs());
    Ok(Box::new(EtcdRegistration {
        client: client.clone(),
        id,
        granted,
        lives_until: sent_at + granted,
        renewal_timeout: READ_TIMEOUT.min(granted / ATTEMPTS_PER_TTL),
    }))
}

struct EtcdRegistration {
    client: Client,
    id: i64,
    granted: Duration,
    /// etcd should keep the lease at least this long.
    lives_until: Instant,
    renewal_timeout: Duration,
}

impl Registration for EtcdRegistration {
    fn renew(&mut self) -> Result<(), StoreError> {
        let (request, sent_at) = (KeepAlive { id: self.id }, Instant::now());
        let renew = |member: &Member| member.call(&request);
        let lease = (self.client).fail_over(Resend::Harmless, self.renewal_timeout, renew)?;
        if lease.seconds > 0 {
            self.lives_until = sent_at + self.granted;
            return Ok(());
        }
        if std::mem::replace(&mut self.lives_until, sent_at) > Instant::now() {
            tracing::warn!(
                "etcd has revoked a lease that was renewed in time; before 3.4.31 and 3.5.13 it \
                 does so when its leader's disk stalls, so check etcd's version and disks"
            );
        }
        Err(StoreError::Lapsed)
    }

    fn revoke(self: Box<Self>) -> Result<(), StoreError> {
        match self.client.call(&Revoke { id: self.id }) {
            Err(failure) if !failure.is_rejected_as(Status::NOT_FOUND) => Err(failure.into()),
            _ => Ok(()),
        }
    }
}
