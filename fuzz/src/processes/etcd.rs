//! One real etcd, on free loopback ports and in a temporary folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::child::Process;

/// Another program can take a port between our choosing it and etcd's binding it.
const START_ATTEMPTS: usize = 5;
const START_TIMEOUT: Duration = Duration::from_secs(60);
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const LOG: &str = "etcd.log";

/// Dropping it kills the process, and then removes its files.
pub struct Etcd {
    process: Process,
    client: SocketAddr,
    dir: TempDir,
}

impl Etcd {
    /// Returns once it serves.
    pub fn start() -> Result<Self> {
        let mut log = String::new();
        for _ in 0..START_ATTEMPTS {
            let mut etcd = Self::spawn()?;
            if etcd.comes_to_serve()? {
                return Ok(etcd);
            }
            log = etcd.log();
        }
        bail!("etcd ended as it started:\n{log}")
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.client)
    }

    fn spawn() -> Result<Self> {
        let dir = TempDir::with_prefix("strandline-etcd-")?;
        let [client, peer] = free_addresses().context("cannot find free ports for etcd")?;
        let (client_url, peer_url) = (format!("http://{client}"), format!("http://{peer}"));
        let mut command = Command::new("etcd");
        // It would obey `ETCD_*` and proxy variables.
        command
            .env_clear()
            .envs(env::var_os("PATH").map(|path| ("PATH", path)))
            .current_dir(&dir)
            .args(["--listen-client-urls", &client_url])
            .args(["--advertise-client-urls", &client_url])
            .args(["--listen-peer-urls", &peer_url])
            .args(["--initial-advertise-peer-urls", &peer_url])
            .args(["--initial-cluster", &format!("default={peer_url}")])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(dir.path().join(LOG))?);
        let process = Process::spawn(&mut command)
            .context("cannot run etcd (on Debian, install etcd-server)")?;
        Ok(Self {
            process,
            client,
            dir,
        })
    }

    /// False if it ends first.
    fn comes_to_serve(&mut self) -> Result<bool> {
        let deadline = Instant::now() + START_TIMEOUT;
        while self.process.is_running()? {
            if self
                .ask_for_a_key()
                .is_ok_and(|reply| reply.starts_with("HTTP/1.0 200"))
            {
                return Ok(true);
            }
            ensure!(
                Instant::now() < deadline,
                "timed out waiting for etcd:\n{}",
                self.log()
            );
            thread::sleep(POLL_INTERVAL);
        }
        Ok(false)
    }

    fn ask_for_a_key(&self) -> io::Result<String> {
        let mut stream = TcpStream::connect(self.client)?;
        stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let body = r#"{"key":"AA=="}"#;
        let head = format!(
            "POST /v3/kv/range HTTP/1.0\r\nContent-Length: {}",
            body.len()
        );
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
        io::read_to_string(stream)
    }

    fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join(LOG)).unwrap_or_default()
    }
}

fn free_addresses() -> io::Result<[SocketAddr; 2]> {
    let bind = || TcpListener::bind("127.0.0.1:0");
    let (first, second) = (bind()?, bind()?);
    Ok([first.local_addr()?, second.local_addr()?])
}
