use bytes::BufMut;
use fastrand::Rng;
use kafka_protocol::messages::{self, MetadataRequest};
use kafka_protocol::protocol::Encodable;

use super::guard::ELEMENTS_MAX;
use super::shape::Kind;
use super::*;

/// Writes random requests from the shapes alone, for the crate to judge.
struct Writer<'a> {
    random: &'a mut Rng,
    version: i16,
    is_flexible: bool,
    out: Vec<u8>,
}

impl Writer<'_> {
    fn write(&mut self, kind: Kind) {
        match kind {
            Kind::Boolean => self.out.push(self.random.u8(..2)),
            Kind::Fixed(length) => (0..length).for_each(|_| self.out.push(self.random.u8(..))),
            Kind::Text => (0..self.length(2, 9)).for_each(|_| self.out.push(self.random.u8(..128))),
            Kind::Blob => (0..self.length(4, 9)).for_each(|_| self.out.push(self.random.u8(..))),
            Kind::Array(&element) => (0..self.length(4, 4)).for_each(|_| self.write(element)),
            Kind::Struct(fields) => {
                let version = self.version;
                let present = fields.iter().filter(|field| field.is_in(version));
                present.for_each(|field| self.write(field.kind));
                if self.is_flexible {
                    let tags = self.random.u8(..3);
                    self.out.push(tags);
                    (0..tags).for_each(|tag| self.out.extend([tag, 2, 0xff, 0xff]));
                }
            }
        }
    }

    fn length(&mut self, width: usize, below: u8) -> u8 {
        let length = self.random.u8(..below);
        match self.is_flexible {
            true => self.out.push(length + 1),
            false => self.out.put_uint(length.into(), width),
        }
        length
    }
}

fn header(key: ApiKey, version: i16) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(key as i16)
        .with_request_api_version(version)
        .with_correlation_id(7)
        .with_client_id(Some("me".into()));
    let mut out = Vec::new();
    (header.encode(&mut out, key.request_header_version(version))).unwrap();
    out
}

/// Calls `check` with random frames of every API and version.
fn for_every_version(frames: usize, mut check: impl FnMut(&Api, i16, Vec<u8>, &mut Rng)) {
    let mut random = Rng::with_seed(1);
    for api in SUPPORTED {
        for version in api.versions.clone() {
            for _ in 0..frames {
                let mut writer = Writer {
                    random: &mut random,
                    version,
                    is_flexible: api.key.request_header_version(version) >= 2,
                    out: header(api.key, version),
                };
                writer.write(Kind::Struct(api.shape));
                check(api, version, writer.out, &mut random);
            }
        }
    }
}

fn flaw(frame: impl Into<Bytes>) -> Flaw {
    match decode(frame.into()) {
        Err(WireError::Malformed { flaw, .. }) => flaw,
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_shapes_are_what_the_crate_encodes() {
    for_every_version(40, |api, version, frame, _| {
        let (found, request) = decode(frame.clone().into()).unwrap();
        assert_eq!((found.api_key, found.version), (api.key as i16, version));
        assert_eq!((found.correlation_id, &*found.client_id), (7, "me"));
        let mut encoded = header(api.key, version);
        request.encode(&mut encoded, version).unwrap();
        assert_eq!(encoded, frame, "{:?} {version}", api.key);
    });
}

#[test]
fn the_guard_itself_refuses_every_truncation() {
    for_every_version(4, |_, _, frame, _| {
        let frame = Bytes::from(frame);
        for end in 0..8 {
            assert_eq!(decode(frame.slice(..end)), Err(WireError::NoHeader(end)));
        }
        for end in 8..frame.len() {
            let flaw = flaw(frame.slice(..end));
            assert!(matches!(flaw, Flaw::Truncated(_) | Flaw::Length { .. }));
        }
    });
}

#[test]
fn the_decoder_never_runs_out_of_bytes_that_the_guard_has_passed() {
    let (mut passed, mut refused) = (0, 0);
    for_every_version(300, |_, _, mut frame, random| {
        for _ in 0..random.usize(1..4) {
            let (at, any) = (random.usize(8..frame.len()), random.u8(..));
            let byte = random.choice([0, 1, 0x7f, 0x80, 0xff, any]).unwrap();
            let run = frame[at..].iter_mut().take(random.usize(1..6));
            run.for_each(|old| *old = byte);
        }
        match decode(frame.clone().into()) {
            Ok((header, _)) => {
                assert!(header.decoded_bytes <= 2 * frame.len() * ELEMENT_BYTES);
                passed += 1;
            }
            Err(error) => {
                assert!(!error.to_string().contains("Not enough bytes"), "{error}");
                refused += 1;
            }
        }
    });
    assert!(passed > 1000 && refused > 1000, "{passed} and {refused}");

    let unguarded = MetadataRequest::decode(&mut Bytes::new(), 1).unwrap_err();
    assert!(unguarded.to_string().contains("Not enough bytes"));
}

#[test]
fn a_huge_count_is_refused_before_it_is_believed() {
    let metadata = |version, body: &[u8]| [&header(ApiKey::Metadata, version), body].concat();
    let expected = Flaw::Length {
        field: "topics",
        stated: i32::MAX.into(),
        remaining: 0,
    };
    assert_eq!(flaw(metadata(1, &i32::MAX.to_be_bytes())), expected);
    assert_eq!(flaw(metadata(9, &[0x80, 0x80, 0x80, 0x80, 8])), expected);
    // The crate would drop the high bit, and read an empty array.
    let wrapping = metadata(9, &[0x81, 0x80, 0x80, 0x80, 0x10, 0, 0, 0, 0]);
    assert!(matches!(flaw(wrapping), Flaw::Value(_)));
}

#[test]
fn true_counts_are_capped_too() {
    let names = |count: usize| {
        let mut frame = header(ApiKey::Metadata, 1);
        frame.put_u32(count as u32);
        frame.put_bytes(0, 2 * count);
        frame
    };
    assert!(decode(names(ELEMENTS_MAX).into()).is_ok());
    let too_many = flaw(names(ELEMENTS_MAX + 1));
    assert_eq!(too_many, Flaw::TooManyElements("topics"));

    let mut tags = header(ApiKey::ListGroups, 3);
    tags.extend([0x80, 0x80, 0x10]);
    tags.put_bytes(0, 2 << 18);
    assert_eq!(flaw(tags), Flaw::TooManyElements("a tagged field"));
}

#[test]
fn the_largest_elements_fit_the_estimate() {
    let sizes = [
        size_of::<messages::create_topics_request::CreatableTopic>(),
        size_of::<messages::fetch_request::FetchTopic>(),
        size_of::<messages::leave_group_request::MemberIdentity>(),
        size_of::<messages::offset_commit_request::OffsetCommitRequestTopic>(),
        size_of::<messages::produce_request::TopicProduceData>(),
    ];
    assert!(sizes.iter().all(|&size| size <= ELEMENT_BYTES), "{sizes:?}");
}

#[test]
fn what_we_do_not_serve_is_named() {
    let error = |key, version| decode(header(key, version).into()).unwrap_err();
    let too_new = WireError::UnsupportedVersion {
        api_key: ApiKey::ApiVersions,
        version: 4,
        correlation_id: 7,
    };
    assert_eq!(error(ApiKey::ApiVersions, 4), too_new);
    let absent = error(ApiKey::EndTxn, 1).to_string();
    assert_eq!(absent, "EndTxn is not supported");
}
