//! A broker of one node, whose clients connect through memory.

use std::sync::Arc;
use std::time::Duration;

use strandline::settings::{ListenerSettings, Settings};
use strandline::{Broker, Disconnect, Fault, Limits, Session, serve_connection};
use strandline_engine::{Durability, Engine, IoMode};
use strandline_replicator::store::{MemoryStore, MetadataStore};
use strandline_replicator::{NodeId, Replicator};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{self, Runtime};

use super::frame::CORRELATION_ID;

/// A fetch or a join may rightly wait for days.
const WAIT_MAX: Duration = Duration::from_millis(200);
const SETTINGS: [&str; 5] = [
    "authorizer.class.name=StandardAuthorizer",
    "allow.everyone.if.no.acl.found=true",
    "offsets.topic.num.partitions=1",
    "group.initial.rebalance.delay.ms=0",
    "group.min.session.timeout.ms=1",
];
/// FindCoordinator 0 for the group `t`, and Metadata 10 for the topic `t`. They create both topics.
const FIND_COORDINATOR: &[u8] = b"\0\x0a\0\0\0\0\x5e\xed\0\0\0\x01t";
const METADATA: &[u8] =
    b"\0\x03\0\x0a\0\0\x5e\xed\0\0\0\x02\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x02t\0\x01\0\0\0";

pub struct Node {
    broker: Broker,
    limits: Limits,
    listener: Arc<ListenerSettings>,
    runtime: Runtime,
    replicator: Replicator,
    engine: Engine,
    topic_id: [u8; 16],
    _dir: TempDir,
}

impl Node {
    pub fn start() -> Self {
        let (settings, _) = Settings::load(None, &SETTINGS.map(String::from)).unwrap();
        let dir = tempfile::tempdir().unwrap();
        let engine = Engine::builder(dir.path()).durability(Durability::PageCache);
        let (engine, _) = engine.io(IoMode::Plain).open().unwrap();
        let store: Arc<dyn MetadataStore> = Arc::new(MemoryStore::new());
        // The front end is only ever quoted in replies.
        let replicator =
            Replicator::builder(NodeId::new(1), &engine).front_end("PLAINTEXT://fuzz.invalid:1");
        let replicator = replicator.store(store.clone()).start().unwrap();
        let runtime = runtime::Builder::new_current_thread().enable_time().build();
        let runtime = runtime.unwrap();
        let (limits, listener) = (
            Limits::new(&settings),
            settings.listeners().for_clients().remove(0).into(),
        );
        let broker = {
            let _entered = runtime.enter();
            Broker::start(replicator.clone(), store, Arc::new(settings)).unwrap()
        };
        let mut node = Self {
            topic_id: [0; 16],
            broker,
            limits,
            listener,
            runtime,
            replicator,
            engine,
            _dir: dir,
        };
        node.ask(FIND_COORDINATOR);
        // In the reply, the id comes right after the name.
        let reply = node.ask(METADATA).unwrap_or_default();
        let named = reply
            .windows(20)
            .find_map(|it| it.strip_prefix(b"\0\0\x02t")?.try_into().ok());
        node.topic_id = named.unwrap_or_default();
        node
    }

    /// That of the topic `t`, unless its creation was slow.
    pub fn topic_id(&self) -> [u8; 16] {
        self.topic_id
    }

    /// Sends one request on a connection of its own, and gives the reply if there is one.
    pub fn ask(&self, frame: &[u8]) -> Option<Vec<u8>> {
        let (mut client, server) = tokio::io::duplex(1 << 16);
        let exchange = async {
            client.write_u32(frame.len() as u32).await?;
            client.write_all(frame).await?;
            let mut reply = vec![0; client.read_u32().await? as usize];
            client.read_exact(&mut reply).await?;
            assert!(reply.starts_with(&CORRELATION_ID.to_be_bytes()));
            std::io::Result::Ok(reply)
        };
        let session = Session::new(self.listener.clone(), [127, 0, 0, 1].into());
        let never = std::future::pending();
        self.runtime.block_on(async {
            tokio::select! {
                Ok(reply) = exchange => Some(reply),
                () = tokio::time::sleep(WAIT_MAX) => None,
                reason = serve_connection(&self.broker, &self.limits, server, &session, never) => {
                    // Only a failed write with acks=0, or one far past a quota, deserves that.
                    assert!(matches!(reason, Disconnect::Fault(Fault::Unacknowledged(_) | Fault::OverQuota)), "{reason}");
                    None
                }
            }
        })
    }

    pub fn stop(self) {
        drop((self.broker, self.runtime));
        self.replicator.shutdown().unwrap();
        self.engine.close().unwrap();
    }
}
