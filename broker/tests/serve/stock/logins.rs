//! Stock clients log in, and Kafka's tools manage users, ACLs and quotas.

use super::program::{confluent, franz_go, java, kafka_python};
use crate::access::Site;
use crate::access::requests::{MECHANISMS, password};
use crate::keys::Keys;
use crate::requests::values;

#[test]
#[ignore = "needs Kafka's tools, confluent-kafka, kafka-python and franz-go"]
fn each_client_logs_in_by_each_mechanism_as_a_user_that_kafkas_tools_made() {
    let keys = Keys::new();
    let keystore = format!(
        "ssl.keystore.location={}",
        keys.keystore("node.pem", &keys.node)
    );
    let listeners = "listeners=IN://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0,OUT://127.0.0.1:0";
    let mut site = Site::start(&[
        listeners,
        "listener.security.protocol.map=IN:PLAINTEXT,OUT:SASL_SSL",
        "inter.broker.listener.name=OUT",
        &keystore,
        &format!(
            "peer.ssl.truststore.location={}",
            keys.file("nodes.pem", &keys.nodes.pem())
        ),
    ]);
    let (admin, secured) = (
        site.cluster.process.addresses[0],
        site.cluster.process.listener(1, "OUT"),
    );
    let (secret, trusted) = ("secret-of-eve", keys.file("nodes.pem", &keys.nodes.pem()));
    let alter = "configs --alter --entity-type users --entity-name eve --add-config";
    for line in [
        format!("{alter} SCRAM-SHA-256=[password={secret}]"),
        format!("{alter} SCRAM-SHA-512=[iterations=8192,password={secret}]"),
        format!("{alter} producer_byte_rate=1000000"),
        "acls --add --allow-principal User:eve --producer --topic t".into(),
    ] {
        java(admin, &line).succeeds();
    }
    let [users, acls] = [
        java(admin, "configs --describe --entity-type users"),
        java(admin, "acls --list"),
    ]
    .map(|mut it| it.succeeds().join("\n"));
    assert!(
        users.contains("SCRAM-SHA-512=iterations=8192")
            && users.contains("producer_byte_rate=1000000"),
        "{users}"
    );
    assert!(
        acls.contains("principal=User:eve, host=*, operation=WRITE, permissionType=ALLOW"),
        "{acls}"
    );

    let mut expected = Vec::new();
    for mechanism in MECHANISMS {
        let module = if mechanism == "PLAIN" {
            "plain.PlainLoginModule"
        } else {
            "scram.ScramLoginModule"
        };
        let common = format!("security.protocol=SASL_SSL sasl.mechanism={mechanism}");
        let properties = format!(
            "{}\nssl.truststore.type=PEM\nssl.truststore.location={trusted}\nssl.endpoint.identification.algorithm=\n\
             sasl.jaas.config=org.apache.kafka.common.security.{module} required username=\"eve\" password=\"{secret}\";",
            common.replace(' ', "\n")
        );
        let properties = keys.file("client.properties", &properties);
        let mut clients = [
            (
                "java",
                java(
                    secured,
                    &format!("console-producer --topic t --command-config {properties}"),
                ),
            ),
            (
                "librdkafka",
                confluent(
                    secured,
                    &format!(
                        "produce t {common} ssl.ca.location={trusted} sasl.username=eve sasl.password={secret}"
                    ),
                ),
            ),
            (
                "python",
                kafka_python(
                    secured,
                    &format!(
                        "produce t {common} ssl.cafile={trusted} sasl.plain.username=eve sasl.plain.password={secret}"
                    ),
                ),
            ),
            (
                "go",
                franz_go(site.address(), &format!("t {mechanism} eve {secret}")),
            ),
        ];
        for (name, client) in &mut clients {
            expected.push(format!("{name} {mechanism}"));
            client.feed(&expected[expected.len() - 1..]).succeeds();
        }
    }
    assert_eq!(values(&site.admin.read("t", 0)), expected);
    let denied = franz_go(site.address(), &format!("t PLAIN ann {}", password("ann")))
        .feed(&["no"])
        .fails();
    assert!(denied.contains("AUTHORIZATION_FAILED"), "{denied}");
    assert!(
        franz_go(site.address(), "t PLAIN eve wrong")
            .feed(&["no"])
            .fails()
            .contains("SASL_AUTHENTICATION_FAILED")
    );
}
