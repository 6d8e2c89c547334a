//! What a node asks of the store, and waits for, before it takes its id.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use strandline_engine::Engine;

use super::entropy;
use crate::error::Result;
use crate::migration;
use crate::node::{Admission, Config, Exclusion, Holder, Verdict, founding, judge};
use crate::protocol::NodeId;
use crate::store::{MetadataStore, StoreError, Swap, SwapOutcome};
use crate::wire::{ClusterId, Key, MemberEntry, PREFIX, unseal};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Tells a directory from a copy of it: the kernel's boot id, the device and the inode.
pub(super) fn location(dir: &Path) -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let found = fs::metadata(dir).ok()?;
    Some(format!("{}:{}:{}", boot.trim(), found.dev(), found.ino()))
}

pub(super) fn admit(
    id: NodeId,
    engine: &Engine,
    config: &Config,
    store: &dyn MetadataStore,
) -> Result<Admission> {
    // A second replicator on one engine is refused before it asks anything of the store.
    drop(engine.claim_for_repair()?);
    loop {
        match judge(id, engine, config, &store.list(PREFIX)?)? {
            Verdict::Found => {
                let cluster = ClusterId(u128::from(entropy()) << 64 | u128::from(entropy()));
                swap(store, founding(cluster))?;
            }
            Verdict::Upgrade => migration::upgrade(store, lapse_timeout(config.lease))?,
            Verdict::Held(holder) => wait_for_lapse(id, holder, store)?,
            Verdict::Admitted(admission) => return Ok(admission),
        }
    }
}

pub(super) fn swap(store: &dyn MetadataStore, swap: Swap) -> Result<SwapOutcome, StoreError> {
    let outcome = store.compare_and_swap(&[swap]).pop();
    outcome.unwrap_or_else(|| Err(StoreError::Unavailable("it gave no result".into())))
}

/// etcd rounds a lease up, and starts it afresh when it elects a leader of its own.
pub fn lapse_timeout(lease: Duration) -> Duration {
    lease * 2 + Duration::from_secs(5)
}

/// Waits out the registration of a dead process. A live one answers a write of its member key
/// with one of its own, so the refusal need not take a whole lease.
fn wait_for_lapse(node: NodeId, holder: Holder, store: &dyn MetadataStore) -> Result<()> {
    let Holder { address, lease } = holder;
    tracing::info!(%node, ?address, ?lease, "this id is registered; waiting for that to lapse");
    let (registration, member) = (Key::Node(node).to_string(), Key::Member(node).to_string());
    let count = |value: &[u8]| unseal::<MemberEntry>(value).ok().map(|it| it.count);
    let (began, mut asked_at) = (Instant::now(), None);
    while store.get(&registration)?.is_some() {
        let mut has_answered = false;
        match (store.get(&member)?, asked_at) {
            (Some(entry), Some(asked_at)) => has_answered = count(&entry.value) > asked_at,
            (Some(entry), None) => {
                let found = count(&entry.value);
                let outcome = swap(store, Swap::put(&member, Some(entry.version), entry.value))?;
                asked_at = matches!(outcome, SwapOutcome::Applied(_)).then_some(found);
            }
            (None, _) => {}
        }
        if has_answered || began.elapsed() >= lapse_timeout(lease) {
            return Err(Exclusion::IdInUse { node, address }.into());
        }
        thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}
