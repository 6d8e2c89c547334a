//! Certificates, keys and addresses that are refused before anything is sent.

use std::net::SocketAddr;

use strandline_engine::Engine;
use strandline_replicator::store::MemoryStore;
use strandline_replicator::{ErrorKind, Replicator, Tls, TlsError};

use super::{member, presenting, trusting};
use crate::certificates::{Authority, Identity};
use crate::harness::id;

fn section(label: &str, body: &str) -> String {
    format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n")
}

#[test]
fn each_fault_in_a_pem_is_named_and_no_key_is_quoted() {
    let authority = Authority::new();
    let Identity { chain_pem, key_pem } = authority.issue(&["a"]);
    let secret = key_pem.lines().nth(1).unwrap();
    let older_encryption = format!("Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n{secret}");
    let fault = |chain: &str, key: &str| {
        let error = trusting(&authority).with_identity(chain.as_bytes(), key.as_bytes());
        let error = error.unwrap_err();
        assert!(!format!("{error} {error:?}").contains(secret));
        error
    };
    for (key, expected) in [
        (String::new(), TlsError::NoKey),
        (chain_pem.clone(), TlsError::NoKey),
        (key_pem[..100].to_owned(), TlsError::MalformedKeyPem),
        (
            format!("-----BEGIN PRIVATE KEY-----{secret}\n"),
            TlsError::MalformedKeyPem,
        ),
        (
            section("ENCRYPTED PRIVATE KEY", secret),
            TlsError::EncryptedKey,
        ),
        (
            section("EC PRIVATE KEY", &older_encryption),
            TlsError::EncryptedKey,
        ),
        (section("PRIVATE KEY", secret), TlsError::UnsupportedKey),
        (authority.issue(&["a"]).key_pem, TlsError::KeyMismatch),
    ] {
        assert_eq!(fault(&chain_pem, &key), expected);
    }

    let junk = section("CERTIFICATE", secret);
    for (chain, expected) in [
        ("", "no certificate"),
        (&key_pem, "no certificate"),
        (&chain_pem[..100], "cut short"),
        (&junk, "certificate 1 in the PEM"),
    ] {
        let as_authorities = Tls::trusting(chain.as_bytes()).unwrap_err();
        for error in [fault(chain, &key_pem), as_authorities] {
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
    let second_is_bad = Tls::trusting((authority.pem() + &junk).as_bytes());
    assert!(matches!(
        second_is_bad,
        Err(TlsError::InvalidCertificate { number: 2, .. })
    ));
}

#[test]
fn one_file_may_hold_the_chain_and_the_key_and_debug_shows_neither() {
    let authority = Authority::new();
    let Identity { chain_pem, key_pem } = authority.issue(&["a"]);
    let both = key_pem + &chain_pem;
    let tls = presenting(
        &authority,
        &Identity {
            chain_pem: both.clone(),
            key_pem: both,
        },
    );
    assert_eq!(
        format!("{tls:?}"),
        "Tls { authorities: 1, has_identity: true }"
    );
}

#[test]
fn listening_beyond_loopback_needs_tls_with_an_identity_or_permission() {
    let (authority, dir) = (Authority::new(), tempfile::tempdir().unwrap());
    let (engine, _) = Engine::builder(dir.path())
        .journal_bytes(1 << 20)
        .open()
        .unwrap();
    let open = || {
        let builder = Replicator::builder(id(1), &engine).store(MemoryStore::new());
        builder
            .listen(SocketAddr::from(([0; 4], 0)))
            .advertise("127.0.0.1:1")
    };
    for (builder, reason) in [
        (open(), "needs tls or allow_plaintext"),
        (open().tls(trusting(&authority)), "needs an identity"),
        (
            open().tls(trusting(&authority)).allow_plaintext(true),
            "needs an identity",
        ),
    ] {
        let error = builder.start().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidSetting);
        assert!(error.to_string().contains(reason), "{error}");
    }
    for builder in [open().allow_plaintext(true), open().tls(member(&authority))] {
        builder.start().unwrap().shutdown().unwrap();
    }
}
