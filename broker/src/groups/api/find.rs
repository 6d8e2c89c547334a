//! FindCoordinator, which also creates the offsets topic on first use.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};

use crate::cluster::{RunningNode, running_nodes};
use crate::groups::group::GROUP_BYTES_MAX;
use crate::groups::{Coordinator, GROUP_ID_BYTES_MAX};
use crate::refusal::Refusal;
use crate::settings::{SettingsError, TopicSettings};
use crate::topics::{Layout, OFFSETS_TOPIC};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

impl Coordinator {
    pub async fn find_coordinator(
        &self,
        request: FindCoordinatorRequest,
    ) -> FindCoordinatorResponse {
        let found = match request.key_type {
            GROUP => self.find(&request.key).await,
            TRANSACTION => Err(Refusal::no_transactions()),
            other => Err(Refusal::new(
                ResponseError::InvalidRequest,
                format!("there are no coordinators of type {other}"),
            )),
        };
        let response = FindCoordinatorResponse::default();
        match found {
            Ok(node) => response
                .with_error_message(None)
                .with_node_id(node.id.get().cast_signed().into())
                .with_host(node.address.host.into())
                .with_port(node.address.port.into()),
            Err(refusal) => response
                .with_error_code(refusal.code)
                .with_error_message(Some(refusal.to_string().into()))
                .with_node_id((-1).into())
                .with_port(-1),
        }
    }

    async fn find(&self, group_id: &str) -> Result<RunningNode, Refusal> {
        let unavailable = |why: String| Refusal::new(ResponseError::CoordinatorNotAvailable, why);
        if group_id.len() > GROUP_ID_BYTES_MAX {
            let message = format!("a group's id has at most {GROUP_ID_BYTES_MAX} bytes");
            return Err(Refusal::new(ResponseError::InvalidGroupId, message));
        }
        if self.seats().is_empty() {
            let created = self.create_topic().await;
            created.map_err(|why| unavailable(format!("{OFFSETS_TOPIC} is not there: {why}")))?;
        }
        let status = self.seat(group_id).ok().and_then(|seat| seat.status());
        let leader = status.and_then(|status| status.leader);
        let mut nodes = running_nodes(&self.node.replicator).into_iter();
        (nodes.find(|node| Some(node.id) == leader))
            .ok_or_else(|| unavailable("the group's partition has no leader now".into()))
    }

    async fn create_topic(&self) -> anyhow::Result<()> {
        let settings = &self.node.settings;
        let layout = Layout::Counts {
            partitions: Some(settings.offsets_partitions as usize),
            replicas: settings.offsets_replication_factor,
        };
        let overrides = self.topic_settings()?;
        self.node
            .topics
            .ensure(OFFSETS_TOPIC, layout, overrides)
            .await?;
        Ok(())
    }

    /// Whatever the broker's defaults, nothing may be deleted by age or refused for its size.
    fn topic_settings(&self) -> Result<TopicSettings, SettingsError> {
        let mut topic = TopicSettings::default();
        let segment_bytes = self.node.settings.offsets_segment_bytes;
        let batch_bytes = GROUP_BYTES_MAX.next_power_of_two();
        topic.set("cleanup.policy", "compact")?;
        topic.set("segment.bytes", &segment_bytes.to_string())?;
        topic.set("max.message.bytes", &batch_bytes.to_string())?;
        // A load that has read an offset must still find its tombstone.
        topic.set("delete.retention.ms", "86400000")?;
        // The timestamps are ours, so no limit on producers' should apply.
        topic.set("message.timestamp.type", "LogAppendTime")?;
        Ok(topic)
    }
}
