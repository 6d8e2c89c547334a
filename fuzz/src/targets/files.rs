//! Recovery, with one file of a directory edited.

use std::path::Path;
use std::sync::LazyLock;

use strandline_engine::{
    AbortedTransaction, Error, Finding, Isolation, Log, Offset, StoredBatch, TimedOffset,
};

use super::checksums::{SECTOR, seal_index, seal_journal, seal_segment, seal_state};
use super::directory::{
    AFTER_GAP, ROOT, Sample, Stop, append_and_lose_power, check_cuts, check_log_lives_on,
    claim_log, open, read_all,
};
use super::input::Input;

static CLOSED: LazyLock<Sample> = LazyLock::new(|| Sample::new(Stop::Closed));
static TRANSACTIONAL: LazyLock<Sample> = LazyLock::new(|| Sample::new(Stop::ClosedInTransaction));
static JOURNALLED: LazyLock<Sample> = LazyLock::new(|| Sample::new(Stop::CrashedJournalled));
static DIRECT: LazyLock<Sample> = LazyLock::new(|| Sample::new(Stop::CrashedDirect));
static FOREIGN: LazyLock<Sample> = LazyLock::new(|| Sample::new(Stop::Foreign));

fn holds(file: &[u8], batch: &StoredBatch) -> bool {
    file.windows(batch.bytes().len())
        .any(|window| window == batch.bytes())
}

fn base_of(segment: &Path) -> Option<u64> {
    let name = segment.file_name()?.to_str()?;
    name.strip_suffix(".log")?.parse().ok()
}

/// Nothing is served that is not in the files or that runs into the next segment, and nothing is
/// lost from before the edit.
pub fn segment(input: &[u8]) {
    let mut input = Input(input);
    let sample = *input.pick(&[&CLOSED, &JOURNALLED, &DIRECT, &FOREIGN]);
    let (path, repairs) = (input.pick(&sample.files(".log")).clone(), input.flag());
    let sound = sample.disk.read(&path).unwrap();
    let mut bytes = input.edit(&sound);
    if repairs {
        seal_segment(&mut bytes);
    }
    check_edited_segment(sample, &path, &sound, &bytes);
}

fn check_edited_segment(sample: &Sample, path: &Path, sound: &[u8], bytes: &[u8]) {
    let disk = sample.with_file(path, bytes);
    let engine = match open(&disk, 2) {
        Err(Error::LegacyFormat { .. }) => return,
        opened => opened.unwrap().0,
    };
    let (_claim, log) = claim_log(&engine);
    let served = read_all(&log);
    let bases: Vec<_> = disk
        .files()
        .iter()
        .filter_map(|path| base_of(path))
        .collect();
    for batch in &served.batches {
        assert!(
            sample.batches.contains(batch) || holds(bytes, batch),
            "{batch:?}"
        );
        let inside = batch.header().base_offset().get() + 1..batch.header().end_offset().get();
        assert!(!bases.iter().any(|base| inside.contains(base)), "{batch:?}");
    }
    if log.health().offline.is_none() {
        let same = sound.iter().zip(bytes).take_while(|(a, b)| a == b).count();
        let base = base_of(path).unwrap();
        let is_before = |batch: &&StoredBatch| {
            batch.header().base_offset().get() < base || holds(&sound[..same], batch)
        };
        let before = sample.batches.iter().take_while(is_before).count();
        assert_eq!(served.batches[..before], sample.batches[..before]);
    }
    check_log_lives_on(&disk, engine, &log);
}

/// What only the time index and the index of aborted transactions can tell quickly.
#[derive(Debug, PartialEq)]
struct Lookups {
    by_time: Vec<Option<TimedOffset>>,
    aborted: Vec<Vec<AbortedTransaction>>,
}

impl Lookups {
    fn of(log: &Log) -> Result<Self, Error> {
        let (bounds, isolation) = (log.bounds(), Isolation::ReadCommitted);
        let by_time = (0..24).map(|millis| log.offset_at_time(millis, isolation));
        let by_time = by_time.chain([log.max_timestamp(isolation)]);
        let offsets = (bounds.start.get()..bounds.end.get()).take(100);
        let reads = offsets.map(|from| log.read_isolated(Offset::new(from), 200, isolation));
        Ok(Self {
            by_time: by_time.collect::<Result<_, _>>()?,
            aborted: (reads.map(|read| Ok(read?.aborted().to_vec())))
                .collect::<Result<_, Error>>()?,
        })
    }
}

static SOUND_LOOKUPS: LazyLock<Lookups> = LazyLock::new(|| {
    let (engine, _) = open(&TRANSACTIONAL.disk.fork(), 2).unwrap();
    Lookups::of(&engine.logs()[0]).unwrap()
});

/// No index, even one with the right checksum, changes what a read or a cut does. Only with
/// that can one change what is found by time, or listed as aborted.
pub fn index(input: &[u8]) {
    let (mut input, sample) = (Input(input), &*TRANSACTIONAL);
    let kind = *input.pick(&[".index", ".timeindex", ".txnindex"]);
    let mut paths = sample.files(kind);
    paths.retain(|path| !sample.disk.read(path).unwrap().is_empty());
    let (path, repairs) = (input.pick(&paths), input.flag());
    let sound = sample.disk.read(path).unwrap();
    let edited = input.edit(&sound);
    let mut sealed = edited.clone();
    seal_index(&mut sealed, &sound);
    let bytes = if repairs { &sealed } else { &edited };
    let disk = sample.with_file(path, bytes);
    let (engine, _) = open(&disk, 2).unwrap();
    let (_claim, log) = claim_log(&engine);
    for batch in &sample.batches {
        for offset in batch.header().base_offset().get()..batch.header().end_offset().get() {
            let records = log.read_to_end(Offset::new(offset), 1).unwrap();
            assert_eq!(records.bytes(), batch.bytes());
        }
    }
    let lookups = Lookups::of(&log).unwrap();
    if kind == ".index" || sealed == sound || !bytes.starts_with(&sealed) {
        assert_eq!(lookups, *SOUND_LOOKUPS);
    }
    check_cuts(&engine, &log, &sample.batches);
    assert!(disk.violations().is_empty());
}

/// Kafka's text checkpoints can raise the start of an adopted log, and change nothing else in it.
pub fn kafka_checkpoint(input: &[u8]) {
    let mut input = Input(input);
    let path = input.pick(&FOREIGN.files("-checkpoint")).clone();
    let disk = FOREIGN.with_file(&path, &input.edit(&FOREIGN.disk.read(&path).unwrap()));
    let (engine, _) = open(&disk, 2).unwrap();
    let (_claim, log) = claim_log(&engine);
    let (served, start) = (read_all(&log), log.bounds().start);
    assert!(!served.is_damaged);
    assert_eq!(
        log.bounds().end,
        FOREIGN.batches.last().unwrap().header().end_offset()
    );
    let wanted = FOREIGN
        .batches
        .iter()
        .filter(|batch| batch.header().end_offset() > start);
    assert!(
        served
            .batches
            .ends_with(&wanted.cloned().collect::<Vec<_>>())
    );
    for header in served.batches.iter().map(StoredBatch::header) {
        assert_eq!(
            log.epochs().at(header.base_offset().max(start)),
            header.epoch()
        );
    }
    check_log_lives_on(&disk, engine, &log);
}

const STATE_COPY: &str = "/data/strandline.state-a";

/// A copy of the state that fails its checksum costs nothing. One that passes may say anything,
/// and still no batch is served that was not written.
pub fn state(input: &[u8]) {
    let mut input = Input(input);
    let sample = *input.pick(&[&CLOSED, &JOURNALLED, &TRANSACTIONAL]);
    let (sound, repairs) = (sample.disk.read(STATE_COPY).unwrap(), input.flag());
    let mut bytes = match input.flag() {
        true => input.edit(&in_version_1(&sound)),
        false => input.edit(&sound),
    };
    if repairs {
        seal_state(&mut bytes);
    }
    check_edited_state(sample, &sound, &bytes);
}

fn check_edited_state(sample: &Sample, sound: &[u8], bytes: &[u8]) {
    let disk = sample.with_file(STATE_COPY.as_ref(), bytes);
    let (engine, report) = match open(&disk, 2) {
        Err(Error::NewerFormat { .. }) => return,
        opened => opened.unwrap(),
    };
    let was_rejected = report
        .findings()
        .iter()
        .any(|finding| matches!(finding, Finding::StateCopyRebuilt(_)));
    // The fuzzer learns checksums from the engine's comparisons, so it may have forged the header.
    if was_rejected || bytes.get(..SECTOR) == sound.get(..SECTOR) {
        assert_eq!(read_all(&engine.logs()[0]).batches, sample.batches);
    }
    for log in engine.logs() {
        // The first batch lies before the log's start.
        let written = |batch: &StoredBatch| {
            sample.batches.contains(batch) || batch.header().base_offset() == Offset::ZERO
        };
        assert!(read_all(&log).batches.iter().all(written));
        let _ = (Lookups::of(&log), log.producers());
    }
    let _ = engine.close();
}

/// A copy of the state in format version 1, with the sequence number of `sound`. It has the
/// log `a-0` with an empty segment, and a producer with one batch.
fn in_version_1(sound: &[u8]) -> Vec<u8> {
    let mut header = sound[..SECTOR].to_vec();
    header[8..12].copy_from_slice(&1_u32.to_be_bytes());
    let mut copy = [
        &header[..],
        b"\x00\x02\x00\x00\x00\x05\x00\x01\x07\x03a-0",
        &[0, 0x80, 8, 4, 103, 4, 0, 0, 0, 16, 0, 0, 11, 0, 0, 0, 30],
        &[1, 5, 9, 9, 0, 0, 0, 9, 0, 9],
        &[0; 15 + 6],
        &[1, 2, 0, 1, 1, 3, 0, 1, 0, 0, 0, 4, 0, 0, 4, 0, 0],
        &[0; 4],
    ]
    .concat();
    seal_state(&mut copy);
    copy
}

/// Rot in the journal loses nothing silently, and no journal harms what lies below the mark.
pub fn journal(input: &[u8]) {
    let mut input = Input(input);
    let (path, repairs) = (Path::new(ROOT).join("strandline.journal"), input.flag());
    let sound = JOURNALLED.disk.read(&path).unwrap();
    let edited = input.edit(&sound);
    let mut sealed = edited.clone();
    seal_journal(&mut sealed, JOURNALLED.disk_id);
    let bytes = if repairs { &sealed } else { &edited };
    let mut sectors = bytes
        .chunks_exact(SECTOR)
        .zip(sealed.chunks(SECTOR))
        .zip(sound.chunks(SECTOR));
    let is_forged = sectors.any(|((found, sealed), sound)| found == sealed && found != sound);

    let disk = JOURNALLED.with_file(&path, bytes);
    let (engine, _) = open(&disk, 2).unwrap();
    let (_claim, log) = claim_log(&engine);
    let served = read_all(&log);
    if log.health().offline.is_none() {
        let marked = JOURNALLED
            .batches
            .iter()
            .take_while(|batch| batch.header().base_offset() <= AFTER_GAP);
        let kept = if is_forged {
            marked.count()
        } else {
            JOURNALLED.batches.len()
        };
        assert_eq!(served.batches[..kept], JOURNALLED.batches[..kept]);
    }
    // An edit outside the live journal waits there. If the next run stops just short of it,
    // nothing tells it from a round that was acknowledged and then spoiled.
    let (served, reopened) = append_and_lose_power(&disk, engine, &log);
    let log = reopened.logs().remove(0);
    match log.health().damage {
        Some(damage) => {
            let from = damage.position as usize;
            assert!(damage.path == path && bytes.get(from..) != sound.get(from..));
        }
        None => assert_eq!(read_all(&log), served),
    }
}

#[cfg(test)]
mod tests {
    use strandline_engine::BatchHeader;

    use super::*;

    /// The log's end hid it, with no error, until appends had carried that end past it.
    #[test]
    fn a_batch_that_runs_past_the_end_of_the_log_is_damage() {
        segment(b"\xa8\xf3\xf3\x73\xf3\x06\x06\x06\x06\x06\x06\x06\x06\x06\x06\x06\x6a\x06\x06\x06\x06\x06\x7b\x06");
    }

    /// Reads stopped at its end, and the next append went behind bytes that no scan could pass.
    #[test]
    fn a_last_batch_that_leaves_bytes_over_is_damage() {
        segment(b"\x65\x03\x07\xed\xfe\xff\x3a");
    }

    #[test]
    fn recovery_passes_any_batch_that_is_stretched_or_shrunk() {
        const LAST_OFFSET_DELTA: usize = 23;
        for sample in [&CLOSED, &DIRECT] {
            for path in sample.files(".log") {
                let (sound, mut start) = (sample.disk.read(&path).unwrap(), 0);
                while let Ok(header) = BatchHeader::parse(&sound[start..]) {
                    for delta in [0_u32, 2, 14] {
                        let mut bytes = sound.clone();
                        let field = &mut bytes[start + LAST_OFFSET_DELTA..][..4];
                        field.copy_from_slice(&delta.to_be_bytes());
                        seal_segment(&mut bytes);
                        check_edited_segment(sample, &path, &sound, &bytes);
                    }
                    start += header.size();
                }
            }
        }
    }

    #[test]
    fn a_spoiled_block_that_the_next_run_stops_short_of_is_reported() {
        journal(b"strCndline.\x9a\xbc\x03\x03RRJRJRRRRRR\xff\xff\xffRRRRRRRRRRRRRRRRRRRRRRRRRRRRRRR\x03\x03rRR");
    }

    /// Such changes have put a greatest timestamp before its segment, and named a segment that
    /// was gone when its index was rebuilt.
    #[test]
    fn any_byte_of_the_state_may_be_zeroed_or_raised() {
        let disk = CLOSED.disk.fork();
        // Opening leaves one snapshot, so that no later change hides the edit.
        open(&disk, 1).unwrap().0.close().unwrap();
        let (disk_id, batches) = (CLOSED.disk_id, CLOSED.batches.clone());
        let sample = Sample {
            disk,
            disk_id,
            batches,
        };
        let mut sound = sample.disk.read(STATE_COPY).unwrap();
        let body_len = u64::from_be_bytes(sound[20..28].try_into().unwrap());
        sound.truncate(SECTOR + body_len as usize);
        for at in SECTOR..sound.len() {
            for byte in [0, sound[at].wrapping_add(1)] {
                let mut bytes = sound.clone();
                bytes[at] = byte;
                seal_state(&mut bytes);
                check_edited_state(&sample, &sound, &bytes);
            }
        }
    }

    #[test]
    fn the_sample_of_version_1_is_one_that_opens() {
        let copy = in_version_1(&CLOSED.disk.read(STATE_COPY).unwrap());
        let (engine, _) = open(&CLOSED.with_file(STATE_COPY.as_ref(), &copy), 1).unwrap();
        assert_eq!(engine.logs()[0].producers()[0].producer_id, 1);
    }

    #[test]
    fn repairs_leave_sound_files_as_they_are() {
        let check = |part: &str, seal: &dyn Fn(&mut [u8])| {
            let sound = JOURNALLED.disk.read(&JOURNALLED.files(part)[0]).unwrap();
            let mut sealed = sound.clone();
            seal(&mut sealed);
            assert!(!sound.is_empty() && sealed == sound, "{part}");
        };
        check(".log", &seal_segment);
        check(".state-a", &seal_state);
        check(".journal", &|bytes| seal_journal(bytes, JOURNALLED.disk_id));
    }
}
