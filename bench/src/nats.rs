//! As much of a NATS client as publishing to a JetStream stream takes.

use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Client {
    reader: BufReader<TcpStream>,
    writer: BufWriter<TcpStream>,
    /// The start of the subjects that its replies come on.
    inbox: String,
    line: String,
    reply: Vec<u8>,
}

pub struct Stream {
    pub messages: u64,
    /// The server's name.
    pub leader: String,
    /// How many replicas have all that the leader has, and the leader too.
    pub in_sync: usize,
}

#[derive(Deserialize)]
struct Ack {
    seq: u64,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let mut client = Self {
            inbox: format!("inbox{}", socket.local_addr()?.port()),
            reader: BufReader::with_capacity(64 << 10, socket.try_clone()?),
            writer: BufWriter::with_capacity(64 << 10, socket),
            line: String::new(),
            reply: Vec::new(),
        };
        // With these two, a request that nobody listens for is refused at once.
        let options = json!({"verbose": false, "headers": true, "no_responders": true});
        let inbox = &client.inbox;
        write!(client.writer, "CONNECT {options}\r\nSUB {inbox}.* 1\r\n")?;
        Ok(client)
    }

    /// Its subject is its name. It is no error if the same stream is there already.
    pub fn create_stream(&mut self, name: &str, replicas: usize) -> Result<()> {
        let config =
            json!({"name": name, "subjects": [name], "storage": "file", "num_replicas": replicas});
        (self.call(&format!("STREAM.CREATE.{name}"), &config.to_string())).map(drop)
    }

    pub fn delete_stream(&mut self, name: &str) -> Result<()> {
        self.call(&format!("STREAM.DELETE.{name}"), "").map(drop)
    }

    pub fn stream(&mut self, name: &str) -> Result<Stream> {
        let info = self.call(&format!("STREAM.INFO.{name}"), "")?;
        let followers = info["cluster"]["replicas"].as_array().into_iter().flatten();
        Ok(Stream {
            messages: (info["state"]["messages"].as_u64()).context("it has no state")?,
            leader: (info["cluster"]["leader"]
                .as_str()
                .context("it has no leader")?)
            .to_owned(),
            in_sync: 1 + followers.filter(|it| it["current"] == true).count(),
        })
    }

    /// It is sent once the client has to wait for a reply.
    pub fn publish(&mut self, subject: &str, serial: usize, value: &[u8]) -> Result<()> {
        let (inbox, len) = (&self.inbox, value.len());
        write!(self.writer, "PUB {subject} {inbox}.{serial} {len}\r\n")?;
        self.writer.write_all(value)?;
        Ok(self.writer.write_all(b"\r\n")?)
    }

    /// The serial number of a message that has been stored, and its place in the stream.
    pub fn next_ack(&mut self) -> Result<(usize, u64)> {
        let serial = self.next_reply()?;
        let ack = serde_json::from_slice::<Ack>(&self.reply).ok();
        let ack = (ack.filter(|ack| ack.seq > 0))
            .with_context(|| format!("NATS says {}", self.reply.escape_ascii()))?;
        Ok((serial, ack.seq))
    }

    fn call(&mut self, api: &str, request: &str) -> Result<Value> {
        self.publish(&format!("$JS.API.{api}"), 0, request.as_bytes())?;
        self.next_reply()?;
        let reply: Value = serde_json::from_slice(&self.reply)?;
        ensure!(reply["error"].is_null(), "NATS says {}", reply["error"]);
        Ok(reply)
    }

    /// Puts it in `reply`, and returns the serial number of its request.
    fn next_reply(&mut self) -> Result<usize> {
        loop {
            if self.reader.buffer().is_empty() {
                self.writer.flush()?;
            }
            self.line.clear();
            ensure!(
                self.reader.read_line(&mut self.line)? > 0,
                "NATS has hung up"
            );
            let mut words = self.line.split_whitespace();
            match (words.next(), words.next(), words.next_back()) {
                (Some("MSG"), Some(subject), Some(len)) => {
                    self.reply.resize(len.parse::<usize>()? + "\r\n".len(), 0);
                    self.reader.read_exact(&mut self.reply)?;
                    let (_, serial) = subject.rsplit_once('.').context("a reply is unasked")?;
                    return Ok(serial.parse()?);
                }
                (Some("PING"), ..) => self.writer.write_all(b"PONG\r\n")?,
                (Some("INFO"), ..) => {}
                (Some("HMSG"), ..) => bail!("no NATS server takes that request"),
                _ => bail!("NATS says {}", self.line.trim_end()),
            }
        }
    }
}
