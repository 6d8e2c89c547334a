//! This node's image of the users, the ACLs and the quotas. The catalog's watch keeps it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use parking_lot::RwLock;
use strandline_replicator::store::Entry;

use super::acl::{Acl, AclFilter};
use super::acl_index::AclIndex;
use super::stored::{ACCESS_PREFIX, ACLS_PREFIX, Item};
use super::users::{User, Users};
use crate::quotas::{Entity, Quota};

#[derive(Default)]
pub struct AccessImage(RwLock<State>);

#[derive(Default)]
struct State {
    by_key: HashMap<String, Item>,
    acls: AclIndex,
    /// Any of these may be a denial.
    unreadable_acls: BTreeSet<String>,
    /// It rises with each change to the ACLs.
    acl_changes: u64,
    users: BTreeMap<String, User>,
    decoy_key: Vec<u8>,
    quotas: BTreeMap<Entity, Quota>,
}

impl AccessImage {
    /// Takes those of `entries` that are its own, in place of all that it had.
    pub fn load(&self, entries: &[Entry]) {
        let mut state = State::default();
        let own = entries
            .iter()
            .filter(|entry| entry.key.starts_with(ACCESS_PREFIX));
        own.for_each(|entry| state.apply(&entry.key, Some(&entry.value)));
        let mut current = self.0.write();
        state.acl_changes += current.acl_changes + 1;
        *current = state;
    }

    pub fn apply(&self, key: &str, value: Option<&[u8]>) {
        self.0.write().apply(key, value);
    }

    /// False, whatever `check` would say, while an ACL cannot be read.
    pub(super) fn check_acls(&self, check: impl FnOnce(&AclIndex) -> bool) -> bool {
        let state = self.0.read();
        state.unreadable_acls.is_empty() && check(&state.acls)
    }

    pub fn acl_changes(&self) -> u64 {
        self.0.read().acl_changes
    }

    /// In order.
    pub fn acls(&self, filter: &AclFilter) -> BTreeSet<Acl> {
        let state = self.0.read();
        let matching = state.by_key.values().filter_map(|item| match item {
            Item::Acl(acl) if filter.matches(acl) => Some(acl.clone()),
            _ => None,
        });
        matching.collect()
    }

    pub fn has_user(&self, name: &str) -> bool {
        self.0.read().users.contains_key(name)
    }

    pub fn users(&self) -> Vec<User> {
        self.0.read().users.values().cloned().collect()
    }

    pub fn with_quotas<T>(&self, read: impl FnOnce(&BTreeMap<Entity, Quota>) -> T) -> T {
        read(&self.0.read().quotas)
    }
}

impl Users for AccessImage {
    fn named(&self, name: &str) -> Option<User> {
        self.0.read().users.get(name).cloned()
    }

    fn first(&self) -> Option<User> {
        self.0.read().users.values().next().cloned()
    }

    fn decoy_key(&self) -> Vec<u8> {
        self.0.read().decoy_key.clone()
    }
}

impl State {
    fn apply(&mut self, key: &str, value: Option<&[u8]>) {
        self.acl_changes += u64::from(key.starts_with(ACLS_PREFIX));
        self.unreadable_acls.remove(key);
        match self.by_key.remove(key) {
            Some(Item::Acl(acl)) => self.acls.remove(&acl),
            Some(Item::User(user)) => _ = self.users.remove(user.name()),
            Some(Item::Quota(quota)) => _ = self.quotas.remove(quota.entity()),
            Some(Item::DecoyKey(_)) | None => {}
        }
        let item = match value.map(|value| Item::decode(key, value)) {
            None => return,
            Some(Ok(item)) => item,
            Some(Err(error)) if key.starts_with(ACLS_PREFIX) => {
                tracing::error!(
                    "only super users are served until this is mended or removed: {error}"
                );
                self.unreadable_acls.insert(key.to_owned());
                return;
            }
            Some(Err(error)) => return tracing::error!("a user or a quota has no effect: {error}"),
        };
        match item.clone() {
            Item::Acl(acl) => self.acls.insert(&acl),
            Item::User(user) => _ = self.users.insert(user.name().to_owned(), user),
            Item::Quota(quota) => _ = self.quotas.insert(quota.entity().clone(), quota),
            Item::DecoyKey(key) => self.decoy_key = key.bytes().to_vec(),
        }
        self.by_key.insert(key.to_owned(), item);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_acl_that_cannot_be_read_denies_until_it_is_gone() {
        let (image, key) = (AccessImage::default(), format!("{ACLS_PREFIX}0"));
        image.apply(&key, Some(br#"{"format":2,"item":{"acl":{}}}"#));
        assert!(!image.check_acls(|_| true));
        image.apply(&key, None);
        assert!(image.check_acls(|_| true));
    }
}
