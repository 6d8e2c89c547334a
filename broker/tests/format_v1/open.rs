//! The two ways to open a directory.

use std::fs;
use std::path::Path;

use strandline_engine::inspect::Inspector;
use strandline_engine::{Engine, PartitionName, Report};
use strandline_replicator::store::EmbeddedStore;
use strandline_replicator::{NodeId, Partition, Replicator};

use crate::client::Client;
use crate::harness::{self, Process, eventually};

const JOURNAL_BYTES: u64 = 32 << 10;
const NODE: &str = "node-1";

pub fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        match from.is_dir() {
            true => copy_tree(&from, &to),
            false => fs::write(to, fs::read(from).unwrap()).unwrap(),
        }
    }
}

/// Checks every byte. Returns how many records are in the journal alone.
pub fn verify(dir: &Path) -> u64 {
    let inspection = Inspector::new().verify(dir.join(NODE)).unwrap();
    let mut kinds = inspection.notes().map(|note| note.kind.name());
    let is_sound = kinds.all(|kind| ["journal_ahead", "not_closed"].contains(&kind));
    assert!(is_sound && inspection.has_state(), "{inspection:?}");
    let logs = inspection.logs().iter();
    logs.map(|log| log.journal_only_records).sum()
}

/// `strandline serve`, and a connection to it.
pub fn serve(dir: &Path) -> (Process, Client) {
    let settings = [
        &format!("journal.bytes={JOURNAL_BYTES}"),
        "offsets.topic.num.partitions=1",
        "offsets.retention.minutes=500000000",
        "group.initial.rebalance.delay.ms=0",
    ];
    let process = Process::start(harness::serve(dir, &settings).args(["--listen", "127.0.0.1:0"]));
    let client = Client::connect(process.addresses[0]);
    (process, client)
}

pub fn wait_until_led(client: &mut Client, topic: &str) {
    eventually(|| match client.offset_at(5, topic, -1).error_code {
        0 => Ok(()),
        code => Err(code),
    });
}

/// The libraries.
pub struct Embedded {
    pub engine: Engine,
    pub report: Report,
    node: Replicator,
}

impl Embedded {
    pub fn open(dir: &Path) -> Self {
        let builder = Engine::builder(dir.join(NODE)).journal_bytes(JOURNAL_BYTES);
        let (engine, report) = builder.open().unwrap();
        let store = EmbeddedStore::open(dir.join("metadata")).unwrap();
        let builder = Replicator::builder(NodeId::new(1), &engine);
        Self {
            node: builder.store(store).start().unwrap(),
            engine,
            report,
        }
    }

    /// Partition 0, once this node leads it.
    pub fn partition(&self, topic: &str) -> Partition {
        let name = PartitionName::new(topic, 0).unwrap();
        let partition = eventually(|| self.node.partition(&name));
        eventually(|| partition.latest_offset(Default::default()));
        partition
    }

    pub fn close(self) {
        self.node.shutdown().unwrap();
        self.engine.close().unwrap();
    }
}
