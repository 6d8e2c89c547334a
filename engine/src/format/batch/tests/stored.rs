//! The shapes that only a log holds.

use super::*;

fn offsets_and_times(batch: Vec<u8>) -> Vec<(u64, Option<i64>)> {
    let records = stored(batch).records().map(Result::unwrap);
    records
        .map(|record| (record.offset().get(), record.timestamp()))
        .collect()
}

/// Offsets 100 to 109, of which compaction has left 102 and 107.
fn thinned(codec: Codec, attributes: u16) -> Vec<u8> {
    let records = [bare_record(-30, 2), bare_record(-40, 7)].concat();
    let mut batch = assemble(codec, 2, &compressed(codec, &records));
    put(&mut batch, at::BASE_OFFSET, 100_i64.to_be_bytes());
    put(&mut batch, at::LAST_OFFSET_DELTA, 9_i32.to_be_bytes());
    put(&mut batch, at::BASE_TIMESTAMP, 1000_i64.to_be_bytes());
    put(&mut batch, at::MAX_TIMESTAMP, 970_i64.to_be_bytes());
    with(
        batch,
        at::ATTRIBUTES,
        (attributes | codec as u16).to_be_bytes(),
    )
}

#[test]
fn a_compacted_batch_keeps_its_offsets_and_times() {
    for codec in CODECS {
        let batch = thinned(codec, attribute::DELETE_HORIZON);
        let header = BatchHeader::parse(&batch).unwrap();
        assert_eq!(
            (header.end_offset().get(), header.delete_horizon()),
            (110, Some(1000))
        );
        assert_eq!(
            offsets_and_times(batch),
            [(102, Some(970)), (107, Some(960))]
        );
        assert_eq!(stored(thinned(codec, 0)).header().delete_horizon(), None);
    }
}

#[test]
fn log_append_time_overrides_the_producers_times() {
    let batch = thinned(Codec::None, attribute::LOG_APPEND_TIME);
    assert_eq!(
        offsets_and_times(batch),
        [(102, Some(970)), (107, Some(970))]
    );
}

#[test]
fn an_emptied_batch_has_an_offset_and_no_records() {
    for codec in CODECS {
        let batch = stored(assemble(codec, 0, &[]));
        assert_eq!(batch.header().end_offset().get(), 1);
        assert_eq!(batch.records().next(), None);
    }
}

#[test]
fn a_control_batch_gives_its_marker() {
    let commit: &[u8] = &[0, 0, 0, 1];
    let built = Batch::builder()
        .record(Some(commit), Some(&[0; 6]))
        .build()
        .unwrap();
    let bits = attribute::CONTROL | attribute::TRANSACTIONAL;
    let batch = stored(with(
        built.bytes().to_vec(),
        at::ATTRIBUTES,
        bits.to_be_bytes(),
    ));
    assert!(batch.header().is_control());
    assert_eq!(
        batch.records().next().unwrap().unwrap().key().unwrap(),
        commit
    );
}

#[test]
fn uncompressed_records_share_the_bytes_of_their_batch() {
    let built = Batch::builder()
        .record(Some(b"key"), Some(b"value"))
        .build()
        .unwrap();
    let batch = Batches::new(built.bytes().clone()).next().unwrap().unwrap();
    let record = batch.records().next().unwrap().unwrap();
    for part in [record.key(), record.value()] {
        assert!(
            built
                .bytes()
                .as_ptr_range()
                .contains(&part.unwrap().as_ptr())
        );
    }
}

#[test]
fn splitting_checks_no_crc_and_ends_at_a_bad_tail() {
    let sound = thinned(Codec::None, 0);
    let mut rotten = sound.clone();
    rotten[at::CRC] ^= 1;
    let (needed, available) = (sound.len(), sound.len() - 1);
    let tails = [
        (
            &sound[..available],
            BatchError::Truncated { needed, available },
        ),
        (&[0; 100], BatchError::BadMagic { magic: 0 }),
    ];
    for (tail, error) in tails {
        let mut batches = Batches::new([&sound, &rotten, tail].concat().into());
        assert_eq!(batches.next().unwrap().unwrap().verify(), Ok(()));
        let verdict = batches.next().unwrap().unwrap().verify();
        assert!(matches!(verdict, Err(BatchError::BadCrc { .. })));
        assert_eq!(batches.next(), Some(Err(error)));
        assert_eq!(batches.next(), None);
    }
}

#[test]
fn only_a_whole_and_intact_old_message_counts_as_legacy() {
    for (magic, timestamp) in [(0, &[][..]), (1, &[7; 8])] {
        let covered = [&[magic, 0], timestamp, &[0xff; 8]].concat();
        let length = (covered.len() as i32 + 4).to_be_bytes();
        let crc = crc32fast::hash(&covered).to_be_bytes();
        let message = [&[0; 8][..], &length, &crc, &covered].concat();
        assert_eq!(legacy_magic(&message), Some(magic));
        assert_eq!(legacy_magic(&message.repeat(2)), Some(magic));
        for index in at::LENGTH..message.len() {
            let mut damaged = message.clone();
            damaged[index] ^= 1;
            assert_eq!(legacy_magic(&damaged), None);
            assert_eq!(legacy_magic(&message[..index]), None);
        }
    }
    assert_eq!(legacy_magic(&[0; 100]), None);
    assert_eq!(legacy_magic(&thinned(Codec::None, 0)), None);
}
