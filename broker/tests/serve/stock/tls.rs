//! Mutual TLS with another implementation of it.

use super::program::kcat;
use crate::harness::Cluster;
use crate::keys::Keys;
use crate::processes::NO_FAILURE_DETECTION;

#[test]
#[ignore = "needs kcat"]
fn kcat_writes_and_reads_with_a_certificate_and_not_without() {
    let keys = Keys::new();
    let mut settings = keys.settings("required");
    settings.extend(NO_FAILURE_DETECTION.map(String::from));
    let cluster = Cluster::start_with(3, &settings, &[]);
    let node = cluster.process.addresses[0];
    let nodes = keys.file("trusted.pem", &keys.nodes.pem());
    let own = keys.keystore("client.pem", &keys.clients.issue(&[]));
    let tls = format!("-X security.protocol=SSL -X ssl.ca.location={nodes}");
    let mutual = format!("{tls} -X ssl.certificate.location={own} -X ssl.key.location={own}");

    let values = ["one", "two"];
    kcat(node, &format!("{mutual} -P -t t"))
        .feed(&values)
        .succeeds();
    assert_eq!(
        kcat(node, &format!("{mutual} -C -t t -e")).succeeds(),
        values
    );
    kcat(node, &format!("{tls} -C -t t -e -m 1")).fails();
    cluster.process.wait_for_line("no certificates");
}
