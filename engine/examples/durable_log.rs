//! One durable log, with a writer and a reader that waits for it.

use strandline_engine::{Batch, Engine, Isolation, Offset, PartitionName};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let (engine, _report) = Engine::builder(dir.path()).open()?;
    let name = PartitionName::new("orders", 0)?;
    let log = engine.create_log(name).blocking()?;

    let arrival = log.wait_past(Offset::ZERO, Isolation::ReadUncommitted);
    let batch = Batch::builder().record(None, Some(b"tea")).build()?;
    log.append(batch)?; // returns once it is fsynced
    arrival.blocking()?;
    for record in log.read(Offset::ZERO, 1 << 20)?.data() {
        println!("{:?}", record?.value());
    }
    Ok(engine.close()?)
}

#[test]
fn it_runs() -> Result<(), Box<dyn std::error::Error>> {
    main()
}
