//! A journal entry: bytes appended to one segment.

use bytes::{Buf, BufMut, Bytes};

use crate::config::SEGMENT_BYTES_MAX;
use crate::ids::{LogId, Offset};

pub(crate) const ENTRY_HEADER_BYTES: usize = 40;

/// Where an entry's bytes belong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub log: LogId,
    pub generation: u64,
    pub segment: Offset,
    pub position: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub place: Place,
    /// Whole batches.
    pub bytes: Bytes,
}

impl Place {
    /// The header of an entry of `len` bytes.
    pub fn encode(self, len: usize) -> [u8; ENTRY_HEADER_BYTES] {
        let mut header = [0; ENTRY_HEADER_BYTES];
        let mut fields = &mut header[..];
        fields.put_u32(len as u32);
        fields.put_u128(self.log.get());
        fields.put_u64(self.generation);
        fields.put_u64(self.segment.get());
        fields.put_u32(self.position);
        header
    }
}

impl Entry {
    /// The position just past its bytes.
    pub fn end(&self) -> u32 {
        self.place.position + self.bytes.len() as u32
    }

    /// The parts of `entries` that lie past `position` in `segment`.
    pub fn all_past(entries: &[Self], segment: Offset, position: u32) -> Vec<Self> {
        Vec::from_iter(entries.iter().filter_map(|it| it.past(segment, position)))
    }

    /// The part of it that lies past `position` in `segment`, if any.
    fn past(&self, segment: Offset, position: u32) -> Option<Self> {
        let mut place = self.place;
        if (place.segment, self.end()) <= (segment, position) {
            return None;
        }
        if place.segment == segment {
            place.position = place.position.max(position);
        }
        let bytes = self
            .bytes
            .slice((place.position - self.place.position) as usize..);
        Some(Self { place, bytes })
    }

    /// Decodes entries up to the zeros that pad them. `None` if they are malformed.
    pub fn decode_all(mut stream: Bytes) -> Option<Vec<Self>> {
        let mut entries = Vec::new();
        while stream.len() >= ENTRY_HEADER_BYTES {
            let len = stream.get_u32();
            if len == 0 {
                break;
            }
            let place = Place {
                log: LogId::new(stream.get_u128()),
                generation: stream.get_u64(),
                segment: Offset::new(stream.get_u64()),
                position: stream.get_u32(),
            };
            let fits = place.position.checked_add(len)? <= SEGMENT_BYTES_MAX;
            if !fits || len as usize > stream.len() || place.segment > Offset::MAX {
                return None;
            }
            entries.push(Self {
                place,
                bytes: stream.split_to(len as usize),
            });
        }
        Some(entries)
    }
}
