//! Well-formed requests, with values that mean something to the broker.
//!
//! The decoder itself is the schema: it reads from a buffer that makes up each value when it is asked
//! for, and writes that down. If the decoder refuses one, the same choices are made again with a
//! plainer one in its place.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes, TryGetError};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use strandline::wire::SUPPORTED;
use strandline_engine::Batch;

use crate::targets::input::Input;

pub const CORRELATION_ID: i32 = 0x5eed;

const COUNT_MAX: usize = 3;
/// In each table, the first is right nearly anywhere.
const NUMBERS: [i64; 16] = [
    1,
    1,
    1,
    0,
    0,
    0,
    0,
    -1,
    -1,
    2,
    3,
    4,
    -2,
    10_000_000,
    i64::MAX,
    i64::MIN,
];
const VARINTS: [u8; 8] = [2, 2, 2, 0, 0, 1, 1, 3];
const WORDS: [&str; 25] = [
    "t",
    "t",
    "t",
    "t",
    "t",
    "t",
    "t",
    "u",
    "__consumer_offsets",
    "..",
    "",
    "1",
    "-1",
    "consumer",
    "compact",
    "cleanup.policy",
    "retention.ms",
    "log.retention.ms",
    "min.insync.replicas",
    "range",
    "*",
    "User:*",
    "user",
    "producer_byte_rate",
    "consumer_byte_rate",
];
/// Of 256 choices for a run of bytes, those from here on are batches.
const FIRST_BATCH: u8 = 200;

struct Inventor<'a> {
    choices: &'a [u8],
    /// How many of them have been used.
    used: usize,
    topic_id: [u8; 16],
    out: Vec<u8>,
    /// The width of the last number, which a run of bytes takes for its length.
    width: usize,
}

/// An API's key, and a frame of it that decodes. `topic_id` is that of the topic `t`.
pub fn well_formed(input: &mut Input, topic_id: [u8; 16]) -> (i16, Vec<u8>) {
    let api = input.pick(SUPPORTED);
    let version = *input.pick(&Vec::from_iter(api.versions.clone()));
    let mut header = Vec::new();
    header.put_i16(api.key as i16);
    header.put_i16(version);
    header.put_i32(CORRELATION_ID);
    header.put_i16(-1);
    header.extend((api.key.request_header_version(version) >= 2).then_some(0));

    let (mut choices, mut random) = (input.0.to_vec(), fastrand::Rng::with_seed(0));
    loop {
        let out = header.clone();
        let mut inventor = Inventor {
            choices: &choices,
            used: 0,
            topic_id,
            out,
            width: 0,
        };
        let is_decoded = api.decode(&mut inventor, version).is_ok();
        let Inventor { used, out, .. } = inventor;
        if is_decoded {
            input.0 = input.0.get(used..).unwrap_or_default();
            return (api.key as i16, out);
        }
        choices.resize(used.max(choices.len()), 0);
        match &mut choices[..used] {
            [.., last] if *last != 0 => *last = 0,
            // A tagged field that a version lacks shows only two values later.
            made => made
                .iter_mut()
                .rev()
                .take(3)
                .for_each(|choice| *choice = random.u8(..)),
        }
    }
}

impl Inventor<'_> {
    /// Past their end, the choices are the plainest.
    fn choose(&mut self) -> u8 {
        self.used += 1;
        self.choices.get(self.used - 1).copied().unwrap_or(0)
    }

    fn number(&mut self, width: usize) -> i64 {
        let max = i64::MAX >> (64 - 8 * width);
        let number = NUMBERS[usize::from(self.choose()) % NUMBERS.len()];
        let number = number.clamp(-max - 1, max);
        self.out.put_int(number, width);
        self.width = width;
        number
    }
}

/// The target `batch` sees to broken ones, so most of these are valid.
fn batch(choice: u8) -> Vec<u8> {
    let key = (choice & 1 == 0).then_some(&b"key"[..]);
    let mut batch = Batch::builder().timestamp(1).record(key, Some(b"value"));
    if choice & 2 != 0 {
        batch = batch
            .producer(0, 0, (choice >> 3 & 1).into())
            .transactional(choice & 4 != 0);
    }
    let mut bytes = batch.build().unwrap().bytes().to_vec();
    bytes.truncate(usize::from(u8::MAX - choice) * 16);
    bytes
}

macro_rules! numbers {
    ($($get:ident: $type:ty),+) => {$(
        fn $get(&mut self) -> Result<$type, TryGetError> {
            Ok(self.number(size_of::<$type>()) as $type)
        }
    )+};
}

impl Buf for Inventor<'_> {
    /// The decoder refuses a count above this.
    fn remaining(&self) -> usize {
        COUNT_MAX
    }

    fn chunk(&self) -> &[u8] {
        unreachable!("the decoder reads only whole values")
    }

    fn advance(&mut self, _: usize) {
        unreachable!("the decoder reads only whole values")
    }

    numbers!(try_get_i8: i8, try_get_i16: i16, try_get_u16: u16, try_get_i32: i32, try_get_i64: i64);

    fn try_get_f64(&mut self) -> Result<f64, TryGetError> {
        let number = [1.0, 1e6, 0.0, -1.0, f64::MAX, f64::NAN][usize::from(self.choose()) % 6];
        self.out.put_f64(number);
        Ok(number)
    }

    /// A boolean, or a varint of one byte.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let byte = VARINTS[usize::from(self.choose()) % VARINTS.len()];
        self.out.push(byte);
        self.width = 1;
        Ok(byte)
    }

    /// An id.
    fn try_copy_to_slice(&mut self, id: &mut [u8]) -> Result<(), TryGetError> {
        match self.choose() % 4 {
            0..=2 => id.copy_from_slice(&self.topic_id),
            _ => id.fill(0),
        }
        self.out.extend(&*id);
        Ok(())
    }
}

impl ByteBuf for Inventor<'_> {
    fn peek_bytes(&mut self, _: Range<usize>) -> Bytes {
        unreachable!("the decoder reads only whole values")
    }

    fn get_bytes(&mut self, _: usize) -> Bytes {
        unreachable!("the decoder reads only whole values")
    }

    /// Rewrites the length that came before it. Every one fits a byte of a varint.
    fn try_get_bytes(&mut self, stated: usize) -> Result<Bytes, NotEnoughBytesError> {
        let bytes = match self.choose() {
            choice @ FIRST_BATCH.. => batch(choice),
            choice => WORDS[usize::from(choice) % WORDS.len()].into(),
        };
        // A compact string's length is written as one more, and a tagged field's as it is.
        let at = self.out.len() - self.width;
        let bias = if self.width == 1 {
            usize::from(self.out[at]) - stated
        } else {
            0
        };
        self.out.truncate(at);
        self.out.put_uint((bytes.len() + bias) as u64, self.width);
        self.out.extend(&bytes);
        Ok(bytes.into())
    }
}
