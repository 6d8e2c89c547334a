//! A buffer that bounds the memory of whatever is decoded from it.
//!
//! `kafka-protocol` believes any count that the bytes left could hold, though two bytes can become a
//! struct of over 100. It reads a count, asks for [`remaining`](Buf::remaining) to check it, and asks
//! at no other time. So that is where an array is charged, and is refused before it is allocated.

use std::cell::Cell;
use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

/// Room to name each of a node's 100,000 partitions in a topic of its own.
pub const ELEMENTS_MAX: usize = 250_000;
pub const DECODED_BYTES_MAX: usize = 72_000_000;
/// No element of a request's array is larger.
pub const ELEMENT_BYTES: usize = 128;
/// In a flexible version, any run of bytes may be a tagged field, which costs a tree's node.
const TAGGED_BYTES: usize = 408;

/// That of the longest topic.
const NAME_BYTES: usize = 249;

/// Why bytes are not the message that they should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    /// It would take too much memory once decoded.
    #[error("it has over {ELEMENTS_MAX} elements, or would take over {DECODED_BYTES_MAX} bytes")]
    TooLarge,
    /// It is cut short, or a length or a value cannot be right.
    #[error("{0}")]
    Invalid(String),
}

pub struct Bounded {
    rest: Bytes,
    is_flexible: bool,
    /// The last number read, as a count.
    count: usize,
    /// The bits so far of a varint, and how many they are.
    varint: (u32, u32),
    elements: Cell<usize>,
    runs: usize,
    /// By how much the bytes just read are too long for a topic's name.
    excess: Cell<usize>,
    /// A handler looks at such a name again for each partition of the array that follows it.
    repeated_bytes: Cell<usize>,
}

impl Bounded {
    pub fn new(bytes: Bytes, is_flexible: bool) -> Self {
        Self {
            rest: bytes,
            is_flexible,
            count: 0,
            varint: (0, 0),
            elements: Cell::new(0),
            runs: 0,
            excess: Cell::new(0),
            repeated_bytes: Cell::new(0),
        }
    }

    /// At most how much memory what has been decoded holds, beside the bytes themselves.
    pub fn decoded_bytes(&self) -> usize {
        self.elements.get() * ELEMENT_BYTES + self.runs * TAGGED_BYTES
    }

    /// What a failure of the decoder means.
    pub fn flaw(&self, error: &anyhow::Error) -> Flaw {
        match self.is_over() {
            true => Flaw::TooLarge,
            false => Flaw::Invalid(error.to_string().trim_end().to_owned()),
        }
    }

    fn is_over(&self) -> bool {
        self.elements.get() > ELEMENTS_MAX
            || self.decoded_bytes() + self.repeated_bytes.get() > DECODED_BYTES_MAX
    }
}

macro_rules! forward {
    ($($get:ident: $type:ty),+) => {$(
        fn $get(&mut self) -> Result<$type, TryGetError> {
            (self.varint, self.excess) = Default::default();
            self.rest.$get()
        }
    )+};
}

impl Buf for Bounded {
    fn remaining(&self) -> usize {
        // After a boolean with its high bit set, `count` is too high, and the decoder's own is not.
        if self.count > self.rest.len() {
            return 0;
        }
        self.elements.set(self.elements.get() + self.count);
        self.repeated_bytes
            .update(|it| it + self.excess.take() * self.count);
        if self.is_over() { 0 } else { self.rest.len() }
    }

    fn chunk(&self) -> &[u8] {
        &self.rest
    }

    fn advance(&mut self, count: usize) {
        self.rest.advance(count);
    }

    forward!(try_get_i8: i8, try_get_i16: i16, try_get_u16: u16, try_get_u32: u32, try_get_i64: i64, try_get_f64: f64);

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let number = self.rest.try_get_i32()?;
        (self.count, self.varint) = (number.try_into().unwrap_or(0), (0, 0));
        Ok(number)
    }

    /// A boolean or a byte of a varint. The two cannot be told apart, so what could hide the start of
    /// a count is refused: a varint that runs past 32 bits.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let (byte, (value, shift)) = (self.rest.try_get_u8()?, self.varint);
        if shift == 28 && byte > 0x0f {
            return Err(TryGetError {
                requested: 1,
                available: 0,
            });
        }
        let value = value | u32::from(byte & 0x7f) << shift;
        self.count = value.saturating_sub(1) as usize;
        self.varint = if byte < 0x80 {
            (0, 0)
        } else {
            (value, shift + 7)
        };
        Ok(byte)
    }

    fn try_copy_to_slice(&mut self, out: &mut [u8]) -> Result<(), TryGetError> {
        (self.varint, self.excess) = Default::default();
        self.rest.try_copy_to_slice(out)
    }
}

impl ByteBuf for Bounded {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.rest.peek_bytes(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.rest.get_bytes(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.runs += usize::from(self.is_flexible);
        self.excess.set(size.saturating_sub(NAME_BYTES));
        match self.is_over() {
            true => Err(NotEnoughBytesError),
            false => self.rest.try_get_bytes(size),
        }
    }
}
