//! Mutual TLS between nodes.

mod replication;
mod settings;
mod strangers;
mod warnings;

use strandline_replicator::Tls;

use crate::certificates::{Authority, Identity};

fn trusting(authority: &Authority) -> Tls {
    Tls::trusting(authority.pem().as_bytes()).unwrap()
}

fn presenting(authority: &Authority, identity: &Identity) -> Tls {
    let (chain, key) = (identity.chain_pem.as_bytes(), identity.key_pem.as_bytes());
    trusting(authority).with_identity(chain, key).unwrap()
}

/// For a node at the default address.
fn member(authority: &Authority) -> Tls {
    presenting(authority, &authority.issue(&["127.0.0.1"]))
}
