//! The one request that is not Kafka's, by which the operator's commands reach a running node.
//!
//! It has Kafka's framing and plain headers, with JSON as the body of both request and reply.
//! ApiVersions does not list it. Fields may be added to a reply, but not to a request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::Decodable;
use serde::{Deserialize, Serialize};
use strandline_engine::{Epoch, Epochs, Offset, PartitionName};
use strandline_replicator::NodeId;

use super::{ApiId, Header, Request, WireError};
use crate::cluster::Duty;
use crate::waiting::Wait;

/// Far from the keys that Kafka gives out.
pub const KEY: i16 = 32_000;
/// How long a node waits for an election or a restored topic before it replies.
pub const ELECTION_TIMEOUT: Duration = Duration::from_secs(20);
const VERSION: i16 = 0;
const HEADER_VERSION: i16 = 1;
/// The longest request.
pub const FRAME_BYTES_MAX: usize = 2048;

/// What an operator asks of a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Order {
    /// Answered with one page of a view: the partitions that come `after` a name.
    Describe {
        selection: Selection,
        only_replicas: bool,
        after: Option<PartitionName>,
    },
    /// Makes `to` the leader, losing nothing.
    Elect {
        partition: PartitionName,
        to: NodeId,
    },
    /// Makes `to` the leader whatever it lacks, if the record is still at `version`.
    Force {
        partition: PartitionName,
        to: NodeId,
        version: u64,
    },
    /// Makes a topic whose key was lost again, from its partitions. Answered with how many it has.
    RestoreTopic { topic: String },
    /// Answered with every node of the cluster, running or not.
    Nodes,
    /// Answered with the offsets of the groups that the node coordinates, for one topic or all.
    Offsets { topic: Option<String> },
    /// Begins to move partitions of a topic, each by its index.
    Reassign {
        topic: String,
        moves: Vec<(u32, Vec<NodeId>)>,
    },
    /// Takes a node one step out of the cluster, or back in.
    SetDuty { node: NodeId, duty: Duty },
}

/// Which partitions to describe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Selection {
    /// All.
    All,
    /// Those of one topic.
    Topic(String),
    /// One, with its epochs.
    Partition(PartitionName),
}

/// The body of a reply: the answer, or why there is none.
pub type Outcome<T> = Result<T, String>;

/// The cluster as one node sees it.
#[derive(Serialize, Deserialize)]
pub struct View {
    pub cluster_id: String,
    pub node: NodeId,
    /// Where each running node serves clients.
    pub running: BTreeMap<NodeId, String>,
    pub partitions: Vec<PartitionView>,
    pub has_more: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PartitionView {
    pub name: PartitionName,
    pub version: u64,
    pub leader: Option<NodeId>,
    pub epoch: Option<Epoch>,
    pub unclean_epoch: Option<Epoch>,
    pub replicas: Vec<NodeId>,
    pub moving_to: Option<Vec<NodeId>>,
    pub adding: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    pub eligible: Vec<NodeId>,
    pub min_isr: usize,
    pub waiting: Option<Wait>,
    pub own: ReplicaView,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ReplicaView {
    pub standing: Standing,
    /// What is wrong with its log, or why it has halted.
    pub problem: Option<String>,
    pub log: Option<LogView>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LogView {
    pub start: Offset,
    pub high_watermark: Offset,
    pub end: Offset,
    pub size_bytes: u64,
    /// How far it goes in the partition's history: the last epoch that counts, and where that ends.
    pub reach: Option<(Option<Epoch>, Offset)>,
    /// Empty unless one partition was selected, or this one has no leader that serves.
    pub epochs: Epochs,
}

#[derive(Serialize, Deserialize)]
pub struct GroupOffset {
    pub group: Arc<str>,
    pub partition: PartitionName,
    pub offset: i64,
}

/// A replica's standing, and the two reasons for not knowing it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Trusted,
    Preparing,
    Repairing,
    Withheld,
    Halted,
    Down,
    Unreachable,
    /// Of a later release.
    #[serde(other)]
    Unknown,
}

impl PartitionView {
    /// The leader, unless it waits.
    pub fn serving_leader(&self) -> Option<NodeId> {
        self.leader.filter(|_| self.waiting.is_none())
    }

    /// The replicas that it has, or will have once its move is over.
    pub fn target(&self) -> &[NodeId] {
        self.moving_to.as_ref().unwrap_or(&self.replicas)
    }

    /// Whether `node` is known to hold all that is committed.
    pub fn is_electable(&self, node: NodeId) -> bool {
        self.isr.contains(&node) || self.eligible.contains(&node)
    }
}

impl Standing {
    pub fn can_be_forced(self) -> bool {
        matches!(self, Self::Trusted | Self::Withheld)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Trusted => "trusted",
            Self::Preparing => "preparing",
            Self::Repairing => "repairing",
            Self::Withheld => "withheld",
            Self::Halted => "halted",
            Self::Down => "down",
            Self::Unreachable => "unreachable",
            Self::Unknown => "unknown",
        }
    }
}

impl Order {
    /// The request, with its length.
    pub(crate) fn frame(&self, correlation_id: i32) -> serde_json::Result<Vec<u8>> {
        let mut request = Vec::new();
        request.put_i16(KEY);
        request.put_i16(VERSION);
        request.put_i32(correlation_id);
        // No client id.
        request.put_i16(-1);
        serde_json::to_writer(&mut request, self)?;
        Ok([&(request.len() as u32).to_be_bytes()[..], &request].concat())
    }
}

pub(super) fn decode(mut frame: Bytes) -> Result<(Header, Request), WireError> {
    let bad = |flaw: &dyn std::fmt::Display| WireError::BadOrder(flaw.to_string());
    if frame.len() > FRAME_BYTES_MAX {
        return Err(bad(&format_args!("it has over {FRAME_BYTES_MAX} bytes")));
    }
    let header = RequestHeader::decode(&mut frame, HEADER_VERSION).map_err(|flaw| bad(&flaw))?;
    let version = header.request_api_version;
    if version != VERSION {
        return Err(bad(&format_args!("version {version} is not supported")));
    }
    // The parser quotes its input, which has no place in a log.
    let order = serde_json::from_slice(&frame);
    let order = order.map_err(|flaw| bad(&format_args!("bad JSON at column {}", flaw.column())))?;
    let header = Header {
        api: ApiId::OPERATOR,
        version,
        correlation_id: header.correlation_id,
        client_id: header.client_id.unwrap_or_default(),
        decoded_bytes: FRAME_BYTES_MAX,
    };
    Ok((header, Request::Operator(order)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn longest() -> Order {
        let name = PartitionName::new(&"x".repeat(249), 99_999).unwrap();
        Order::Describe {
            selection: Selection::Partition(name.clone()),
            only_replicas: false,
            after: Some(name),
        }
    }

    #[test]
    fn the_longest_order_is_taken_and_no_part_of_it_is() {
        let frame = Bytes::from(longest().frame(7).unwrap()).slice(4..);
        let (header, request) = crate::wire::decode(frame.clone()).unwrap();
        assert_eq!(
            (header.correlation_id, request),
            (7, Request::Operator(longest()))
        );
        assert!((0..frame.len()).all(|len| crate::wire::decode(frame.slice(..len)).is_err()));
    }

    #[test]
    fn a_bad_order_is_refused_by_its_flaw() {
        let good = longest().frame(7).unwrap().split_off(4);
        let with_body = |body: &str| [&good[..10], body.as_bytes()].concat();
        for (frame, flaw) in [
            (
                [&good[..], &[b' '; FRAME_BYTES_MAX]].concat(),
                "over 2048 bytes",
            ),
            (
                [&good[..3], &[1], &good[4..]].concat(),
                "version 1 is not supported",
            ),
            (
                with_body(r#"{"elect":{"partition":"../a-0","to":1}}"#),
                "bad JSON",
            ),
            (
                with_body(r#"{"elect":{"partition":"a-0","to":1,"if":2}}"#),
                "bad JSON",
            ),
            (with_body(&"[".repeat(2000)), "bad JSON"),
        ] {
            let error = crate::wire::decode(frame.into()).unwrap_err().to_string();
            assert!(error.contains(flaw), "{error}");
        }
    }
}
