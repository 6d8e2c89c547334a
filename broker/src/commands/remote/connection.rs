//! A blocking connection to one node's client port.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde::de::DeserializeOwned;
use strandline_engine::PartitionName;

use super::login::{LoginOptions, ScramClient};
use crate::commands::output::{listed, shell_word};
use crate::settings::{Address, Authorities, Identity, PemFile, crypto_provider};
use crate::waiting::command_line;
use crate::wire::operator::{ELECTION_TIMEOUT, Order, Outcome};

const REQUESTS_AT_ONCE: usize = 32;
const REPLY_BYTES_MAX: u32 = 64 << 20;
/// One request is under way at a time.
const CORRELATION_ID: i32 = 1;

/// How to reach the cluster.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Bootstrap {
    /// Where a node serves clients. The first that answers names the others
    #[arg(
        long,
        value_name = "HOST:PORT[,...]",
        value_delimiter = ',',
        required = true
    )]
    bootstrap_server: Vec<Address>,
    /// Use TLS, trusting the authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// The certificate to show, in PEM, with its key unless --key is given
    #[arg(long, value_name = "FILE", requires = "cacert")]
    cert: Option<PathBuf>,
    /// The key of --cert, in PEM
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    #[command(flatten)]
    login: LoginOptions,
    /// How long to wait for a node
    #[arg(long, value_name = "SECONDS", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=3600))]
    timeout: u64,
}

pub struct Dialler {
    bootstrap: Vec<Address>,
    tls: Option<Arc<ClientConfig>>,
    login: Option<ScramClient>,
    timeout: Duration,
}

pub struct Connection {
    stream: Box<dyn Stream>,
    socket: TcpStream,
    uses_tls: bool,
    timeout: Duration,
}

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

impl Bootstrap {
    /// Reads the files, and contacts nothing yet.
    pub fn dialler(&self) -> anyhow::Result<Dialler> {
        let cacert = PemFile::given("--cacert", self.cacert.as_deref());
        Ok(Dialler {
            bootstrap: self.bootstrap_server.clone(),
            tls: cacert.map(|file| self.tls(&file)).transpose()?,
            login: self.login.login()?,
            timeout: Duration::from_secs(self.timeout),
        })
    }

    /// The command that forces an election, and reaches the cluster as this one does.
    pub fn force_command(&self, partition: &PartitionName, to: Option<u32>) -> String {
        let to = to.map(|to| format!("--to {to} ")).unwrap_or_default();
        let servers = shell_word(&listed(&self.bootstrap_server));
        let mut flags = format!("{to}--unclean --bootstrap-server {servers}");
        for (flag, file) in [
            ("cacert", &self.cacert),
            ("cert", &self.cert),
            ("key", &self.key),
        ] {
            if let Some(file) = file {
                flags += &format!(" --{flag} {}", shell_word(&file.to_string_lossy()));
            }
        }
        command_line("elect", partition, &(flags + &self.login.flags()))
    }

    fn tls(&self, cacert: &PemFile) -> anyhow::Result<Arc<ClientConfig>> {
        let config = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(Authorities::read(cacert)?.roots());
        Ok(Arc::new(
            match PemFile::given("--cert", self.cert.as_deref()) {
                Some(chain) => {
                    let identity = Identity::read(
                        &chain,
                        PemFile::given("--key", self.key.as_deref()).as_ref(),
                    )?;
                    let shown = SingleCertAndKey::from(identity.certified_key());
                    config.with_client_cert_resolver(Arc::new(shown))
                }
                None => config.with_no_client_auth(),
            },
        ))
    }
}

impl Dialler {
    /// Tries the bootstrap servers in turn, until one answers.
    pub fn ask_first<T>(
        &self,
        ask: impl Fn(&Address) -> anyhow::Result<T>,
    ) -> anyhow::Result<(Address, T)> {
        let mut failures = Vec::new();
        for address in &self.bootstrap {
            match ask(address) {
                Ok(answer) => return Ok((address.clone(), answer)),
                Err(error) => failures.push(format!("cannot ask {address}: {error:#}")),
            }
        }
        Err(anyhow!("{}", failures.join("\n")))
    }

    /// Has the first bootstrap server that answers obey an order that may be repeated.
    pub fn order<T: DeserializeOwned>(&self, order: &Order) -> anyhow::Result<T> {
        let (_, outcome) = self.ask_first(|address| self.dial(address)?.ask(order))?;
        outcome.map_err(|refusal| anyhow!(refusal))
    }

    pub fn dial(&self, address: &Address) -> anyhow::Result<Connection> {
        let mut connected = Err(io::Error::other("it has no address"));
        for resolved in (address.host.as_str(), address.port).to_socket_addrs()? {
            connected = connected.or_else(|_| TcpStream::connect_timeout(&resolved, self.timeout));
        }
        let socket = connected?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(self.timeout))?;
        let stream: Box<dyn Stream> = match &self.tls {
            Some(tls) => {
                let name = ServerName::try_from(address.host.clone())?;
                let session = ClientConnection::new(tls.clone(), name)?;
                Box::new(StreamOwned::new(session, socket.try_clone()?))
            }
            None => Box::new(socket.try_clone()?),
        };
        socket.set_read_timeout(Some(self.timeout))?;
        let mut connection = Connection {
            stream,
            socket,
            uses_tls: self.tls.is_some(),
            timeout: self.timeout,
        };
        if let Some(login) = &self.login {
            login.perform(|frame| {
                connection
                    .exchange(frame)
                    .map_err(|error| connection.explain(error, self.timeout))
            })?;
        }
        Ok(connection)
    }
}

impl Connection {
    /// The outer error is for a reply that did not come, and the inner for a refusal.
    pub fn ask<T: DeserializeOwned>(&mut self, order: &Order) -> anyhow::Result<Outcome<T>> {
        let timeout = match order {
            Order::Describe { .. } | Order::Nodes | Order::Offsets { .. } => self.timeout,
            _ => self.timeout + ELECTION_TIMEOUT,
        };
        self.socket.set_read_timeout(Some(timeout))?;
        let reply = self.exchange(&order.frame(CORRELATION_ID)?);
        let reply = reply.map_err(|error| self.explain(error, timeout))?;
        let body = reply.strip_prefix(&CORRELATION_ID.to_be_bytes());
        ensure!(body.is_some(), "its reply is not one of Strandline's");
        serde_json::from_slice(body.unwrap_or_default()).context("its reply cannot be read")
    }

    fn exchange(&mut self, request: &[u8]) -> io::Result<Vec<u8>> {
        self.stream.write_all(request)?;
        self.stream.flush()?;
        let (mut len, mut reply) = ([0; 4], Vec::new());
        self.stream.read_exact(&mut len)?;
        let len = u32::from_be_bytes(len);
        if len <= REPLY_BYTES_MAX {
            (&mut self.stream)
                .take(len.into())
                .read_to_end(&mut reply)?;
        }
        match reply.len() == len as usize {
            true => Ok(reply),
            false => Err(ErrorKind::UnexpectedEof.into()),
        }
    }

    fn explain(&self, error: io::Error, timeout: Duration) -> anyhow::Error {
        use ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof, WouldBlock};
        match error.kind() {
            TimedOut | WouldBlock => anyhow!("no answer in {} s", timeout.as_secs()),
            BrokenPipe | ConnectionReset | UnexpectedEof => anyhow!(
                "it hung up, or gave no proper reply; is that a Strandline node's client port, {}",
                match self.uses_tls {
                    true => "with TLS, and does it need --cert or --user?",
                    false => "and does it need --cacert for TLS, or --user?",
                }
            ),
            _ if self.uses_tls => anyhow!("TLS failed: {error}"),
            _ => error.into(),
        }
    }
}

/// Does `ask` for each item, several at a time, so that a slow node holds up few others.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], ask: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let answers = items.chunks(REQUESTS_AT_ONCE).flat_map(|items| {
        thread::scope(|scope| {
            let threads = Vec::from_iter(items.iter().map(|item| scope.spawn(|| ask(item))));
            let joined = threads.into_iter().map(|thread| thread.join());
            Vec::from_iter(joined.map(|answer| answer.unwrap_or_else(|panic| resume_unwind(panic))))
        })
    });
    answers.collect()
}
