//! Whom a quota is for, and what it limits, as Kafka has them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::error::ApiError;

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const IP: &str = "ip";
/// A longer client id is cut to this as its request arrives.
pub const CLIENT_ID_BYTES_MAX: usize = 255;
const USER_BYTES_MAX: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Name {
    /// Each that has no quota of its own.
    Default,
    Given(String),
}

/// A user, a client id or both, or else an address.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Entity {
    user: Option<Name>,
    client_id: Option<Name>,
    ip: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Rate {
    #[serde(rename = "producer_byte_rate")]
    Produce,
    #[serde(rename = "consumer_byte_rate")]
    Fetch,
    #[serde(rename = "connection_creation_rate")]
    ConnectionCreation,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    entity: Entity,
    /// For each second.
    rates: BTreeMap<Rate, f64>,
}

impl Name {
    /// As the protocol has it, where null is the default.
    pub fn as_given(&self) -> Option<&str> {
        match self {
            Self::Default => None,
            Self::Given(name) => Some(name),
        }
    }
}

impl Entity {
    pub const TYPES: [&str; 3] = [USER, CLIENT_ID, IP];

    /// From each part's type and name.
    pub fn new<'a>(
        parts: impl Iterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<Self, ApiError> {
        let (mut entity, invalid) = (Self::default(), |why: &str| ApiError::invalid_request(why));
        for (kind, name) in parts {
            let fitting =
                |name: &str, max| (1..=max).contains(&name.len()).then(|| name.to_owned());
            let (part, name) = match kind {
                USER => (&mut entity.user, name.map(|it| fitting(it, USER_BYTES_MAX))),
                CLIENT_ID => (
                    &mut entity.client_id,
                    name.map(|it| fitting(it, CLIENT_ID_BYTES_MAX)),
                ),
                IP => (
                    &mut entity.ip,
                    name.map(|it| Some(it.parse::<IpAddr>().ok()?.to_canonical().to_string())),
                ),
                _ => return Err(invalid("a quota is for a user, a client-id or an ip")),
            };
            let bad = || {
                invalid("a user has 1 to 1024 bytes, a client-id 1 to 255, and an ip is an address")
            };
            let name = name.map_or(Ok(Name::Default), |name| {
                name.map(Name::Given).ok_or_else(bad)
            })?;
            if part.replace(name).is_some() {
                return Err(invalid("an entity has each type once"));
            }
        }
        match entity.ip.is_some() != (entity.user.is_some() || entity.client_id.is_some()) {
            true => Ok(entity),
            false => Err(invalid(
                "an entity is a user, a client-id or both, or else an ip",
            )),
        }
    }

    /// The type and the name of each.
    pub fn parts(&self) -> impl Iterator<Item = (&'static str, &Name)> {
        let parts = Self::TYPES
            .into_iter()
            .zip([&self.user, &self.client_id, &self.ip]);
        parts.filter_map(|(kind, name)| Some((kind, name.as_ref()?)))
    }

    /// The rate of this `name`, if it is one that this entity can have.
    pub fn rate(&self, name: &str) -> Result<Rate, ApiError> {
        let rates: &[Rate] = match self.ip {
            Some(_) => &[Rate::ConnectionCreation],
            None => &[Rate::Produce, Rate::Fetch],
        };
        rates
            .iter()
            .copied()
            .find(|rate| rate.name() == name)
            .ok_or_else(|| {
                let names = Vec::from_iter(rates.iter().map(|rate| rate.name())).join(" and ");
                ApiError::invalid_request(format!(
                    "this broker can limit only {names} for such an entity"
                ))
            })
    }

    /// The entities whose quota may bind a client, the most specific first. With each is who shares it.
    pub(super) fn of_client(user: &str, client_id: &str) -> Vec<(Self, Self)> {
        let choices = |name: &str| {
            let given = Some(Name::Given(name.to_owned()));
            [
                (given.clone(), given.clone()),
                (Some(Name::Default), given),
                (None, None),
            ]
        };
        let of = |user, client_id| Self {
            user,
            client_id,
            ip: None,
        };
        let all = choices(user).into_iter().flat_map(|(user, sharer)| {
            choices(client_id)
                .map(|(id, sharing_id)| (of(user.clone(), id), of(sharer.clone(), sharing_id)))
        });
        all.collect()
    }

    /// The same for an address.
    pub(super) fn of_address(address: IpAddr) -> Vec<(Self, Self)> {
        let of = |name| Self {
            ip: Some(name),
            ..Self::default()
        };
        let own = of(Name::Given(address.to_string()));
        vec![(own.clone(), own.clone()), (of(Name::Default), own)]
    }
}

impl Rate {
    pub fn name(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::ConnectionCreation => "connection_creation_rate",
        }
    }
}

impl Quota {
    pub fn new(entity: Entity) -> Self {
        let rates = BTreeMap::new();
        Self { entity, rates }
    }

    pub fn entity(&self) -> &Entity {
        &self.entity
    }

    pub fn rates(&self) -> &BTreeMap<Rate, f64> {
        &self.rates
    }

    /// `None` removes it.
    pub fn set(&mut self, rate: Rate, per_second: Option<f64>) {
        match per_second {
            Some(per_second) => self.rates.insert(rate, per_second),
            None => self.rates.remove(&rate),
        };
    }
}
