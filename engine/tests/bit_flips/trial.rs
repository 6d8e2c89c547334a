//! One flipped bit, and what the engine and an inspection make of it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use strandline_engine::inspect::{Inspector, NoteKind};
use strandline_engine::sim::SimDisk;
use strandline_engine::{
    BatchHeader, Batches, Damage, Error, Finding, Isolation, Log, Loss, Offset,
};

use crate::specimen::{self, ABORTED, ROOT, Specimen};

const SECTOR: u64 = 512;
const JOURNAL_HEADER_BYTES: u64 = 16;
const STATE_HEADER_BYTES: u64 = 32;

#[derive(Debug)]
pub struct Flip {
    pub path: Arc<Path>,
    pub byte: u64,
    pub bit: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// The same bytes, bounds, epochs, producers, aborts and times were served.
    Harmless,
    Damaged,
    Torn,
}

pub struct Trial {
    specimen: Specimen,
    /// Where each batch of each segment lies.
    batches: BTreeMap<PathBuf, Vec<Range<u64>>>,
    /// The file and position of the directly synced batch.
    direct: Option<(PathBuf, u64)>,
}

impl Trial {
    pub fn new(specimen: Specimen) -> Self {
        let (mut batches, mut direct) = (BTreeMap::<_, Vec<_>>::new(), None);
        let files = specimen.disk.files().into_iter();
        for path in files.filter(|path| path.extension() == Some("log".as_ref())) {
            let mut start = 0;
            // The padding of a direct write may follow them.
            for batch in
                Batches::new(specimen.disk.read(&path).unwrap().into()).map_while(Result::ok)
            {
                let bytes = batch.bytes().clone();
                let end = start + bytes.len() as u64;
                batches.entry(path.clone()).or_default().push(start..end);
                if Some(bytes) == specimen.directly_synced {
                    direct = Some((path.clone(), start));
                }
                start = end;
            }
        }
        Self {
            specimen,
            batches,
            direct,
        }
    }

    /// One for every bit of every file, but for padding.
    pub fn flips(&self) -> Vec<Flip> {
        let mut flips = Vec::new();
        for path in self.specimen.disk.files() {
            let len = self.specimen.disk.read(&path).unwrap().len() as u64;
            let last = self.batches.get(&path).and_then(|batches| batches.last());
            let len = last.map_or(len, |last| last.end);
            let path = Arc::<Path>::from(path);
            flips.extend((0..len * 8).map(|bit| Flip {
                path: Arc::clone(&path),
                byte: bit / 8,
                bit: (bit % 8) as u8,
            }));
        }
        flips
    }

    /// Whether it is in the header of a batch, a journal sector or a state, or in an offset index.
    pub fn is_in_header(&self, flip: &Flip) -> bool {
        let depth = flip.byte - self.unit_start(flip);
        match flip
            .path
            .extension()
            .and_then(|extension| extension.to_str())
        {
            Some("log") => depth < BatchHeader::LEN as u64,
            Some("journal") => depth < JOURNAL_HEADER_BYTES,
            Some("state-a" | "state-b") => flip.byte < STATE_HEADER_BYTES,
            extension => extension == Some("index"),
        }
    }

    /// Where the batch or the sector that holds the bit starts: the position to be reported.
    fn unit_start(&self, flip: &Flip) -> u64 {
        let Some(batches) = self.batches.get(&*flip.path) else {
            return flip.byte / SECTOR * SECTOR;
        };
        batches
            .iter()
            .find(|batch| batch.contains(&flip.byte))
            .unwrap()
            .start
    }

    fn flipped(&self, flip: &Flip) -> SimDisk {
        let disk = self.specimen.disk.fork();
        disk.flip_bit(&flip.path, flip.byte, flip.bit).unwrap();
        disk
    }

    /// An inspection foretells what opening the directory and reading it all will find.
    pub fn inspect_and_open(&self, flip: &Flip) -> Outcome {
        let disk = self.flipped(flip);
        let inspection = Inspector::simulated(&disk).verify(ROOT).unwrap();
        let outcome = self.open(flip);
        let is_noted = |kind| {
            let place = (kind, &*flip.path, Some(self.unit_start(flip)));
            (inspection.notes()).any(|note| (note.kind, &*note.path, note.position) == place)
        };
        let agrees = match outcome {
            Outcome::Harmless => {
                inspection.is_sound() && inspection.logs()[0].end == self.specimen.bounds.end
            }
            Outcome::Damaged => is_noted(NoteKind::Damaged),
            Outcome::Torn => is_noted(NoteKind::Torn) && inspection.is_sound(),
        };
        assert!(agrees, "{flip:?} was {outcome:?}, but {inspection:?}");
        outcome
    }

    pub fn open(&self, flip: &Flip) -> Outcome {
        let (engine, report) = specimen::open(&self.flipped(flip), 3);
        let log = engine.logs().remove(0);
        let place = (&*flip.path, self.unit_start(flip));
        let assert_placed = |at: &Damage| assert_eq!((&*at.path, at.position), place, "{flip:?}");
        for finding in report.findings() {
            match finding {
                Finding::Offline {
                    reason: Error::Damaged(at),
                    ..
                } => {
                    assert_placed(at);
                    assert!(log.read(Offset::ZERO, 1).is_err(), "{flip:?}");
                    return Outcome::Damaged;
                }
                // Nothing but the journal or the mark can tell rot from a write cut short.
                Finding::TornTail { at, .. } => {
                    assert_placed(at);
                    assert_eq!(
                        Some((at.path.clone(), at.position)),
                        self.direct,
                        "{flip:?}"
                    );
                    assert_eq!(log.health().loss, Some(Loss::Torn), "{flip:?}");
                    assert_eq!(self.read_all(&log, flip), None, "{flip:?}");
                    return Outcome::Torn;
                }
                _ => {}
            }
        }
        assert_eq!(log.bounds(), self.specimen.bounds, "{flip:?}");
        assert_eq!(log.epochs(), self.specimen.epochs, "{flip:?}");
        assert_eq!(log.producers(), self.specimen.producers, "{flip:?}");
        if self.read_all(&log, flip).inspect(assert_placed).is_some() {
            return Outcome::Damaged;
        }
        // One search in each of the time indexes. The journal holds nothing of those segments.
        if flip.path.extension() != Some("journal".as_ref()) {
            for (millis, offset) in [(2, 3), (8, 9)] {
                let found = log
                    .offset_at_time(millis, Isolation::ReadCommitted)
                    .unwrap();
                assert_eq!(
                    found.map(|found| found.offset.get()),
                    Some(offset),
                    "{flip:?}"
                );
            }
        }
        Outcome::Harmless
    }

    /// Reads from every offset. Whatever is served must be what was written; returns the first
    /// damage that is met in its place.
    fn read_all(&self, log: &Log, flip: &Flip) -> Option<Damage> {
        let mut first_damage = None;
        for offset in (0..log.bounds().end.get()).map(Offset::new) {
            match log.read_isolated(offset, 1 << 10, Isolation::ReadCommitted) {
                Ok(records) => {
                    let overlaps = offset <= ABORTED.2 && ABORTED.1 < records.next_offset();
                    let listed = records.aborted().iter();
                    let listed =
                        listed.map(|own| (own.producer_id, own.first_offset, own.marker_offset));
                    assert!(
                        listed.eq(overlaps.then_some(ABORTED)),
                        "{flip:?} at {offset}"
                    );
                    let (mut rest, batches) = (&records.bytes()[..], self.specimen.batches.iter());
                    let due =
                        batches.filter(|(end, _)| offset < *end && *end <= records.next_offset());
                    for (_, written) in due {
                        let after = rest.strip_prefix(&written[..]);
                        rest = after.unwrap_or_else(|| panic!("{flip:?} changed offset {offset}"));
                    }
                    assert!(
                        rest.is_empty() && !records.is_empty(),
                        "{flip:?} at {offset}"
                    );
                }
                Err(Error::Damaged(damage)) => first_damage = first_damage.or(Some(damage)),
                Err(error) => panic!("{flip:?} at {offset}: {error}"),
            }
        }
        first_damage
    }
}
