//! What every store here refuses, so that a program tested on one runs on the others.

use std::collections::BTreeMap;
use std::time::Duration;

use super::contract::{StoreError, Swap};

const KEY_BYTES_MAX: usize = 1024;
/// Leaves room under etcd's default limit of 1.5 MiB a request.
const VALUE_BYTES_MAX: usize = 1 << 20;
const TTL_MAX: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) fn check_key(key: &str) -> Result<(), StoreError> {
    if (1..=KEY_BYTES_MAX).contains(&key.len()) {
        return Ok(());
    }
    Err(StoreError::Refused(format!(
        "a key must have 1 to {KEY_BYTES_MAX} bytes, not {}",
        key.len()
    )))
}

/// One verdict for each swap. A repeated key fails every swap that names it.
pub(super) fn check_swaps(swaps: &[Swap]) -> Vec<Result<(), StoreError>> {
    let mut uses = BTreeMap::<&str, usize>::new();
    for swap in swaps {
        *uses.entry(&swap.key).or_default() += 1;
    }
    let check = |Swap { key, value, .. }: &Swap| {
        check_write(key, value.as_deref().unwrap_or_default())?;
        match uses[key.as_str()] {
            1 => Ok(()),
            count => Err(StoreError::Refused(format!(
                "the key {key:?} appears {count} times in one call"
            ))),
        }
    };
    swaps.iter().map(check).collect()
}

pub(super) fn check_registration(key: &str, value: &[u8], ttl: Duration) -> Result<(), StoreError> {
    check_write(key, value)?;
    if ttl.is_zero() || ttl > TTL_MAX {
        return Err(StoreError::Refused(format!(
            "a time to live must be above zero and at most a day, not {ttl:?}"
        )));
    }
    Ok(())
}

fn check_write(key: &str, value: &[u8]) -> Result<(), StoreError> {
    check_key(key)?;
    if value.len() > VALUE_BYTES_MAX {
        return Err(StoreError::Refused(format!(
            "the value of {key:?} has {} bytes; the limit is {VALUE_BYTES_MAX}",
            value.len()
        )));
    }
    Ok(())
}
