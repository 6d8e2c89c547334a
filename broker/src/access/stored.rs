//! Users, ACLs and quotas in the metadata store, each under a key of its own. Every call blocks.

use std::collections::BTreeSet;

use bytes::Bytes;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use strandline_replicator::store::{MetadataStore, StoreError, Swap, SwapOutcome, Version};

use super::acl::{Acl, Permission};
use super::users::{DecoyKey, User};
use crate::cluster::stored::{self, Format, Unknown};
use crate::cluster::swap;
use crate::error::ApiError;
use crate::quotas::{Entity, Quota};

pub const ACCESS_PREFIX: &str = "kafka/access/";
pub const ACLS_PREFIX: &str = "kafka/access/acls/";
const DECOY_KEY: &str = "kafka/access/decoy-key";
const USERS_PREFIX: &str = "kafka/access/users/";
const QUOTAS_PREFIX: &str = "kafka/access/quotas/";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Acl(Acl),
    User(User),
    Quota(Quota),
    DecoyKey(DecoyKey),
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: Format,
    item: Item,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Item {
    /// The parser's own error could quote a key, so it is dropped.
    pub fn decode(key: &str, value: &[u8]) -> Result<Self, StoreError> {
        Ok(decode(key, value)?.item)
    }
}

/// Stores those that are new, and returns the version by which all are there.
pub fn create_acls(store: &dyn MetadataStore, acls: &[Acl]) -> Result<Version, StoreError> {
    let put = |acl: &Acl| {
        let value = encode(Item::Acl(acl.clone()), Unknown::default())?;
        Ok(Swap::put(key(ACLS_PREFIX, acl), None, value))
    };
    let (denials, permissions): (Vec<_>, Vec<_>) = BTreeSet::from_iter(acls)
        .into_iter()
        .partition(|it| it.permission == Permission::Deny);
    in_turn(
        store,
        [
            denials.into_iter().map(put).collect(),
            permissions.into_iter().map(put).collect(),
        ],
    )
}

/// Each as it is now, which no watch can tell, with its key and its version.
pub fn read_acls(store: &dyn MetadataStore) -> Result<Vec<(Acl, String, Version)>, StoreError> {
    let mut acls = Vec::new();
    for entry in store.list(ACLS_PREFIX)?.entries {
        if let Item::Acl(acl) = Item::decode(&entry.key, &entry.value)? {
            acls.push((acl, entry.key, entry.version));
        }
    }
    Ok(acls)
}

/// Takes some of what [`read_acls`] gave.
pub fn delete_acls(
    store: &dyn MetadataStore,
    acls: &[&(Acl, String, Version)],
) -> Result<Version, StoreError> {
    let of = |permission| {
        let acls = acls
            .iter()
            .filter(move |(acl, ..)| acl.permission == permission);
        Ok(acls
            .map(|(_, key, version)| Swap::delete(key, *version))
            .collect())
    };
    in_turn(store, [of(Permission::Allow), of(Permission::Deny)])
}

/// Stores what `change` makes of a user. One that is left with no credential is removed.
pub fn update_user(
    store: &dyn MetadataStore,
    name: &str,
    change: impl Fn(&mut User) -> Result<(), ApiError>,
) -> Result<Version, ApiError> {
    make_decoy_key(store)?;
    update(store, &key(USERS_PREFIX, &name), |item| {
        let mut user = match item {
            Some(Item::User(user)) => user,
            _ => User::new(name)?,
        };
        change(&mut user)?;
        Ok((!user.credentials().is_empty()).then_some(Item::User(user)))
    })
}

/// The same for an entity's quota.
pub fn update_quota(
    store: &dyn MetadataStore,
    entity: &Entity,
    change: impl Fn(&mut Quota),
) -> Result<Version, ApiError> {
    update(store, &key(QUOTAS_PREFIX, entity), |item| {
        let mut quota = match item {
            Some(Item::Quota(quota)) => quota,
            _ => Quota::new(entity.clone()),
        };
        change(&mut quota);
        Ok((!quota.rates().is_empty()).then_some(Item::Quota(quota)))
    })
}

/// The first that is stored stays.
fn make_decoy_key(store: &dyn MetadataStore) -> Result<(), StoreError> {
    let key = DecoyKey::random()
        .ok_or_else(|| StoreError::Refused("the system gives no random numbers".into()))?;
    let value = encode(Item::DecoyKey(key), Unknown::default())?;
    swap(store, Swap::put(DECOY_KEY, None, value)).map(drop)
}

/// A name can be longer than a key may be, and can hold any character.
fn key(prefix: &str, identity: &impl Serialize) -> String {
    let hash = digest(
        &SHA256,
        &serde_json::to_vec(identity).expect("it has only texts and names"),
    );
    let digits = hash.as_ref()[..16].iter().map(|byte| format!("{byte:02x}"));
    prefix.to_owned() + &String::from_iter(digits)
}

fn encode(item: Item, unknown: Unknown) -> Result<Bytes, StoreError> {
    stored::encode(&Stored {
        format: Format,
        item,
        unknown,
    })
}

fn decode(key: &str, value: &[u8]) -> Result<Stored, StoreError> {
    stored::decode(key, value).map_err(|_| StoreError::Refused(format!("{key} is unreadable")))
}

/// The second batch is begun only when the first is stored. With denials made first and removed
/// last, no moment allows more than the ACLs before or after do.
fn in_turn(
    store: &dyn MetadataStore,
    batches: [Result<Vec<Swap>, StoreError>; 2],
) -> Result<Version, StoreError> {
    let mut latest = Version::default();
    for batch in batches {
        for outcome in store.compare_and_swap(&batch?) {
            // An ACL never changes, so a conflict means that another request has done the same.
            latest = latest.max(match outcome? {
                SwapOutcome::Applied(version) => version,
                SwapOutcome::Conflict(entry) => entry.map(|it| it.version).unwrap_or_default(),
            });
        }
    }
    Ok(latest)
}

fn update(
    store: &dyn MetadataStore,
    key: &str,
    change: impl Fn(Option<Item>) -> Result<Option<Item>, ApiError>,
) -> Result<Version, ApiError> {
    let mut current = store.get(key)?;
    loop {
        let stored = current
            .as_ref()
            .map(|entry| decode(key, &entry.value))
            .transpose()?;
        let (item, unknown) = stored.map(|it| (it.item, it.unknown)).unzip();
        let change = match (change(item)?, current.map(|entry| entry.version)) {
            (Some(item), version) => {
                Swap::put(key, version, encode(item, unknown.unwrap_or_default())?)
            }
            (None, Some(version)) => Swap::delete(key, version),
            (None, None) => return Ok(Version::default()),
        };
        match swap(store, change)? {
            SwapOutcome::Applied(version) => return Ok(version),
            SwapOutcome::Conflict(entry) => current = entry,
        }
    }
}
