//! The row that sets three of our brokers against three NATS JetStream servers, with one small
//! record in each append.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::load::{SmallAppends, settling};
use super::meter::Meter;
use super::trials::{TopicShape, Trials};
use crate::compare::suite::{Measured, Row, Sample, Settings, Suite};
use crate::interrupt;
use crate::latency::Latencies;
use crate::nats::Client;
use crate::payload::Values;
use crate::servers::{BROKERS, Cluster, lacks_program};

const APPENDS: SmallAppends = SmallAppends {
    record_bytes: 100,
    in_flight: 256,
};

pub struct Small;

impl Suite for Small {
    fn rows(&self) -> Vec<Row> {
        vec![Row::new("nats-small", "appends/s").target(3.0, 10.0)]
    }

    fn lacks(&self, _: &Row) -> Option<String> {
        lacks_program(&["nats-server", "etcd"])
    }

    fn measure(&mut self, row: &Row, settings: &Settings) -> Result<Measured> {
        let mut ours = Cluster::strandline(settings.dir, &[])?;
        let mut theirs = [
            Cluster::nats(settings.dir, true)?,
            Cluster::nats(settings.dir, false)?,
        ];
        let mut trials = Trials::new(1);
        let names = ["NATS, fsync", "NATS, no fsync"];
        let mut measured = settings.interleave(row, &names, |side| match side {
            0 => trials.run(&mut ours, TopicShape::new(1), settings, |load| {
                load.flood_small(APPENDS)
            }),
            _ => trial(&mut theirs[side - 1], &trials.next_name(), settings),
        })?;
        // By default NATS syncs every two minutes. That is shown, and is not the peer.
        let unsynced = measured.peers.pop().context("a side is missing")?;
        let rate = unsynced.median().context("NATS had no trial")?.value;
        measured
            .figures
            .insert("nats_default_appends_per_second", rate);
        Ok(measured)
    }
}

fn trial(cluster: &mut Cluster, name: &str, settings: &Settings) -> Result<Sample> {
    let connect = |cluster: &Cluster| Client::connect(cluster.address(0)?);
    let await_in_sync = |cluster: &mut Cluster| {
        cluster.wait_for("a stream's replicas", |cluster| {
            connect(cluster)?.create_stream(name, BROKERS)?;
            let stream = connect(cluster)?.stream(name)?;
            ensure!(stream.in_sync == BROKERS, "some are not in sync");
            Ok(stream)
        })
    };
    let leader = await_in_sync(cluster)?.leader.parse()?;
    let mut publisher = Publisher {
        client: Client::connect(cluster.address(leader)?)?,
        stream: name,
        values: Values::new(APPENDS.record_bytes, 0),
        sent: 0,
    };
    let count_max = settings.max_bytes as usize / APPENDS.record_bytes;
    let (started, (settling_time, settling_max)) =
        (Instant::now(), settling(settings.duration, count_max));
    publisher.flood(settling_max, settling_time, || Ok(started.elapsed()))?;
    let (settled, mut meter) = (publisher.sent, Meter::start(cluster)?);
    let latencies = publisher.flood(count_max, settings.duration, || meter.tick())?;
    let sample = meter.appends(publisher.sent - settled, APPENDS.record_bytes)?;

    let (stored, sent) = (await_in_sync(cluster)?.messages, publisher.sent as u64);
    ensure!(
        stored == sent,
        "{sent} messages were acknowledged, and the stream has {stored}"
    );
    connect(cluster)?.delete_stream(name)?;
    cluster.sync_files()?;
    Ok(sample.p99(latencies.percentiles().p99))
}

struct Publisher<'a> {
    client: Client,
    stream: &'a str,
    values: Values,
    sent: usize,
}

impl Publisher<'_> {
    /// Sends at least one message, and returns when all are acknowledged.
    fn flood(
        &mut self,
        count_max: usize,
        duration: Duration,
        mut elapsed: impl FnMut() -> Result<Duration>,
    ) -> Result<Latencies> {
        let (mut in_flight, mut latencies) = (BTreeMap::new(), Latencies::default());
        let mut goes_on = true;
        while goes_on || !in_flight.is_empty() {
            while goes_on && in_flight.len() < APPENDS.in_flight {
                interrupt::check()?;
                self.client
                    .publish(self.stream, self.sent, self.values.draw())?;
                in_flight.insert(self.sent, Instant::now());
                self.sent += 1;
                goes_on = self.sent < count_max && elapsed()? < duration;
            }
            let (serial, place) = self.client.next_ack()?;
            let sent_at = in_flight.remove(&serial).context("a reply is unasked")?;
            ensure!(
                place == serial as u64 + 1,
                "message {serial} was stored at {place}"
            );
            latencies.record(sent_at.elapsed(), 1);
        }
        Ok(latencies)
    }
}
