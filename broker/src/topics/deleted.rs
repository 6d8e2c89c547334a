//! Telling a log that is deleted from one that this node has yet to hear of.

use std::collections::BTreeSet;

use strandline_engine::{LogId, PartitionName};
use strandline_replicator::store::{MetadataStore, StoreError};

use super::Topics;
use super::record::{Topic, is_of_a_topic};

impl Topics {
    /// Those of `logs`, each with the name that it once had, that are proven to be deleted.
    ///
    /// This node's view proves nothing, as it may not have come to a log's creation yet.
    pub async fn deleted(
        &self,
        logs: BTreeSet<(PartitionName, LogId)>,
    ) -> Result<BTreeSet<LogId>, StoreError> {
        if logs.is_empty() {
            return Ok(BTreeSet::new());
        }
        let replicator = self.replicator.clone();
        let seen = move |name: &PartitionName| Some(replicator.partition(name).ok()?.log_id());
        (self.store.call(move |store| deleted(store, &logs, seen))).await
    }
}

fn deleted(
    store: &dyn MetadataStore,
    logs: &BTreeSet<(PartitionName, LogId)>,
    seen: impl Fn(&PartitionName) -> Option<LogId>,
) -> Result<BTreeSet<LogId>, StoreError> {
    let (logs, mut deleted) = (Vec::from_iter(logs), BTreeSet::new());
    for of_topic in logs.chunk_by(|(one, _), (other, _)| one.topic() == other.topic()) {
        let topic = match Topic::read(store, of_topic[0].0.topic()) {
            Ok(topic) => topic.map(|(topic, _)| topic),
            // It is there, but cannot be read.
            Err(StoreError::Refused(_)) => continue,
            Err(error) => return Err(error),
        };
        let is_owned = |log| topic.as_ref().is_some_and(|topic| topic.owns(log));
        for &&(ref name, log) in of_topic {
            let other = seen(name).filter(|&other| other != log);
            let is_deleted = match is_of_a_topic(log) {
                // What has its name now may be left from an earlier topic.
                true => !is_owned(log) || other.is_some_and(is_owned),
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
    use crate::settings::{Settings, TopicSettings};
    use crate::topics::record::key;

    #[test]
    fn only_proof_makes_a_log_deleted() {
        let dir = tempfile::tempdir().unwrap();
        let store = EmbeddedStore::open(dir.path()).unwrap();
        let settings = TopicSettings::inheriting(&Settings::default());
        let [former, topic] = [(); 2].map(|()| Topic::new(Vec::new(), settings.clone()));
        swap(&store, Swap::put(key("t"), None, topic.encode().unwrap())).unwrap();
        swap(&store, Swap::put(key("garbled"), None, "?".into())).unwrap();

        let (old, new) = (former.fresh_log_id(), topic.fresh_log_id());
        for (name, log, seen, is_deleted) in [
            ("t", new, None, false),
            ("t", new, Some(old), false),
            ("garbled", new, None, false),
            ("t", new, Some(topic.fresh_log_id()), true),
            ("t", old, None, true),
            ("absent", old, None, true),
        ] {
            let logs = [(PartitionName::new(name, 0).unwrap(), log)].into();
            let found = deleted(&store, &logs, |_| seen).unwrap();
            assert_eq!(found.contains(&log), is_deleted, "{name} {log} {seen:?}");
        }
    }
}
