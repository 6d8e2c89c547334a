//! The same node with no thread, socket or clock.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use strandline_engine::sim::SimDisk;
use strandline_engine::{Batch, Engine, Offset, PartitionName};
use strandline_replicator::sim::ConnectionId;
use strandline_replicator::sim::protocol::Body;
use strandline_replicator::sim::{Frame, Key, Output, PREFIX, SimNode, StoreRequest, decode_frame};
use strandline_replicator::store::{MemoryStore, MetadataStore, Swap};
use strandline_replicator::{Acks, Cause, Error, Event, PartitionSpec, Replicator, Submit, Ticket};

use crate::harness::{batch, id, name, spec};

const WINDOW: usize = 1024;

/// Three nodes on a network and a store that never fail.
struct World {
    now: Duration,
    nodes: Vec<(SimNode, Engine)>,
    store: MemoryStore,
    /// The other end of each end of a connection.
    wires: BTreeMap<(usize, ConnectionId), (usize, ConnectionId)>,
    trace: Vec<Output>,
    /// The first node hears nothing from the store once its next swap has landed.
    deafens: bool,
    is_deaf: bool,
    /// While it is there, acknowledgements wait in it, each with where it is going.
    held_acks: Option<Vec<(usize, ConnectionId, Bytes)>>,
}

impl World {
    fn new(seed: u64) -> Self {
        Self::with_disks(seed, &[])
    }

    /// The first node has the directories `/data` and `/more`, if it is given `disks` for them.
    fn with_disks(seed: u64, disks: &[SimDisk]) -> Self {
        let store = MemoryStore::new();
        let start = |node: u32| {
            let seed = seed * 10 + u64::from(node);
            let builder = Engine::builder("/data").journal_bytes(64 << 10);
            let opened = match node == 0 && !disks.is_empty() {
                true => (builder.add_dir("/more")).open_simulated_on(|index| &disks[index], seed),
                false => builder.open_simulated(&SimDisk::new(seed), seed),
            };
            let (engine, _) = opened.unwrap();
            let builder = Replicator::builder(id(node), &engine).connection_window_bytes(WINDOW);
            let node = SimNode::new(builder, seed, Duration::ZERO).unwrap();
            let (key, value, _) = node.registration();
            store.compare_and_swap(&[Swap::put(key, None, value)]);
            (node, engine)
        };
        let nodes = (0..3).map(start).collect();
        Self {
            now: Duration::ZERO,
            nodes,
            store,
            wires: BTreeMap::new(),
            trace: Vec::new(),
            deafens: false,
            is_deaf: false,
            held_acks: None,
        }
    }

    fn run_a_millisecond(&mut self) {
        self.now += Duration::from_millis(1);
        for at in 0..self.nodes.len() {
            let (node, engine) = &mut self.nodes[at];
            node.advance(self.now);
            node.handle_lease(self.now);
            if !(at == 0 && self.is_deaf) {
                node.handle_listing(self.store.list(PREFIX).unwrap());
            }
            while node.step() | engine.step_commit() | engine.step_upkeep(self.now) {}
            for output in node.take_outputs() {
                self.carry_out(at, &output);
                self.trace.push(output);
            }
        }
    }

    /// Lets a tick pass, with nothing else to do.
    fn rest(&mut self) {
        (0..300).for_each(|_| self.run_a_millisecond());
    }

    fn carry_out(&mut self, at: usize, output: &Output) {
        match output {
            Output::Dial(connection, to) => {
                let to = to.get() as usize;
                let (near, far) = ((at, *connection), (to, self.nodes[to].0.accept()));
                self.wires.extend([(near, far), (far, near)]);
            }
            Output::Send(connection, frame) => {
                let (to, connection) = self.wires[&(at, *connection)];
                match (body_of(frame), &mut self.held_acks) {
                    (Some(Body::Ack(_)), Some(held)) => held.push((to, connection, frame.clone())),
                    _ => self.nodes[to].0.receive(connection, frame),
                }
            }
            Output::Store(StoreRequest::Swap(swap, _)) => {
                let result = self
                    .store
                    .compare_and_swap(std::slice::from_ref(swap))
                    .remove(0);
                match at == 0 && self.deafens {
                    true => self.is_deaf = true,
                    false => self.nodes[at].0.handle_swapped(&swap.key, result),
                }
            }
            Output::HangUp(_) | Output::Store(StoreRequest::Get(_)) => {
                panic!("needless {output:?}")
            }
        }
    }

    fn resolve<T>(&mut self, mut ticket: Ticket<T>) -> T {
        loop {
            match ticket.try_take() {
                Some(result) => return result.unwrap(),
                None => self.run_a_millisecond(),
            }
        }
    }
}

/// The first node leads a partition on each of its disks, and the first disk then suffers `harm`.
fn harm_a_disk(harm: impl Fn(&SimDisk)) {
    let disks = [SimDisk::new(1), SimDisk::new(2)];
    let mut world = World::with_disks(1, &disks);
    world.run_a_millisecond();
    let [harmed, spared] = [name(), PartitionName::new("other", 0).unwrap()].map(|name| {
        let spec = PartitionSpec::new(name, [0, 1, 2].map(id));
        let partition = world.resolve(world.nodes[0].0.replicator().create_partition(spec));
        world.resolve(partition.try_submit(&batch("a"), Acks::All).unwrap());
        partition
    });
    let log = |world: &World| world.nodes[0].1.log(&name()).unwrap();
    assert!(log(&world).dir().starts_with("/data"));

    harm(&disks[0]);
    let large = batch(&"x".repeat(100_000));
    loop {
        assert!(world.now < Duration::from_secs(20), "{:?}", harmed.status());
        for (node, _) in &world.nodes {
            let partition = node.replicator().partition(&name()).unwrap();
            let is_due = world.now.subsec_millis().is_multiple_of(250);
            drop(is_due.then(|| partition.try_submit(&large, Acks::All)));
        }
        world.run_a_millisecond();
        let (log, status) = (log(&world), harmed.status().unwrap());
        if log.dir().starts_with("/more") && status.isr.len() == 3 && log.bounds().end.get() > 1 {
            assert_eq!(status.unclean_epoch, None);
            break;
        }
    }
    world.resolve(spared.try_submit(&batch("b"), Acks::All).unwrap());
    assert_eq!(spared.status().unwrap().isr.len(), 3);
}

#[test]
fn a_replica_on_a_failed_disk_is_copied_again_onto_another() {
    harm_a_disk(|disk| disk.crash_after(0));
}

#[test]
fn a_replica_on_a_full_disk_moves_to_another() {
    harm_a_disk(|disk| disk.set_capacity(Some(disk.used_bytes())));
}

fn body_of(frame: &Bytes) -> Option<Body> {
    match decode_frame(frame).unwrap() {
        Frame::Message(message) => Some(message.body),
        _ => None,
    }
}

/// Writes, hands over by shutting the leader down, and writes again.
fn trace(seed: u64) -> Vec<Output> {
    let mut world = World::new(seed);
    world.run_a_millisecond();
    let first = world.resolve(
        world.nodes[0]
            .0
            .replicator()
            .create_partition(spec(&[0, 1, 2])),
    );
    world.resolve(first.try_submit(&batch("a"), Acks::All).unwrap());

    let shutdown = world.nodes[0].0.begin_shutdown();
    world.resolve(shutdown);
    let second = world.nodes[1].0.replicator().partition(&name()).unwrap();
    let appended = world.resolve(second.try_submit(&batch("b"), Acks::All).unwrap());
    assert_eq!(appended.base_offset.get(), 1);
    assert_eq!(
        world.nodes[1].0.inspect(&name()).unwrap().maximal_isr,
        [id(1), id(2)]
    );
    assert!(
        world.now < Duration::from_millis(100),
        "something waited for a timer"
    );
    world.trace
}

#[test]
fn another_nodes_partition_has_a_slot_only_while_it_is_in_use() {
    let mut world = World::new(1);
    world.run_a_millisecond();
    let bystander = world.nodes[2].0.replicator().clone();
    let mut events = bystander.events();
    let created = world.resolve(bystander.create_partition(spec(&[0, 1])));
    world.rest();
    let (from_slot, census) = (created.status(), bystander.metrics().unwrap().partitions);
    assert_eq!(world.nodes[2].0.slot_count(), 1);

    drop(created);
    world.rest();
    let partition = bystander.partition(&name()).unwrap();
    assert_eq!(
        format!(
            "{:?}",
            (partition.status(), bystander.metrics().unwrap().partitions)
        ),
        format!("{:?}", (from_slot, census))
    );
    assert_eq!(bystander.partitions().len(), 1);
    assert!(bystander.hosted_partitions().is_empty());

    while events.try_recv().is_some() {}
    let leader = world.nodes[0].0.replicator().partition(&name()).unwrap();
    world.resolve(leader.move_leadership(id(1)));
    world.rest();
    assert_eq!(partition.status().unwrap().leader, Some(id(1)));
    let last = std::iter::from_fn(|| events.try_recv()).last();
    assert!(matches!(last, Some(Event::Leader { leader, .. }) if leader == Some(id(1))));
    assert_eq!(world.nodes[2].0.slot_count(), 0);

    // A former replica keeps its slot for the rest of the epoch.
    world.resolve(leader.reassign([id(1), id(2)]));
    drop(leader);
    world.rest();
    assert!(world.nodes[0].0.replicator().hosted_partitions().is_empty());
    assert_eq!(world.nodes[0].0.slot_count(), 1);

    // The same handle serves now that its node is a replica.
    world.resolve(partition.move_leadership(id(2)));
    world.resolve(partition.try_submit(&batch("a"), Acks::All).unwrap());
    assert_eq!(bystander.hosted_partitions().len(), 1);
    world.rest();
    assert_eq!(world.nodes[0].0.slot_count(), 0);
}

#[test]
fn a_late_read_does_not_bring_a_deleted_partition_back() {
    let mut world = World::new(1);
    world.run_a_millisecond();
    let bystander = world.nodes[2].0.replicator().clone();
    let partition = world.resolve(bystander.create_partition(spec(&[0, 1])));
    let key = Key::Partition(name()).to_string();
    let late = world.store.get(&key).unwrap().unwrap();
    world.resolve(partition.delete());
    drop(partition);
    world.rest();
    assert_eq!(world.store.get(&key), Ok(None));
    assert_eq!(world.nodes[2].0.slot_count(), 0);

    let again = bystander.create_partition(spec(&[1, 0]));
    world.nodes[2].0.handle_entry(&late);
    assert!(bystander.partitions().is_empty());
    assert_eq!(world.resolve(again).status().unwrap().leader, Some(id(1)));
}

#[test]
fn a_peers_hang_up_wakes_only_the_partitions_that_it_is_a_replica_of() {
    let mut world = World::new(1);
    world.run_a_millisecond();
    for index in 0..20 {
        let replicas = [id(0), id(if index < 3 { 2 } else { 1 })];
        let spec = PartitionSpec::new(PartitionName::new("t", index).unwrap(), replicas);
        world.resolve(world.nodes[0].0.replicator().create_partition(spec));
    }
    world.rest();
    let mut wires = world.wires.iter();
    let (&(_, connection), _) = wires.find(|(near, far)| (near.0, far.0) == (0, 2)).unwrap();
    let node = &mut world.nodes[0].0;
    while node.step() {}
    node.disconnected(connection);
    // Two tasks close the connections.
    assert_eq!((0..).take_while(|_| node.step()).count(), 2 + 3);
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(trace(1), trace(1));
    assert_ne!(trace(1), trace(2));
}

/// The successor ends its session on seeing the resignation, which must not look to the leader
/// like a reason to call the hand-over off.
#[test]
fn a_leader_takes_no_write_while_its_resignation_is_unanswered() {
    let mut world = World::new(1);
    world.run_a_millisecond();
    let first = world.resolve(
        world.nodes[0]
            .0
            .replicator()
            .create_partition(spec(&[0, 1, 2])),
    );
    world.resolve(first.try_submit(&batch("a"), Acks::All).unwrap());

    world.deafens = true;
    let second = world.nodes[1].0.replicator().partition(&name()).unwrap();
    world.resolve(second.move_leadership(id(1)));
    world.run_a_millisecond();
    let record = world.nodes[0].0.inspect(&name()).unwrap().record.unwrap();
    assert_eq!(record.leader.map(|leader| leader.node), Some(id(0)));
    assert!(matches!(
        first.try_submit(&batch("c"), Acks::All),
        Err(Error::Rejected(_))
    ));
}

#[test]
fn a_snapshot_of_producers_waits_for_room_on_the_connection() {
    let mut world = World::new(1);
    world.run_a_millisecond();
    let emptied = PartitionSpec::new(PartitionName::new("emptied", 0).unwrap(), [id(0)]);
    let [busy, emptied] = [spec(&[0, 1]), emptied].map(|spec| {
        let created = world.nodes[0].0.replicator().create_partition(spec);
        world.resolve(created)
    });
    let idempotent = Batch::builder().producer(1, 0, 0).record(None, None);
    world.resolve(
        emptied
            .try_submit(&idempotent.build().unwrap(), Acks::All)
            .unwrap(),
    );
    world.resolve(emptied.delete_before(Offset::new(1)));
    world.resolve(busy.try_submit(&batch("a"), Acks::All).unwrap());

    world.held_acks = Some(Vec::new());
    world.resolve(
        busy.try_submit(&batch(&"x".repeat(WINDOW)), Acks::Leader)
            .unwrap(),
    );
    let moved = emptied.reassign([id(0), id(1)]);
    let snapshots = |world: &World| {
        let is_snapshot = |frame| matches!(body_of(frame), Some(Body::Producers(_)));
        let outputs = world.trace.iter();
        (outputs.filter(|output| matches!(output, Output::Send(_, frame) if is_snapshot(frame))))
            .count()
    };
    (0..100).for_each(|_| world.run_a_millisecond());
    assert_eq!(snapshots(&world), 0);

    for (to, connection, frame) in world.held_acks.take().unwrap() {
        world.nodes[to].0.receive(connection, &frame);
    }
    world.resolve(moved);
    assert_eq!(snapshots(&world), 1);
}

#[test]
fn a_partition_that_commits_nothing_takes_only_so_many_bytes() {
    let mut world = World::new(1);
    world.run_a_millisecond();
    let replicator = world.nodes[0].0.replicator();
    let partition = world.resolve(replicator.create_partition(spec(&[0, 1])));
    world.resolve(partition.try_submit(&batch("a"), Acks::All).unwrap());

    world.held_acks = Some(Vec::new());
    let large = batch(&"x".repeat(1_000_000));
    let fill = |_| {
        world.run_a_millisecond();
        partition.try_submit(&large, Acks::All).ok()
    };
    let mut taken: Vec<_> = (0..100).map_while(fill).collect();
    assert_eq!(taken.len(), 68);
    world.resolve(partition.try_submit(&batch("b"), Acks::Leader).unwrap());

    let submit = || partition.submit(batch("c"), Acks::All);
    let hasty = || submit().stall_timeout(Duration::from_millis(50));
    let poll =
        |submit: &mut _| Submit::poll(Pin::new(submit), &mut Context::from_waker(Waker::noop()));
    let (mut patient, mut early) = (submit(), hasty());
    assert!(poll(&mut patient).is_pending() && poll(&mut early).is_pending());
    (0..50).for_each(|_| world.run_a_millisecond());
    for mut refused in [early, hasty()] {
        let outcome = poll(&mut refused);
        assert!(matches!(
            outcome,
            Poll::Ready(Err(Error::Rejected(Cause::Busy)))
        ));
    }
    assert!(poll(&mut patient).is_pending());

    for (to, connection, frame) in world.held_acks.take().unwrap() {
        world.nodes[to].0.receive(connection, &frame);
    }
    world.resolve(taken.remove(0));
    assert!(matches!(poll(&mut patient), Poll::Ready(Ok(_))));
}
