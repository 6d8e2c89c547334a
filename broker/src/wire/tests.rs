use bytes::BufMut;
use kafka_protocol::messages;
use kafka_protocol::protocol::Encodable;

use super::apis::blank;
use super::bounded::{ELEMENT_BYTES, ELEMENTS_MAX};
use super::*;

fn frame(key: ApiKey, version: i16, body: &[u8]) -> Bytes {
    let header = RequestHeader::default()
        .with_request_api_key(key as i16)
        .with_request_api_version(version)
        .with_correlation_id(7)
        .with_client_id(Some("me".into()));
    let mut out = Vec::new();
    (header.encode(&mut out, key.request_header_version(version))).unwrap();
    [&out, body].concat().into()
}

fn flaw(frame: Bytes) -> Flaw {
    match decode(frame) {
        Err(WireError::Malformed { flaw, .. }) => flaw,
        other => panic!("{:?}", other.map(|(header, _)| header)),
    }
}

fn varint(value: usize) -> Vec<u8> {
    [0, 7, 14]
        .map(|shift| (value >> shift) as u8 | 0x80)
        .into_iter()
        .chain([(value >> 21) as u8])
        .collect()
}

#[test]
fn every_version_is_decoded_and_no_part_of_it_is() {
    for api in SUPPORTED {
        for version in api.versions.clone() {
            let frame = frame(api.key, version, &blank(api.key, version));
            let (found, _) = decode(frame.clone()).unwrap();
            assert_eq!(
                (found.api.name(), found.version),
                (&*format!("{:?}", api.key), version)
            );
            assert_eq!((found.correlation_id, &*found.client_id), (7, "me"));
            for end in 0..8 {
                assert_eq!(decode(frame.slice(..end)), Err(WireError::NoHeader(end)));
            }
            for end in 8..frame.len() {
                assert!(matches!(flaw(frame.slice(..end)), Flaw::Invalid(_)));
            }
        }
    }
}

#[test]
fn each_element_is_charged_once_and_nothing_else_is() {
    use messages::fetch_request::{FetchPartition, FetchTopic};
    let partition = FetchPartition::default()
        .with_partition(1000)
        .with_fetch_offset(1000);
    let topic = FetchTopic::default().with_partitions(vec![partition; 200]);
    let request = messages::FetchRequest::default().with_topics(vec![topic; 3]);
    // From version 12, the client's id, the rack and any topic's name might be tagged fields.
    for (version, runs) in [(4, 0), (11, 0), (12, 5), (18, 2)] {
        let mut body = Vec::new();
        request.encode(&mut body, version).unwrap();
        let (header, _) = decode(frame(ApiKey::Fetch, version, &body)).unwrap();
        assert_eq!(header.decoded_bytes, 603 * ELEMENT_BYTES + runs * 408);
    }
}

#[test]
fn a_huge_count_is_refused_before_it_is_believed() {
    let invalid =
        |key, version, body: &[u8]| matches!(flaw(frame(key, version, body)), Flaw::Invalid(_));
    assert!(invalid(ApiKey::Metadata, 1, &i32::MAX.to_be_bytes()));
    assert!(invalid(ApiKey::Metadata, 9, &[0x80, 0x80, 0x80, 0x80, 8]));
    // The decoder would drop the high bit, and read an empty array.
    assert!(invalid(
        ApiKey::Metadata,
        9,
        &[0x81, 0x80, 0x80, 0x80, 0x10, 0, 0, 0, 0]
    ));

    // A boolean that looks like the start of the count after it does not hide that count.
    let count = ELEMENTS_MAX + 1;
    let body = [
        &[0, 0, 0, 0, 0x80][..],
        &varint(count + 1),
        &[1, 1, 0].repeat(count),
        &[0],
    ]
    .concat();
    assert!(invalid(ApiKey::AlterPartitionReassignments, 1, &body));
}

#[test]
fn a_name_that_is_too_long_counts_once_for_each_of_its_partitions() {
    use messages::fetch_request::{FetchPartition, FetchTopic};
    for version in [11, 12] {
        let fetch = |name_bytes, partitions| {
            let topic = FetchTopic::default()
                .with_topic(messages::TopicName("x".repeat(name_bytes).into()))
                .with_partitions(vec![FetchPartition::default(); partitions]);
            let (request, mut body) = (messages::FetchRequest::default(), Vec::new());
            request
                .with_topics(vec![topic])
                .encode(&mut body, version)
                .unwrap();
            frame(ApiKey::Fetch, version, &body)
        };
        assert!(decode(fetch(30_000, 10)).is_ok() && decode(fetch(249, 10_000)).is_ok());
        assert_eq!(flaw(fetch(30_000, 10_000)), Flaw::TooLarge);
    }
}

#[test]
fn true_counts_are_capped_too() {
    let names = |count: usize| {
        let mut body = Vec::new();
        body.put_u32(count as u32);
        body.put_bytes(0, 2 * count);
        frame(ApiKey::Metadata, 1, &body)
    };
    assert!(decode(names(ELEMENTS_MAX)).is_ok());
    assert_eq!(flaw(names(ELEMENTS_MAX + 1)), Flaw::TooLarge);

    let tags = [varint(1 << 18), vec![0; 2 << 18]].concat();
    assert_eq!(flaw(frame(ApiKey::ListGroups, 3, &tags)), Flaw::TooLarge);
}

#[test]
fn the_largest_elements_fit_the_estimate() {
    let sizes = [
        size_of::<messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction>(),
        size_of::<messages::create_topics_request::CreatableTopic>(),
        size_of::<messages::fetch_request::FetchTopic>(),
        size_of::<messages::leave_group_request::MemberIdentity>(),
        size_of::<messages::offset_commit_request::OffsetCommitRequestTopic>(),
        size_of::<messages::offset_fetch_request::OffsetFetchRequestGroup>(),
        size_of::<messages::produce_request::TopicProduceData>(),
    ];
    assert!(sizes.iter().all(|&size| size <= ELEMENT_BYTES), "{sizes:?}");
}

#[test]
fn what_we_do_not_serve_is_named() {
    let error = |key, version| decode(frame(key, version, &[])).unwrap_err();
    let too_new = WireError::UnsupportedVersion {
        api_key: ApiKey::ApiVersions,
        version: 6,
        correlation_id: 7,
    };
    assert_eq!(error(ApiKey::ApiVersions, 6), too_new);
    assert_eq!(
        error(ApiKey::ShareFetch, 1).to_string(),
        "ShareFetch is not supported"
    );
}
