//! Every API against the ACLs: with no rights, and beside real Kafka.

use std::collections::BTreeSet;
use std::fmt::Write;

use kafka_protocol::messages::{
    ApiKey, DescribeClientQuotasRequest, DescribeUserScramCredentialsRequest,
    FindCoordinatorRequest, GroupId, InitProducerIdRequest, ListTransactionsRequest,
    MetadataRequest, OffsetFetchRequest, TransactionalId,
};
use strandline::wire::SUPPORTED;

use super::probes::{Answer, Target, probe};
use super::requests::{OPERATIONS, all_acls, password};
use super::{SECURED, Site};
use crate::client::Client;
use crate::configs::describe;
use crate::groups::requests::{NO_MEMBER, commit};
use crate::harness::{eventually, eventually_eq, eventually_within};
use crate::processes::Port;
use crate::requests::{batch, metadata, name, text};
use crate::stock::program::{WAIT_LIMIT, kafka_broker};

/// Makes a topic with a record, a group with an offset, and a transactional id, all of one name.
fn furnish(admin: &mut Client, topic: &str) -> Target {
    admin.create(topic, 1, &[]);
    eventually_eq(|| admin.write(topic, batch("private")).error_code, 0);
    let mut offsets = commit(NO_MEMBER, 1).with_group_id(GroupId(text(topic)));
    offsets.topics[0].name = name(topic);
    let init = InitProducerIdRequest::default()
        .with_transactional_id(Some(TransactionalId(text(topic))))
        .with_transaction_timeout_ms(9000);
    for kind in [0, 1] {
        eventually_eq(
            || {
                admin
                    .call(
                        3,
                        &FindCoordinatorRequest::default()
                            .with_key(text(topic))
                            .with_key_type(kind),
                    )
                    .error_code
            },
            0,
        );
    }
    eventually_eq(
        || admin.call(2, &offsets).topics[0].partitions[0].error_code,
        0,
    );
    eventually_eq(|| admin.call(4, &init).error_code, 0);
    let id = admin.call(12, &metadata(topic, false)).topics[0].topic_id;
    Target {
        name: topic.into(),
        id,
    }
}

/// All that a probe could change.
fn state(admin: &mut Client, topic: &str) -> String {
    let offsets = OffsetFetchRequest::default()
        .with_group_id(GroupId(text(topic)))
        .with_topics(None);
    let transaction = kafka_protocol::messages::DescribeTransactionsRequest::default()
        .with_transactional_ids(vec![TransactionalId(text(topic))]);
    format!(
        "{:?}",
        (
            admin.call(12, &MetadataRequest::default().with_topics(None)),
            admin.read(topic, 0),
            describe(admin, 4, (2, topic), "retention.ms"),
            admin.call(7, &offsets),
            admin.call(0, &transaction),
            admin.call(0, &ListTransactionsRequest::default()),
            admin.call(3, &all_acls()),
            admin.call(1, &DescribeClientQuotasRequest::default()),
            admin.call(0, &DescribeUserScramCredentialsRequest::default()),
        )
    )
}

#[test]
fn a_user_with_no_rights_learns_nothing_and_changes_nothing() {
    let mut site = Site::start(&[]);
    let real = furnish(&mut site.admin, "ledger");
    site.admin.add_acls(&["allow bob all topic *"]);
    let (before, mut ann) = (state(&mut site.admin, "ledger"), site.login("ann"));
    let answers = probe(&mut ann, &real);
    assert_eq!(state(&mut site.admin, "ledger"), before);

    let before_login = [
        ApiKey::ApiVersions,
        ApiKey::SaslHandshake,
        ApiKey::SaslAuthenticate,
    ]
    .map(|it| it as i16);
    let probed = BTreeSet::from_iter(answers.iter().map(|it| it.key).chain(before_login));
    assert_eq!(probed, SUPPORTED.iter().map(|api| api.key as i16).collect());

    // By id she asks for the real one both times, and is never told its name.
    let absent = Target {
        name: "absent".into(),
        ..real
    };
    let lists = [
        ApiKey::Metadata,
        ApiKey::DescribeTopicPartitions,
        ApiKey::ListGroups,
        ApiKey::ListTransactions,
        ApiKey::DescribeCluster,
    ];
    for (of_real, of_absent) in answers.iter().zip(probe(&mut ann, &absent)) {
        assert_eq!(of_real.text.replace("ledger", "absent"), of_absent.text);
        assert!(!of_absent.text.contains("ledger"), "{}", of_absent.text);
        assert!(
            !of_real.denials().is_empty() || lists.iter().any(|&it| it as i16 == of_real.key),
            "{}",
            of_real.text
        );
    }
}

#[test]
fn the_operators_request_needs_rights_on_the_cluster() {
    let mut site = Site::start(&[]);
    let partition =
        serde_json::to_string(&strandline_engine::PartitionName::new("t", 0).unwrap()).unwrap();
    let reads = [
        r#"{"describe":{"selection":"all","only_replicas":false}}"#,
        r#""nodes""#,
        r#"{"offsets":{}}"#,
    ]
    .map(String::from);
    let changes = [
        format!(r#"{{"elect":{{"partition":{partition},"to":1}}}}"#),
        format!(r#"{{"force":{{"partition":{partition},"to":1,"version":1}}}}"#),
        r#"{"restore_topic":{"topic":"t"}}"#.into(),
        r#"{"reassign":{"topic":"t","moves":[]}}"#.into(),
        r#"{"set_duty":{"node":1,"duty":"active"}}"#.into(),
    ];
    let mut ann = site.login("ann");
    let mut is_refused = |order: &String| {
        let header = [0x7d, 0, 0, 0, 0, 0, 0, 1, 0xff, 0xff];
        let length = (header.len() + order.len()) as u32;
        ann.send_bytes(&[&length.to_be_bytes()[..], &header, order.as_bytes()].concat());
        ann.receive_frame()[4..].starts_with(br#"{"Err":"this user needs an ACL"#)
    };
    assert!(reads.iter().chain(&changes).all(&mut is_refused));
    site.admin
        .add_acls(&["allow ann describe cluster kafka-cluster"]);
    assert!(!reads.iter().any(&mut is_refused) && changes.iter().all(is_refused));
}

#[test]
fn a_user_with_every_right_is_refused_nothing() {
    let mut site = Site::start(&[]);
    let target = furnish(&mut site.admin, "ledger");
    site.admin.add_acls(
        &["topic *", "group *", "txn *", "cluster kafka-cluster"]
            .map(|it| format!("allow ann all {it}")),
    );
    for answer in probe(&mut site.login("ann"), &target) {
        assert_eq!(answer.denials(), [].into(), "{}", answer.text);
    }
}

/// The ACLs of each user. `ME` is the user's name, and that of its target.
fn scenarios() -> Vec<Vec<String>> {
    let on_all = |operation: &str| {
        ["topic ME..", "group ME", "txn ME"]
            .map(|it| format!("allow ME {operation} {it}"))
            .to_vec()
    };
    let mut all = vec![Vec::new()];
    for operation in OPERATIONS {
        all.push(on_all(operation));
        all.push(vec![format!("allow ME {operation} cluster kafka-cluster")]);
    }
    let mixed: [&[&str]; 8] = [
        &["allow ME all group ME", "allow ME all txn ME"],
        &["allow ME all txn ME", "allow ME all topic ME"],
        &[
            "allow ME all topic *",
            "deny ME write topic ME..",
            "allow ME all group *",
            "deny ME read group ME",
        ],
        &["allow ME write topic ME", "deny ME all topic *"],
        &["allow ME all topic ME..", "deny ME describe topic ME"],
        &["allow * read topic ME", "allow * describe group ME"],
        &[
            "allow ME all topic ME 127.0.0.2",
            "allow ME read group ME 127.0.0.1",
        ],
        &[
            "allow ME all topic ME 127.0.0.0/8",
            "deny ME write topic ME 127.0.0.0/24",
            "deny ME read topic ME 10.0.0.0/8",
        ],
    ];
    all.extend(mixed.map(|rules| rules.iter().map(ToString::to_string).collect()));
    all
}

/// What the ACLs have decided of an answer: its refusals, the rights that it reports, and whether it names the target.
fn verdict(answer: &Answer, target: &str) -> String {
    let lists = [
        ApiKey::Metadata,
        ApiKey::DescribeTopicPartitions,
        ApiKey::ListGroups,
        ApiKey::ListTransactions,
        ApiKey::OffsetFetch,
    ];
    let is_named = lists
        .iter()
        .any(|&it| it as i16 == answer.key)
        .then(|| answer.text.contains(&format!("\"{target}\"")));
    let rights = answer.denials().is_empty().then(|| {
        Vec::from_iter(
            answer
                .numbers("authorized_operations")
                .into_iter()
                .filter(|&it| it > 0),
        )
    });
    let api = ApiKey::try_from(answer.key).unwrap();
    format!(
        "{api:?} {}: {:?} {rights:?} {is_named:?}",
        answer.version,
        answer.denials()
    )
}

#[test]
#[ignore = "needs Kafka"]
fn the_same_acls_give_the_same_answers_as_on_kafka() {
    let users = Vec::from_iter(
        (10..)
            .zip(scenarios())
            .map(|(number, rules)| (format!("u{number}"), rules)),
    );
    let ports = [(); 3].map(|()| Port::reserve());
    let [plain, sasl, controller] = ports.each_ref().map(Port::address);
    let logins = String::from_iter(users.iter().map(|(user, _)| {
        format!(
            " user_{user}=\"{}\"",
            password(user).replace('\u{aa}', "\\u00aa")
        )
    }));
    let settings = [
        format!("listeners=PLAINTEXT://{plain},SASL_PLAINTEXT://{sasl},CONTROLLER://{controller}"),
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT".into(),
        "sasl.enabled.mechanisms=PLAIN".into(),
        "transaction.state.log.num.partitions=1".into(),
        format!("listener.name.sasl_plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required{logins};"),
    ];
    let _kafka = kafka_broker(
        plain,
        controller,
        SECURED[1..].iter().map(ToString::to_string).chain(settings),
    );
    let mut ours = Site::start(&[]);
    // Kafka opens its listeners one by one, in no fixed order.
    for listener in [plain, sasl] {
        eventually_within(WAIT_LIMIT, || std::net::TcpStream::connect(listener));
    }
    let mut kafka = Client::connect(plain);
    eventually_eq(|| kafka.call(9, &metadata("t", false)).brokers.len(), 1);

    let mut differences = String::new();
    for (user, rules) in &users {
        let rules = Vec::from_iter(rules.iter().map(|rule| rule.replace("ME", user)));
        let address = ours.address();
        ours.admin.add_user(user);
        let [ours, kafkas] =
            [(&mut ours.admin, address), (&mut kafka, sasl)].map(|(admin, address)| {
                let target = furnish(admin, user);
                admin.add_acls(&rules);
                let own = all_acls().with_principal_filter(Some(text(&format!("User:{user}"))));
                let mut count = || {
                    admin
                        .call(3, &own)
                        .resources
                        .iter()
                        .map(|it| it.acls.len())
                        .sum::<usize>()
                };
                eventually(|| {
                    (count() == rules.iter().filter(|it| !it.starts_with("allow *")).count())
                        .then_some(())
                        .ok_or("not applied")
                });
                probe(&mut Client::connect(address).logged_in(user), &target)
            });
        for (ours, kafkas) in ours.iter().zip(&kafkas) {
            let (our, kafka) = (verdict(ours, user), verdict(kafkas, user));
            if our != kafka {
                writeln!(differences, "{rules:?}\n   ours  {our}\n   Kafka {kafka}").unwrap();
            }
        }
    }
    assert!(differences.is_empty(), "{differences}");
}
