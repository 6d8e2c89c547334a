//! A partition's record in format 1, with the fields that only a failure or a move fills.

use strandline_engine::{DiskId, Epoch, LogConfig, LogId, Offset};
use strandline_replicator::NodeId;
use strandline_replicator::sim::protocol::{
    Incarnation, Leadership, PartitionRecord, Remnant, Seat, Successor, Token,
};
use strandline_replicator::sim::{WireError, decode_record};

/// Never change these bytes: stores hold records like them.
fn sealed(version: u8) -> Vec<u8> {
    let mut body = vec![20];
    body.extend(postcard::to_stdvec(&LogConfig::default()).unwrap());
    body.extend([1, 1, 21, 1, 22, 1, 19]); // The leader, and the two epochs.
    body.extend([4, 1, 2, 3, 4, 1, 1, 1, 2]); // The replicas, the ISR and the ELR.
    body.extend([1, 3, 1, 18, 23, 1, 0, 0]); // The list.
    body.extend([1, 1, 24, 25, 1, 2, 1, 2, 1]); // The seats, min ISR and the successor.
    body.extend([1, 2, 1, 4, 1, 4, 1, 5, 26]); // The move, and who is retiring.
    [&[version][..], &crc32c::crc32c(&body).to_le_bytes(), &body].concat()
}

#[test]
fn every_field_keeps_its_place() {
    let [one, two, three, four, five] = [1, 2, 3, 4, 5].map(NodeId::new);
    let remnant = Remnant {
        last_epoch: Some(Epoch::new(18)),
        end: Offset::new(23),
        torn: true,
        withheld: false,
        unopened: false,
    };
    let seat = Seat {
        token: Token::new(24),
        disk: DiskId::new(25),
    };
    let expected = PartitionRecord {
        log_id: LogId::new(20),
        config: LogConfig::default(),
        leader: Some(Leadership {
            node: one,
            incarnation: Incarnation::new(21),
        }),
        epoch: Some(Epoch::new(22)),
        unclean_epoch: Some(Epoch::new(19)),
        replicas: vec![one, two, three, four],
        isr: [one].into(),
        elr: [two].into(),
        listed: [(three, remnant)].into(),
        seats: [(one, seat)].into(),
        min_isr_setting: Some(2),
        successor: Some(Successor {
            node: two,
            forced: true,
        }),
        target: Some(vec![one, four]),
        adding: [four].into(),
        retiring: [(five, LogId::new(26))].into(),
    };
    assert_eq!(decode_record(&sealed(1)), Ok(expected));
}

#[test]
fn a_newer_version_is_refused_by_name() {
    assert_eq!(decode_record(&sealed(2)), Err(WireError::Version(2)));
}
