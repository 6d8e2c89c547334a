//! Registrations, each a key on a lease of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;

use super::gateway::{Gateway, READ_TIMEOUT, Resend};
use super::wire::{self, Done, Status, Streamed, encode};
use crate::store::contract::{Registration, StoreError};

/// A renewal gives each endpoint this share of the lease, so that it gets past a frozen one in time.
const ATTEMPTS_PER_TTL: u32 = 4;

#[derive(Deserialize)]
struct Lease {
    #[serde(rename = "ID")]
    id: String,
    /// In seconds. Absent once the lease has lapsed.
    #[serde(rename = "TTL", default, deserialize_with = "wire::number")]
    ttl: i64,
}

pub(super) fn register(
    gateway: &Arc<Gateway>,
    key: &[u8],
    value: &[u8],
    ttl: Duration,
) -> Result<Box<dyn Registration>, StoreError> {
    let seconds = ttl.as_secs() + u64::from(ttl.subsec_nanos() > 0);
    let sent_at = Instant::now();
    // A lease granted twice, or left behind by a failure below, just lapses.
    let Lease { id, ttl } = gateway.call("lease/grant", &json!({ "TTL": seconds }))?;
    let put = json!({ "key": encode(key), "value": encode(value), "lease": id });
    gateway.call_once::<Done>("kv/put", &put)?;

    let granted = Duration::from_secs(ttl.unsigned_abs());
    Ok(Box::new(EtcdRegistration {
        gateway: Arc::clone(gateway),
        id,
        granted,
        lives_until: sent_at + granted,
        renewal_timeout: READ_TIMEOUT.min(granted / ATTEMPTS_PER_TTL),
    }))
}

struct EtcdRegistration {
    gateway: Arc<Gateway>,
    id: String,
    granted: Duration,
    /// etcd should keep the lease at least this long.
    lives_until: Instant,
    renewal_timeout: Duration,
}

impl Registration for EtcdRegistration {
    fn renew(&mut self) -> Result<(), StoreError> {
        let (request, sent_at) = (json!({ "ID": self.id }), Instant::now());
        let lease: Lease = self.gateway.fail_over(
            Resend::Harmless,
            self.renewal_timeout,
            |member| match member.post("lease/keepalive", &request)? {
                Streamed::Result(lease) => Ok(lease),
                Streamed::Error(status) => Err(status.into()),
            },
        )?;
        if lease.ttl > 0 {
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
        match self
            .gateway
            .call::<Done>("lease/revoke", &json!({ "ID": self.id }))
        {
            Err(failure) if !failure.is_rejected_as(Status::NOT_FOUND) => Err(failure.into()),
            _ => Ok(()),
        }
    }
}
