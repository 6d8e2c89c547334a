//! A partition's state in format version 2.

use strandline_engine::{Epoch, LogConfig, LogId};
use strandline_replicator::NodeId;
use strandline_replicator::sim::{WireError, decode_state, encode_state};

/// The number and value of a field that this release does not know.
fn later(value: u8) -> [u8; 4] {
    [24, 200, 24, 100 + value]
}

/// Never change these bytes: stores hold states like them.
fn sealed(version: u8) -> Vec<u8> {
    let mut body = vec![0xae, 0, 20];
    body.extend([1, 0xab, 1, 24, 101, 2, 2, 3, 24, 103, 4, 4, 5, 0]); // The settings.
    body.extend([8, 8, 9, 0, 11, 11, 12, 0, 15, 15]);
    body.extend(later(1));
    body.extend([2, 0xa2, 0, 1, 1, 21, 3, 22]); // The leader and the epoch.
    body.extend([5, 0x82, 1, 2, 6, 0x82, 1, 2, 7, 0x80, 8, 0x80]); // The replicas and the ISR.
    body.extend([9, 0x82, 0xa3, 0, 2, 1, 5, 2, 6, 0xa4, 0, 1, 1, 3, 2, 4]); // The seats.
    body.extend(later(2));
    body.extend([13, 0x80, 14, 0x80, 15, 0x81, 22, 17, 0xf4]);
    body.extend(later(3));
    [&[version][..], &crc32c::crc32c(&body).to_le_bytes(), &body].concat()
}

#[test]
fn a_rewrite_keeps_the_fields_of_a_later_release_at_every_depth() {
    let [one, two] = [1, 2].map(NodeId::new);
    let mut record = decode_state(&sealed(2)).unwrap();
    assert_eq!(
        (record.log_id, record.epoch),
        (LogId::new(20), Some(Epoch::new(22)))
    );
    assert_eq!(record.isr, [one, two].into());
    assert_eq!(record.seats[&one].token.get(), 3);

    record.config = LogConfig::default();
    record.isr.remove(&two);
    record.seats.remove(&two);
    let rewritten = encode_state(&record);
    assert_eq!(decode_state(&rewritten), Ok(record));
    for field in [1, 2, 3].map(later) {
        assert!(
            rewritten.windows(4).any(|bytes| bytes == field),
            "{field:?}"
        );
    }
}

#[test]
fn a_newer_version_is_refused_by_name() {
    assert_eq!(decode_state(&sealed(3)), Err(WireError::Version(3)));
}
