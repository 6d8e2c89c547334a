//! Several listeners, each with its own protocol, address and certificates.

use rcgen::{DistinguishedName, DnType};

use crate::access::requests::TOPIC_DENIED;
use crate::certificates::Authority;
use crate::client::Client;
use crate::harness::{Cluster, eventually_eq};
use crate::keys::Keys;
use crate::requests::metadata;
use crate::scrape::METRICS;

#[test]
fn each_listener_has_its_own_certificate_and_names_the_nodes_by_its_own_addresses() {
    let (inner, mut outer) = (Keys::new(), Keys::new());
    let settings = [
        "listeners=IN://127.0.0.1:0,OUT://127.0.0.1:0,PLAINTEXT://127.0.0.1:0".into(),
        "listener.security.protocol.map=IN:SSL,OUT:SSL".into(),
        "advertised.listeners=OUT://outside.invalid:100".into(),
        format!(
            "ssl.keystore.location={}",
            inner.keystore("node.pem", &inner.node)
        ),
        format!(
            "listener.name.out.ssl.keystore.location={}",
            outer.keystore("node.pem", &outer.node)
        ),
    ];
    let cluster = Cluster::start_with(2, &settings, &METRICS);
    let at = |node, name| cluster.process.listener(node, name);
    let secured = |name, keys: &Keys| {
        Client::connect_tls(at(1, name), &keys.client(None, rustls::ALL_VERSIONS))
    };
    let nodes = |mut client: Client| {
        Vec::from_iter(
            client
                .call(9, &metadata("t", false))
                .brokers
                .iter()
                .map(|it| format!("{}:{}", it.host, it.port)),
        )
    };
    assert_eq!(
        nodes(secured("IN", &inner)),
        [1, 2].map(|node| at(node, "IN").to_string())
    );
    assert_eq!(
        nodes(secured("OUT", &outer)),
        ["outside.invalid:100", "outside.invalid:101"]
    );
    assert_eq!(
        nodes(Client::connect(at(2, "PLAINTEXT"))),
        [1, 2].map(|node| at(node, "PLAINTEXT").to_string())
    );

    let mut open = secured("OUT", &outer);
    open.topic("t");
    outer.nodes = Authority::new();
    let expires =
        |params: &mut rcgen::CertificateParams| params.not_after = rcgen::date_time_ymd(2100, 1, 1);
    outer.keystore("node.pem", &outer.nodes.issue_with(&["127.0.0.1"], expires));
    let expiry =
        "certificate_expiry_timestamp_seconds{setting=listener.name.out.ssl.keystore.location}";
    eventually_eq(|| cluster.process.scrape()[expiry], 4_102_444_800.0);
    assert_eq!(nodes(secured("OUT", &outer)), nodes(open));
}

#[test]
fn a_certificates_subject_is_a_principal() {
    let keys = Keys::new();
    let mut settings = keys.settings("requested");
    settings.extend(
        [
            "authorizer.class.name=StandardAuthorizer",
            "super.users=User:CN=root,O=ops",
            "ssl.principal.mapping.rules=RULE:CN=(.*),O=apps/$1/L,DEFAULT",
        ]
        .map(String::from),
    );
    let cluster = Cluster::start_with(1, &settings, &[]);
    let connect = |subject: Option<(&str, &str)>| {
        let identity = subject.map(|(name, organisation)| {
            keys.clients.issue_with(&[], |params| {
                params.distinguished_name = DistinguishedName::new();
                params
                    .distinguished_name
                    .push(DnType::OrganizationName, organisation);
                params.distinguished_name.push(DnType::CommonName, name);
            })
        });
        Client::connect_tls(
            cluster.process.addresses[0],
            &keys.client(identity.as_ref(), rustls::ALL_VERSIONS),
        )
    };
    let mut root = connect(Some(("root", "ops")));
    root.create("t", 1, &[]);
    root.add_acls(&["allow orders describe topic t"]);
    let subjects = [
        Some(("Orders", "apps")),
        Some(("orders", "ops")),
        Some(("root,O=ops", "x")),
        None,
    ];
    assert_eq!(
        subjects.map(|it| connect(it).topic("t").error_code),
        [0, TOPIC_DENIED, TOPIC_DENIED, TOPIC_DENIED]
    );
}
