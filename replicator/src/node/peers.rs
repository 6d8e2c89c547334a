//! Keeps one connection to every other registered node. The lower id dials.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, UNIX_EPOCH};

use super::Node;
use super::driver::Task;
use super::link::Link;
use crate::protocol::{Heartbeat, LinkId, NodeId};
use crate::wire::{Decoder, Frame, Hello, Versions, WireError};

/// How many accepted connections may have yet to say hello. One more closes the oldest.
const STRANGERS_MAX: usize = 256;

#[derive(Default)]
pub(super) struct Links {
    /// Each open link, and when it was last heard from.
    open: BTreeMap<LinkId, (Arc<Link>, Duration)>,
    count: u64,
    /// The peers whose latest dial failed, which has been logged.
    unreached: BTreeSet<NodeId>,
}

impl Node {
    fn open_link(&self, links: &mut Links, dialled: Option<NodeId>) -> Arc<Link> {
        links.count += 1;
        let (id, window) = (
            LinkId::new(links.count),
            self.config.connection_window_bytes,
        );
        let link = Link::new(id, dialled, window, self.driver.clone());
        links.open.insert(id, (link.clone(), self.driver.now()));
        link
    }

    /// A link for a connection that has come in.
    pub fn accept(&self) -> Arc<Link> {
        let mut links = self.links.lock();
        let link = self.open_link(&mut links, None);
        let mut strangers = (links.open.values().map(|(link, _)| link))
            .filter(|link| link.dialled.is_none() && link.hello.get().is_none());
        let oldest = strangers.nth_back(STRANGERS_MAX).cloned();
        drop(links);
        if let Some(oldest) = oldest {
            self.disconnect(&oldest, "too many connections have yet to say hello");
        }
        link
    }

    pub(super) fn dial_missing(&self) {
        if self.is_superseded() {
            return;
        }
        let roster = self.roster();
        let mut links = self.links.lock();
        let unlinked = (roster.registered.range(self.me.node..))
            .filter(|(node, _)| **node != self.me.node && !roster.links.contains_key(node));
        for (&node, entry) in unlinked {
            if !links
                .open
                .values()
                .any(|(link, _)| link.dialled == Some(node))
            {
                let link = self.open_link(&mut links, Some(node));
                self.driver
                    .schedule(Task::Dial(link.clone(), entry.address.clone()));
                self.greet(&link, node);
            }
        }
    }

    fn greet(&self, link: &Arc<Link>, to: NodeId) {
        let (from, incarnation) = (self.me.node, self.me.incarnation);
        let hello = Hello {
            cluster: self.cluster,
            from,
            incarnation,
            to,
            versions: self.config.versions,
        };
        link.send(Frame::Hello(hello), &self.alarms);
    }

    /// Takes in every whole frame that `decoder` holds. After a bad one, the caller must
    /// [`disconnect`](Self::disconnect) the link.
    pub fn receive(&self, link: &Arc<Link>, decoder: &mut Decoder) -> Result<(), WireError> {
        link.note_heard();
        while !link.is_closed()
            && let Some(frame) = decoder.next_frame()?
        {
            self.handle_frame(link, frame)?;
        }
        Ok(())
    }

    fn handle_frame(&self, link: &Arc<Link>, frame: Frame) -> Result<(), WireError> {
        match (link.hello.get(), frame) {
            (None, Frame::Hello(hello)) => return self.handle_hello(link, hello),
            (None, _) | (_, Frame::Hello(_)) => {
                return Err(WireError::Malformed(
                    "a hello must come first, and only once",
                ));
            }
            (Some(hello), Frame::Heartbeat(heartbeat)) => {
                *link.heartbeat.lock() = Some(heartbeat);
                let (me, own) = (self.me.node, self.time_of_day());
                self.clocks.note(me, own, hello.from, heartbeat.time_of_day);
                self.clocks.review(self.roster().others(me));
            }
            // A later release sends this one only what it can do without.
            (Some(hello), Frame::Unknown) if hello.versions.max > Versions::SUPPORTED.max => {}
            (_, Frame::Unknown) => {
                return Err(WireError::Malformed(
                    "a frame is of no kind that the peer's version has",
                ));
            }
            (_, Frame::Stopping) => {
                if !link.peer_is_stopping.swap(true, Ordering::AcqRel) {
                    self.wake_all();
                }
            }
            (Some(hello), Frame::Message(message)) => {
                let slot = self.routes.read().get(&message.log_id).cloned();
                if let Some(slot) = slot {
                    self.deliver(&slot, hello.from, link.id, message);
                }
            }
        }
        Ok(())
    }

    fn handle_hello(&self, link: &Arc<Link>, hello: Hello) -> Result<(), WireError> {
        if hello.cluster != self.cluster {
            return Err(WireError::Malformed("the peer belongs to another cluster"));
        }
        if self.config.versions.negotiate(hello.versions).is_none() {
            return Err(WireError::NoCommonVersion(hello.versions));
        }
        let expected = link
            .dialled
            .map_or(hello.from < self.me.node, |node| hello.from == node);
        if hello.to != self.me.node || !expected {
            return Err(WireError::Malformed(
                "the peer is not, or does not want, the right node",
            ));
        }
        link.hello.get_or_init(|| hello);
        self.links.lock().unreached.remove(&hello.from);
        if link.dialled.is_none() {
            self.greet(link, hello.from);
        }
        let (replaced, is_stopping) = self.update_roster(|roster| {
            // Closed meanwhile, it would never be taken out again.
            let replaced =
                (!link.is_closed()).then(|| roster.links.insert(hello.from, link.clone()));
            (replaced.flatten(), roster.is_stopping)
        });
        self.send_heartbeat(link, hello.from);
        if is_stopping {
            link.send(Frame::Stopping, &self.alarms);
        }
        if let Some(replaced) = replaced {
            self.disconnect(&replaced, "the peer has connected again");
        }
        self.wake_all();
        Ok(())
    }

    /// Ends a link and every session on it. The next tick dials again.
    pub fn disconnect(&self, link: &Arc<Link>, reason: impl Display) {
        if let Some(peer) = link.dialled
            && link.hello.get().is_none()
            && !link.is_closed()
            && self.links.lock().unreached.insert(peer)
        {
            let roster = self.roster();
            let address = roster
                .registered
                .get(&peer)
                .map(|entry| entry.address.as_str());
            tracing::warn!(node = %self.me.node, %peer, address, %reason, "cannot reach a peer");
        }
        self.hang_up(link, reason);
    }

    fn hang_up(&self, link: &Arc<Link>, reason: impl Display) {
        if self.links.lock().open.remove(&link.id).is_none() {
            return;
        }
        link.close();
        let peer = link.hello.get().map(|hello| hello.from);
        tracing::debug!(node = %self.me.node, ?peer, %reason, "a connection ended");
        let was_in_use = self.update_roster(|roster| {
            let before = roster.links.len();
            roster.links.retain(|_, used| used.id != link.id);
            roster.links.len() < before
        });
        if was_in_use {
            self.wake_all();
        }
    }

    pub(super) fn disconnect_if(&self, reason: &str, condition: impl Fn(&Link) -> bool) {
        let links: Vec<_> = self
            .links
            .lock()
            .open
            .values()
            .map(|(link, _)| link.clone())
            .collect();
        for link in links.iter().filter(|link| condition(link)) {
            self.hang_up(link, reason);
        }
    }

    pub(super) fn close_links(&self) {
        self.disconnect_if("this node has stopped", |_| true);
    }

    pub(super) fn tick(&self, now: Duration) {
        let is_held_up = self.driver.busy_for() > self.config.stall_limit();
        let (awake_since, has_lapsed) = self.update_roster(|roster| {
            if is_held_up || now > roster.last_tick + self.config.stall_limit() {
                roster.awake_since = now;
            }
            let has_lapsed = roster.last_tick < roster.lease_until && roster.lease_until <= now;
            roster.last_tick = now;
            (roster.awake_since, has_lapsed)
        });
        // Idle partitions too must stop serving, and deleting by settings that may now be stale.
        if self.review_contact(now) || has_lapsed {
            self.wake_all();
        }
        let mut lost = Vec::new();
        for (link, heard_at) in self.links.lock().open.values_mut() {
            if link.take_heard() {
                *heard_at = now;
            }
            let silent = now >= awake_since.max(*heard_at) + self.config.protocol.silence_limit();
            if silent || link.is_overdrawn() {
                lost.push(link.clone());
            }
        }
        for link in lost {
            self.disconnect(&link, "the peer is silent, or does not read");
        }
        let roster = self.roster();
        for (&peer, link) in &roster.links {
            self.send_heartbeat(link, peer);
        }
        self.clocks.review(roster.others(self.me.node));
        self.dial_missing();
    }

    /// Returns whether this node has been cut off since the last tick, or has come back.
    fn review_contact(&self, now: Duration) -> bool {
        let node = self.me.node;
        // A member that is down can start unseen, and go on without this node.
        let has_fellows = (self.membership.lock().as_ref()).is_some_and(|it| it.has_others());
        let (was_cut_off, is_cut_off) = self.update_roster(|roster| {
            let delay = self.config.fencing_delay();
            let vouches = |peer| {
                let heartbeat = roster.links.get(&peer).and_then(|it| *it.heartbeat.lock());
                heartbeat.is_some_and(|it| it.vouches_after(now.saturating_sub(delay)))
            };
            // One peer may lag behind another, which has counted on this node being fenced by now.
            let may_serve = !roster.is_cut_off(now) || roster.others(node).all(vouches);
            // Peers that see a new registration say nothing of what happened before it.
            let validity = match may_serve && roster.has_seen_registration() {
                true => delay,
                false => Duration::ZERO,
            };
            let heartbeats = roster.links.values().filter_map(|it| *it.heartbeat.lock());
            roster.contact.review(heartbeats, roster.version, validity);
            if !has_fellows && roster.others(node).next().is_none() && !roster.is_cut_off(now) {
                roster.contact.vouch_until(now + validity);
            }
            let is_cut_off = roster.is_cut_off(now);
            (
                std::mem::replace(&mut roster.was_cut_off, is_cut_off),
                is_cut_off,
            )
        });
        match (was_cut_off, is_cut_off) {
            (false, true) => tracing::error!(%node, "this node is cut off, and serves nothing"),
            (true, false) => tracing::info!(%node, "this node is back in touch"),
            _ => {}
        }
        was_cut_off != is_cut_off
    }

    fn send_heartbeat(&self, link: &Arc<Link>, to: NodeId) {
        let roster = self.roster();
        let registered = roster.registered.get(&to).map(|entry| entry.incarnation);
        let heartbeat = Heartbeat {
            sent_at: self.driver.now(),
            echo: link.heartbeat.lock().map(|heard| heard.sent_at),
            time_of_day: self.time_of_day(),
            store_version: roster.version,
            sees_registration: registered == link.hello.get().map(|hello| hello.incarnation),
        };
        link.send(Frame::Heartbeat(heartbeat), &self.alarms);
    }

    fn time_of_day(&self) -> Duration {
        let time = self.engine().map(|engine| engine.time_of_day());
        (time.and_then(|time| time.duration_since(UNIX_EPOCH).ok())).unwrap_or_default()
    }
}
