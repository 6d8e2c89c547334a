//! What a handler knows of a request beside its body, and its only way to anything in the broker.
//!
//! The broker is private to this module. A topic, a group, a transactional id or the whole cluster
//! can be had only by naming an operation, which is checked against the ACLs. So a handler that
//! forgets a check does not compile.

mod group;
mod topic;

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use strandline_replicator::{Error, NodeId, TransactionStatus, TransactionalId, WatchSet};
use uuid::Uuid;

pub use self::group::GrantedGroup;
pub use self::topic::{GrantedTopic, TopicKey};
use super::login::Requester;
use super::reply::Responder;
use super::session::Session;
use crate::access::{CLUSTER_NAME, Operation, ResourceType};
use crate::blocking_pool::BlockingPool;
use crate::broker::Broker;
use crate::cluster::{Duty, RunningNode};
use crate::connection::ReplyMemory;
use crate::groups::GroupSummary;
use crate::metrics::ClientMetrics;
use crate::quotas::{ClientQuota, Rate};
use crate::settings::Settings;
use crate::wire::{ApiId, Header};

const ELECTION_TIMEOUT: Duration = Duration::from_secs(1);

type Granted<T> = Result<T, ResponseError>;

/// It keeps nothing of the request's frame alive.
#[derive(Clone)]
pub struct RequestContext<'a> {
    broker: &'a Broker,
    session: &'a Session,
    client: Arc<Requester>,
    api: ApiId,
    responder: Responder,
    /// Whether a right on the cluster has been found to cover all that is asked through this.
    is_unbound: bool,
}

/// What any client that is let in may know.
impl<'a> RequestContext<'a> {
    pub fn new(
        broker: &'a Broker,
        session: &'a Session,
        client: Arc<Requester>,
        header: &Header,
    ) -> Self {
        Self {
            broker,
            session,
            client,
            api: header.api,
            responder: Responder::to(header),
            is_unbound: false,
        }
    }

    pub fn session(&self) -> &'a Session {
        self.session
    }

    pub fn version(&self) -> i16 {
        self.responder.version()
    }

    pub fn responder(&self) -> Responder {
        self.responder
    }

    pub fn client_id(&self) -> String {
        self.client.id.clone()
    }

    /// `None` if there is no authorizer.
    pub fn authorized_user(&self) -> Option<String> {
        self.settings()
            .has_authorizer
            .then(|| self.client.principal.user().to_owned())
    }

    /// As Java would show it.
    pub fn client_host(&self) -> String {
        format!("/{}", self.client.principal.host())
    }

    pub fn node_id(&self) -> NodeId {
        self.broker.id()
    }

    pub fn cluster_id(&self) -> &'a str {
        self.broker.cluster_id()
    }

    pub fn settings(&self) -> &'a Settings {
        self.broker.settings()
    }

    pub fn metrics(&self) -> &'a ClientMetrics {
        self.broker.metrics()
    }

    pub fn reply_memory(&self) -> &'a ReplyMemory {
        self.broker.reply_memory()
    }

    pub fn blocking_pool(&self) -> &'a BlockingPool {
        self.broker.blocking_pool()
    }

    /// It has no partitions yet.
    pub fn watch_set(&self) -> WatchSet {
        self.broker.replicator().watch_set()
    }

    pub fn throttle(&self, rate: Rate) -> Option<ClientQuota<'a>> {
        (self.broker.quotas()).throttle(rate, self.client.principal.user(), &self.client.id)
    }

    /// By id, each at its listener of the same name as this client's.
    pub fn running_nodes(&self) -> Vec<RunningNode> {
        self.broker
            .running_nodes(Some(&self.session.listener().name))
    }

    /// Those of the running brokers that clients are told of, and the one to call the controller. Any
    /// node takes the requests that are meant for one. A decommissioned node is listed only if it `leads`.
    pub fn listed_nodes(&self, leads: impl Fn(NodeId) -> bool) -> (Vec<RunningNode>, NodeId) {
        let (mut listed, duties) = (self.running_nodes(), self.broker.topics().duties());
        listed.retain(|node| duties.get(&node.id) != Some(&Duty::Drained) || leads(node.id));
        let own = listed.iter().find(|node| node.id == self.node_id());
        let controller = own
            .or(listed.first())
            .map_or(self.node_id(), |node| node.id);
        (listed, controller)
    }

    pub fn stopped_nodes(&self) -> Vec<NodeId> {
        let (running, known) = (
            self.broker.running_nodes(None),
            self.broker.topics().duties(),
        );
        known
            .into_keys()
            .filter(|&id| running.iter().all(|it| it.id != id))
            .collect()
    }

    /// The one node that coordinates all transactions, unless none does now.
    pub async fn transaction_coordinator(&self) -> Option<NodeId> {
        let found = self.broker.replicator().find_transaction_coordinator();
        found.timeout(ELECTION_TIMEOUT).await.ok()
    }
}

/// What the ACLs decide. Each check comes before any look at the resource, so that a refusal is the
/// same whether or not it exists.
impl<'a> RequestContext<'a> {
    pub fn cluster(&self, operation: Operation) -> Granted<&'a Broker> {
        self.require(operation, ResourceType::Cluster, CLUSTER_NAME)
            .map(|()| self.broker)
    }

    /// For an API where, as in Kafka, who may do this `operation` on the cluster needs no other right.
    pub fn widened_by_cluster(&self, operation: Operation) -> Self {
        let is_unbound = self.is_unbound || self.may_on_cluster(operation);
        Self {
            is_unbound,
            ..self.clone()
        }
    }

    pub fn topic(&self, name: &str, operation: Operation) -> Granted<GrantedTopic<'a>> {
        self.require_on_topic(name, operation)?;
        Ok(GrantedTopic::named(self.broker, name))
    }

    pub fn topic_by(&self, key: &TopicKey, operation: Operation) -> Granted<GrantedTopic<'a>> {
        let found = match key {
            TopicKey::Name(name) => return self.topic(name, operation),
            // Nobody can guess an id, so it is no secret whether one is in use.
            &TopicKey::Id(id) => {
                GrantedTopic::with_id(self.broker, id).ok_or(ResponseError::UnknownTopicId)?
            }
        };
        self.require_on_topic(found.name(), operation)
            .map(|()| found)
    }

    /// The name of a topic, if the client may know of it. It logs nothing.
    pub fn visible_name(&self, id: Uuid) -> Option<String> {
        let (name, _) = self.broker.topics().by_id(id).ok()?;
        self.may_describe_topic(&name).then_some(name)
    }

    /// All that the client may know of, by name.
    pub fn visible_topics(&self) -> impl Iterator<Item = GrantedTopic<'a>> {
        let visible = (self.broker.topics().all().into_iter())
            .filter(|(name, _)| self.may_describe_topic(name));
        visible.map(|(name, topic)| GrantedTopic::found(self.broker, name, topic))
    }

    pub fn group<'i>(&self, id: &'i str, operation: Operation) -> Granted<GrantedGroup<'a, 'i>> {
        self.require(operation, ResourceType::Group, id)
            .map(|()| GrantedGroup::new(self.broker, id))
    }

    /// Those that this node coordinates and the client may know of, and whether that is all of them.
    pub async fn visible_groups(&self) -> (Vec<GroupSummary>, bool) {
        let (mut groups, is_complete) = self.broker.groups().summaries().await;
        if !self.may_on_cluster(Operation::Describe) {
            groups.retain(|group| self.may(Operation::Describe, ResourceType::Group, &group.id));
        }
        (groups, is_complete)
    }

    pub fn transaction(&self, id: &str, operation: Operation) -> Granted<TransactionalId> {
        self.require(operation, ResourceType::TransactionalId, id)?;
        Ok(self.broker.replicator().transactional_id(id))
    }

    /// Those that this node coordinates and the client may know of.
    pub async fn visible_transactions(&self) -> Result<Vec<TransactionStatus>, Error> {
        let replicator = self.broker.replicator();
        if !replicator.is_transaction_coordinator() {
            return Ok(Vec::new());
        }
        let mut all = replicator.transactions().await?;
        all.retain(|it| self.may(Operation::Describe, ResourceType::TransactionalId, &it.id));
        Ok(all)
    }

    /// Whoever may write to any topic may have a producer id.
    pub fn require_idempotent_write(&self) -> Granted<()> {
        let authorizer = self.broker.authorizer();
        match authorizer.allows_on_any(
            &self.client.principal,
            Operation::Write,
            ResourceType::Topic,
        ) {
            true => Ok(()),
            false => self.cluster(Operation::IdempotentWrite).map(drop),
        }
    }

    /// It grants nothing, and logs nothing.
    pub fn may(&self, operation: Operation, kind: ResourceType, name: &str) -> bool {
        self.is_unbound
            || self
                .broker
                .authorizer()
                .allows(&self.client.principal, operation, kind, name)
    }

    pub fn may_on_cluster(&self, operation: Operation) -> bool {
        self.may(operation, ResourceType::Cluster, CLUSTER_NAME)
    }

    pub fn may_describe_topic(&self, name: &str) -> bool {
        self.may(Operation::Describe, ResourceType::Topic, name)
    }

    /// A bit for each that it may do (KIP-430), or the value that says that it did not ask.
    pub fn operations(&self, is_asked: bool, kind: ResourceType, name: &str) -> i32 {
        if !is_asked {
            return i32::MIN;
        } else if kind == ResourceType::Cluster && !self.may_on_cluster(Operation::Describe) {
            return 0;
        }
        let allowed = kind
            .operations()
            .iter()
            .filter(|&&it| self.may(it, kind, name));
        allowed.fold(0, |bits, &operation| bits | 1 << operation as i32)
    }

    pub fn require_on_topic(&self, name: &str, operation: Operation) -> Granted<()> {
        self.require(operation, ResourceType::Topic, name)
    }

    fn require(&self, operation: Operation, kind: ResourceType, name: &str) -> Granted<()> {
        if self.may(operation, kind, name) {
            return Ok(());
        }
        self.metrics().traffic().denials.inc();
        (self.broker.authorizer()).log_refusal(
            &self.client.principal,
            self.api.name(),
            operation,
            kind,
            name,
        );
        Err(match kind {
            ResourceType::Topic => ResponseError::TopicAuthorizationFailed,
            ResourceType::Group => ResponseError::GroupAuthorizationFailed,
            ResourceType::TransactionalId => ResponseError::TransactionalIdAuthorizationFailed,
            _ => ResponseError::ClusterAuthorizationFailed,
        })
    }
}

/// The time that a request gives itself, but at most `limit`.
pub fn timeout_of(millis: i32, limit: Duration) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0)).min(limit)
}
