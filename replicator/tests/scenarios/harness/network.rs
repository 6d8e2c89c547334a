//! Connections that keep order, and that a test can hold up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use strandline_engine::Bounds;
use strandline_replicator::NodeId;
use strandline_replicator::sim::protocol::{Answer, Body, Message, Offer, SessionId};
use strandline_replicator::sim::{ConnectionId, Frame, decode_frame};

use super::cluster::Cluster;
use super::notation::show_pair;

/// One end of a connection.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct End {
    node: NodeId,
    run: u64,
    connection: ConnectionId,
}

struct Packet {
    from: NodeId,
    to: End,
    arrives: Duration,
    /// `None` is the end of the stream.
    frame: Option<Bytes>,
}

type Gate = Box<dyn Fn(&Body) -> bool>;

#[derive(Default)]
pub struct Network {
    wires: BTreeMap<End, End>,
    packets: Vec<Packet>,
    isolated: BTreeSet<NodeId>,
    gates: BTreeMap<NodeId, Gate>,
    latencies: BTreeMap<NodeId, Duration>,
    /// Every message sent, with its sender and the end that it was sent to.
    sent: Vec<(NodeId, End, Message)>,
    /// What each follower has offered, been answered and done to its log.
    pub handshakes: BTreeMap<NodeId, Vec<String>>,
}

fn message_in(frame: Option<&Bytes>) -> Option<Message> {
    match decode_frame(frame?).unwrap() {
        Frame::Message(message) => Some(message),
        _ => None,
    }
}

impl Network {
    fn post(&mut self, from: End, frame: Option<Bytes>, now: Duration) {
        let Some(&to) = self.wires.get(&from) else {
            return;
        };
        if frame.is_none() {
            self.wires.remove(&from);
        }
        self.packets.push(Packet {
            from: from.node,
            to,
            arrives: now + self.latencies.get(&to.node).copied().unwrap_or_default(),
            frame,
        });
    }

    pub fn hang_up_all(&mut self, node: NodeId, now: Duration) {
        let ends: Vec<_> = self.wires.keys().copied().collect();
        for end in ends.into_iter().filter(|end| end.node == node) {
            self.post(end, None, now);
        }
    }

    pub fn next_arrival(&self, now: Duration) -> Duration {
        let arrivals = self.packets.iter().map(|packet| packet.arrives);
        let later = arrivals.filter(|&arrives| arrives > now);
        later.min().unwrap_or(Duration::MAX)
    }

    fn is_open(&self, from: NodeId, to: NodeId) -> bool {
        !self.isolated.contains(&from) && !self.isolated.contains(&to)
    }

    /// Only heartbeats overtake a message that is held, so that the connection stays up.
    fn take_next(&mut self, node: NodeId, now: Duration) -> Option<Packet> {
        let mut blocked = BTreeSet::new();
        let next = self.packets.iter().position(|packet| {
            if packet.to.node != node || packet.arrives > now || !self.is_open(packet.from, node) {
                return false;
            }
            let message = message_in(packet.frame.as_ref());
            let gate = self.gates.get(&packet.from).zip(message.as_ref());
            if gate.is_some_and(|(holds, message)| holds(&message.body)) {
                blocked.insert(packet.to);
            }
            !blocked.contains(&packet.to) || (packet.frame.is_some() && message.is_none())
        })?;
        Some(self.packets.remove(next))
    }

    fn offer(&self, follower: NodeId, session: SessionId) -> Offer {
        let mut sent = self.sent.iter().rev();
        let offer = sent.find_map(|(from, _, message)| match message.body {
            Body::Offer(offer) if *from == follower && message.session == session => Some(offer),
            _ => None,
        });
        offer.unwrap()
    }

    pub fn note_cut(&mut self, node: NodeId, before: Bounds, after: Bounds) {
        let cut = if after.start > before.start && after.start == after.end {
            format!("reset to {}", after.end)
        } else if after.end < before.end {
            format!("cut to {}", after.end)
        } else {
            return;
        };
        self.handshakes.entry(node).or_default().push(cut);
    }
}

impl Cluster {
    fn end(&self, node: NodeId, connection: ConnectionId) -> End {
        let run = self.hosts[&node].runs;
        End {
            node,
            run,
            connection,
        }
    }

    pub(super) fn dial(&mut self, from: NodeId, connection: ConnectionId, to: NodeId) {
        if !self.running().contains(&to) || !self.network.is_open(from, to) {
            return self.process(from).node.disconnected(connection);
        }
        let accepted = self.process(to).node.accept();
        let (near, far) = (self.end(from, connection), self.end(to, accepted));
        self.network.wires.extend([(near, far), (far, near)]);
    }

    pub(super) fn send(&mut self, node: NodeId, connection: ConnectionId, frame: Option<Bytes>) {
        let from = self.end(node, connection);
        let to = self.network.wires.get(&from).copied();
        if let Some((to, message)) = to.zip(message_in(frame.as_ref())) {
            if let Body::Answer(answer) = message.body {
                self.note_answer(node, to.node, message.session, answer);
            }
            self.network.sent.push((node, to, message));
        }
        self.network.post(from, frame, self.now);
    }

    /// A match carries no figures, so they are looked up in the leader's log.
    fn note_answer(&mut self, leader: NodeId, to: NodeId, session: SessionId, answer: Answer) {
        let Offer {
            last_epoch, end, ..
        } = self.network.offer(to, session);
        let log = self.engine_log(leader);
        let answer = match (answer, last_epoch.and_then(|epoch| log.end_of_epoch(epoch))) {
            (Answer::Matched(_), Some((epoch, end))) => format!("match ({epoch},{end})"),
            (Answer::Matched(_), None) => "match".to_owned(),
            (Answer::Diverged { epoch, end, .. }, _) => format!("answer ({epoch},{end})"),
            (Answer::Restart(offset, _), _) => format!("start at {offset}"),
            (Answer::Undefined, _) => "undefined".to_owned(),
        };
        let round = format!("offer {}, {answer}", show_pair(last_epoch, end));
        self.network.handshakes.entry(to).or_default().push(round);
    }

    pub(super) fn deliver_to(&mut self, node: NodeId) -> bool {
        let mut delivered = false;
        while let Some(Packet { to, frame, .. }) = self.network.take_next(node, self.now) {
            delivered = true;
            match frame {
                _ if to.run != self.hosts[&node].runs => {}
                Some(frame) => self.process(node).node.receive(to.connection, &frame),
                None => self.process(node).node.disconnected(to.connection),
            }
        }
        delivered
    }
}

/// What a test can do to the network, and learn from it.
impl Cluster {
    /// Nothing reaches or leaves `node`, not even word of a closed connection. It still has the
    /// store.
    pub fn isolate(&mut self, node: NodeId) {
        self.network.isolated.insert(node);
    }

    /// Holds the first such message from `node` on each connection, and those behind it.
    pub fn hold(&mut self, node: NodeId, holds: impl Fn(&Body) -> bool + 'static) {
        self.network.gates.insert(node, Box::new(holds));
    }

    pub fn hold_acks_above(&mut self, node: NodeId, limit: u64) {
        self.hold(
            node,
            move |body| matches!(body, Body::Ack(end) if end.get() > limit),
        );
    }

    pub fn hold_pushes(&mut self, node: NodeId) {
        self.hold(node, |body| matches!(body, Body::Push(_)));
    }

    /// Ends an isolation or a hold, and lets through what has waited.
    pub fn release(&mut self, node: NodeId) {
        self.network.isolated.remove(&node);
        self.network.gates.remove(&node);
    }

    /// Loses the messages from `node` that have yet to arrive.
    pub fn lose_held(&mut self, node: NodeId) {
        let is_lost = |packet: &Packet| message_in(packet.frame.as_ref()).is_some();
        let packets = &mut self.network.packets;
        packets.retain(|packet| packet.from != node || !is_lost(packet));
    }

    pub fn delay_frames_to(&mut self, node: NodeId, latency: Duration) {
        self.network.latencies.insert(node, latency);
    }

    /// Breaks the connections of `node`, which are soon made again.
    pub fn disconnect(&mut self, node: NodeId) {
        let wires = self.network.wires.clone();
        for (near, far) in wires.into_iter().filter(|(near, _)| near.node == node) {
            self.network.post(near, None, self.now);
            self.network.post(far, None, self.now);
        }
    }

    /// Hands `message` to `to` ahead of whatever waits, as if `from` had sent it.
    pub fn inject(&mut self, from: NodeId, to: NodeId, message: Message) {
        let mut sent = self.network.sent.iter();
        let &(_, end, _) = sent
            .rfind(|(sender, end, _)| (*sender, end.node) == (from, to))
            .unwrap();
        self.network.sent.push((from, end, message.clone()));
        let (frame, mut bytes) = (Frame::Message(message), Vec::new());
        let batches = frame.encode(&mut bytes);
        bytes.extend_from_slice(batches);
        self.process(to).node.receive(end.connection, &bytes);
        self.work(to);
    }

    /// Every message that `from` has sent to `to`, whether or not it arrived.
    pub fn messages(&self, from: NodeId, to: NodeId) -> Vec<Message> {
        let sent = self.network.sent.iter();
        sent.filter(|(sender, end, _)| (*sender, end.node) == (from, to))
            .map(|(.., message)| message.clone())
            .collect()
    }

    /// The answered offers of `node`, and its cuts, since it started or this was last called.
    pub fn handshake(&mut self, node: NodeId) -> String {
        let events = self.network.handshakes.remove(&node);
        events.unwrap_or_default().join("; ")
    }
}
