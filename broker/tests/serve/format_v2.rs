//! A data directory in format version 2, which every later release must open.
//!
//! `../format_v2/killed` is frozen: never make it again to get a test to pass. Stock clients wrote it
//! to one node, which was then killed.

use std::path::Path;
use std::process::Command;

use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DescribeClientQuotasRequest, GroupId, ListTransactionsRequest,
};

use crate::access::requests::{MECHANISMS, TOPIC_DENIED};
use crate::client::Client;
use crate::configs::describe;
use crate::groups::requests::fetch_offset;
use crate::harness::{Process, eventually_eq, serve};
use crate::requests::{batch, fetch, fetched, text, values};

#[test]
fn its_records_groups_transactions_settings_and_users_are_all_there() {
    let (dir, sample) = (
        tempfile::tempdir().unwrap(),
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format_v2/killed"),
    );
    let data = dir.path().join("data");
    assert!(
        Command::new("cp")
            .arg("-r")
            .args([&sample, &data])
            .status()
            .unwrap()
            .success()
    );
    let settings = [
        "listeners=PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0",
        "authorizer.class.name=StandardAuthorizer",
        "super.users=User:ANONYMOUS",
        "offsets.retention.minutes=500000000",
    ];
    let node = Process::start(&mut serve(&data, &settings));
    let mut admin = Client::connect(node.addresses[0]);
    eventually_eq(|| admin.read("t", 0).error_code, 0);
    assert_eq!(
        values(&admin.read("t", 0)),
        ["plain", "gzip", "snappy", "lz4", "zstd"]
    );
    eventually_eq(|| admin.read("transactions", 0).high_watermark, 4);
    let committed = fetched(admin.call(11, &fetch("transactions", 0, 0).with_isolation_level(1)));
    let aborted = Vec::from_iter(
        committed
            .aborted_transactions
            .unwrap()
            .iter()
            .map(|it| it.first_offset),
    );
    assert_eq!((committed.last_stable_offset, aborted), (4, vec![2]));
    let transactions = |admin: &mut Client| {
        admin
            .call(0, &ListTransactionsRequest::default())
            .transaction_states
    };
    eventually_eq(
        || {
            Vec::from_iter(
                transactions(&mut admin)
                    .iter()
                    .map(|it| format!("{} {}", it.transactional_id.0, it.transaction_state)),
            )
        },
        vec!["x CompleteAbort".into()],
    );

    for (group, offset) in [("classic", 2), ("consumer", 3)] {
        let request = fetch_offset().with_group_id(GroupId(text(group)));
        eventually_eq(
            || {
                admin
                    .call(7, &request)
                    .topics
                    .pop()
                    .map(|it| it.partitions[0].committed_offset)
            },
            Some(offset),
        );
    }
    let request =
        ConsumerGroupDescribeRequest::default().with_group_ids(vec![GroupId(text("consumer"))]);
    assert_eq!(
        admin.call(1, &request).groups[0].members[0]
            .assignment
            .topic_partitions[0]
            .partitions,
        [0]
    );
    assert!(describe(&mut admin, 4, (2, "t"), "retention.ms").contains("-1"));
    assert!(describe(&mut admin, 4, (2, "t"), "max.message.bytes").contains("77777"));
    let quotas = admin
        .call(1, &DescribeClientQuotasRequest::default())
        .entries
        .unwrap();
    assert_eq!(
        (&*quotas[0].values[0].key, quotas[0].values[0].value),
        ("consumer_byte_rate", 1e6)
    );

    for mechanism in MECHANISMS {
        let mut ann = Client::connect(node.listener(1, "SASL_PLAINTEXT"));
        assert_eq!(ann.try_login(mechanism, "ann", "sample").error_code, 0);
        assert_eq!(values(&ann.read("t", 4)), ["zstd"]);
        assert_eq!(ann.write("t", batch("no")).error_code, TOPIC_DENIED);
    }
    assert_eq!(admin.append("t", "new"), 5);
}
