//! Connections that behave as TCP does: each way keeps its order, and loses only its end.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use strandline_replicator::sim::{ConnectionId, SimNode};

use super::Checked;
use super::event::{Event, Lane};
use super::stage::Stage;
use super::world::World;

const RETRANSMIT: Duration = Duration::from_millis(60);
const DELAY_MAX: Duration = Duration::from_millis(300);

enum Packet {
    Open,
    Frame(Bytes),
    Close,
}

struct Way {
    from: usize,
    to: usize,
    /// Who receives, from when it is accepted until it is closed.
    receiver: Option<ConnectionId>,
    /// Each packet with the soonest that it can arrive. One event is due while there are any.
    packets: VecDeque<(Duration, Packet)>,
    is_shut: bool,
}

#[derive(Default)]
pub struct Network {
    ways: Vec<Way>,
    /// The lane that each connection of a running node sends on.
    lanes: BTreeMap<(usize, ConnectionId), Lane>,
    blocked_until: BTreeMap<(usize, usize), Duration>,
    latency: Duration,
    trouble: f32,
}

impl Network {
    pub fn new(latency: Duration) -> Self {
        Self {
            latency,
            ..Self::default()
        }
    }

    pub fn block(&mut self, from: usize, to: usize, until: Duration) {
        self.blocked_until.insert((from, to), until);
    }

    pub fn heal(&mut self) {
        self.blocked_until.clear();
        self.set_trouble(0.0);
    }

    pub fn set_trouble(&mut self, trouble: f32) {
        self.trouble = trouble;
    }

    pub fn dial(&mut self, node: usize, connection: ConnectionId, to: usize, stage: &mut Stage) {
        let lane = Lane(self.ways.len());
        let ways = [(node, to, None), (to, node, Some(connection))];
        self.ways.extend(ways.map(|(from, to, receiver)| Way {
            from,
            to,
            receiver,
            packets: VecDeque::new(),
            is_shut: false,
        }));
        self.lanes.insert((node, connection), lane);
        self.put(lane, Packet::Open, stage);
    }

    /// The node at the other end of a connection.
    pub fn peer(&self, node: usize, connection: ConnectionId) -> Option<usize> {
        Some(self.ways[self.lanes.get(&(node, connection))?.0].to)
    }

    pub fn send(&mut self, node: usize, connection: ConnectionId, frame: Bytes, stage: &mut Stage) {
        let Some(&lane) = self.lanes.get(&(node, connection)) else {
            return;
        };
        if stage.chance(self.trouble / 8.0) {
            stage.fault("frame_lost");
            self.put(lane, Packet::Close, stage);
        }
        self.put(lane, Packet::Frame(frame), stage);
    }

    pub fn hang_up(&mut self, node: usize, connection: ConnectionId, stage: &mut Stage) {
        if let Some(lane) = self.lanes.remove(&(node, connection)) {
            self.ways[lane.back().0].receiver = None;
            self.put(lane, Packet::Close, stage);
        }
    }

    /// Breaks the node's connections. Each end learns of that in its own time.
    pub fn reset(&mut self, node: usize, stage: &mut Stage) {
        for (_, lane) in self.connections_of(node) {
            stage.fault("connection_reset");
            self.put(lane, Packet::Close, stage);
            self.put(lane.back(), Packet::Close, stage);
        }
    }

    /// The node's process is gone. Without power, nothing closes its connections.
    pub fn abandon(&mut self, node: usize, has_power: bool, stage: &mut Stage) {
        for (connection, lane) in self.connections_of(node) {
            if stage.rng.bool() {
                self.ways[lane.0].packets.truncate(1);
            }
            if has_power {
                self.hang_up(node, connection, stage);
            }
            self.lanes.remove(&(node, connection));
            self.ways[lane.back().0].receiver = None;
        }
    }

    pub fn destination(&self, lane: Lane) -> usize {
        self.ways[lane.0].to
    }

    /// Gives the lane's first packet to the process at its destination, if there is one. Returns
    /// whether that has received a frame.
    pub fn arrive(&mut self, lane: Lane, process: Option<&mut SimNode>, stage: &mut Stage) -> bool {
        let way = &mut self.ways[lane.0];
        let Some((_, packet)) = way.packets.pop_front() else {
            return false;
        };
        if let Some(&(due, _)) = way.packets.front() {
            stage.at(due, Event::Packet(lane));
        }
        let node = way.to;
        match (process, way.receiver, packet) {
            (Some(process), _, Packet::Open) => {
                let connection = process.accept();
                way.receiver = Some(connection);
                self.lanes.insert((node, connection), lane.back());
            }
            (Some(process), Some(connection), Packet::Frame(frame)) => {
                process.receive(connection, &frame);
                return true;
            }
            (Some(process), Some(connection), Packet::Close) => {
                process.disconnected(connection);
                self.hang_up(node, connection, stage);
            }
            // Nobody listens, and the host says so. Its earlier word may have died with it.
            _ => {
                let back = &mut self.ways[lane.back().0];
                back.is_shut &= back.receiver.is_none() || !back.packets.is_empty();
                self.put(lane.back(), Packet::Close, stage);
            }
        }
        false
    }

    fn connections_of(&self, node: usize) -> Vec<(ConnectionId, Lane)> {
        let lanes = self.lanes.iter().filter(|((owner, _), _)| *owner == node);
        lanes
            .map(|(&(_, connection), &lane)| (connection, lane))
            .collect()
    }

    fn put(&mut self, lane: Lane, packet: Packet, stage: &mut Stage) {
        let way = &mut self.ways[lane.0];
        if way.is_shut {
            return;
        }
        way.is_shut = matches!(packet, Packet::Close);
        let mut due = stage.now + stage.up_to(self.latency);
        if stage.chance(self.trouble) {
            stage.fault("frame_delayed");
            due += stage.up_to(DELAY_MAX);
        }
        if way.packets.is_empty() {
            stage.at(due, Event::Packet(lane));
        }
        way.packets.push_back((due, packet));
    }
}

impl World<'_> {
    pub(super) fn deliver(&mut self, lane: Lane) -> Checked {
        let (network, stage) = (&mut self.network, &mut self.stage);
        let way = &network.ways[lane.0];
        let (node, host) = (way.to, &mut self.hosts[way.to]);
        let blocked_until = network.blocked_until.get(&(way.from, node));
        if blocked_until > Some(&stage.now) || host.paused_until > stage.now || !host.has_power {
            stage.within(RETRANSMIT, Event::Packet(lane));
            return Ok(());
        }
        if way.packets.is_empty() {
            return Ok(());
        }
        let mut process = host.enter(stage.now);
        let is_frame = network.arrive(lane, process.as_mut().map(|it| &mut it.node), stage);
        if let Some(process) = process.filter(|_| is_frame) {
            process.heard_at = stage.now;
        }
        self.follow_up(node)
    }
}
