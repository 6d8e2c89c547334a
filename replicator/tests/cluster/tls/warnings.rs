//! What an operator is told when nodes refuse each other. The log is the whole process's, so each
//! test has node ids of its own.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

use super::{member, presenting};
use crate::certificates::Authority;
use crate::harness::{Cluster, eventually};

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn logged_cluster() -> Cluster {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let warnings = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
        warnings.with_writer(|| Log).init();
    });
    Cluster::new(0)
}

fn count(node: u32, words: &[&str]) -> usize {
    let (log, node) = (LOG.lock().unwrap(), format!("node={node} "));
    let says = |line: &&str| line.contains(&node) && words.iter().all(|it| line.contains(it));
    String::from_utf8_lossy(&log).lines().filter(says).count()
}

#[track_caller]
fn await_refusal(node: u32, reason: &str) {
    let words = ["was refused", "remote=127.0.0.1:", reason];
    eventually(reason, || (count(node, &words) > 0).then_some(()));
}

#[test]
fn a_dialler_refuses_a_certificate_for_another_host() {
    let (authority, mut cluster) = (Authority::new(), logged_cluster());
    let misnamed = presenting(&authority, &authority.issue(&["elsewhere"]));
    cluster.start_with(101, |builder| builder.tls(member(&authority)));
    cluster.start_with(102, |builder| builder.tls(misnamed));

    await_refusal(101, "not valid for name \"127.0.0.1\"");
    await_refusal(102, "check this side's certificate");
    assert_eq!(
        [101, 102].map(|node| count(node, &["own certificate"])),
        [0, 1]
    );
}

#[test]
fn a_dialler_refuses_a_certificate_from_another_authority() {
    let mut cluster = logged_cluster();
    for node in [111, 112] {
        cluster.start_with(node, |builder| builder.tls(member(&Authority::new())));
    }
    await_refusal(111, "not from a trusted authority");
    await_refusal(112, "UnknownCA");
}

#[test]
fn nodes_with_and_without_tls_say_so_whichever_dials() {
    for (with, without) in [(121, 122), (124, 123)] {
        let mut cluster = logged_cluster();
        cluster.start_with(with, |builder| builder.tls(member(&Authority::new())));
        cluster.start(without);
        await_refusal(without, "speaks TLS, and this node has none");
        eventually("a warning from the node with TLS", || {
            let said = count(with, &["does not speak TLS"]) + count(with, &["does it have TLS"]);
            (said > 0).then_some(())
        });
    }
}

#[test]
fn a_node_warns_if_its_certificate_serves_only_one_role() {
    for (node, usage, lacking) in [
        (141, ServerAuth, "for client authentication"),
        (142, ClientAuth, "for server authentication"),
    ] {
        let (authority, mut cluster) = (Authority::new(), logged_cluster());
        let identity = authority.issue_with(&["127.0.0.1"], |params| {
            params.extended_key_usages = vec![usage.clone()];
        });
        cluster.start_with(node, |builder| {
            builder.tls(presenting(&authority, &identity))
        });
        assert_eq!(count(node, &["own certificate", lacking]), 1, "{lacking}");
    }
}

#[track_caller]
fn assert_probes_make_one_warning(cluster: &Cluster, node: u32, reason: &str) {
    let start = Instant::now();
    for _ in 0..30 {
        let mut socket = TcpStream::connect(cluster.address(node)).unwrap();
        socket
            .set_read_timeout(Some(Duration::from_secs(30)))
            .unwrap();
        socket.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
    await_refusal(node, reason);
    assert!(count(node, &[]) as u64 <= 1 + start.elapsed().as_secs() / 10);
}

#[test]
fn many_refusals_make_one_warning() {
    let mut cluster = logged_cluster();
    cluster.start_with(131, |builder| builder.tls(member(&Authority::new())));
    assert_probes_make_one_warning(&cluster, 131, "does not speak TLS");
}

#[test]
fn many_bad_first_frames_make_one_warning() {
    let mut cluster = logged_cluster();
    cluster.start(132);
    assert_probes_make_one_warning(&cluster, 132, "over the limit");
}
