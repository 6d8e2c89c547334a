//! An event store on three nodes, which any of ports 7001 to 7003 serves in full.
//!
//! Run `cargo run --example event_store DIR`, and talk to it with `nc localhost 7001`:
//!
//! ```text
//! APPEND cart-1 0 added tea    OK 1, or WRONG 3 if the stream is at version 3 and not 0
//! SUBSCRIBE mailer             a line for each event, from where the mailer has got to
//! ACK mailer 0                 the mailer is done with the event at offset 0
//! ```

use std::collections::BTreeMap;
use std::error::Error;

use strandline_replicator::{
    self as strandline, Context, LocalCluster, Offset, Reader, Record, Replicated, Replicator,
    Start, StateMachine,
};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const LINE_BYTES_MAX: u64 = 64 << 10;

/// How many events each stream has. An event is a record whose key is its stream.
#[derive(Default)]
struct Versions(BTreeMap<Vec<u8>, u64>);

impl StateMachine for Versions {
    fn apply(&mut self, event: &Record) -> Result<(), Box<dyn Error>> {
        let stream = event.key().ok_or("an event has no stream")?;
        *self.0.entry(stream.to_vec()).or_default() += 1;
        Ok(())
    }

    fn handle(&self, command: &[u8], context: &mut Context) -> Vec<u8> {
        let command = String::from_utf8_lossy(command);
        let [stream, expected, data] = command.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            return b"ERROR expected APPEND STREAM VERSION DATA".to_vec();
        };
        let version = self.0.get(stream.as_bytes()).copied().unwrap_or(0);
        if expected.parse() != Ok(version) {
            return format!("WRONG {version}").into();
        }
        context.append((stream, data));
        format!("OK {}", version + 1).into()
    }
}

/// One node's part of the store. It knows nothing of tokio, so the test kit can run it too.
#[derive(Clone)]
pub struct Store(Replicated<Versions>);

impl Store {
    /// Waits for three nodes, the first time.
    pub async fn open(node: &Replicator) -> Result<Self, strandline::Error> {
        let events = node.open_partition("events", 3).await?;
        Ok(Self(events.state_machine(Versions::default)?))
    }

    /// The answer to any command but `SUBSCRIBE`.
    pub async fn execute(&self, line: &str) -> Result<String, strandline::Error> {
        if let Some(append) = line.strip_prefix("APPEND ") {
            let reply = self.0.call(append).await?;
            return Ok(String::from_utf8_lossy(&reply).into_owned());
        }
        let ack = line
            .strip_prefix("ACK ")
            .and_then(|rest| rest.split_once(' '));
        let ack = ack.and_then(|(name, done)| Some((name, done.parse::<Offset>().ok()?)));
        let Some((name, done)) = ack else {
            return Ok("ERROR expected APPEND, SUBSCRIBE NAME or ACK NAME OFFSET".to_owned());
        };
        if done >= self.0.partition().offsets().await?.end {
            return Ok(format!("ERROR there is no event at offset {done}"));
        }
        self.0.partition().cursor(name).save(done + 1).await?;
        Ok("OK".to_owned())
    }

    /// The events that the subscriber `name` has not acknowledged, and all later ones.
    pub async fn subscribe(&self, name: &str) -> Result<Reader, strandline::Error> {
        let events = self.0.partition();
        let start = events.cursor(name).load().await?;
        events
            .reader(start.map_or(Start::Earliest, Start::Offset))
            .tail()
            .await
    }
}

/// An event as a subscriber gets it: its offset, its stream and its data.
pub fn describe(event: &Record) -> String {
    let [stream, data] = [event.key(), event.value()]
        .map(|part| String::from_utf8_lossy(part.map_or(&[], |bytes| bytes)));
    format!("{} {stream} {data}", event.offset())
}

async fn converse(store: Store, socket: TcpStream) -> Result<(), Box<dyn Error + Send + Sync>> {
    let (mut socket, mut line) = (BufReader::new(socket), String::new());
    while (&mut socket)
        .take(LINE_BYTES_MAX)
        .read_line(&mut line)
        .await?
        > 0
    {
        let command = line
            .strip_suffix('\n')
            .ok_or("a line is cut short")?
            .trim_end();
        if let Some(name) = command.strip_prefix("SUBSCRIBE ") {
            let mut events = store.subscribe(name).await?;
            while let Some(event) = events.recv().await {
                socket
                    .write_all((describe(&event?) + "\n").as_bytes())
                    .await?;
            }
        }
        let reply = match store.execute(command).await {
            Ok(reply) => reply,
            Err(error) if error.may_be_present() => format!("UNKNOWN {error}"),
            Err(error) => format!("ERROR {error}"),
        };
        socket.write_all((reply + "\n").as_bytes()).await?;
        line.clear();
    }
    Ok(())
}

/// Serves clients until the listener fails.
pub async fn serve(store: Store, listener: TcpListener) -> std::io::Result<()> {
    loop {
        tokio::spawn(converse(store.clone(), listener.accept().await?.0));
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let dir = std::env::args_os()
        .nth(1)
        .ok_or("give a directory for the data")?;
    // On three hosts, each would start its own node with `Replicator::builder_in` and etcd.
    let cluster = LocalCluster::open(dir, 3)?;
    let mut servers = tokio::task::JoinSet::new();
    for (node, port) in cluster.nodes().zip(7001..) {
        let listener = TcpListener::bind(("127.0.0.1", port)).await?;
        servers.spawn(serve(Store::open(node).await?, listener));
    }
    println!("serving on ports 7001 to 7003");
    servers.join_next().await.transpose()?.transpose()?;
    Ok(cluster.shutdown()?)
}
