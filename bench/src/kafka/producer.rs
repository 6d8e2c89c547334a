//! Sends batches to their leaders, many requests at a time.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result};
use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use strandline_engine::Offset;
use strandline_replicator::Acks;

use super::connection::{Connection, exchange};
use super::{Topic, WAIT_LIMIT, check};

const VERSION: i16 = 8;
/// The Java producer's `max.request.size`. A larger batch travels alone.
const REQUEST_BYTES_MAX: usize = 1 << 20;
/// A partition's index, and the length of its batch.
const BATCH_PREFIX_BYTES: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Connections to each leader. Only with one does a partition keep the order of its batches.
    pub connections: usize,
    /// How many requests of one connection may be unanswered.
    pub in_flight: usize,
}

/// Like Kafka's producers, it sends as soon as a connection has room, and puts in a request one
/// batch from each partition that has any. `T` is a note that comes back with the batch's [`Ack`].
///
/// Only [`poll`](Self::poll) does any I/O. The caller bounds how much it submits.
pub struct Producer<T> {
    topic: String,
    wants_replies: bool,
    allows_timeouts: bool,
    in_flight: usize,
    encoder: Encoder,
    leaders: Vec<Leader<T>>,
    partitions: Vec<Partition<T>>,
    unacknowledged: usize,
}

pub struct Ack<T> {
    pub partition: usize,
    /// Of the batch's first record. There is none with `acks=0`, or after a timeout that is allowed.
    pub offset: Option<Offset>,
    pub note: T,
}

struct Partition<T> {
    leader: usize,
    unsent: VecDeque<(Bytes, T)>,
}

struct Leader<T> {
    lanes: Vec<Lane<T>>,
    /// The partitions with unsent batches, the longest waiting first.
    ready: VecDeque<usize>,
}

struct Lane<T> {
    connection: Connection,
    /// For each request, its partitions in order, and their notes.
    requests: VecDeque<Vec<(usize, T)>>,
}

impl<T> Producer<T> {
    pub fn connect(topic: &Topic, acks: Acks, shape: Shape) -> Result<Self> {
        let new_partition = |_| Partition {
            leader: 0,
            unsent: VecDeque::new(),
        };
        let mut partitions: Vec<_> = (0..topic.partitions).map(new_partition).collect();
        let mut leaders = Vec::new();
        for (address, led) in &topic.leaders {
            for &index in led {
                partitions[index].leader = leaders.len();
            }
            let open = |_| {
                Ok(Lane {
                    connection: Connection::open(address)?,
                    requests: VecDeque::new(),
                })
            };
            leaders.push(Leader {
                lanes: (0..shape.connections).map(open).collect::<Result<_>>()?,
                ready: VecDeque::new(),
            });
        }
        Ok(Self {
            topic: topic.name.clone(),
            wants_replies: acks != Acks::None,
            allows_timeouts: false,
            in_flight: shape.in_flight,
            encoder: Encoder::new(&topic.name, acks),
            leaders,
            partitions,
            unacknowledged: 0,
        })
    }

    /// Has a batch that the broker times out come back with no offset, and not as an error.
    pub fn allow_timeouts(&mut self) {
        self.allows_timeouts = true;
    }

    /// Queues one encoded batch.
    pub fn submit(&mut self, partition: usize, batch: Bytes, note: T) {
        let Partition { leader, unsent } = &mut self.partitions[partition];
        if unsent.is_empty() {
            self.leaders[*leader].ready.push_back(partition);
        }
        unsent.push_back((batch, note));
        self.unacknowledged += 1;
    }

    /// Batches, sent or not.
    pub fn unacknowledged(&self) -> usize {
        self.unacknowledged
    }

    /// Sends, and waits until some batches are acknowledged or `deadline` comes. With no deadline
    /// and nothing to wait for, it returns at once.
    pub fn poll(&mut self, deadline: Option<Instant>) -> Result<Vec<Ack<T>>> {
        let mut acks = Vec::new();
        loop {
            self.send()?;
            self.collect(&mut acks)?;
            if acks.is_empty() {
                let lanes = self.leaders.iter_mut().flat_map(|leader| &mut leader.lanes);
                let mut connections: Vec<_> = lanes.map(|lane| &mut lane.connection).collect();
                exchange(&mut connections, deadline)?;
                self.collect(&mut acks)?;
            }
            let is_over = deadline.map_or(self.unacknowledged == 0, |it| Instant::now() >= it);
            if is_over || !acks.is_empty() {
                self.unacknowledged -= acks.len();
                return Ok(acks);
            }
        }
    }

    fn send(&mut self) -> Result<()> {
        for Leader { lanes, ready } in &mut self.leaders {
            if ready.is_empty() {
                continue;
            }
            while !ready.is_empty()
                && let Some(lane) = lanes.iter_mut().min_by_key(|lane| lane.requests.len())
                && lane.requests.len() < self.in_flight
            {
                let batches = take_request(ready, &mut self.partitions);
                let notes = self.encoder.send(batches, &mut lane.connection)?;
                lane.requests.push_back(notes);
            }
            (lanes.iter_mut()).try_for_each(|lane| lane.connection.flush())?;
        }
        Ok(())
    }

    fn collect(&mut self, acks: &mut Vec<Ack<T>>) -> Result<()> {
        for lane in self.leaders.iter_mut().flat_map(|leader| &mut leader.lanes) {
            while let Some(reply) = lane.connection.receive::<ProduceRequest>(VERSION)? {
                let request = lane.requests.pop_front().context("a reply is unasked")?;
                acknowledge(&self.topic, self.allows_timeouts, request, reply, acks)?;
            }
            if !self.wants_replies && lane.connection.is_flushed() {
                for request in lane.requests.drain(..) {
                    lane.connection.expect_no_reply();
                    acks.extend(request.into_iter().map(|(partition, note)| Ack {
                        partition,
                        offset: None,
                        note,
                    }));
                }
            }
        }
        Ok(())
    }
}

/// The oldest batch of as many ready partitions as fit, by partition.
fn take_request<T>(
    ready: &mut VecDeque<usize>,
    partitions: &mut [Partition<T>],
) -> Vec<(usize, Bytes, T)> {
    let (mut batches, mut bytes) = (Vec::with_capacity(ready.len()), 0);
    for _ in 0..ready.len() {
        let index = ready[0];
        let unsent = &mut partitions[index].unsent;
        let Some((batch, note)) = unsent.pop_front_if(|(batch, _)| {
            bytes += BATCH_PREFIX_BYTES + batch.len();
            batches.is_empty() || bytes <= REQUEST_BYTES_MAX
        }) else {
            break;
        };
        batches.push((index, batch, note));
        ready.pop_front();
        if !unsent.is_empty() {
            ready.push_back(index);
        }
    }
    batches.sort_unstable_by_key(|&(index, ..)| index);
    batches
}

fn acknowledge<T>(
    topic: &str,
    allows_timeouts: bool,
    request: Vec<(usize, T)>,
    mut reply: ProduceResponse,
    acks: &mut Vec<Ack<T>>,
) -> Result<()> {
    let mut results = reply
        .responses
        .pop()
        .unwrap_or_default()
        .partition_responses;
    // Kafka answers in any order.
    results.sort_unstable_by_key(|result| result.index);
    let mut results = results.into_iter();
    for (partition, note) in request {
        let result = (results.next())
            .filter(|result| result.index as usize == partition)
            .with_context(|| format!("a reply leaves out {topic}-{partition}"))?;
        let mut offset = None;
        if !(allows_timeouts && result.error_code == ResponseError::RequestTimedOut.code()) {
            check(result.error_code, result.error_message.as_deref())
                .with_context(|| format!("a write to {topic}-{partition} failed"))?;
            offset = Some(Offset::new(result.base_offset.try_into()?));
        }
        acks.push(Ack {
            partition,
            offset,
            note,
        });
    }
    Ok(())
}

/// Lays out a request's body around its batches, where the protocol crate would copy even large ones.
struct Encoder {
    /// All that comes before the count of partitions.
    opening: Bytes,
}

impl Encoder {
    fn new(topic: &str, acks: Acks) -> Self {
        let (no_transactional_id, topics) = (-1, 1);
        let mut opening = BytesMut::new();
        opening.put_i16(no_transactional_id);
        opening.put_i16(match acks {
            Acks::None => 0,
            Acks::Leader => 1,
            Acks::All => -1,
        });
        opening.put_i32(WAIT_LIMIT.as_millis() as i32);
        opening.put_i32(topics);
        opening.put_i16(topic.len() as i16);
        opening.put_slice(topic.as_bytes());
        Self {
            opening: opening.freeze(),
        }
    }

    /// Returns each batch's partition and note.
    fn send<T>(
        &self,
        batches: Vec<(usize, Bytes, T)>,
        connection: &mut Connection,
    ) -> Result<Vec<(usize, T)>> {
        let sizes = batches.iter().map(|it| BATCH_PREFIX_BYTES + it.1.len());
        let body_bytes = self.opening.len() + 4 + sizes.sum::<usize>();
        let out = connection.begin::<ProduceRequest>(VERSION, body_bytes)?;
        out.end().put_slice(&self.opening);
        out.end().put_i32(batches.len() as i32);
        let mut notes = Vec::with_capacity(batches.len());
        for (partition, batch, note) in batches {
            out.end().put_i32(partition as i32);
            out.end().put_i32(batch.len() as i32);
            out.push(batch);
            notes.push((partition, note));
        }
        Ok(notes)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::produce_response::{
        PartitionProduceResponse, TopicProduceResponse,
    };

    use super::*;

    #[test]
    fn only_a_timeout_can_be_allowed() {
        let offset_after = |error: ResponseError, allows_timeouts| {
            let result = PartitionProduceResponse::default().with_error_code(error.code());
            let topic = TopicProduceResponse::default().with_partition_responses(vec![result]);
            let (reply, mut acks) = (
                ProduceResponse::default().with_responses(vec![topic]),
                Vec::new(),
            );
            acknowledge("t", allows_timeouts, vec![(0, ())], reply, &mut acks)
                .map(|()| acks[0].offset)
        };
        assert_eq!(
            offset_after(ResponseError::RequestTimedOut, true).unwrap(),
            None
        );
        assert!(offset_after(ResponseError::RequestTimedOut, false).is_err());
        assert!(offset_after(ResponseError::CorruptMessage, true).is_err());
    }
}
