//! One durable log, with a writer and a reader that waits for it.

use strandline_engine::{Batch, Engine, Isolation, Offset, PartitionName};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let (engine, _report) = Engine::builder(dir.path()).open()?;
    let name = PartitionName::new("orders", 0)?;
    let log = engine.create_log(name).blocking()?;

    let arrival = log.wait_for(Offset::ZERO, Isolation::ReadUncommitted);
    let batch = Batch::builder().record(None, Some(b"tea")).build()?;
    log.append(batch)?; // returns once it is fsynced
    arrival.blocking()?;
    for record in log.read(Offset::ZERO, 1 << 20)?.data() {
        println!("{:?}", record?.value());
    }
    Ok(engine.close()?)
}

#[test]
fn it_runs_and_the_readme_shows_it() -> Result<(), Box<dyn std::error::Error>> {
    let program = include_str!("durable_log.rs");
    let program = &program[program.find("use ").ok_or("no start")?..];
    let program = &program[..program.find("\n#[test]").ok_or("no end")?];
    let block = format!("```rust\n{program}```");
    assert!(
        include_str!("../../README.md").contains(&block),
        "README.md lacks:\n{block}"
    );
    main()
}
