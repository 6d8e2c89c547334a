//! A follower that stops answering costs its leader one window, and nothing else.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use strandline_engine::Offset;
use strandline_replicator::{Acks, NodeId, ReplicatorBuilder};

use crate::harness::{BUDGET_BYTES, Cluster, batch, eventually};
use crate::hindered::Gate;

const WINDOW_BYTES: usize = 512 << 10;
const VALUE_BYTES: usize = 100 << 10;
const BATCHES: usize = 300;

/// Stands before a node's peer port. While its gate is closed it takes all that the node is sent
/// and delivers none, so what it holds is all that the sender would have had to queue.
#[derive(Clone, Default)]
struct Relay {
    gate: Gate,
    held_bytes: Arc<AtomicUsize>,
}

impl Relay {
    fn serve(self, listener: &TcpListener, node: SocketAddr) -> io::Result<()> {
        loop {
            let (near, far) = (listener.accept()?.0, TcpStream::connect(node)?);
            let (mut from, mut to) = (far.try_clone()?, near.try_clone()?);
            let relay = self.clone();
            thread::spawn(move || relay.forward(near, far));
            thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both)));
        }
    }

    fn forward(&self, mut from: TcpStream, mut to: TcpStream) -> io::Result<()> {
        let (mut buffer, mut held) = (vec![0; 1 << 16], Vec::new());
        // Nothing more may come after the gate has opened.
        from.set_read_timeout(Some(Duration::from_millis(20)))?;
        loop {
            let read = match from.read(&mut buffer) {
                Ok(0) => break,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
                read => read?,
            };
            held.extend_from_slice(&buffer[..read]);
            if self.gate.is_open() {
                to.write_all(&std::mem::take(&mut held))?;
            } else {
                self.held_bytes.fetch_add(read, Ordering::SeqCst);
            }
        }
        to.shutdown(Shutdown::Both)
    }
}

/// So patient that the follower stays in the ISR, and its connection open, throughout.
fn patient(builder: ReplicatorBuilder) -> ReplicatorBuilder {
    builder
        .lease(Duration::from_secs(60))
        .lag_limit(Duration::from_secs(120))
        .partition_window_bytes(WINDOW_BYTES)
}

#[test]
#[ignore = "needs etcd"]
fn a_frozen_follower_is_sent_one_window_and_stalls_only_its_own_partitions() {
    let mut cluster = Cluster::without_nodes();
    let [front, back] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let (advertised, real) = (front.local_addr().unwrap(), back.local_addr().unwrap());
    cluster.start(3, |builder| {
        drop(back);
        let builder = patient(builder).listen(real);
        builder.advertise(advertised.to_string())
    });
    let relay = Relay::default();
    let serving = relay.clone();
    thread::spawn(move || serving.serve(&front, real));
    cluster.start(2, patient);
    cluster.start(1, patient);
    let stalled = cluster.create("stalled", &[1, 2, 3]);
    let other = cluster.create("other", &[1, 2]);
    assert_eq!(cluster.leader("stalled"), 1);

    relay.gate.close();
    let large = batch(&"x".repeat(VALUE_BYTES));
    for _ in 0..BATCHES {
        stalled.append(large.clone(), Acks::Leader).unwrap();
    }
    other.append(batch("a"), Acks::All).unwrap();
    let end = Offset::new(BATCHES as u64);
    let healthy = stalled.wait_until(move |status| status.followers[0].acked == Some(end));
    let status = healthy.blocking().unwrap();
    assert!(status.isr.contains(&NodeId::new(3)));
    assert_eq!(status.bounds.unwrap().high_watermark, Offset::ZERO);

    let held = eventually("the window to fill", || {
        Some(relay.held_bytes.load(Ordering::SeqCst)).filter(|&held| held >= WINDOW_BYTES)
    });
    // The last batch may straddle the window's edge.
    assert!(held < WINDOW_BYTES + 2 * VALUE_BYTES, "{held} bytes sent");
    let memory = cluster.nodes[&1].1.metrics().memory_bytes;
    assert!(
        memory as usize <= 2 * (BUDGET_BYTES + VALUE_BYTES),
        "{memory} bytes in memory"
    );

    relay.gate.open();
    stalled.wait_for_high_watermark(end).blocking().unwrap();
}
