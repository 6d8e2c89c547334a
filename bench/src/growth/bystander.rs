//! A fourth node that holds no replica, and whose traffic with etcd is counted.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use anyhow::{Result, ensure};

use crate::servers::{BROKERS, Cluster, Process};

pub struct Bystander {
    process: Process,
    relay: Relay,
}

impl Bystander {
    pub fn start(cluster: &mut Cluster, settings: &[&str]) -> Result<Self> {
        let relay = Relay::to(cluster.etcd_address()?)?;
        let mut process = cluster.start_extra_node(relay.address, settings)?;
        let joined = cluster.wait_for("a fourth node to join", |cluster| {
            ensure!(cluster.admin()?.brokers()?.len() > BROKERS, "it is unknown");
            Ok(())
        });
        process.require_running()?;
        joined.map(|()| Self { process, relay })
    }

    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    /// Sent and received, since its start.
    pub fn etcd_bytes(&self) -> u64 {
        self.relay.shared.bytes.load(Ordering::Relaxed)
    }
}

/// Passes connections on, and counts their bytes. Each ends when one of its sides does.
struct Relay {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    bytes: AtomicU64,
    is_dropped: AtomicBool,
}

impl Relay {
    fn to(target: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (address, shared) = (listener.local_addr()?, Arc::<Shared>::default());
        let counted = shared.clone();
        thread::Builder::new().spawn(move || {
            let is_wanted = |_: &_| !counted.is_dropped.load(Ordering::Relaxed);
            for near in listener.incoming().take_while(is_wanted).flatten() {
                // The node sees its connection close, and tries again.
                _ = connect(near, target, &counted);
            }
        })?;
        Ok(Self { address, shared })
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, Ordering::Relaxed);
        // This wakes the thread that accepts.
        _ = TcpStream::connect(self.address);
    }
}

fn connect(near: TcpStream, target: SocketAddr, shared: &Arc<Shared>) -> io::Result<()> {
    let far = TcpStream::connect(target)?;
    for (mut from, mut to) in [(near.try_clone()?, far.try_clone()?), (far, near)] {
        to.set_nodelay(true)?;
        let shared = shared.clone();
        thread::Builder::new().spawn(move || {
            let mut buffer = [0; 16 << 10];
            while let Ok(count @ 1..) = from.read(&mut buffer)
                && to.write_all(&buffer[..count]).is_ok()
            {
                shared.bytes.fetch_add(count as u64, Ordering::Relaxed);
            }
            _ = to.shutdown(Shutdown::Both);
        })?;
    }
    Ok(())
}
