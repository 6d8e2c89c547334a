//! Requests made from the broker's own table of shapes, with values that mean something to it.

use bytes::BufMut;
use strandline::wire::{Kind, SUPPORTED};
use strandline_engine::Batch;

use crate::targets::input::Input;

pub const CORRELATION_ID: i32 = 0x5eed;

const NUMBERS: [i64; 10] = [0, 1, -1, 2, 3, 4, -2, 10_000_000, i64::MAX, i64::MIN];
const TOPICS: [&str; 6] = ["t", "t", "u", "__consumer_offsets", "..", ""];
const WORDS: [&str; 10] = [
    "t",
    "",
    "1",
    "-1",
    "consumer",
    "compact",
    "cleanup.policy",
    "retention.ms",
    "segment.bytes",
    "min.insync.replicas",
];

struct Writer<'a, 'b> {
    input: &'a mut Input<'b>,
    version: i16,
    is_flexible: bool,
    out: Vec<u8>,
}

/// An API's key, and a frame of it that passes the guard.
pub fn well_formed(input: &mut Input) -> (i16, Vec<u8>) {
    let api = input.pick(SUPPORTED);
    let version = *input.pick(&Vec::from_iter(api.versions.clone()));
    let mut writer = Writer {
        input,
        version,
        is_flexible: api.key.request_header_version(version) >= 2,
        out: Vec::new(),
    };
    writer.out.put_i16(api.key as i16);
    writer.out.put_i16(version);
    writer.out.put_i32(CORRELATION_ID);
    writer.out.put_i16(-1);
    writer.write("the header's tags", Kind::Struct(&[]));
    writer.write("the body", Kind::Struct(api.shape));
    (api.key as i16, writer.out)
}

impl Writer<'_, '_> {
    fn write(&mut self, name: &str, kind: Kind) {
        match kind {
            Kind::Boolean => self.out.push(self.input.flag().into()),
            // An id, which is wider than any number.
            Kind::Fixed(width @ 9..) => self.out.put_bytes(self.input.byte(), width),
            Kind::Fixed(width) => {
                let max = i64::MAX >> (64 - 8 * width);
                let number = *self.input.pick(&NUMBERS);
                self.out.put_int(number.clamp(-max - 1, max), width);
            }
            Kind::Text => {
                let text = match name {
                    "transactional_id" | "group_instance_id" if !self.input.flag() => None,
                    "member_id" => Some(*self.input.pick(&["", "t"])),
                    "topic" | "topic_names" => Some(*self.input.pick(&TOPICS)),
                    _ if self.input.flag() => Some(*self.input.pick(&WORDS)),
                    _ => Some(*self.input.pick(&TOPICS)),
                };
                self.length(2, text.map(str::len));
                self.out.extend(text.unwrap_or_default().as_bytes());
            }
            Kind::Blob => {
                let blob = self.batch();
                self.length(4, Some(blob.len()));
                self.out.extend(blob);
            }
            Kind::Array(&element) => {
                let counts = [1, 1, 1, 1, 1, 1, 0, 0, 2, 2, 3].map(Some);
                let count = *counts
                    .get(usize::from(self.input.byte() % 12))
                    .unwrap_or(&None);
                self.length(4, count);
                (0..count.unwrap_or(0)).for_each(|_| self.write(name, element));
            }
            Kind::Struct(fields) => {
                let version = self.version;
                let present = fields.iter().filter(|field| field.is_in(version));
                present.for_each(|field| self.write(field.name, field.kind));
                self.out.extend(self.is_flexible.then_some(0));
            }
        }
    }

    /// The target `batch` sees to broken ones, so most of these are valid.
    fn batch(&mut self) -> Vec<u8> {
        let choices = self.input.byte();
        let key = (choices & 1 == 0).then_some(&b"key"[..]);
        let mut batch = Batch::builder().timestamp(1).record(key, Some(b"value"));
        if choices & 2 != 0 {
            batch = batch.producer(0, 0, (self.input.byte() % 4).into());
        }
        let mut bytes = batch.build().unwrap().bytes().to_vec();
        if choices >= 0xe0 {
            bytes.truncate(self.input.byte().into());
        }
        bytes
    }

    /// Every length here fits one byte of a varint.
    fn length(&mut self, width: usize, length: Option<usize>) {
        let length = length.map_or(-1, |length| length as i64);
        match self.is_flexible {
            true => self.out.push((length + 1) as u8),
            false => self.out.put_int(length, width),
        }
    }
}
