//! Kafka as a reader and writer, through `Client.java`.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{ChildStdout, Stdio};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use strandline_engine::Isolation;

use super::process::{Broker, Process, kafka, wait_until};
use super::view::{Aborted, Consumed, Content, Found, KnownProducer, Reader};
use super::workload::{APPEND_TIME, COMPACTED, PURGED, Producer, SEGMENT_BYTES, TOPICS, Writer};
use crate::directories::segments;

const SOURCE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/kafka_logs/live_kafka/Client.java"
);

pub struct Theirs {
    client: Process,
    answers: BufReader<ChildStdout>,
    port: u16,
    log_dir: PathBuf,
    connected: BTreeSet<String>,
    in_transaction: BTreeSet<String>,
}

impl Theirs {
    pub fn connect(broker: &Broker) -> Self {
        let mut command = kafka("java");
        command.arg(SOURCE).arg(broker.port.to_string());
        // The clients warn of each request that they retry.
        command.env("STRANDLINE_KAFKA_LOG", "error");
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut client = Process(command.spawn().unwrap());
        Self {
            answers: BufReader::new(client.0.stdout.take().unwrap()),
            client,
            port: broker.port,
            log_dir: broker.log_dir.clone(),
            connected: BTreeSet::new(),
            in_transaction: BTreeSet::new(),
        }
    }

    pub fn create_topics(&mut self) {
        for topic in TOPICS {
            let mut settings = match topic {
                APPEND_TIME => json!({"message.timestamp.type": "LogAppendTime"}),
                COMPACTED => json!({"cleanup.policy": "compact"}),
                PURGED => json!({"cleanup.policy": "compact", "delete.retention.ms": 0}),
                _ => json!({}),
            };
            // The public setting has a floor of 1 MiB.
            settings["internal.segment.bytes"] = SEGMENT_BYTES.into();
            self.tell("create", topic, json!({"settings": settings}));
        }
    }

    fn ask<T: DeserializeOwned>(&mut self, verb: &str, topic: &str, mut command: Value) -> T {
        (command["do"], command["topic"]) = (verb.into(), topic.into());
        let input = self.client.0.stdin.as_mut().unwrap();
        input.write_all(format!("{command}\n").as_bytes()).unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        serde_json::from_str(&answer)
            .unwrap_or_else(|error| panic!("{verb} on {topic} gave {answer:?}: {error}"))
    }

    fn tell(&mut self, verb: &str, topic: &str, command: Value) {
        self.ask(verb, topic, command)
    }

    fn wait_for_checkpoint(&self, name: &str, topic: &str, offset: u64) {
        let line = format!("{topic} 0 {offset}");
        wait_until(&format!("{name} has {line}"), || {
            let text = fs::read_to_string(self.log_dir.join(name)).unwrap_or_default();
            text.lines().any(|found| found == line)
        });
    }

    fn set_dirty_ratio(&mut self, topic: &str, ratio: f64) {
        let settings = json!({"min.cleanable.dirty.ratio": ratio});
        self.tell("configure", topic, json!({"settings": settings}));
    }

    fn producer_settings(&self, producer: Producer) -> Value {
        let (codec, mut settings) = match producer {
            Producer::Plain(codec) => (codec, json!({"enable.idempotence": false})),
            Producer::Idempotent(codec) => (codec, json!({"enable.idempotence": true})),
            // An id of an earlier run would have the coordinator end what that left open.
            Producer::Transactional(codec) => (
                codec,
                json!({
                    "transactional.id": format!("{codec}-{}", self.port),
                    "transaction.timeout.ms": 900_000,
                }),
            ),
        };
        settings["compression.type"] = codec.to_string().into();
        settings
    }
}

fn at(isolation: Isolation) -> Value {
    json!({"committed": isolation == Isolation::ReadCommitted})
}

impl Reader for Theirs {
    fn start(&mut self, topic: &str) -> u64 {
        self.ask("start", topic, json!({}))
    }

    fn end(&mut self, topic: &str, isolation: Isolation) -> u64 {
        self.ask("end", topic, at(isolation))
    }

    fn consume(&mut self, topic: &str, isolation: Isolation) -> Vec<Consumed> {
        self.ask("consume", topic, at(isolation))
    }

    fn at_time(&mut self, topic: &str, isolation: Isolation, time: i64) -> Option<Found> {
        let mut command = at(isolation);
        command["time"] = time.into();
        self.ask("at_time", topic, command)
    }

    fn newest(&mut self, topic: &str, isolation: Isolation) -> Option<Found> {
        self.ask("newest", topic, at(isolation))
    }

    fn data_batches(&mut self, topic: &str) -> BTreeSet<(i64, u64)> {
        self.ask("batches", topic, json!({}))
    }

    fn aborted(&mut self, topic: &str) -> BTreeSet<Aborted> {
        self.ask("aborted", topic, json!({}))
    }

    fn producers(&mut self, topic: &str) -> BTreeSet<KnownProducer> {
        self.ask("producers", topic, json!({}))
    }
}

impl Writer for Theirs {
    fn send(&mut self, topic: &str, producer: Producer, records: &[Content]) {
        let name = format!("{producer:?}");
        if self.connected.insert(name.clone()) {
            let settings = self.producer_settings(producer);
            self.tell(
                "connect",
                topic,
                json!({"producer": name, "settings": settings}),
            );
        }
        if matches!(producer, Producer::Transactional(_))
            && self.in_transaction.insert(name.clone())
        {
            self.tell("begin", topic, json!({"producer": name}));
        }
        self.tell("send", topic, json!({"producer": name, "records": records}));
    }

    fn finish(&mut self, topic: &str, producer: Producer, commit: bool) {
        let name = format!("{producer:?}");
        let end = self.end(topic, Isolation::ReadUncommitted);
        self.in_transaction.remove(&name);
        let verb = if commit { "commit" } else { "abort" };
        self.tell(verb, topic, json!({"producer": name}));
        wait_until("the marker is written", || {
            self.end(topic, Isolation::ReadUncommitted) > end
        });
    }

    fn abort_inherited(&mut self, topic: &str) {
        for open in self.producers(topic).iter().filter(|it| it.open.is_some()) {
            let command = json!({"id": open.id, "epoch": open.epoch, "coordinator_epoch": 0});
            self.tell("abort_for", topic, command);
        }
    }

    fn delete_before(&mut self, topic: &str, offset: u64) {
        self.tell("delete_before", topic, json!({"offset": offset}));
        // Until then a crash would bring the records back.
        self.wait_for_checkpoint("log-start-offset-checkpoint", topic, offset);
    }

    fn clean(&mut self, topic: &str) {
        if ![COMPACTED, PURGED].contains(&topic) {
            return;
        }
        let (active, _) = segments(&self.log_dir.join(format!("{topic}-0")))
            .pop_last()
            .unwrap();
        self.set_dirty_ratio(topic, 0.0);
        self.wait_for_checkpoint("cleaner-offset-checkpoint", topic, active);
        self.set_dirty_ratio(topic, 1.0);
    }
}
