//! Many independent swaps in one request.
//!
//! A large batch is first tried as one transaction with every comparison, which writes all or
//! nothing. Otherwise an unconditional transaction holds one small conditional transaction for
//! each swap. That tells which of them conflict, and costs etcd more.

use super::client::Client;
use super::failure::Failure;
use super::keyspace::Keyspace;
use super::wire::{self, Action, Compare, Delete, Operation, OperationReply, Put, Range, Txn};
use crate::store::contract::{StoreError, Swap, SwapOutcome, Version};
use crate::store::limits;

/// etcd allows 128 operations, counting those of the outer transaction and of one inner one.
const BATCH_SWAPS_MAX: usize = 127;
/// etcd allows 1.5 MiB. The rest is for framing.
const BATCH_BYTES_MAX: usize = 1 << 20;
/// For fewer swaps, the saving is not worth the risk of a second request.
const ALL_OR_NOTHING_SWAPS_MIN: usize = 16;

pub(super) fn compare_and_swap(
    client: &Client,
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
            true => send_each(client, keyspace, batch),
            false => send_all_or_nothing(client, keyspace, batch)
                .transpose()
                .unwrap_or_else(|| send_each(client, keyspace, batch)),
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
    client: &Client,
    keyspace: &Keyspace,
    batch: &[&Swap],
) -> Result<Option<Vec<SwapOutcome>>, StoreError> {
    let reply = client.call_once(&Txn {
        compare: batch
            .iter()
            .map(|swap| comparison(keyspace, swap))
            .collect(),
        success: batch.iter().map(|swap| write(keyspace, swap)).collect(),
        failure: Vec::new(),
    })?;
    let applied = SwapOutcome::Applied(wire::revision(reply.header)?);
    Ok(reply.succeeded.then(|| vec![applied; batch.len()]))
}

fn send_each(
    client: &Client,
    keyspace: &Keyspace,
    batch: &[&Swap],
) -> Result<Vec<SwapOutcome>, StoreError> {
    let reply = client.call_once(&Txn {
        compare: Vec::new(),
        success: batch
            .iter()
            .map(|it| conditional_write(keyspace, it))
            .collect(),
        failure: vec![permission_check(keyspace, batch[0])],
    })?;
    let revision = wire::revision(reply.header)?;
    let outcome = |OperationReply { txn, .. }| {
        let mut txn = txn?;
        if txn.succeeded {
            return Some(SwapOutcome::Applied(revision));
        }
        let found = txn.replies.pop()?.page?.pairs.pop();
        Some(SwapOutcome::Conflict(
            found.and_then(|pair| keyspace.entry(pair)),
        ))
    };
    let outcomes: Option<Vec<_>> = reply.replies.into_iter().map(outcome).collect();
    let outcomes = outcomes.filter(|outcomes| outcomes.len() == batch.len());
    Ok(outcomes.ok_or_else(|| Failure::not_etcds("it does not answer each swap"))?)
}

/// etcd 3.4.23 checks no permission inside an inner transaction. So that a store with no right to
/// write is told so, the branch that is never taken writes beside one of the keys.
fn permission_check(keyspace: &Keyspace, swap: &Swap) -> Operation {
    let key = keyspace.key(&format!("{}\0", swap.key));
    Action::Delete(Delete { key }).into()
}

fn conditional_write(keyspace: &Keyspace, swap: &Swap) -> Operation {
    let read = Action::Range(Range::of(keyspace.key(&swap.key)));
    let txn = Txn {
        compare: vec![comparison(keyspace, swap)],
        success: vec![write(keyspace, swap)],
        failure: vec![read.into()],
    };
    Action::Txn(txn).into()
}

fn comparison(keyspace: &Keyspace, swap: &Swap) -> Compare {
    Compare::last_changed_at(keyspace.key(&swap.key), mod_revision(swap.expected))
}

fn write(keyspace: &Keyspace, swap: &Swap) -> Operation {
    let key = keyspace.key(&swap.key);
    match swap.value.clone() {
        Some(value) => Action::Put(Put {
            key,
            value,
            lease: 0,
        })
        .into(),
        None => Action::Delete(Delete { key }).into(),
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
