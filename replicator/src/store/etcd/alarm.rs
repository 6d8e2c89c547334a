//! etcd's alarms. Swaps are nested transactions, which etcd lets past them, so nothing else tells.

use super::client::Client;
use super::wire::{AskStatus, MemberStatus};
use crate::store::contract::StoreError;

pub(super) const NO_SPACE_REMEDY: &str = "etcd is out of space, and no node can start or register \
    again; run `etcdctl compact`, `etcdctl defrag` and `etcdctl alarm disarm`, and turn on \
    --auto-compaction-retention";

/// Asks for a member's status, which unlike the list of alarms costs etcd no write.
pub(super) fn raised(client: &Client) -> Result<Option<String>, StoreError> {
    let MemberStatus { errors } = client.call(&AskStatus {})?;
    let alarm = errors.iter().find_map(|error| error.split_once("alarm:"));
    Ok(alarm.map(|(_, name)| match name.trim() {
        "NOSPACE" => format!("NOSPACE: {NO_SPACE_REMEDY}"),
        name => format!("etcd has the alarm {name:?}; see `etcdctl alarm list`"),
    }))
}
