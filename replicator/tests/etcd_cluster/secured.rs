//! TLS between the nodes and to etcd, and a password, all at once.

use strandline_replicator::Tls;
use strandline_replicator::store::EtcdStore;

use crate::certificates::Authority;
use crate::etcd_server::EtcdCluster;
use crate::harness::Cluster;

#[test]
#[ignore = "needs etcd"]
fn a_secured_cluster_fails_over_after_etcd_has_forgotten_its_token() {
    let authority = Authority::new();
    let own = authority.issue(&["127.0.0.1"]);
    let etcd = EtcdCluster::with_tls(&authority.pem(), &own.chain_pem, &own.key_pem, None);
    etcd.require_login("node", "password");
    let tls = Tls::trusting(authority.pem().as_bytes()).unwrap();
    let tls = tls
        .with_identity(own.chain_pem.as_bytes(), own.key_pem.as_bytes())
        .unwrap();
    let store = EtcdStore::new(etcd.tls_endpoint())
        .unwrap()
        .with_prefix("orders");
    let store = store.with_tls(tls.clone()).unwrap();
    let mut cluster = Cluster::on(store.with_credentials("node", "password").unwrap(), etcd);
    for node in 1..=3 {
        cluster.start(node, |builder| builder.tls(tls.clone()));
    }
    cluster.create("orders", &[1, 2, 3]);
    cluster.write("orders", "a");

    cluster.etcd.restart(0);
    let leader = cluster.leader("orders");
    cluster.nodes.remove(&leader);
    cluster.write("orders", "b");
    cluster.assert_all_serve("orders", &["a", "b"]);
}
