//! The values of format version 1: positional postcard, in the same envelope as today's.
//!
//! These types are frozen. Only their conversions change, as today's types gain fields.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use strandline_engine::tagged::{LogConfigV1, Unknown};
use strandline_engine::{DiskId, Epoch, LogId, Offset};

use crate::protocol::{
    Incarnation, Leadership, LogEndInfo, NodeId, PartitionState, Reach, Seat, Shortfall, Successor,
    Token,
};
use crate::wire::{Closure, ClusterId, WireError, checked_body};

pub(super) const VERSION: u8 = 1;

#[derive(Deserialize)]
struct RecordV1 {
    log_id: u128,
    config: LogConfigV1,
    /// The node and its incarnation.
    leader: Option<(u32, u64)>,
    epoch: Option<u32>,
    unclean_epoch: Option<u32>,
    replicas: Vec<u32>,
    isr: BTreeSet<u32>,
    elr: BTreeSet<u32>,
    listed: BTreeMap<u32, RemnantV1>,
    /// Each node's token and disk.
    seats: BTreeMap<u32, (u64, u128)>,
    min_isr_setting: Option<u32>,
    /// The node, and whether it is forced.
    successor: Option<(u32, bool)>,
    target: Option<Vec<u32>>,
    adding: BTreeSet<u32>,
    retiring: BTreeMap<u32, u128>,
}

#[derive(Deserialize)]
struct RemnantV1 {
    last_epoch: Option<u32>,
    end: u64,
    torn: bool,
    withheld: bool,
    unopened: bool,
}

/// It stood in place of the cluster's id. Neither ever decodes as the other.
#[derive(Deserialize)]
enum ClosureV1 {
    Move { cluster: u128, transfer: u128 },
    Rebuild { nodes: BTreeSet<u32> },
}

/// A store that was open in version 1 is closed until it has been upgraded.
pub(super) fn cluster(bytes: &[u8]) -> Result<Closure, WireError> {
    if let Ok(id) = unseal(bytes) {
        let cluster = ClusterId(id);
        return Ok(Closure::Upgrade { cluster });
    }
    Ok(match unseal(bytes)? {
        ClosureV1::Move { cluster, transfer } => Closure::Move {
            cluster: ClusterId(cluster),
            transfer,
        },
        ClosureV1::Rebuild { nodes } => Closure::Rebuild { nodes: ids(nodes) },
    })
}

pub(super) fn partition(bytes: &[u8]) -> Result<PartitionState, WireError> {
    let old: RecordV1 = unseal(bytes)?;
    let leader = |(node, incarnation)| Leadership {
        node: NodeId::new(node),
        incarnation: Incarnation::new(incarnation),
    };
    let log_end_info = |old: RemnantV1| LogEndInfo {
        reach: Reach {
            epoch: old.last_epoch.map(Epoch::new),
            end: Offset::new(old.end),
        },
        shortfall: if old.torn {
            Shortfall::Torn
        } else {
            Shortfall::Lost
        },
        page_cache: false,
        former_disk: None,
        withheld: old.withheld,
        unopened: old.unopened,
    };
    let seat = |(token, disk)| Seat {
        token: Token::new(token),
        disk: DiskId::new(disk),
    };
    let successor = |(node, forced)| Successor {
        node: NodeId::new(node),
        forced,
    };
    let record = PartitionState {
        log_id: LogId::new(old.log_id),
        config: old.config.into(),
        leader: old.leader.map(leader),
        epoch: old.epoch.map(Epoch::new),
        // Every earlier epoch counts, as it did then.
        history: old.epoch.map(Epoch::new).into_iter().collect(),
        commit_end: None,
        unclean_elections: false,
        unclean_epoch: old.unclean_epoch.map(Epoch::new),
        replicas: ids(old.replicas),
        isr: ids(old.isr),
        elr: ids(old.elr),
        listed: by_node(old.listed, log_end_info),
        seats: by_node(old.seats, seat),
        min_isr_setting: old.min_isr_setting,
        successor: old.successor.map(successor),
        target: old.target.map(ids),
        adding: ids(old.adding),
        retiring: by_node(old.retiring, LogId::new),
        stranded: Default::default(),
        unknown: Unknown::default(),
    };
    record.check().map_err(WireError::Malformed)?;
    Ok(record)
}

fn ids<T: FromIterator<NodeId>>(nodes: impl IntoIterator<Item = u32>) -> T {
    nodes.into_iter().map(NodeId::new).collect()
}

fn by_node<A, B>(old: BTreeMap<u32, A>, convert: impl Fn(A) -> B) -> BTreeMap<NodeId, B> {
    let entry = |(node, value)| (NodeId::new(node), convert(value));
    old.into_iter().map(entry).collect()
}

fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, WireError> {
    match postcard::take_from_bytes(checked_body(bytes, VERSION)?) {
        Ok((value, [])) => Ok(value),
        _ => Err(WireError::Malformed("a value does not decode")),
    }
}
