//! Real etcd for a test, on free loopback ports in a temporary folder.
//!
//! Needs `etcd` on the path, and no crate but `tempfile`, so any test can include it by `#[path]`.

// Each test binary uses its own part of this.
#![allow(dead_code)]

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

const START_TIMEOUT: Duration = Duration::from_secs(60);
const START_ATTEMPTS: usize = 5;

/// An etcd cluster, whose members are numbered from 0. Dropping it kills them.
pub struct EtcdCluster {
    members: Vec<Member>,
    directory: TempDir,
    /// Empty unless the members also listen with TLS.
    tls_flags: Vec<String>,
}

struct Member {
    client: SocketAddr,
    tls_client: SocketAddr,
    peer: SocketAddr,
    process: Option<Child>,
}

impl EtcdCluster {
    /// Starts `size` members and waits until all of them serve.
    pub fn start(size: usize) -> Self {
        Self::start_prepared(size, |_| {})
    }

    /// Starts one member on another address of this thread's network namespace.
    pub fn start_on(ip: IpAddr) -> Self {
        Self::start_prepared(1, |cluster| cluster.members[0].client.set_ip(ip))
    }

    /// Starts one member that also serves [`tls_endpoint`](Self::tls_endpoint), to clients with a
    /// certificate from the authority. Its tokens are JWTs if `token_seconds` limits their life.
    pub fn with_tls(
        authority_pem: &str,
        chain_pem: &str,
        key_pem: &str,
        token_seconds: Option<u32>,
    ) -> Self {
        Self::start_prepared(1, |cluster| {
            let flags = &mut cluster.tls_flags;
            for (name, pem) in [
                ("trusted-ca", authority_pem),
                ("cert", chain_pem),
                ("key", key_pem),
            ] {
                fs::write(cluster.directory.path().join(name), pem).expect("cannot write a PEM");
                flags.push(format!("--{name}-file={name}"));
            }
            flags.extend(["--client-cert-auth", "--bcrypt-cost=4"].map(String::from));
            let jwt = |ttl| format!("--auth-token=jwt,priv-key=key,sign-method=HS256,ttl={ttl}s");
            flags.extend(token_seconds.map(jwt));
        })
    }

    /// Turns on authentication. `root` and `user` both have `password`, and `user` may touch only
    /// the keys under `orders/`.
    pub fn require_login(&self, user: &str, password: &str) {
        let orders = r#"{"permType":"READWRITE","key":"b3JkZXJzLw==","range_end":"b3JkZXJzMA=="}"#;
        let call = |path: &str, fields: String| {
            self.post(0, &format!("auth/{path}"), &format!("{{{fields}}}"))
                .expect(path);
        };
        for name in ["root", user] {
            call(
                "user/add",
                format!(r#""name":"{name}","password":"{password}""#),
            );
            call("role/add", format!(r#""name":"{name}""#));
            call("user/grant", format!(r#""user":"{name}","role":"{name}""#));
        }
        call("role/grant", format!(r#""name":"{user}","perm":{orders}"#));
        call("enable", String::new());
    }

    /// The client URL with TLS.
    pub fn tls_endpoint(&self) -> String {
        format!("https://{}", self.members[0].tls_client)
    }

    fn start_prepared(size: usize, prepare: impl Fn(&mut Self)) -> Self {
        let mut complaint = String::new();
        // Another test can take a port between our choosing it and etcd's binding it.
        for _ in 0..START_ATTEMPTS {
            let mut cluster = Self::on_free_ports(size);
            prepare(&mut cluster);
            (0..size).for_each(|member| cluster.spawn(member));
            match cluster.wait_until_serving() {
                Ok(()) => return cluster,
                Err(log) => complaint = log,
            }
        }
        panic!("etcd did not start:\n{complaint}");
    }

    /// The client URL of one member.
    pub fn endpoint(&self, member: usize) -> String {
        format!("http://{}", self.members[member].client)
    }

    /// The client URLs of all members, separated by commas.
    pub fn endpoints(&self) -> String {
        self.endpoints_from(0)
    }

    /// The same, with member `first` first.
    pub fn endpoints_from(&self, first: usize) -> String {
        let order = (first..self.members.len()).chain(0..first);
        let urls: Vec<_> = order.map(|member| self.endpoint(member)).collect();
        urls.join(",")
    }

    /// The member that leads. None may be frozen.
    pub fn leader(&self) -> usize {
        let leads = |&member: &usize| {
            let status = self.post(member, "maintenance/status", "{}");
            status.is_some_and(|it| field(&it, "leader") == field(&it, "member_id"))
        };
        (0..self.members.len()).find(leads).expect("no leader")
    }

    /// Ends a member with SIGKILL.
    pub fn kill(&mut self, member: usize) {
        if let Some(mut process) = self.members[member].process.take() {
            _ = process.kill();
            _ = process.wait();
        }
    }

    /// Starts a member again on its data, and waits until every running member serves.
    pub fn restart(&mut self, member: usize) {
        let deadline = Instant::now() + START_TIMEOUT;
        self.kill(member);
        self.spawn(member);
        // Meanwhile a port may have gone to another test's connection.
        while let Err(log) = self.wait_until_serving() {
            assert!(Instant::now() < deadline, "etcd did not restart:\n{log}");
            self.kill(member);
            self.spawn(member);
        }
    }

    /// Stops a member with SIGSTOP, and waits until it has stopped.
    pub fn freeze(&self, member: usize) {
        let id = self.signal(member, "STOP");
        let is_stopped = |task: std::io::Result<fs::DirEntry>| {
            let status = task.and_then(|task| fs::read_to_string(task.path().join("status")));
            status.is_ok_and(|status| status.contains("(stopped)"))
        };
        let tasks = || fs::read_dir(format!("/proc/{id}/task")).expect("etcd has exited");
        let deadline = Instant::now() + START_TIMEOUT;
        while !tasks().all(is_stopped) {
            assert!(Instant::now() < deadline, "etcd did not stop");
            thread::yield_now();
        }
    }

    /// Lets a frozen member run again.
    pub fn thaw(&self, member: usize) {
        self.signal(member, "CONT");
    }

    /// Takes a backup of a cluster of one member. Needs `etcdctl`.
    pub fn save_snapshot(&self) {
        self.etcdctl(&[
            "--endpoints",
            &self.endpoint(0),
            "snapshot",
            "save",
            "backup",
        ]);
    }

    /// Starts that member again from its backup.
    pub fn restore_snapshot(&mut self) {
        self.kill(0);
        fs::remove_dir_all(self.directory.path().join("m0.etcd")).expect("no data folder");
        let peer = self.peer_url(0);
        self.etcdctl(&[
            "snapshot",
            "restore",
            "backup",
            "--name=m0",
            &format!("--initial-cluster=m0={peer}"),
            &format!("--initial-advertise-peer-urls={peer}"),
        ]);
        self.restart(0);
    }

    fn etcdctl(&self, arguments: &[&str]) {
        let output = Command::new("etcdctl")
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .current_dir(&self.directory)
            .args(arguments)
            .output()
            .expect("cannot run etcdctl; on Debian, install etcd-client");
        assert!(output.status.success(), "{output:?}");
    }

    /// Raises or clears the alarm of a full quota.
    pub fn set_no_space_alarm(&self, is_on: bool) {
        let status = self.post(0, "maintenance/status", "{}").expect("no status");
        let member = field(&status, "member_id").expect("no member id");
        let action = if is_on { "ACTIVATE" } else { "DEACTIVATE" };
        let request = format!(r#"{{"action":"{action}","memberID":"{member}","alarm":"NOSPACE"}}"#);
        self.post(0, "maintenance/alarm", &request)
            .expect("no alarm");
    }

    /// Ends every lease, as a leader of etcd does after its disk has stalled.
    pub fn revoke_leases(&self) {
        let leases = self.post(0, "lease/leases", "{}").expect("no leases");
        for rest in leases.split(r#""ID":""#).skip(1) {
            let id = rest.split('"').next().expect("no lease id");
            self.post(0, "lease/revoke", &format!(r#"{{"ID":"{id}"}}"#));
        }
    }

    /// Starts a member again from a config file that does not turn the JSON gateway on.
    pub fn restart_without_gateway(&mut self, member: usize) {
        self.kill(member);
        let config = format!(
            "name: m{member}\nlisten-client-urls: {0}\nadvertise-client-urls: {0}\n\
             listen-peer-urls: {1}\nenable-grpc-gateway: false\n",
            self.endpoint(member),
            self.peer_url(member),
        );
        fs::write(self.directory.path().join("etcd.yml"), config).expect("cannot write a config");
        let process = (self.command(member).args(["--config-file", "etcd.yml"])).spawn();
        self.members[member].process = Some(process.expect("cannot run etcd"));
    }

    /// Where the other members reach one.
    pub fn peer_url(&self, member: usize) -> String {
        format!("http://{}", self.members[member].peer)
    }

    /// Discards the history before `revision`.
    pub fn compact(&self, revision: u64) {
        let request = format!(r#"{{"revision":"{revision}","physical":true}}"#);
        self.post(0, "kv/compaction", &request)
            .expect("compaction failed");
    }

    fn on_free_ports(size: usize) -> Self {
        let bind = |_| TcpListener::bind("127.0.0.1:0").expect("no free port");
        let listeners: Vec<_> = (0..3 * size).map(bind).collect();
        let address = |index: usize| listeners[index].local_addr().expect("no address");
        let member = |index| Member {
            client: address(index),
            tls_client: address(2 * size + index),
            peer: address(size + index),
            process: None,
        };
        Self {
            members: (0..size).map(member).collect(),
            directory: tempfile::tempdir().expect("no temporary folder"),
            tls_flags: Vec::new(),
        }
    }

    fn spawn(&mut self, member: usize) {
        let peers = self.members.iter().enumerate();
        let peers: Vec<_> = peers
            .map(|(index, it)| format!("m{index}=http://{}", it.peer))
            .collect();
        let mut client = self.endpoint(member);
        if !self.tls_flags.is_empty() {
            client = format!("{client},{}", self.tls_endpoint());
        }
        let peer = self.peer_url(member);
        let process = self
            .command(member)
            .args(["--name", &format!("m{member}")])
            .args([
                "--listen-client-urls",
                &client,
                "--advertise-client-urls",
                &client,
            ])
            .args([
                "--listen-peer-urls",
                &peer,
                "--initial-advertise-peer-urls",
                &peer,
            ])
            .args(["--initial-cluster", &peers.join(",")])
            .args(&self.tls_flags)
            .spawn()
            .expect("cannot run etcd; on Debian, install etcd-server");
        self.members[member].process = Some(process);
    }

    fn command(&self, member: usize) -> Command {
        let mut command = Command::new("etcd");
        command
            // etcd would obey `ETCD_*` and proxy variables.
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .current_dir(&self.directory)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(self.log_path(member)).expect("cannot create etcd's log"));
        command
    }

    /// Fails with the log of a member that has exited or is too slow.
    fn wait_until_serving(&mut self) -> Result<(), String> {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            let mut all_serve = true;
            for member in 0..self.members.len() {
                let Some(process) = &mut self.members[member].process else {
                    continue;
                };
                let runs = matches!(process.try_wait(), Ok(None));
                let serves = runs && self.serves(member);
                if !runs || (!serves && Instant::now() > deadline) {
                    return Err(fs::read_to_string(self.log_path(member)).unwrap_or_default());
                }
                all_serve &= serves;
            }
            if all_serve {
                return Ok(());
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn log_path(&self, member: usize) -> PathBuf {
        self.directory.path().join(format!("m{member}.log"))
    }

    fn signal(&self, member: usize, name: &str) -> u32 {
        let id = self.members[member]
            .process
            .as_ref()
            .expect("the member is not running")
            .id();
        // The shell's `kill`, since a small system may have no other.
        let status = Command::new("sh")
            .args(["-c", &format!("kill -s {name} {id}")])
            .status();
        assert!(
            status.is_ok_and(|status| status.success()),
            "cannot signal etcd"
        );
        id
    }

    fn serves(&self, member: usize) -> bool {
        let reply = self.exchange(member, "kv/range", "", r#"{"key":"AA=="}"#);
        reply.is_some_and(|it| is_success(&it) || it.contains("user name is empty"))
    }

    /// The reply, if it is a success.
    fn post(&self, member: usize, path: &str, body: &str) -> Option<String> {
        self.exchange(member, path, "", body)
            .filter(|reply| is_success(reply))
    }

    /// The whole reply, with its head. Each of `headers` ends in CR LF.
    pub fn exchange(&self, member: usize, path: &str, headers: &str, body: &str) -> Option<String> {
        let mut stream = TcpStream::connect(self.members[member].client).ok()?;
        stream.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
        let length = body.len();
        let request =
            format!("POST /v3/{path} HTTP/1.0\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).ok()?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).ok()?;
        Some(reply)
    }
}

impl Drop for EtcdCluster {
    fn drop(&mut self) {
        (0..self.members.len()).for_each(|member| self.kill(member));
    }
}

/// Of a reply with its head.
pub fn is_success(reply: &str) -> bool {
    reply.starts_with("HTTP/1.0 200")
}

/// The first string of that name.
pub fn field<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = json.split_once(&format!(r#""{name}":""#))?;
    rest.split('"').next()
}
