//! Appends the records: one thread submits batches, and another waits for their tickets.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use strandline_engine::{Appended, Batch, BatchBuilder};
use strandline_replicator::Ticket;

use super::Options;
use super::cluster::Cluster;
use super::source::Source;
use crate::latency::Latencies;

/// What was appended. The partitions took the batches in turn.
#[derive(Default)]
pub struct Load {
    pub batches: u64,
    pub records: u64,
    pub value_bytes: u64,
    pub elapsed: Duration,
    pub latencies: Latencies,
}

struct InFlight {
    ticket: Ticket<Appended>,
    submitted: Instant,
    records: u64,
}

pub fn run(cluster: &Cluster, source: Source<'_>, options: &Options) -> Result<Load> {
    let (sender, receiver) = sync_channel(options.in_flight as usize);
    // A slot is taken before a batch is submitted, and given back once it is acknowledged.
    let (slots, free_slots) = sync_channel(options.in_flight as usize);
    let started = Instant::now();
    thread::scope(|scope| {
        let waiter = scope.spawn(move || await_tickets(&receiver, &free_slots));
        let submitted = submit_all(cluster, source, options, sender, &slots);
        let latencies = waiter
            .join()
            .map_err(|_| anyhow!("the waiting thread panicked"))??;
        Ok(Load {
            latencies,
            elapsed: started.elapsed(),
            ..submitted?
        })
    })
}

fn submit_all(
    cluster: &Cluster,
    mut source: Source<'_>,
    options: &Options,
    tickets: SyncSender<InFlight>,
    slots: &SyncSender<()>,
) -> Result<Load> {
    let deadline = source
        .is_endless()
        .then(|| Instant::now() + options.seconds);
    let batch_bytes = options.batch_bytes as usize;
    let new_batch = || {
        Batch::builder()
            .capacity(batch_bytes)
            .timestamp(now_in_millis())
    };
    let (mut load, mut batch) = (Load::default(), new_batch());
    // Returns whether there is time for more.
    let submit = |batch: BatchBuilder, load: &mut Load| {
        let leader = &cluster.partitions[load.batches as usize % cluster.partitions.len()][0];
        let (records, batch) = (batch.len() as u64, batch.build()?);
        slots.send(())?;
        let submitted = Instant::now();
        let ticket = leader
            .submit(batch, options.acks)
            .blocking()
            .context("an append was refused")?;
        tickets
            .send(InFlight {
                ticket,
                submitted,
                records,
            })
            .map_err(|_| anyhow!("nobody waits"))?;
        (load.batches, load.records) = (load.batches + 1, load.records + records);
        anyhow::Ok(deadline.is_none_or(|deadline| submitted < deadline))
    };
    while let Some(value) = source.next()? {
        let is_full = !batch.is_empty() && batch.size() + value.len() > batch_bytes;
        if is_full && !submit(std::mem::replace(&mut batch, new_batch()), &mut load)? {
            return Ok(load);
        }
        batch.push(None, Some(value));
        load.value_bytes += value.len() as u64;
    }
    if !batch.is_empty() {
        submit(batch, &mut load)?;
    }
    Ok(load)
}

fn await_tickets(tickets: &Receiver<InFlight>, slots: &Receiver<()>) -> Result<Latencies> {
    let mut latencies = Latencies::default();
    for InFlight {
        ticket,
        submitted,
        records,
    } in tickets
    {
        ticket.blocking().context("an append failed")?;
        latencies.record(submitted.elapsed(), records);
        slots.recv()?;
    }
    Ok(latencies)
}

fn now_in_millis() -> i64 {
    std::time::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_millis() as i64)
}
