//! A node that commits a write, and a long poll that returns it.

use std::time::Duration;

use strandline_engine::{Batch, Engine, Offset, PartitionName};
use strandline_replicator::store::EmbeddedStore;
use strandline_replicator::{Acks, Fetch, NodeId, PartitionSpec, Replicator};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let (engine, _report) = Engine::builder(dir.path().join("logs")).open()?;
    let store = EmbeddedStore::open(dir.path().join("metadata"))?; // or EtcdStore, across hosts
    let id = NodeId::new(1);
    let node = Replicator::builder(id, &engine).store(store).start()?;
    let spec = PartitionSpec::new(PartitionName::new("orders", 0)?, [id]); // list more replicas here
    let orders = node.ensure_partition(spec).blocking()?;

    let batch = Batch::builder().record(None, Some(b"tea")).build()?;
    let ticket = orders.submit(batch, Acks::All).blocking()?; // the order is now fixed
    let fetch = Fetch::new().partition(&orders, Offset::ZERO, 1 << 20);
    let poll = node.fetch(fetch.max_wait(Duration::from_secs(5)));
    for records in poll.blocking()? {
        println!("{} record", records?.data().count());
    }
    println!("committed at {}", ticket.blocking()?.base_offset);

    node.shutdown()?;
    Ok(engine.close()?)
}

#[test]
fn it_runs_and_the_readme_shows_it() -> Result<(), Box<dyn std::error::Error>> {
    let program = include_str!("replicated_log.rs");
    let program = &program[program.find("use ").ok_or("no start")?..];
    let program = &program[..program.find("\n#[test]").ok_or("no end")?];
    let block = format!("```rust\n{program}```");
    assert!(
        include_str!("../../README.md").contains(&block),
        "README.md lacks:\n{block}"
    );
    main()
}
