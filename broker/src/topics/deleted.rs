//! Telling a log that is deleted from one that this node has yet to hear of.

use std::collections::BTreeSet;

use strandline_engine::{LogId, PartitionName};
use strandline_replicator::store::{MetadataStore, StoreError};

use super::topic::{TopicEntry, is_of_a_topic};

/// Those of `logs` that the store proves to be gone. An absent key proves nothing. `seen` gives
/// the log that has a name on this node.
pub fn deleted(
    store: &dyn MetadataStore,
    logs: &BTreeSet<(PartitionName, LogId)>,
    seen: impl Fn(&PartitionName) -> Option<LogId>,
) -> Result<BTreeSet<LogId>, StoreError> {
    let (logs, mut deleted) = (Vec::from_iter(logs), BTreeSet::new());
    for of_topic in logs.chunk_by(|(one, _), (other, _)| one.topic() == other.topic()) {
        let entry = match TopicEntry::read(store, of_topic[0].0.topic()) {
            Ok((entry, _)) => entry,
            // It is there, but cannot be read.
            Err(StoreError::Refused(_)) => continue,
            Err(error) => return Err(error),
        };
        let is_owned = |log| entry.topic().is_some_and(|topic| topic.owns(log));
        for &&(ref name, log) in of_topic {
            let other = seen(name).filter(|&other| other != log);
            let is_deleted = match is_of_a_topic(log) {
                true if entry.is_deleted(log) => true,
                // What has its name now may be left from an earlier topic.
                true => other.is_some_and(is_owned),
                false => other.is_some(),
            };
            deleted.extend(is_deleted.then_some(log));
        }
    }
    Ok(deleted)
}

#[cfg(test)]
mod tests {
    use strandline_replicator::store::{EmbeddedStore, Swap};

    use super::*;
    use crate::cluster::swap;
    use crate::settings::TopicSettings;
    use crate::topics::topic::{Topic, key};

    #[test]
    fn only_proof_makes_a_log_deleted() {
        let dir = tempfile::tempdir().unwrap();
        let store = EmbeddedStore::open(dir.path()).unwrap();
        let [lost, former, topic] =
            [1, 2, 3].map(|tag| Topic::new(tag, Vec::new(), TopicSettings::default()));
        let mut entry = TopicEntry::of(former.clone());
        entry.delete(&[]);
        entry.set_topic(topic.clone());
        swap(&store, Swap::put(key("t"), None, entry.encode().unwrap())).unwrap();
        swap(&store, Swap::put(key("garbled"), None, "?".into())).unwrap();

        let (old, new) = (former.fresh_log_id(), topic.fresh_log_id());
        for (name, log, seen, is_deleted) in [
            ("t", new, None, false),
            ("t", new, Some(old), false),
            ("garbled", new, None, false),
            ("t", new, Some(topic.fresh_log_id()), true),
            ("t", old, None, true),
            ("t", lost.fresh_log_id(), None, false),
            ("t", lost.fresh_log_id(), Some(new), true),
            ("absent", old, None, false),
        ] {
            let logs = [(PartitionName::new(name, 0).unwrap(), log)].into();
            let found = deleted(&store, &logs, |_| seen).unwrap();
            assert_eq!(found.contains(&log), is_deleted, "{name} {log} {seen:?}");
        }
    }
}
