//! Holds a leader's pushes until the log has room and space for them.

use std::collections::VecDeque;

use bytes::Bytes;
use strandline_engine::{BatchHeader, Batches};

use crate::protocol::{Body, LinkId, Message, NodeId};
use crate::wire::SLICED_BYTES_MAX;

/// A message, and where it came from.
pub(super) type Delivery = (NodeId, LinkId, Message);

/// In the order in which they came.
#[derive(Default)]
pub(super) struct Backlog {
    pushes: VecDeque<Delivery>,
    bytes: usize,
    /// The log has turned the first away. Trying again costs a checksum of all its batches.
    awaits_room: bool,
}

impl Backlog {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn awaits_room(&self) -> bool {
        self.awaits_room
    }

    pub fn set_awaits_room(&mut self, awaits_room: bool) {
        self.awaits_room = awaits_room;
    }

    pub fn push(&mut self, push: Delivery) {
        self.bytes += size(&push);
        self.pushes.push_back(push);
    }

    /// Copies the last push out of its connection's buffer, all of which it would keep in use.
    pub fn detach_last(&mut self) {
        if let Some((_, _, message)) = self.pushes.back_mut()
            && let Body::Push(push) = &mut message.body
            && push.batches.len() <= SLICED_BYTES_MAX
        {
            push.batches = Bytes::copy_from_slice(&push.batches);
        }
    }

    /// The size of the first push's first batch, which is 0 if it has none.
    pub fn next_batch_bytes(&self) -> Option<usize> {
        let batches = self.pushes.front()?.2.body.payload()?;
        Some(BatchHeader::parse(batches).map_or(0, |header| header.size()))
    }

    /// The first push. If only some of its batches fit in `bytes_max`, the rest become the second.
    pub fn first(&mut self, bytes_max: usize) -> Option<Delivery> {
        let (from, link, first) = self.pushes.front_mut()?;
        if let Body::Push(push) = &mut first.body
            && push.batches.len() > bytes_max
        {
            let (mut fitting, mut rest) = (0, push.clone());
            for batch in Batches::new(push.batches.clone()).map_while(Result::ok) {
                if fitting + batch.bytes().len() > bytes_max {
                    break;
                }
                fitting += batch.bytes().len();
                rest.follows = batch.header().end_offset();
            }
            if fitting > 0 {
                rest.batches = push.batches.split_off(fitting);
                let body = Body::Push(rest);
                let second = (*from, *link, Message { body, ..*first });
                self.pushes.insert(1, second);
                self.bytes += size_of::<Delivery>();
            }
        }
        self.pushes.front().cloned()
    }

    pub fn pop(&mut self) {
        self.bytes -= self.pushes.pop_front().as_ref().map_or(0, size);
    }
}

fn size((_, _, message): &Delivery) -> usize {
    size_of::<Delivery>() + batch_bytes(message)
}

pub(super) fn batch_bytes(message: &Message) -> usize {
    match &message.body {
        Body::Push(push) => push.batches.len(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use strandline_engine::{Batch, Epoch, LogId, Offset};

    use super::*;
    use crate::protocol::{Push, SessionId};

    #[test]
    fn a_push_is_split_where_the_space_ends() {
        let batch = Batch::builder().record(None, Some(b"x")).build().unwrap();
        let stamped = |base: u64| [&base.to_be_bytes(), &batch.bytes()[8..]].concat();
        let push = Push {
            follows: Offset::new(5),
            log_start: Offset::ZERO,
            high_watermark: Offset::ZERO,
            batches: [5, 6, 9].map(stamped).concat().into(),
        };
        let message = Message {
            log_id: LogId::new(1),
            epoch: Epoch::new(1),
            session: SessionId::new(1),
            body: Body::Push(push),
        };
        let (mut backlog, size) = (Backlog::default(), batch.bytes().len());
        backlog.push((NodeId::new(1), LinkId::new(1), message));
        for (follows, batches) in [(5, 2), (7, 1)] {
            assert_eq!(backlog.next_batch_bytes(), Some(size));
            let Body::Push(first) = backlog.first(3 * size - 1).unwrap().2.body else {
                panic!("it is no push");
            };
            assert_eq!(
                (first.follows.get(), first.batches.len()),
                (follows, batches * size)
            );
            backlog.pop();
        }
        assert_eq!((backlog.next_batch_bytes(), backlog.bytes()), (None, 0));
    }
}
