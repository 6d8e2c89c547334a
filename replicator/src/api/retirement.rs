//! Forgetting a node that is gone for good.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::error::{Cause, Error, Result};
use crate::node::{Node, Ticket};
use crate::protocol::{Edit, NodeId};
use crate::store::MetadataStore;
use crate::wire::{Key, PARTITIONS_PREFIX, decode_state};

const EDITS_AT_ONCE: usize = 256;

pub(super) fn forget_node(
    own: &Arc<Node>,
    store: &dyn MetadataStore,
    node: NodeId,
) -> Result<Ticket<()>> {
    if own.context().cluster().registered().contains_key(&node) {
        return Err(Error::invalid("the node", "is running"));
    }
    let mut edits = Vec::new();
    for entry in store.list(PARTITIONS_PREFIX)?.entries {
        let Some(Key::Partition(name)) = Key::parse(&entry.key) else {
            continue;
        };
        let record = decode_state(&entry.value);
        let record = record.map_err(|error| Cause::Undecodable(format!("{name}: {error}")))?;
        if record.replicas.contains(&node) {
            return Err(Error::invalid(
                "the node",
                "is still a replica of a partition",
            ));
        }
        if record.retiring.contains_key(&node) {
            edits.push((name.clone(), Edit::Retire(node)));
        }
        if record.stranded.iter().any(|&(own, _)| own == node) {
            edits.push((name, Edit::ClearStranded(node)));
        }
    }
    let editor = own.clone();
    let edit = move |(name, edit)| editor.partitions().load(&name).request(None, None, edit);
    let edits = stream::iter(edits).map(edit).buffered(EDITS_AT_ONCE);
    Ok(own.context().run(edits.try_collect()))
}
