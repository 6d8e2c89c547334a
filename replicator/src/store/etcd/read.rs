//! Linearizable reads of one key and of a prefix.

use serde::Deserialize;
use serde_json::json;

use super::failure::Failure;
use super::gateway::Gateway;
use super::keyspace::Keyspace;
use super::wire::{Header, KeyValue, Status, encode};
use crate::store::contract::{Entry, Listing, StoreError, Version};

const PAGE_KEYS: usize = 1000;
/// This many of the largest values fit in one reply.
const SMALL_PAGE_KEYS: usize = 16;

#[derive(Deserialize)]
struct Page {
    header: Header,
    #[serde(default)]
    kvs: Vec<KeyValue>,
    #[serde(default)]
    more: bool,
}

pub(super) fn get(
    gateway: &Gateway,
    keyspace: &Keyspace,
    key: &str,
) -> Result<Option<Entry>, StoreError> {
    let request = json!({ "key": encode(&keyspace.key(key)) });
    let mut page: Page = gateway.call("kv/range", &request)?;
    Ok(page.kvs.pop().and_then(|pair| keyspace.entry(pair)))
}

pub(super) fn list(
    gateway: &Gateway,
    keyspace: &Keyspace,
    prefix: &str,
) -> Result<Listing, StoreError> {
    let listing = match list_by_pages(gateway, keyspace, prefix) {
        // A compaction took the revision between two pages. They are minutes apart, so once more will do.
        Err(failure) if failure.is_rejected_as(Status::OUT_OF_RANGE) => {
            list_by_pages(gateway, keyspace, prefix)
        }
        result => result,
    };
    Ok(listing?)
}

fn list_by_pages(gateway: &Gateway, keyspace: &Keyspace, prefix: &str) -> Result<Listing, Failure> {
    let mut rest = keyspace.range(prefix);
    let mut limit = PAGE_KEYS;
    let mut revision = None;
    let mut entries = Vec::new();
    loop {
        let request = json!({
            "key": encode(&rest.start),
            "range_end": encode(&rest.end),
            "limit": limit,
            // Zero asks for the latest.
            "revision": revision.map_or(0, Version::get).to_string(),
        });
        let page: Page = match gateway.call("kv/range", &request) {
            Err(Failure::Oversized) if limit > SMALL_PAGE_KEYS => {
                limit = SMALL_PAGE_KEYS;
                continue;
            }
            result => result?,
        };
        let version = *revision.get_or_insert(page.header.revision);
        let next = page.kvs.last().map(|last| [&last.key[..], &[0]].concat());
        entries.extend(page.kvs.into_iter().filter_map(|pair| keyspace.entry(pair)));
        if !page.more {
            return Ok(Listing::new(entries, version));
        }
        let next = next.filter(|next| *next > rest.start);
        rest.start = next.ok_or_else(|| Failure::Unknown("etcd's pages do not advance".into()))?;
    }
}
