//! Makes the partitions match the topics.
//!
//! Every change to a topic is one swap of its record, so none is ever half made. The running
//! broker with the lowest id then carries it out, and its successor finishes what it left. Two that
//! both take themselves for the controller do no harm, as the record alone says what to do.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Weak;
use std::time::{Duration, Instant};

use strandline_engine::{LogConfig, PartitionName};
use strandline_replicator::store::StoreError;
use strandline_replicator::{Cause, Error, NodeId, Partition, PartitionSpec, Ticket};

use super::catalog::{Agenda, note};
use super::layout::DEFAULT_REPLICAS;
use super::record::{Topic, is_of_a_topic};
use super::{Edit, OFFSETS_TOPIC, Topics, is_internal};
use crate::cluster::running_nodes;
use crate::settings::Resolved;

/// How soon a new controller starts, and how long it waits for a step.
const TICK: Duration = Duration::from_millis(500);
/// How often everything is compared, to undo the late steps of a former controller.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// A way in which a partition differs from its topic.
pub enum Step {
    Create(PartitionSpec),
    Delete(Partition),
    Reconfigure(Partition, LogConfig),
    SetMinIsr(Partition, u32),
    Reassign(Partition, Vec<NodeId>),
    /// Other steps may wait behind a move, and nothing tells the controller of its end.
    AwaitMove,
    /// Only an operator can help, for this reason.
    Obstructed(PartitionName, &'static str),
}

enum Begun {
    Creation(Ticket<Partition>),
    Edit(Ticket<()>),
    Move(Ticket<()>),
    Wait,
}

/// Runs until the topics are dropped.
pub fn run(topics: &Weak<Topics>) {
    let mut unfinished = Agenda::new();
    let mut next_sweep = Instant::now();
    while let Some(topics) = topics.upgrade() {
        let patience = if unfinished.is_empty() {
            TICK
        } else {
            TICK / 10
        };
        let mut agenda = topics.catalog.take_changed(patience);
        let running = running_nodes(&topics.replicator);
        if running.first().map(|node| node.id) != Some(topics.replicator.id()) {
            (next_sweep, unfinished) = (Instant::now(), Agenda::new());
            continue;
        }
        if Instant::now() >= next_sweep {
            next_sweep = Instant::now() + SWEEP_INTERVAL;
            topics.note_everything(&mut agenda);
        }
        topics.widen_offsets_topic(running.len());
        for (name, count) in &unfinished {
            note(&mut agenda, name, *count);
        }
        unfinished = topics.carry_out(agenda);
    }
}

impl Topics {
    /// Nobody chose its replicas, and it may have been made before the other nodes first started.
    fn widen_offsets_topic(&self, running: usize) {
        let replicas = running.min(DEFAULT_REPLICAS);
        let is_narrow = (self.get(OFFSETS_TOPIC))
            .is_some_and(|it| it.assignment.iter().any(|nodes| nodes.len() < replicas));
        if is_narrow && self.settings.offsets_replication_factor.is_none() {
            let (store, edit) = (self.store.blocking(), Edit::Widen(replicas));
            if let Err(error) = self.swap_in(store, OFFSETS_TOPIC.into(), &edit, false) {
                tracing::warn!(%error, "cannot add replicas to {OFFSETS_TOPIC}");
            }
        }
    }

    fn note_everything(&self, agenda: &mut Agenda) {
        for (name, topic) in self.catalog.all() {
            note(agenda, &name, topic.partition_count());
        }
        for partition in self.replicator.partitions() {
            if is_of_a_topic(partition.log_id()) {
                let name = partition.name();
                note(agenda, name.topic(), name.index() as usize + 1);
            }
        }
    }

    /// Takes one step for each partition that needs it, and returns the topics to look at again.
    fn carry_out(&self, mut agenda: Agenda) -> Agenda {
        let mut begun = Vec::new();
        agenda.retain(|name, &mut count| {
            let found = self.found(name, 0..count);
            let known = self.catalog.get(name);
            let mut due = steps(&found, known.as_deref()).peekable();
            let is_unfinished = due.peek().is_some();
            if due.all(|step| matches!(step, Step::AwaitMove)) {
                return is_unfinished;
            }
            // A partition is made only after its topic's record. So if a read that comes after
            // the sight of a partition does not show its topic, that topic is gone for good.
            let topic = match Topic::read(self.store.blocking(), name) {
                Ok(topic) => topic.map(|(topic, _)| topic),
                Err(error @ StoreError::Refused(_)) => {
                    tracing::warn!(topic = name, %error, "leaving a topic's partitions as they are");
                    return false;
                }
                Err(error) => {
                    tracing::debug!(topic = name, %error, "cannot read a topic");
                    return true;
                }
            };
            let before = begun.len();
            let steps = steps(&found, topic.as_ref());
            begun.extend(steps.filter_map(|step| Some((name.clone(), self.begin(step)?))));
            begun.len() > before
        });
        for (name, step) in begun {
            let outcome = match step {
                Begun::Creation(ticket) => ticket.timeout(TICK).blocking().map(drop),
                Begun::Edit(ticket) => ticket.timeout(TICK).blocking(),
                // Long enough to hear a refusal. The copying goes on without us.
                Begun::Move(ticket) => ticket.timeout(TICK / 50).blocking(),
                Begun::Wait => Ok(()),
            };
            if let Err(error) = outcome
                && !is_passing(&error)
                && agenda.remove(&name).is_some()
            {
                tracing::warn!(topic = name, %error, "cannot bring a partition in line");
            }
        }
        agenda
    }

    /// Some partition names of a topic, and what has each.
    pub(super) fn found(
        &self,
        name: &str,
        indexes: Range<usize>,
    ) -> Vec<(PartitionName, Option<Partition>)> {
        let names = indexes.filter_map(|index| PartitionName::new(name, index as u32).ok());
        let found = names.map(|name| {
            let partition = self.replicator.partition(&name).ok();
            (name, partition)
        });
        found.collect()
    }

    fn begin(&self, step: Step) -> Option<Begun> {
        Some(match step {
            Step::Create(spec) => Begun::Creation(self.replicator.create_partition(spec)),
            Step::Delete(partition) => {
                let (name, log) = (partition.name(), partition.log_id());
                tracing::info!(partition = %name, %log, "deleting, as its topic is gone");
                Begun::Edit(partition.delete())
            }
            Step::Reconfigure(partition, to) => {
                tracing::info!(partition = %partition.name(), ?to, "reconfiguring");
                Begun::Edit(partition.reconfigure(to))
            }
            Step::SetMinIsr(partition, to) => {
                tracing::info!(partition = %partition.name(), to, "setting min ISR");
                Begun::Edit(partition.set_min_isr(to))
            }
            Step::Reassign(partition, to) => {
                tracing::info!(partition = %partition.name(), ?to, "adding replicas");
                Begun::Move(partition.reassign(to))
            }
            Step::AwaitMove => Begun::Wait,
            Step::Obstructed(partition, why) => {
                tracing::warn!(%partition, "cannot bring a partition in line: {why}");
                return None;
            }
        })
    }
}

/// What each of the partitions `found` needs next.
pub fn steps(
    found: &[(PartitionName, Option<Partition>)],
    topic: Option<&Topic>,
) -> impl Iterator<Item = Step> {
    // The min ISR depends on the partition's own replicas, and resolving is too slow to do for each.
    let mut by_replicas = BTreeMap::new();
    found.iter().filter_map(move |(name, partition)| {
        let index = name.index() as usize;
        let wanted = topic.and_then(|topic| {
            let replicas = topic.assignment.get(index)?.len();
            let resolve = || topic.settings.resolve(replicas).ok();
            Some((topic, *by_replicas.entry(replicas).or_insert_with(resolve)))
        });
        match (partition.clone(), wanted) {
            (None, None) => None,
            (_, Some((_, None))) => Some(Step::Obstructed(
                name.clone(),
                "its topic's settings are not valid",
            )),
            (None, Some((topic, Some(resolved)))) => {
                let replicas = &topic.assignment[index];
                let spec = PartitionSpec::new(name.clone(), replicas.iter().copied())
                    .log_id(topic.fresh_log_id())
                    .config(resolved.log)
                    .min_isr(resolved.min_isr);
                Some(Step::Create(spec))
            }
            (Some(partition), Some((topic, Some(resolved)))) if topic.owns(partition.log_id()) => {
                adjustment(partition, &topic.assignment[index], resolved)
            }
            (Some(partition), _) if is_of_a_topic(partition.log_id()) => {
                Some(Step::Delete(partition))
            }
            (Some(_), wanted) => wanted.map(|_| {
                Step::Obstructed(name.clone(), "a partition that no broker made has its name")
            }),
        }
    })
}

fn adjustment(partition: Partition, assigned: &[NodeId], resolved: Resolved) -> Option<Step> {
    let status = partition.status().ok()?;
    let replicas = status.replicas.len();
    let Resolved { log, min_isr } = resolved;
    if status.config != log {
        Some(Step::Reconfigure(partition, log))
    } else if status.moving_to.is_some() {
        Some(Step::AwaitMove)
    } else if replicas < assigned.len() && is_internal(partition.name().topic()) {
        Some(Step::Reassign(partition, assigned.to_vec()))
    } else if status.min_isr != replicas.min(min_isr as usize) {
        Some(Step::SetMinIsr(partition, min_isr))
    } else {
        None
    }
}

fn is_passing(error: &Error) -> bool {
    match error.cause() {
        Cause::PartitionExists(_) => true,
        // A client would try another replica. We would meet the same log again.
        Cause::Halted(_) => false,
        _ => error.is_retriable(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use strandline_engine::Engine;
    use strandline_replicator::Replicator;
    use strandline_replicator::store::{MemoryStore, MetadataStore, Swap};

    use super::*;
    use crate::cluster::Store;
    use crate::settings::{Settings, TopicSettings};
    use crate::topics::record::key;

    #[test]
    fn a_topic_stays_on_the_agenda_until_its_move_has_ended() {
        let (dir, store) = (tempfile::tempdir().unwrap(), MemoryStore::new());
        let (engine, _) = Engine::builder(dir.path())
            .journal_bytes(1 << 20)
            .open()
            .unwrap();
        let (here, absent) = (NodeId::new(1), NodeId::new(2));
        let topic = Topic::new(
            vec![vec![here]],
            TopicSettings::inheriting(&Settings::default()),
        );
        store.compare_and_swap(&[Swap::put(key("t"), None, topic.encode().unwrap())]);
        let replicator = Replicator::builder(here, &engine).store(store.clone());
        let topics = Topics {
            replicator: replicator.start().unwrap(),
            store: Store::new(Arc::new(store.clone())),
            settings: Arc::default(),
            catalog: Arc::default(),
        };
        topics.catalog.load(&store).unwrap();
        let found = topics.found("t", 0..1);
        let Some(Step::Create(spec)) = steps(&found, Some(&topic)).next() else {
            panic!("its partition is yet to be made");
        };
        let partition = topics.replicator.create_partition(spec).blocking().unwrap();
        let agenda = Agenda::from([("t".to_owned(), 1)]);

        drop(partition.reassign([here, absent]));
        let moving = partition.wait_until(|status| status.moving_to.is_some());
        moving.blocking().unwrap();
        assert_eq!(topics.carry_out(agenda.clone()), agenda);

        partition.reassign([here]).blocking().unwrap();
        assert_eq!(topics.carry_out(agenda), Agenda::new());
    }
}
