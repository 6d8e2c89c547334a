//! A broker of one node, whose clients connect through memory.

use std::sync::Arc;
use std::time::Duration;

use strandline::settings::Settings;
use strandline::wire::{Flaw, WireError};
use strandline::{Broker, Fault, Hangup, Limits, converse};
use strandline_engine::{Durability, Engine, IoMode};
use strandline_replicator::store::{MemoryStore, MetadataStore};
use strandline_replicator::{NodeId, Replicator};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{self, Runtime};

use super::frame::CORRELATION_ID;

/// A fetch or a join may rightly wait for days.
const PATIENCE: Duration = Duration::from_millis(200);
const SETTINGS: [&str; 3] = [
    "offsets.topic.num.partitions=1",
    "group.initial.rebalance.delay.ms=0",
    "group.min.session.timeout.ms=1",
];
/// Metadata 0 for the topic `t`, and FindCoordinator 0 for the group `t`. They create both topics.
const PRELUDE: [&[u8]; 2] = [
    b"\0\x03\0\0\0\0\x5e\xed\0\0\0\0\0\x01\0\x01t",
    b"\0\x0a\0\0\0\0\x5e\xed\0\0\0\x01t",
];

pub struct Node {
    broker: Broker,
    limits: Limits,
    runtime: Runtime,
    replicator: Replicator,
    engine: Engine,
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
        let replicator = Replicator::builder(NodeId::new(1), &engine).front_end("fuzz.invalid:1");
        let replicator = replicator.store(store.clone()).start().unwrap();
        let runtime = runtime::Builder::new_current_thread().enable_time().build();
        let runtime = runtime.unwrap();
        let limits = Limits::new(&settings);
        let broker = {
            let _entered = runtime.enter();
            Broker::start(replicator.clone(), store, Arc::new(settings)).unwrap()
        };
        let node = Self {
            broker,
            limits,
            runtime,
            replicator,
            engine,
            _dir: dir,
        };
        PRELUDE.iter().for_each(|frame| _ = node.ask(frame));
        node
    }

    /// Sends one request on a connection of its own, and says whether it was answered.
    pub fn ask(&self, frame: &[u8]) -> bool {
        let (mut client, server) = tokio::io::duplex(1 << 16);
        let exchange = async {
            client.write_u32(frame.len() as u32).await?;
            client.write_all(frame).await?;
            let mut reply = vec![0; client.read_u32().await? as usize];
            client.read_exact(&mut reply).await?;
            assert!(reply.starts_with(&CORRELATION_ID.to_be_bytes()));
            std::io::Result::Ok(())
        };
        let (peer, never) = ([127, 0, 0, 1].into(), std::future::pending());
        self.runtime.block_on(async {
            tokio::select! {
                Ok(()) = exchange => true,
                () = tokio::time::sleep(PATIENCE) => false,
                hangup = converse(&self.broker, &self.limits, server, peer, never) => {
                    assert!(is_deserved(&hangup), "{hangup}");
                    false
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

/// By a failed write with acks=0, or by a null where none is allowed.
fn is_deserved(hangup: &Hangup) -> bool {
    match hangup {
        Hangup::Fault(Fault::Wire(WireError::Malformed { flaw, .. })) => {
            matches!(flaw, Flaw::Value(_))
        }
        other => matches!(other, Hangup::Fault(Fault::Unacknowledged(_))),
    }
}
