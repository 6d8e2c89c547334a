//! How a request is laid out, as far as its lengths and counts go.

/// One field, in the versions that have it.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
    first: i16,
    last: i16,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Boolean,
    /// So many bytes of numbers.
    Fixed(usize),
    Text,
    Blob,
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
    pub const fn since(mut self, version: i16) -> Self {
        self.first = version;
        self
    }

    pub const fn until(mut self, version: i16) -> Self {
        self.last = version;
        self
    }

    pub fn is_in(&self, version: i16) -> bool {
        (self.first..=self.last).contains(&version)
    }
}
