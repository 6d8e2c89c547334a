//! Many independent swaps in one request.
//!
//! A large batch is first tried as one transaction with every comparison, which writes all or
//! nothing. Otherwise an unconditional transaction holds one small conditional transaction for
//! each swap. That tells which of them conflict, and costs etcd twice the CPU time.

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
/// For fewer swaps, the saving is not worth the risk of a second request.
const ALL_OR_NOTHING_SWAPS_MIN: usize = 16;

#[derive(Deserialize)]
struct Verdict {
    header: Header,
    #[serde(default)]
    succeeded: bool,
}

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
    let (mut failed, mut expects_conflict) = (Vec::new(), false);
    while outcomes.len() < valid.len() && failed.is_empty() {
        let batch = first_batch(keyspace, &valid[outcomes.len()..]);
        let answered = match expects_conflict || batch.len() < ALL_OR_NOTHING_SWAPS_MIN {
            true => send_each(gateway, keyspace, batch),
            false => send_all_or_nothing(gateway, keyspace, batch)
                .transpose()
                .unwrap_or_else(|| send_each(gateway, keyspace, batch)),
        };
        match answered {
            Ok(answered) => {
                expects_conflict =
                    (answered.iter()).any(|it| matches!(it, SwapOutcome::Conflict(_)));
                outcomes.extend(answered);
            }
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

/// `None` if a swap conflicts, and so nothing was written.
fn send_all_or_nothing(
    gateway: &Gateway,
    keyspace: &Keyspace,
    batch: &[&Swap],
) -> Result<Option<Vec<SwapOutcome>>, StoreError> {
    let each = |part: fn(&Keyspace, &Swap) -> Value| -> Value {
        batch.iter().map(|swap| part(keyspace, swap)).collect()
    };
    let request = Value::from_iter([("compare", each(comparison)), ("success", each(write))]);
    let Verdict { header, succeeded } = gateway.call_once("kv/txn", &request)?;
    Ok(succeeded.then(|| vec![SwapOutcome::Applied(header.revision); batch.len()]))
}

fn send_each(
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
    json!({ "request_txn": {
        "compare": [comparison(keyspace, swap)],
        "success": [write(keyspace, swap)],
        "failure": [{ "request_range": { "key": encode(&keyspace.key(&swap.key)) } }],
    }})
}

fn comparison(keyspace: &Keyspace, swap: &Swap) -> Value {
    let (key, revision) = (keyspace.key(&swap.key), mod_revision(swap.expected));
    json!({ "key": encode(&key), "target": "MOD", "mod_revision": revision.to_string() })
}

fn write(keyspace: &Keyspace, swap: &Swap) -> Value {
    let key = encode(&keyspace.key(&swap.key));
    match &swap.value {
        Some(value) => json!({ "request_put": { "key": key, "value": encode(value) } }),
        None => json!({ "request_delete_range": { "key": key } }),
    }
}

/// An absent key has revision 0, and none has -1.
fn mod_revision(expected: Option<Version>) -> i64 {
    match expected.map(|version| i64::try_from(version.get())) {
        None => 0,
        Some(Ok(revision @ 1..)) => revision,
        Some(_) => -1,
    }
}
