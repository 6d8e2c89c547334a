//! When a replica takes its first seat.
//!
//! If a new partition's replicas all wrote at once, most of their swaps would conflict. So they
//! write in turn, from the last to the first, and the first elects itself in the same write.
//! Nothing but the number of writes rests on that order.

use std::time::Duration;

use super::partition_state::{PartitionState, Seat};
use super::step_context::StepContext;
use super::transition::Edit;

#[derive(Default)]
pub(super) struct Seating {
    /// How many replicas it last waited for, and since when.
    waiting: Option<(u8, Duration)>,
}

impl Seating {
    /// Whether a replica that is connected has its turn first. A stuck one is passed over.
    pub fn must_wait(&mut self, record: &PartitionState, context: &mut StepContext) -> bool {
        let later = record
            .replicas
            .iter()
            .skip_while(|&&it| it != context.me.node);
        // One that has its seat has waited for those after it.
        let ahead = (later
            .skip(1)
            .take_while(|it| !record.seats.contains_key(it)))
        .map(|&node| context.cluster.peer(node))
        .filter(|peer| peer.is_live() && peer.link.is_some());
        let count = ahead.count() as u8;
        if count == 0 || record.epoch.is_some() {
            self.waiting = None;
            return false;
        }
        self.waiting.take_if(|(before, _)| count < *before);
        let (_, since) = *self.waiting.get_or_insert((count, context.now));
        !context.is_due(since + context.settings.silence_limit())
    }
}

pub(super) fn take_seat(seat: Seat, record: &PartitionState, context: &StepContext) -> Edit {
    let (candidate, node) = (context.me.leadership(), context.me.node);
    let own = context.cluster.peer(node);
    let leads = record.epoch.is_none()
        && record.successor.is_some_and(|it| it.node == node)
        && record.isr.contains(&node)
        // Unregistered, it would be deposed at once.
        && own.is_live()
        && own.incarnation == Some(candidate.incarnation);
    match leads {
        true => Edit::TakeSeatAndLead { candidate, seat },
        false => Edit::TakeSeat { node, seat },
    }
}
