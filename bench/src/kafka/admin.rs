//! Creates, finds and deletes topics.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, ListOffsetsRequest, MetadataRequest,
    MetadataResponse, TopicName,
};
use strandline_engine::Offset;

use super::connection::Connection;
use super::{WAIT_LIMIT, check};

const METADATA_VERSION: i16 = 9;
const CREATE_TOPICS_VERSION: i16 = 4;
const DELETE_TOPICS_VERSION: i16 = 3;
const LIST_OFFSETS_VERSION: i16 = 4;
const LATEST_TIMESTAMP: i64 = -1;
const EARLIEST_TIMESTAMP: i64 = -2;
const CONSUMER: i32 = -1;
const RETRY_DELAY: Duration = Duration::from_millis(20);

pub struct Admin(Connection);

pub struct NewTopic<'a> {
    pub name: &'a str,
    pub partitions: usize,
    pub replicas: usize,
    pub settings: &'a [(&'a str, &'a str)],
}

/// Who led a topic's partitions when it was looked up.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub partitions: usize,
    /// Each leader's `HOST:PORT`, and its partitions.
    pub leaders: BTreeMap<String, Vec<usize>>,
    /// Whether every replica was in sync.
    pub is_in_sync: bool,
}

impl Admin {
    /// Connects to the first that answers of `HOST:PORT[,HOST:PORT]...`.
    pub fn connect(bootstrap_servers: &str) -> Result<Self> {
        let mut connection = Err(anyhow!("no broker is named"));
        for address in bootstrap_servers.split(',') {
            connection = connection.or_else(|_| Connection::open(address.trim()));
        }
        connection.map(Self)
    }

    /// The ids of the running brokers, in order.
    pub fn brokers(&mut self) -> Result<Vec<i32>> {
        let brokers = self.metadata(None)?.brokers;
        let mut ids: Vec<_> = brokers.iter().map(|broker| broker.node_id.0).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    /// Deals the leaders out to the brokers in turn, and returns once they all serve.
    pub fn create_topic(&mut self, topic: &NewTopic) -> Result<Topic> {
        let brokers = self.brokers()?;
        self.create_topic_on(topic, &brokers)
    }

    /// The same, on these brokers alone.
    pub fn create_topic_on(&mut self, topic: &NewTopic, brokers: &[i32]) -> Result<Topic> {
        let name = topic.name;
        (self.request_topic(topic, brokers))
            .with_context(|| format!("cannot create the topic {name}"))?;
        let deadline = Instant::now() + WAIT_LIMIT;
        loop {
            let serving = self.topic(name).and_then(|found| {
                ensure!(found.partitions == topic.partitions, "it lacks partitions");
                ensure!(found.is_in_sync, "some replicas are not in sync");
                found.end_offsets().map(|_| found)
            });
            if serving.is_ok() || Instant::now() > deadline {
                return serving.with_context(|| format!("the topic {name} did not come up"));
            }
            thread::sleep(RETRY_DELAY);
        }
    }

    pub fn topic(&mut self, name: &str) -> Result<Topic> {
        let metadata = self.metadata(Some(name))?;
        let found = metadata.topics.first().context("no topic is described")?;
        check(found.error_code, None).with_context(|| format!("cannot find the topic {name}"))?;
        let mut topic = Topic {
            name: name.to_owned(),
            partitions: found.partitions.len(),
            leaders: BTreeMap::new(),
            is_in_sync: true,
        };
        for partition in &found.partitions {
            let index = partition.partition_index as usize;
            ensure!(
                index < topic.partitions,
                "{name} has gaps in its partitions"
            );
            let leader = (metadata.brokers.iter())
                .find(|broker| broker.node_id == partition.leader_id)
                .with_context(|| format!("{name}-{index} has no leader"))?;
            let address = match leader.host.contains(':') {
                true => format!("[{}]:{}", leader.host, leader.port),
                false => format!("{}:{}", leader.host, leader.port),
            };
            topic.leaders.entry(address).or_default().push(index);
            topic.is_in_sync &= partition.isr_nodes.len() == partition.replica_nodes.len();
        }
        Ok(topic)
    }

    pub fn delete_topic(&mut self, name: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(name)])
            .with_timeout_ms(WAIT_LIMIT.as_millis() as i32);
        let results = self.0.call(DELETE_TOPICS_VERSION, &request)?.responses;
        (results.iter())
            .try_for_each(|result| check(result.error_code, None))
            .with_context(|| format!("cannot delete the topic {name}"))
    }

    fn request_topic(&mut self, topic: &NewTopic, brokers: &[i32]) -> Result<()> {
        let (running, replicas) = (brokers.len(), topic.replicas);
        ensure!(
            replicas <= running,
            "{replicas} replicas need as many brokers, and the cluster has {running}"
        );
        let assignments = (0..topic.partitions).map(|partition| {
            let ids = (0..replicas).map(|replica| brokers[(partition + replica) % running].into());
            CreatableReplicaAssignment::default()
                .with_partition_index(partition as i32)
                .with_broker_ids(ids.collect())
        });
        let settings = topic.settings.iter().map(|&(name, value)| {
            CreatableTopicConfig::default()
                .with_name(name.to_owned().into())
                .with_value(Some(value.to_owned().into()))
        });
        let topic = CreatableTopic::default()
            .with_name(topic_name(topic.name))
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments(assignments.collect())
            .with_configs(settings.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(WAIT_LIMIT.as_millis() as i32);
        let mut results = self.0.call(CREATE_TOPICS_VERSION, &request)?.topics;
        // After a timeout the creation goes on, and the caller waits for it anyway.
        results.retain(|it| it.error_code != ResponseError::RequestTimedOut.code());
        (results.iter()).try_for_each(|it| check(it.error_code, it.error_message.as_deref()))
    }

    fn metadata(&mut self, topic: Option<&str>) -> Result<MetadataResponse> {
        let named = |name| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(Some(topic.into_iter().map(named).collect()))
            .with_allow_auto_topic_creation(false);
        self.0.call(METADATA_VERSION, &request)
    }
}

impl Topic {
    /// Each partition's high watermark.
    pub fn end_offsets(&self) -> Result<Vec<Offset>> {
        self.offsets_at(LATEST_TIMESTAMP)
    }

    /// Each partition's first offset.
    pub fn start_offsets(&self) -> Result<Vec<Offset>> {
        self.offsets_at(EARLIEST_TIMESTAMP)
    }

    fn offsets_at(&self, timestamp: i64) -> Result<Vec<Offset>> {
        let mut offsets = vec![Offset::ZERO; self.partitions];
        for (address, partitions) in &self.leaders {
            let partitions = partitions.iter().map(|&index| {
                ListOffsetsPartition::default()
                    .with_partition_index(index as i32)
                    .with_timestamp(timestamp)
            });
            let topic = ListOffsetsTopic::default()
                .with_name(topic_name(&self.name))
                .with_partitions(partitions.collect());
            let request = ListOffsetsRequest::default()
                .with_replica_id(CONSUMER.into())
                .with_topics(vec![topic]);
            let reply = Connection::open(address)?.call(LIST_OFFSETS_VERSION, &request)?;
            for found in reply.topics.iter().flat_map(|topic| &topic.partitions) {
                let index = found.partition_index as usize;
                check(found.error_code, None)
                    .with_context(|| format!("cannot list the offsets of {}-{index}", self.name))?;
                let offset = offsets
                    .get_mut(index)
                    .context("no such partition was asked for")?;
                *offset = Offset::new(found.offset.try_into()?);
            }
        }
        Ok(offsets)
    }
}

pub(super) fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}
