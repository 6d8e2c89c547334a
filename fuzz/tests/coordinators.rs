//! The broker's group coordinator and the transaction coordinator, in the cluster simulation.
//!
//! Every node runs a consumer of one group, which copies the numbers of an endless input to an output
//! in transactions. Whatever fails, the output must count from 0 with no gap and no repeat.

#![allow(clippy::unwrap_used, reason = "test code")]

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strandline::groups::{
    Caller, Committed, GroupRules, Heartbeat, Memory, Shard, TopicPartition, TopicShape,
    TopicSource,
};
use strandline_fuzz::campaign::Options;
use strandline_fuzz::kit::{self, FrontEnd, Host, Outcome};
use strandline_replicator::*;

const SESSION: Duration = Duration::from_millis(400);
const RULES: GroupRules = GroupRules {
    initial_delay: Duration::ZERO,
    min_session_timeout: SESSION,
    max_session_timeout: SESSION,
    consumer_session_timeout: SESSION,
    max_members: 1000,
};

struct Input;

impl TopicSource for Input {
    fn version(&self) -> u64 {
        0
    }

    fn shape(&self, _: &str) -> Option<TopicShape> {
        Some(TopicShape {
            id: Default::default(),
            partitions: 1,
        })
    }

    fn names(&self, _: Option<&str>, _: &str) -> Vec<String> {
        Vec::new()
    }
}

/// What a client asks of a partition's leader. The tuples are a producer, and a member with its epoch.
#[derive(Serialize, Deserialize)]
enum Call {
    /// Answered with the member's epoch, if the input is its to read.
    Heartbeat(String, i32),
    FetchOffset,
    CommitOffset((i64, i16), (String, i32), i64),
    Produce((i64, i16), i32, i64),
}

#[derive(Clone)]
struct Broker<const IGNORES_MEMBERS: bool> {
    node: Replicator,
    output: Partition,
    groups: Replicated<Shard>,
}

impl<const IGNORES_MEMBERS: bool> Broker<IGNORES_MEMBERS> {
    async fn handle(&self, id: String, call: Call) -> Result<Option<i64>, Error> {
        let input = PartitionName::new("input", 0)?;
        let guard = async |partition: &Partition, (producer, epoch)| {
            let producer = ProducerEpoch {
                id: producer,
                epoch,
            };
            let guard = match partition.verification_guard(producer)? {
                Some(guard) => guard,
                None => {
                    (self
                        .node
                        .transactional_id(&id)
                        .verify_partitions(producer, std::slice::from_ref(partition)))
                    .await?
                }
            };
            Ok::<_, Error>((producer, guard))
        };
        match call {
            Call::Heartbeat(member_id, epoch) => {
                let beat = Heartbeat {
                    member_id,
                    epoch,
                    rebalance_timeout: Some(SESSION),
                    topics: Some(["input".into()].into()),
                    ..Heartbeat::default()
                };
                let told = self
                    .groups
                    .run_on_lease(|shard, step| shard.consumer_heartbeat(step, "g", beat))
                    .await?;
                let own = TopicPartition::new(Default::default(), 0);
                Ok(told
                    .ok()
                    .filter(|it| it.partitions == Some([own].into()))
                    .map(|it| it.epoch.into()))
            }
            Call::FetchOffset => {
                let found = self
                    .groups
                    .run(move |shard, _| shard.stable_offset("g", &input))
                    .await?;
                Ok(found.ok().map(Option::unwrap_or_default))
            }
            Call::CommitOffset(producer, (member_id, epoch), offset) => {
                let transaction = Some(guard(self.groups.partition(), producer).await?);
                let committed = Committed {
                    offset,
                    leader_epoch: 0,
                    metadata: String::new(),
                    unix_millis: 0,
                    log_id: LogId::new(1),
                };
                let step = self.groups.run_on_lease(move |shard, step| {
                    let (member_id, generation) = if IGNORES_MEMBERS {
                        ("", -1)
                    } else {
                        (&*member_id, epoch)
                    };
                    let caller = Caller {
                        member_id,
                        instance_id: None,
                        generation,
                    };
                    shard.commit(step, "g", caller, [(input, committed)].into(), transaction)
                });
                Ok(step.await?.ok().map(|()| 0))
            }
            Call::Produce(producer, sequence, number) => {
                let (producer, guard) = guard(&self.output, producer).await?;
                let batch =
                    Batch::builder()
                        .timestamp(0)
                        .producer(producer.id, producer.epoch, sequence);
                let batch = batch
                    .transactional(true)
                    .record(None, Some(&number.to_be_bytes()))
                    .build()?;
                self.output
                    .submit(batch, Acks::All)
                    .guarded(guard)
                    .await?
                    .await
                    .map(|_| Some(0))
            }
        }
    }

    /// `None` for any failure.
    async fn ask(&self, call: Call) -> Option<i64> {
        let partition = if matches!(call, Call::Produce(..)) {
            &self.output
        } else {
            self.groups.partition()
        };
        let request = self.node.request(
            partition.status().ok()?.leader?,
            "broker",
            serde_json::to_vec(&call).unwrap(),
        );
        serde_json::from_slice(&request.await.ok()?).unwrap()
    }
}

struct Client<const IGNORES_MEMBERS: bool> {
    broker: Broker<IGNORES_MEMBERS>,
    is_busy: Cell<bool>,
}

#[derive(Default)]
struct Copier<const IGNORES_MEMBERS: bool> {
    /// The input's offset after the latest transaction that is known to have committed.
    acknowledged: Cell<i64>,
}

impl<const IGNORES_MEMBERS: bool> Copier<IGNORES_MEMBERS> {
    /// One life of a client, which ends at its first failure.
    async fn copy(
        &self,
        broker: &Broker<IGNORES_MEMBERS>,
        member: &str,
        host: &Host,
    ) -> Option<()> {
        let mut epoch = broker.ask(Call::Heartbeat(member.into(), 0)).await? as i32;
        let mut next = broker.ask(Call::FetchOffset).await?;
        let (id, keeps_epoch) = (
            host.node().transactional_id(host.node().id().to_string()),
            host.random(2) == 0,
        );
        let (mut producer, mut sequence) = (id.init_producer(SESSION * 5).await.ok()?, 0);
        for _ in 0..1 + host.random(4) {
            let partitions = [broker.output.clone(), broker.groups.partition().clone()];
            id.add_partitions(producer, &partitions).await.ok()?;
            let sender = (producer.id, producer.epoch);
            broker.ask(Call::Produce(sender, sequence, next)).await?;
            // It may lose its place in the group meanwhile.
            host.sleep(if host.random(5) == 0 {
                SESSION * 2
            } else {
                Duration::ZERO
            })
            .await;
            broker
                .ask(Call::CommitOffset(sender, (member.into(), epoch), next + 1))
                .await?;
            let commits = host.random(4) > 0;
            let ended = match commits {
                _ if keeps_epoch => id.end_in_epoch(producer, commits),
                true => id.commit(producer),
                false => id.abort(producer),
            };
            producer = ended.await.ok()?;
            sequence = if keeps_epoch { sequence + 1 } else { 0 };
            if commits {
                next += 1;
                self.acknowledged.set(self.acknowledged.get().max(next));
                host.count("copied");
            }
            epoch = broker.ask(Call::Heartbeat(member.into(), epoch)).await? as i32;
        }
        Some(())
    }
}

impl<const IGNORES_MEMBERS: bool> FrontEnd for Copier<IGNORES_MEMBERS> {
    type Server = Client<IGNORES_MEMBERS>;

    async fn start(&self, host: &Host) -> Outcome<Self::Server> {
        let node = host.node().clone();
        let (output, offsets) = (
            node.open_partition("output", 3).await?,
            node.open_partition("offsets", 3).await?,
        );
        let groups =
            offsets.state_machine(|| Shard::new(Memory::new(1 << 20), RULES, Arc::new(Input)))?;
        let (mut service, broker) = (
            node.serve("broker")?,
            Broker {
                node,
                output,
                groups,
            },
        );
        let (served, spawner) = (broker.clone(), host.clone());
        host.spawn(async move {
            while let Some(request) = service.recv().await {
                let broker = served.clone();
                spawner.spawn(async move {
                    let call = serde_json::from_slice(request.body())?;
                    let reply = broker.handle(request.sender().to_string(), call).await;
                    request.reply(serde_json::to_vec(&reply.unwrap_or_default())?);
                    Ok(())
                });
            }
            Ok(())
        });
        Ok(Client {
            broker,
            is_busy: Cell::new(false),
        })
    }

    async fn request(&self, client: &Self::Server, host: &Host) -> Outcome {
        if !client.is_busy.replace(true) {
            let member = host.random(u64::MAX).to_string();
            self.copy(&client.broker, &member, host).await;
            client.broker.ask(Call::Heartbeat(member, -1)).await;
            client.is_busy.set(false);
        }
        Ok(())
    }

    async fn check(&self, client: &Self::Server, host: &Host) -> Outcome {
        let broker = &client.broker;
        // Every transaction that was left open times out.
        let mut tries = 0..100;
        let offset = loop {
            assert!(tries.next().is_some(), "a transaction stays open");
            let is_over = |it: &TransactionStatus| it.partitions.is_empty();
            if host.node().transactions().await?.iter().all(is_over)
                && let Some(offset) = broker.ask(Call::FetchOffset).await
            {
                break offset;
            }
            host.sleep(SESSION).await;
        };
        let (mut reader, mut copied) = (broker.output.reader(Start::Earliest).await?, Vec::new());
        while let Some(record) = reader.recv().await {
            copied.push(i64::from_be_bytes(record?.value().unwrap()[..].try_into()?));
        }
        assert_eq!(
            copied,
            Vec::from_iter(0..offset),
            "the output is not the input"
        );
        assert!(
            offset >= self.acknowledged.get(),
            "a committed transaction is lost"
        );
        Ok(())
    }
}

#[test]
fn each_number_is_copied_exactly_once() {
    let seeds = std::env::var("STRANDLINE_SEEDS").map_or(6, |seeds| seeds.parse().unwrap());
    kit::test::<Copier<false>>(seeds);
}

#[test]
#[ignore = "searches dozens of seeds"]
fn a_commit_that_is_not_fenced_by_its_member_is_caught() {
    let options = Options {
        threads: Some(1.try_into().unwrap()),
        ..Options::seeds(0, 100)
    };
    let failure = kit::run::<Copier<true>>(&options).failure.unwrap();
    assert!(
        failure
            .violation
            .detail
            .contains("the output is not the input"),
        "{failure}"
    );
}
