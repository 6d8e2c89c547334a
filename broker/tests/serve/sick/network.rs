//! Hosts in network namespaces of their own, around a router that can drop their traffic.
//!
//! The namespaces have no names and no link to the machine's own network, and the kernel removes
//! each once nothing uses it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::process::{Command, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::run;

/// Hosts 1 to 3 are the nodes.
pub const ETCD: i32 = 4;
const ROUTER: i32 = 100;

pub fn ip(host: i32) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, host as u8)
}

struct Namespace(File);

/// While it lives, its thread and what that starts are in another namespace.
struct Visit {
    home: Namespace,
}

impl Namespace {
    fn new() -> Self {
        // The shell keeps the namespace until we have opened it.
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-c", "echo made; read -r _"]);
        let mut shell = (command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()).unwrap();
        let said = BufReader::new(shell.stdout.take().unwrap()).lines().next();
        assert!(said.is_some(), "cannot make a network namespace");
        let file = File::open(format!("/proc/{}/ns/net", shell.id())).unwrap();
        shell.wait().unwrap();
        Self(file)
    }

    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    fn enter(&self) {
        move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    }

    fn visit(&self) -> Visit {
        let home = Self(File::open("/proc/thread-self/ns/net").unwrap());
        self.enter();
        Visit { home }
    }

    fn ip(&self, arguments: &str) {
        let _inside = self.visit();
        run(Command::new("ip").args(arguments.split(' ')));
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.home.enter();
    }
}

/// While it lives, the test's thread and its clients are on the router, and reach every host.
pub struct Network {
    router: Namespace,
    hosts: [Namespace; 4],
    _on_router: Visit,
}

impl Network {
    pub fn new() -> Self {
        let (router, hosts) = (Namespace::new(), [(); 4].map(|()| Namespace::new()));
        let _on_router = router.visit();
        fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap();
        router.ip("link set lo up");
        for (id, host) in (1..).zip(&hosts) {
            let (near, far, path) = (ip(ROUTER), ip(id), host.path());
            router.ip(&format!(
                "link add name to{id} type veth peer name eth0 netns {path}"
            ));
            router.ip(&format!("address add {near} peer {far} dev to{id}"));
            router.ip(&format!("link set to{id} up"));
            host.ip(&format!("address add {far} peer {near} dev eth0"));
            host.ip("link set eth0 up");
            host.ip("link set lo up");
            host.ip(&format!("route add default via {near}"));
        }
        Self {
            router,
            hosts,
            _on_router,
        }
    }

    /// What `start` starts runs on `host`.
    pub fn on<T>(&self, host: i32, start: impl FnOnce() -> T) -> T {
        let _inside = self.hosts[host as usize - 1].visit();
        start()
    }

    /// Drops packets in silence, in one direction.
    pub fn block(&self, from: i32, to: i32) {
        (self.router).ip(&format!(
            "rule add priority 1 from {} to {} blackhole",
            ip(from),
            ip(to)
        ));
    }

    pub fn cut(&self, one: i32, other: i32) {
        self.block(one, other);
        self.block(other, one);
    }

    pub fn heal(&self) {
        self.router.ip("rule flush priority 1");
    }
}
