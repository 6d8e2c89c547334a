//! Linearizable reads of one key and of a prefix.

use super::client::Client;
use super::failure::{Failure, Status};
use super::keyspace::Keyspace;
use super::wire::{self, Range};
use crate::store::contract::{Entry, Listing, StoreError, Version};

const PAGE_KEYS: u64 = 1000;
/// This many of the largest values fit in one reply.
const SMALL_PAGE_KEYS: u64 = 16;

pub(super) fn get(
    client: &Client,
    keyspace: &Keyspace,
    key: &str,
) -> Result<Option<Entry>, StoreError> {
    let mut page = client.call(&Range::of(keyspace.key(key)))?;
    wire::revision(page.header)?;
    Ok(page.pairs.pop().and_then(|pair| keyspace.entry(pair)))
}

pub(super) fn list(
    client: &Client,
    keyspace: &Keyspace,
    prefix: &str,
) -> Result<Listing, StoreError> {
    let listing = match list_by_pages(client, keyspace, prefix) {
        // A compaction took the revision between two pages. They are minutes apart, so once more will do.
        Err(failure) if failure.is_rejected_as(Status::OUT_OF_RANGE) => {
            list_by_pages(client, keyspace, prefix)
        }
        result => result,
    };
    Ok(listing?)
}

fn list_by_pages(client: &Client, keyspace: &Keyspace, prefix: &str) -> Result<Listing, Failure> {
    let mut rest = keyspace.range(prefix);
    let mut limit = PAGE_KEYS;
    let mut revision = None;
    let mut entries = Vec::new();
    loop {
        let request = Range {
            key: rest.start.clone(),
            end: rest.end.clone(),
            limit,
            revision: revision.map_or(0, Version::get),
            count_only: false,
        };
        let page = match client.call(&request) {
            Err(Failure::Oversized) if limit > SMALL_PAGE_KEYS => {
                limit = SMALL_PAGE_KEYS;
                continue;
            }
            result => result?,
        };
        let version = *revision.get_or_insert(wire::revision(page.header)?);
        let next = page.pairs.last().map(|last| [&last.key[..], &[0]].concat());
        entries.extend(
            page.pairs
                .into_iter()
                .filter_map(|pair| keyspace.entry(pair)),
        );
        if !page.has_more {
            return Ok(Listing::new(entries, version));
        }
        let next = next.filter(|next| *next > rest.start);
        rest.start = next.ok_or_else(|| Failure::Unknown("etcd's pages do not advance".into()))?;
    }
}
