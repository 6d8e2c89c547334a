//! A peer without a good certificate can neither read nor write.
//!
//! The stranger is a real node with no TLS, which knows all that the store holds. It reaches the
//! guarded node through a tunnel, and only the tunnel's certificate differs from case to case.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use strandline_engine::PartitionName;
use strandline_replicator::{Acks, PartitionSpec, Role};

use super::member;
use crate::certificates::{Authority, Identity};
use crate::harness::{Cluster, batch, eventually, ids};

const STRANGER: u32 = 1;
const GUARDED: u32 = 2;

trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}

#[allow(deprecated, reason = "the provider that the nodes use")]
fn client(trusted: &Authority, identity: Option<&Identity>) -> Option<ClientConnection> {
    let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate(&trusted.pem())).unwrap();
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_root_certificates(roots);
    let config = match identity {
        None => config.with_no_client_auth(),
        Some(Identity { chain_pem, key_pem }) => {
            let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes()).unwrap();
            config
                .with_client_auth_cert(vec![certificate(chain_pem)], key)
                .unwrap()
        }
    };
    Some(ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap())
}

/// Passes on what has come, and gives it.
fn pass(from: &mut dyn Duplex, to: &mut dyn Duplex) -> io::Result<Vec<u8>> {
    let mut buffer = [0; 4096];
    match from.read(&mut buffer) {
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        Ok(read) => {
            // If this fails, the next read of that side says why.
            _ = to.write_all(&buffer[..read]);
            Ok(buffer[..read].to_vec())
        }
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// Carries the connections of the stranger's next link, until `is_done` or the guarded node ends the
/// first. Gives what that node said on each, and how it ended.
fn tunnel(
    entrance: &TcpListener,
    exit: &str,
    session: impl Fn() -> Option<ClientConnection>,
    is_done: impl Fn() -> bool,
) -> ([Vec<u8>; 2], Option<String>) {
    let mut pipes = [(); 2].map(|()| {
        let (near, mut far) = (
            entrance.accept().unwrap().0,
            TcpStream::connect(exit).unwrap(),
        );
        let session = session().map(|mut session| {
            session.complete_io(&mut far).unwrap();
            session
        });
        for socket in [&near, &far] {
            (socket.set_read_timeout(Some(Duration::from_millis(1)))).unwrap();
        }
        let far: Box<dyn Duplex> = match session {
            Some(session) => Box::new(StreamOwned::new(session, far)),
            None => Box::new(far),
        };
        (near, far, Vec::new())
    });
    let end = eventually("the tunnel to end", || {
        for (near, far, said) in &mut pipes {
            // The stranger may hang up first, on hearing an alert.
            _ = pass(near, &mut **far);
            match pass(&mut **far, near) {
                Ok(more) => said.extend(more),
                Err(error) => return Some(Some(error.to_string())),
            }
        }
        is_done().then_some(None)
    });
    (pipes.map(|(.., said)| said), end)
}

#[test]
fn only_a_certificate_from_the_authority_lets_a_peer_read_or_write() {
    let (authority, mut cluster) = (Authority::new(), Cluster::new(0));
    let entrance = TcpListener::bind("127.0.0.1:0").unwrap();
    let free = TcpListener::bind("127.0.0.1:0").unwrap();
    let exit = free.local_addr().unwrap();
    cluster.start_with(GUARDED, |builder| {
        drop(free);
        let advertised = entrance.local_addr().unwrap().to_string();
        builder
            .tls(member(&authority))
            .listen(exit)
            .advertise(advertised)
    });
    cluster.start_with(STRANGER, |builder| builder.threads(1));

    // Each leads a partition, with one record for the other to copy.
    let names = [
        ("secret", [GUARDED, STRANGER]),
        ("forged", [STRANGER, GUARDED]),
    ]
    .map(|(topic, replicas)| {
        let name = PartitionName::new(topic, 0).unwrap();
        let spec = PartitionSpec::new(name.clone(), ids(&replicas));
        let partition = cluster
            .node(replicas[0])
            .create_partition(spec)
            .blocking()
            .unwrap();
        partition
            .wait_until(|status| status.role == Role::Leader)
            .blocking()
            .unwrap();
        partition.append(batch(topic), Acks::Leader).unwrap();
        name
    });
    let holds = |node, name| {
        let partition = cluster.node(node).partition(name).ok();
        let bounds = partition.and_then(|partition| partition.status().unwrap().bounds);
        bounds.is_some_and(|bounds| bounds.end.get() > 0)
    };
    let has_read = || holds(STRANGER, &names[0]);
    let has_written = || holds(GUARDED, &names[1]);
    let exit = exit.to_string();

    let expired = authority.issue_with(&["127.0.0.1"], |params| {
        params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    });
    for (identity, alert) in [
        (None, "CertificateRequired"),
        (Some(Authority::new().issue(&["127.0.0.1"])), "UnknownCA"),
        (Some(expired), "CertificateExpired"),
    ] {
        let session = || client(&authority, identity.as_ref());
        let (said, end) = tunnel(&entrance, &exit, session, || false);
        assert!(end.as_ref().unwrap().contains(alert), "{end:?}");
        assert_eq!(said.concat(), b"");
        assert!(!has_read() && !has_written());
    }
    // The authority has signed it, but for another host than that of the node which it claims to be.
    let elsewhere = authority.issue(&["192.0.2.1"]);
    let (_, end) = tunnel(
        &entrance,
        &exit,
        || client(&authority, Some(&elsewhere)),
        || has_read() || has_written(),
    );
    assert!(end.is_some() && !has_read() && !has_written());
    let (said, _) = tunnel(&entrance, &exit, || None, || false);
    assert!(
        said.iter()
            .all(|it| matches!(it[..], [] | [0x15, _, _, _, _, _, _]))
            && !said.concat().is_empty(),
        "more than an alert: {said:?}"
    );
    assert!(!has_read() && !has_written());

    let identity = authority.issue(&["127.0.0.1"]);
    let good = || client(&authority, Some(&identity));
    let (said, end) = tunnel(&entrance, &exit, good, || has_read() && has_written());
    assert_eq!(end, None);
    assert!(said.concat().windows(6).any(|bytes| bytes == b"secret"));
}
