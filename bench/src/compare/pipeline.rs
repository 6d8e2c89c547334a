//! The load of one thread that submits batches without waiting for each.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::Result;
use strandline_engine::{Appended, Batch, Log, Ticket};

use crate::device::WRITE_BYTES;
use crate::latency::Latencies;
use crate::payload::{BATCH_RECORDS, Digest, RECORD_BYTES, Values};

/// Distinct batches to cycle through.
const BATCHES: usize = 8;

#[derive(Clone, Copy)]
pub struct Pipeline {
    pub logs: usize,
    pub batch_records: usize,
    /// How many bytes may be unacknowledged.
    pub window_bytes: usize,
}

/// The batches are built beforehand, so that the timed part only validates and submits them.
pub struct Producer {
    batches: Vec<(Batch, Digest)>,
    window: usize,
}

pub struct Produced {
    pub bytes: u64,
    pub latencies: Latencies,
    /// One for each log.
    pub digests: Vec<Digest>,
}

impl Pipeline {
    /// With their framing, the records just fit one write of the device's probe.
    pub const BULK: Self = Self {
        logs: 1,
        batch_records: WRITE_BYTES / (RECORD_BYTES + 11),
        window_bytes: 48 << 20,
    };

    pub const MANY_LOGS: Self = Self {
        logs: 300,
        batch_records: BATCH_RECORDS,
        window_bytes: 96 << 20,
    };

    pub fn producer(self) -> Result<Producer> {
        let mut values = Values::new(RECORD_BYTES, 0);
        let batches = (0..BATCHES)
            .map(|_| values.batch(self.batch_records))
            .collect::<Result<Vec<_>>>()?;
        let window = self.window_bytes / batches[0].0.bytes().len();
        Ok(Producer { batches, window })
    }
}

impl Producer {
    /// Submits to random logs: one batch, and more for as long as `goes_on(bytes so far)`. It
    /// returns when all are durable.
    pub fn run(&self, logs: &[Log], goes_on: impl Fn(u64) -> bool) -> Result<Produced> {
        let mut rng = fastrand::Rng::with_seed(0);
        let (mut bytes, mut digests) = (0, vec![Digest::default(); logs.len()]);
        let mut in_flight = InFlight::default();
        for (batch, digest) in self.batches.iter().cycle() {
            // Validated anew each time, as a batch from a producer would be.
            let validated = Batch::parse(batch.bytes().clone())?;
            let (index, sent) = (rng.usize(..logs.len()), Instant::now());
            let ticket = logs[index].submit(validated).blocking()?;
            in_flight.tickets.push_back((ticket, sent));
            digests[index].merge(*digest);
            bytes += batch.bytes().len() as u64;
            in_flight.reduce_to(self.window - 1)?;
            if !goes_on(bytes) {
                break;
            }
        }
        in_flight.reduce_to(0)?;
        Ok(Produced {
            bytes,
            latencies: in_flight.latencies,
            digests,
        })
    }
}

/// Acknowledgements are taken in the order of the batches, as on a Kafka connection.
#[derive(Default)]
struct InFlight {
    tickets: VecDeque<(Ticket<Appended>, Instant)>,
    latencies: Latencies,
}

impl InFlight {
    /// Takes those that have come, and waits until at most `count` are left.
    fn reduce_to(&mut self, count: usize) -> Result<()> {
        while let Some((mut ticket, sent)) = self.tickets.pop_front() {
            match ticket.try_take() {
                Some(answer) => answer?,
                None if self.tickets.len() >= count => ticket.blocking()?,
                None => {
                    self.tickets.push_front((ticket, sent));
                    break;
                }
            };
            self.latencies.record(sent.elapsed(), 1);
        }
        Ok(())
    }
}
