//! A partition's part in the windows of the connections that it pushes over.

use std::sync::Arc;

use super::Slot;
use crate::node::connection::Connection;
use crate::node::link::Link;
use crate::protocol::{Leader, LinkId};

#[derive(Default)]
pub(super) struct Shares(Vec<Share>);

pub(super) struct Share {
    link: LinkId,
    connection: Arc<Connection>,
    charged_bytes: usize,
    is_in_line: bool,
    /// In this step.
    pub pushed: bool,
    pub wants_room: bool,
}

impl Shares {
    pub fn of(&mut self, link: &Link, slot: &Slot) -> &mut Share {
        let index = self.0.iter().position(|share| share.link == link.id());
        let index = index.unwrap_or_else(|| {
            let share = Share {
                link: link.id(),
                connection: link.for_pushes(slot.id).clone(),
                charged_bytes: 0,
                is_in_line: false,
                pushed: false,
                wants_room: false,
            };
            self.0.push(share);
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    /// After a step, charges each connection what is now in flight, and keeps the lines for room fair:
    /// a partition that has had its turn goes to the back.
    pub fn settle(&mut self, leader: Option<&Leader>, slot: &Arc<Slot>) {
        self.0.retain_mut(|share| {
            let mut sessions = leader.into_iter().flat_map(Leader::in_flight);
            let bytes = sessions
                .find(|&(link, _)| link == share.link)
                .map_or(0, |(_, bytes)| bytes);
            if bytes != share.charged_bytes {
                share.connection.recharge(share.charged_bytes, bytes);
                share.charged_bytes = bytes;
            }
            if share.is_in_line && (share.pushed || !share.wants_room) {
                share.is_in_line = !share.connection.leave_line(slot.id);
            }
            if share.wants_room && !share.is_in_line {
                share.connection.join_line(slot.id, slot.stream_waker());
                share.is_in_line = true;
            }
            (share.pushed, share.wants_room) = (false, false);
            share.charged_bytes > 0 || share.is_in_line
        });
    }
}
