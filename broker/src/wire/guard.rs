//! A walk over a request that allocates nothing, and believes no length or count.
//!
//! `kafka-protocol` reserves room for whatever count a peer states, so it may see only what has
//! passed here. It also reads a tagged field that it knows without regard to the stated size. No
//! version that we serve has one, and a version that has (Fetch 12) needs it in its shape.

use super::shape::{Field, Kind};

/// Room to name each of a node's 100,000 partitions in a topic of its own.
pub const ELEMENTS_MAX: usize = 250_000;
/// Two bytes on the wire can become a struct of up to this size.
pub const ELEMENT_BYTES: usize = 128;
/// A tagged field costs a tree's node, which is as large as this many elements.
const TAG_ELEMENTS: usize = 4;

/// What is wrong with a request's bytes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    /// The request ends too soon.
    #[error("it ends inside {0}")]
    Truncated(&'static str),
    /// A length or a count cannot be right.
    #[error("{field} claims a length of {stated}, and {remaining} bytes remain")]
    Length {
        /// The field.
        field: &'static str,
        /// What it claims.
        stated: i64,
        /// What is left of the request.
        remaining: usize,
    },
    /// It would take too much memory once decoded.
    #[error("{0} takes it past {ELEMENTS_MAX} elements")]
    TooManyElements(&'static str),
    /// The lengths are right, but a value is not: text that is not UTF-8, or a forbidden null.
    #[error("{0}")]
    Value(String),
}

pub struct Guard<'a> {
    rest: &'a [u8],
    version: i16,
    is_flexible: bool,
    elements: usize,
}

impl<'a> Guard<'a> {
    /// `rest` is what follows the correlation id.
    pub fn new(rest: &'a [u8], version: i16, is_flexible: bool) -> Self {
        Self {
            rest,
            version,
            is_flexible,
            elements: 0,
        }
    }

    /// Walks the rest of the header and the body, and gives the number of elements.
    ///
    /// Bytes may be left over: librdkafka sends some after a Metadata request for all topics.
    pub fn request(&mut self, body: &'static [Field]) -> Result<usize, Flaw> {
        // The client's id keeps its old form even in flexible versions.
        let stated = i16::from_be_bytes(self.take("client_id")?);
        let length = self.within("client_id", stated.into())?;
        self.skip("client_id", length)?;
        self.tagged_fields()?;
        self.walk("the body", Kind::Struct(body))?;
        Ok(self.elements)
    }

    fn walk(&mut self, name: &'static str, kind: Kind) -> Result<(), Flaw> {
        match kind {
            Kind::Boolean => self.skip(name, 1),
            Kind::Fixed(length) => self.skip(name, length),
            Kind::Text | Kind::Blob => {
                let length = self.length(name, kind)?;
                self.skip(name, length)
            }
            Kind::Array(&element) => {
                let count = self.length(name, kind)?;
                self.count(name, count)?;
                (0..count).try_for_each(|_| self.walk(name, element))
            }
            Kind::Struct(fields) => {
                let version = self.version;
                for field in fields.iter().filter(|field| field.is_in(version)) {
                    self.walk(field.name, field.kind)?;
                }
                self.tagged_fields()
            }
        }
    }

    fn tagged_fields(&mut self) -> Result<(), Flaw> {
        const NAME: &str = "a tagged field";
        if !self.is_flexible {
            return Ok(());
        }
        for _ in 0..self.varint(NAME)? {
            self.count(NAME, TAG_ELEMENTS)?;
            let (_tag, stated) = (self.varint(NAME)?, self.varint(NAME)?);
            let length = self.within(NAME, stated)?;
            self.skip(NAME, length)?;
        }
        Ok(())
    }

    fn length(&mut self, name: &'static str, kind: Kind) -> Result<usize, Flaw> {
        let stated = match kind {
            _ if self.is_flexible => self.varint(name)? - 1,
            Kind::Text => i16::from_be_bytes(self.take(name)?).into(),
            _ => i32::from_be_bytes(self.take(name)?).into(),
        };
        let length = self.within(name, stated)?;
        match kind {
            // Longer text could not be echoed in a reply of an older version.
            Kind::Text if length > i16::MAX as usize => {
                Err(Flaw::Value(format!("{name} is over 32,767 bytes long")))
            }
            _ => Ok(length),
        }
    }

    /// An element takes at least a byte, so this bounds counts too. -1 is null.
    fn within(&self, field: &'static str, stated: i64) -> Result<usize, Flaw> {
        let remaining = self.rest.len();
        match usize::try_from(stated) {
            Ok(length) if length <= remaining => Ok(length),
            _ if stated == -1 => Ok(0),
            _ => Err(Flaw::Length {
                field,
                stated,
                remaining,
            }),
        }
    }

    fn count(&mut self, name: &'static str, elements: usize) -> Result<(), Flaw> {
        self.elements += elements;
        match self.elements <= ELEMENTS_MAX {
            true => Ok(()),
            false => Err(Flaw::TooManyElements(name)),
        }
    }

    /// Refuses what the decoder would wrap or cut short, so that the two never disagree.
    fn varint(&mut self, name: &'static str) -> Result<i64, Flaw> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.take(name)?;
            value |= i64::from(byte & 0x7f) << shift;
            if byte < 0x80 && value <= u32::MAX.into() {
                return Ok(value);
            }
        }
        Err(Flaw::Value(format!("{name} has a varint of over 32 bits")))
    }

    fn take<const N: usize>(&mut self, name: &'static str) -> Result<[u8; N], Flaw> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(Flaw::Truncated(name))?;
        self.rest = rest;
        Ok(*taken)
    }

    fn skip(&mut self, name: &'static str, length: usize) -> Result<(), Flaw> {
        self.rest = self.rest.get(length..).ok_or(Flaw::Truncated(name))?;
        Ok(())
    }
}
