//! Many independent swaps in one request: an unconditional transaction holds one small
//! conditional transaction for each.

use serde::Deserialize;
use serde_json::{Value, json};

use super::gateway::Gateway;
use super::keyspace::Keyspace;
use super::wire::{Header, KeyValue, encode};
use crate::store::contract::{StoreError, Swap, SwapOutcome, Version};
use crate::store::limits;

/// etcd allows 128 operations, counting those of the outer transaction and of one inner one.
const BATCH_SWAPS_MAX: usize = 127;
/// etcd allows 1.5 MiB, measured after decoding. The rest is for framing.
const BATCH_BYTES_MAX: usize = 1 << 20;

#[derive(Deserialize)]
struct Reply {
    header: Header,
    responses: Vec<Operation>,
}

#[derive(Deserialize)]
struct Operation {
    response_txn: Inner,
}

#[derive(Deserialize)]
struct Inner {
    #[serde(default)]
    succeeded: bool,
    responses: [InnerOperation; 1],
}

#[derive(Deserialize)]
struct InnerOperation {
    #[serde(default)]
    response_range: Found,
}

#[derive(Default, Deserialize)]
struct Found {
    #[serde(default)]
    kvs: Vec<KeyValue>,
}

pub(super) fn compare_and_swap(
    gateway: &Gateway,
    keyspace: &Keyspace,
    swaps: &[Swap],
) -> Vec<Result<SwapOutcome, StoreError>> {
    let verdicts = limits::check_swaps(swaps);
    let valid = swaps.iter().zip(&verdicts).filter(|(_, it)| it.is_ok());
    let valid: Vec<_> = valid.map(|(swap, _)| swap).collect();

    // The first failure ends the call: waiting out a time-out for every batch would take too long.
    let mut outcomes = Vec::with_capacity(valid.len());
    let mut failed = Vec::new();
    while outcomes.len() < valid.len() && failed.is_empty() {
        let batch = first_batch(keyspace, &valid[outcomes.len()..]);
        match send(gateway, keyspace, batch) {
            Ok(answered) => outcomes.extend(answered),
            Err(error) => failed = vec![error; batch.len()],
        }
    }

    let unsent =
        || StoreError::Unavailable("not sent, as an earlier swap of the call failed".into());
    let mut results = outcomes
        .into_iter()
        .map(Ok)
        .chain(failed.into_iter().map(Err));
    let in_order = verdicts.into_iter().map(|verdict| {
        verdict?;
        results.next().unwrap_or_else(|| Err(unsent()))
    });
    in_order.collect()
}

/// As many swaps as fit in one request, and at least one.
fn first_batch<'a>(keyspace: &Keyspace, swaps: &'a [&'a Swap]) -> &'a [&'a Swap] {
    let mut bytes = 0;
    let fitting = swaps.iter().take(BATCH_SWAPS_MAX).take_while(|swap| {
        // The key is in the comparison and in both branches.
        bytes += 3 * keyspace.key(&swap.key).len();
        bytes += swap.value.as_ref().map_or(0, |value| value.len());
        bytes <= BATCH_BYTES_MAX
    });
    &swaps[..fitting.count().max(1)]
}

fn send(
    gateway: &Gateway,
    keyspace: &Keyspace,
    batch: &[&Swap],
) -> Result<Vec<SwapOutcome>, StoreError> {
    let operations: Value = batch.iter().map(|it| operation(keyspace, it)).collect();
    let check = permission_check(keyspace, batch[0]);
    let request = Value::from_iter([("success", operations), ("failure", check)]);
    let Reply { header, responses } = gateway.call_once("kv/txn", &request)?;
    if responses.len() != batch.len() {
        return Err(StoreError::Unavailable(format!(
            "etcd answered {} of {} swaps",
            responses.len(),
            batch.len()
        )));
    }
    let outcome = |Operation { response_txn }| {
        if response_txn.succeeded {
            return SwapOutcome::Applied(header.revision);
        }
        let [mut read] = response_txn.responses;
        let found = read.response_range.kvs.pop();
        SwapOutcome::Conflict(found.and_then(|pair| keyspace.entry(pair)))
    };
    Ok(responses.into_iter().map(outcome).collect())
}

/// etcd 3.4.23 checks no permission inside an inner transaction. So that a store with no right to
/// write is told so, the branch that is never taken writes beside one of the keys.
fn permission_check(keyspace: &Keyspace, swap: &Swap) -> Value {
    let beside = keyspace.key(&format!("{}\0", swap.key));
    json!([{ "request_delete_range": { "key": encode(&beside) } }])
}

fn operation(keyspace: &Keyspace, swap: &Swap) -> Value {
    let key = encode(&keyspace.key(&swap.key));
    let write = match &swap.value {
        Some(value) => json!({ "request_put": { "key": key, "value": encode(value) } }),
        None => json!({ "request_delete_range": { "key": key } }),
    };
    let revision = mod_revision(swap.expected).to_string();
    json!({ "request_txn": {
        "compare": [{ "key": key, "target": "MOD", "mod_revision": revision }],
        "success": [write],
        "failure": [{ "request_range": { "key": key } }],
    }})
}

/// An absent key has revision 0, and none has -1.
fn mod_revision(expected: Option<Version>) -> i64 {
    match expected.map(|version| i64::try_from(version.get())) {
        None => 0,
        Some(Ok(revision @ 1..)) => revision,
        Some(_) => -1,
    }
}
