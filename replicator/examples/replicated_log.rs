//! Three nodes, a record that is committed on all of them, and a reader.

use strandline_replicator::{LocalCluster, Start};

fn main() -> Result<(), strandline_replicator::Error> {
    let cluster = LocalCluster::temporary(3)?; // or Replicator::open("data"), for one node
    let orders = cluster.node(1).open_partition("orders", 3).blocking()?;
    orders.send("tea").blocking()?; // fsynced on all three
    for record in orders.reader(Start::Earliest).blocking()? {
        println!("{:?}", record?.value());
    }
    cluster.shutdown()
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
    Ok(main()?)
}
