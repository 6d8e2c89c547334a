//! How a request is laid out, as far as its lengths and counts go.

/// One field, in the versions that have it.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// Its name in Kafka's protocol guide.
    pub name: &'static str,
    /// What it holds.
    pub kind: Kind,
    first: i16,
    last: i16,
}

/// What a field holds. A length or count of -1 is null.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// One byte.
    Boolean,
    /// So many bytes of numbers.
    Fixed(usize),
    /// A short length, and UTF-8.
    Text,
    /// A length, and any bytes.
    Blob,
    /// A count, and that many of these.
    Array(&'static Kind),
    /// In a flexible version, tagged fields follow these.
    Struct(&'static [Field]),
}

pub const INT8: Kind = Kind::Fixed(1);
pub const INT16: Kind = Kind::Fixed(2);
pub const INT32: Kind = Kind::Fixed(4);
pub const INT64: Kind = Kind::Fixed(8);

pub const fn field(name: &'static str, kind: Kind) -> Field {
    Field {
        name,
        kind,
        first: 0,
        last: i16::MAX,
    }
}

impl Field {
    pub(super) const fn since(mut self, version: i16) -> Self {
        self.first = version;
        self
    }

    pub(super) const fn until(mut self, version: i16) -> Self {
        self.last = version;
        self
    }

    /// Whether `version` has it.
    pub fn is_in(&self, version: i16) -> bool {
        (self.first..=self.last).contains(&version)
    }
}
