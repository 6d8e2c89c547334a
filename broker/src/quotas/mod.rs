//! Limits on what one tenant may take of a node: bytes a second, and connections.

mod buckets;
mod connections;
mod entity;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::buckets::Buckets;
pub use self::connections::ConnectionPermit;
use self::connections::{ConnectionCounts, Holder};
pub use self::entity::{CLIENT_ID_BYTES_MAX, Entity, Name, Quota, Rate};
use crate::access::AccessImage;
use crate::settings::Settings;

pub struct Quotas {
    settings: Arc<Settings>,
    image: Arc<AccessImage>,
    buckets: Mutex<Buckets<(Rate, Entity)>>,
    connections: ConnectionCounts,
}

/// A rate, and the bucket of all those who share it with one client.
pub struct ClientQuota<'a> {
    quotas: &'a Quotas,
    bucket: (Rate, Entity),
    per_second: f64,
}

/// Why a connection is one too many.
#[derive(Debug, thiserror::Error)]
#[error("it is past {0}")]
pub struct OverLimit(&'static str);

impl Quotas {
    pub fn new(settings: Arc<Settings>, image: Arc<AccessImage>) -> Self {
        Self {
            settings,
            image,
            buckets: Mutex::default(),
            connections: ConnectionCounts::default(),
        }
    }

    /// `None` if no quota binds this client.
    pub fn throttle(&self, rate: Rate, user: &str, client_id: &str) -> Option<ClientQuota<'_>> {
        self.first_of(rate, || Entity::of_client(user, client_id))
    }

    pub fn admit_address(&self, address: IpAddr) -> Result<ConnectionPermit, OverLimit> {
        let (settings, address) = (&self.settings, address.to_canonical());
        if let Some(throttle) =
            self.first_of(Rate::ConnectionCreation, || Entity::of_address(address))
        {
            if !throttle.delay().is_zero() {
                return Err(OverLimit("its address's connection_creation_rate"));
            }
            throttle.charge(1);
        }
        let limit = settings
            .max_connections_by_ip
            .get(&address)
            .unwrap_or(&settings.max_connections_per_ip);
        (self.connections.try_enter(Holder::Address(address), *limit))
            .ok_or(OverLimit("max.connections.per.ip"))
    }

    pub fn admit_user(&self, user: &str) -> Result<ConnectionPermit, OverLimit> {
        let settings = &self.settings;
        let limit = settings
            .max_connections_by_user
            .get(user)
            .unwrap_or(&settings.max_connections_per_user);
        let permit = self
            .connections
            .try_enter(Holder::User(user.to_owned()), self.binding(user, *limit));
        permit.ok_or(OverLimit("max.connections.per.user"))
    }

    pub fn admit_client(&self, user: &str, client_id: &str) -> Result<ConnectionPermit, OverLimit> {
        let (settings, holder) = (
            &self.settings,
            Holder::Client(user.to_owned(), client_id.to_owned()),
        );
        let limit = settings
            .max_connections_by_client
            .get(client_id)
            .unwrap_or(&settings.max_connections_per_client);
        (self
            .connections
            .try_enter(holder, self.binding(user, *limit)))
        .ok_or(OverLimit("max.connections.per.client"))
    }

    fn binding(&self, user: &str, limit: usize) -> usize {
        if self.settings.super_users.contains(user) {
            usize::MAX
        } else {
            limit
        }
    }

    /// Each candidate is an entity that may have the rate, and the bucket that it would give.
    fn first_of(
        &self,
        rate: Rate,
        candidates: impl FnOnce() -> Vec<(Entity, Entity)>,
    ) -> Option<ClientQuota<'_>> {
        self.image.with_quotas(|quotas| {
            let candidates = (!quotas.is_empty()).then(candidates)?;
            candidates.into_iter().find_map(|(entity, sharers)| {
                let per_second = *quotas.get(&entity)?.rates().get(&rate)?;
                Some(ClientQuota {
                    quotas: self,
                    bucket: (rate, sharers),
                    per_second,
                })
            })
        })
    }
}

impl ClientQuota<'_> {
    pub fn per_second(&self) -> f64 {
        self.per_second
    }

    /// How long it will take to pay for what has been taken.
    pub fn delay(&self) -> Duration {
        self.charge(0)
    }

    /// Takes `amount`, and returns the delay after that.
    pub fn charge(&self, amount: usize) -> Duration {
        (self.quotas.buckets.lock()).take(
            &self.bucket,
            self.per_second,
            amount as f64,
            Instant::now(),
        )
    }
}
