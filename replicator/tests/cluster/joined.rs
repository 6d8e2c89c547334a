//! The feature level and the proof against a restored store, on simulated nodes with no network.

use std::collections::BTreeMap;
use std::time::Duration;

use strandline_engine::sim::SimDisk;
use strandline_engine::{Engine, LogConfig};
use strandline_replicator::sim::{
    Output, PREFIX, SimNode, StoreRequest, as_next_release, field_of_next_release,
};
use strandline_replicator::store::{MemoryStore, MetadataStore, Swap, SwapOutcome};
use strandline_replicator::{Acks, Cause, Error, Exclusion, Replicator};

use crate::harness::{batch, id, name, spec};

#[derive(Clone, Copy, PartialEq)]
enum Release {
    This,
    Next,
}

#[derive(Default)]
struct World {
    now: Duration,
    store: MemoryStore,
    engines: BTreeMap<u32, Engine>,
    nodes: BTreeMap<u32, SimNode>,
    runs: u64,
    /// While it is there, writes of member keys wait in it.
    held: Option<Vec<(u32, Swap)>>,
    /// No lease is renewed, and no listing comes.
    is_store_out_of_reach: bool,
}

fn apply(store: &MemoryStore, swap: Swap) -> SwapOutcome {
    store.compare_and_swap(&[swap]).remove(0).unwrap()
}

fn exclusion(error: Error) -> Exclusion {
    match error.cause() {
        Cause::Excluded(reason) => reason.clone(),
        other => panic!("{other}"),
    }
}

impl World {
    fn start(&mut self, node: u32, release: Release) -> Result<(), Exclusion> {
        self.nodes.remove(&node);
        self.runs += 1;
        let (seed, store) = (self.runs, &self.store);
        let engine = self.engines.entry(node).or_insert_with(|| {
            let builder = Engine::builder("/data").journal_bytes(64 << 10);
            builder.open_simulated(&SimDisk::new(seed), seed).unwrap().0
        });
        let mut builder = Replicator::builder(id(node), engine);
        if release == Release::Next {
            builder = as_next_release(builder);
        }
        let listing = store.list(PREFIX).unwrap();
        let joined = SimNode::join(builder, seed, self.now, &listing, |swap| apply(store, swap));
        let joined = joined.map_err(exclusion)?;
        let (key, value, _) = joined.registration();
        let version = store.get(&key).unwrap().map(|entry| entry.version);
        apply(store, Swap::put(key, version, value));
        self.nodes.insert(node, joined);
        Ok(())
    }

    /// Its registration lapses, though the process may live on.
    fn unregister(&self, node: u32) {
        let entry = self
            .store
            .get(&format!("{PREFIX}nodes/{node}"))
            .unwrap()
            .unwrap();
        apply(&self.store, Swap::delete(entry.key, entry.version));
    }

    fn run(&mut self, seconds: u32) {
        for _ in 0..seconds * 20 {
            self.now += Duration::from_millis(50);
            for (&at, node) in &mut self.nodes {
                let engine = &self.engines[&at];
                node.advance(self.now);
                if !self.is_store_out_of_reach {
                    node.handle_lease(self.now);
                    node.handle_listing(self.store.list(PREFIX).unwrap());
                }
                while node.step() | engine.step_commit() | engine.step_upkeep(self.now) {}
                for output in node.take_outputs() {
                    match (output, &mut self.held) {
                        (Output::Store(StoreRequest::Swap(swap, _)), Some(held))
                            if swap.key.contains("members") =>
                        {
                            held.push((at, swap))
                        }
                        (Output::Store(StoreRequest::Swap(swap, _)), _) => {
                            node.handle_swapped(&swap.key.clone(), Ok(apply(&self.store, swap)));
                        }
                        _ => {}
                    }
                }
            }
        }
    }

    fn failure(&self, node: u32) -> Option<Exclusion> {
        self.nodes[&node].failure().map(exclusion)
    }

    /// A copy of the store, whose versions go on from `version`.
    fn snapshot(&self, version: u64) -> MemoryStore {
        let copy = MemoryStore::new();
        let entries = self.store.list(PREFIX).unwrap().entries.into_iter();
        copy.compare_and_swap(&Vec::from_iter(
            entries.map(|it| Swap::put(it.key, None, it.value)),
        ));
        for key in 1..version {
            apply(&copy, Swap::put(format!("other/{key}"), None, "".into()));
        }
        copy
    }
}

#[test]
fn the_level_rises_once_every_node_that_runs_or_holds_a_replica_can_follow() {
    let mut world = World::default();
    for (node, release) in [(1, Release::This), (2, Release::Next), (3, Release::This)] {
        world.start(node, release).unwrap();
    }
    let _created = world.nodes[&2].replicator().create_partition(spec(&[2, 1]));
    world.run(1);
    // The older release rewrites the state, and keeps the field that it does not know.
    let older = world.nodes[&1].replicator().partition(&name()).unwrap();
    world.nodes.remove(&2);
    let mut changed = older.set_min_isr(1);
    world.run(1);
    changed.try_take().unwrap().unwrap();
    let state = world.store.get("strandline/partitions/orders-0").unwrap();
    assert_eq!(field_of_next_release(&state.unwrap().value), Some(2));

    world.start(2, Release::Next).unwrap();
    world.nodes.remove(&1);
    world.unregister(1);
    world.unregister(3);
    world.run(1);
    assert_eq!(world.nodes[&2].feature_level(), 2);

    world.start(1, Release::Next).unwrap();
    world.run(1);
    assert_eq!(
        [1, 2].map(|node| world.nodes[&node].feature_level()),
        [3, 3]
    );
    let too_old = Exclusion::FeatureLevel {
        level: 3,
        min: 2,
        max: 2,
    };
    assert_eq!(world.failure(3), Some(too_old.clone()));
    assert_eq!(world.start(3, Release::This), Err(too_old));
}

#[test]
fn a_raise_that_was_decided_before_an_older_node_started_fails() {
    let mut world = World::default();
    world.start(1, Release::Next).unwrap();
    let node = world.nodes.get_mut(&1).unwrap();
    node.handle_listing(world.store.list(PREFIX).unwrap());
    node.advance(Duration::from_secs(1));
    let raise = node
        .take_outputs()
        .into_iter()
        .find_map(|output| match output {
            Output::Store(StoreRequest::Swap(swap, _)) if swap.key.ends_with("cluster") => {
                Some(swap)
            }
            _ => None,
        });
    world.start(2, Release::This).unwrap();
    assert!(matches!(
        apply(&world.store, raise.unwrap()),
        SwapOutcome::Conflict(_)
    ));
}

#[test]
fn one_nodes_proof_that_the_store_has_gone_back_stops_them_all() {
    let went_back = Exclusion::StoreWentBack { witness: id(1) };
    for (version, is_running) in [(0, false), (0, true), (100, false), (100, true)] {
        let mut world = World::default();
        world.start(1, Release::This).unwrap();
        world.start(2, Release::This).unwrap();
        world.run(1);
        world.nodes.remove(&2);
        let snapshot = world.snapshot(version);
        let _created = world.nodes[&1].replicator().create_partition(spec(&[1]));
        world.run(1);

        world.store = snapshot;
        world.start(2, Release::This).unwrap();
        if is_running {
            world.run(1);
            assert_eq!(world.failure(1), Some(went_back.clone()));
        } else {
            assert_eq!(world.start(1, Release::This), Err(went_back.clone()));
        }
        world.run(1);
        assert_eq!(world.failure(2), Some(went_back.clone()));
        assert_eq!(world.start(2, Release::This), Err(went_back.clone()));
    }
}

#[test]
fn a_node_that_cannot_follow_the_level_still_proves_that_the_store_has_gone_back() {
    let went_back = Exclusion::StoreWentBack { witness: id(1) };
    for is_running in [false, true] {
        let mut world = World::default();
        world.start(1, Release::This).unwrap();
        world.run(1);
        let snapshot = world.snapshot(100);
        let _created = world.nodes[&1].replicator().create_partition(spec(&[1]));
        world.run(1);

        let witness = world.nodes.remove(&1).unwrap();
        world.store = snapshot;
        world.unregister(1);
        world.start(2, Release::Next).unwrap();
        world.run(10);
        assert_eq!(world.nodes[&2].feature_level(), 3);
        if is_running {
            world.nodes.insert(1, witness);
        } else {
            drop(witness);
            assert_eq!(world.start(1, Release::This), Err(went_back.clone()));
        }
        world.run(1);
        assert_eq!(world.failure(2), Some(went_back.clone()));
    }
}

#[test]
fn a_smaller_isr_and_new_settings_take_effect_only_once_they_are_proven() {
    let mut world = World::default();
    world.start(1, Release::This).unwrap();
    world.run(1);
    world.held = Some(Vec::new());
    let _created = world.nodes[&1]
        .replicator()
        .create_partition(spec(&[1, 2]).min_isr(1));
    world.run(15);
    let partition = world.nodes[&1].replicator().partition(&name()).unwrap();
    assert_eq!(partition.status().unwrap().isr, [id(1)]);
    let mut write = partition.try_submit(&batch("a"), Acks::All).unwrap();
    let config = LogConfig::default().segment_bytes(1 << 20);
    let _reconfigured = partition.reconfigure(config);
    world.run(1);
    let log = world.engines[&1].log(&name()).unwrap();
    assert_eq!(partition.status().unwrap().config, config);
    assert!(write.try_take().is_none() && log.config() != config);

    for (at, swap) in world.held.take().unwrap() {
        let node = world.nodes.get_mut(&at).unwrap();
        node.handle_swapped(&swap.key.clone(), Ok(apply(&world.store, swap)));
    }
    world.run(1);
    write.try_take().unwrap().unwrap();
    assert_eq!(log.config(), config);
}

/// The other member could start meanwhile, delete the partition, and be told that nobody serves it.
#[test]
fn only_the_sole_member_of_a_cluster_serves_alone_without_the_store() {
    for has_other_member in [false, true] {
        let mut world = World::default();
        world.start(1, Release::This).unwrap();
        if has_other_member {
            world.start(2, Release::This).unwrap();
            world.nodes.remove(&2);
            world.unregister(2);
        }
        world.run(1);
        let _created = world.nodes[&1].replicator().create_partition(spec(&[1]));
        world.run(1);
        let partition = world.nodes[&1].replicator().partition(&name()).unwrap();
        assert!(partition.bounds().is_ok());

        world.is_store_out_of_reach = true;
        world.run(10);
        assert_eq!(partition.bounds().is_ok(), !has_other_member);
    }
}
