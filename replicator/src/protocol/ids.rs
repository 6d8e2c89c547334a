//! Distinct types for the protocol's distinct numbers.

use std::fmt;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, Encode, Decode)]
        #[cbor(transparent)]
        pub struct $name($inner);

        impl $name {
            /// Wraps a bare number.
            pub const fn new(value: $inner) -> Self {
                Self(value)
            }

            /// The bare number.
            pub const fn get(self) -> $inner {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.get().fmt(f)
            }
        }
    };
}

number! {
    /// Names a node, across restarts and changes of disk or address.
    NodeId(u32)
}

number! {
    /// One run of a node's process, chosen at random.
    Incarnation(u64)
}

number! {
    /// What a replica's acknowledgements are made under. It takes a new one after losing data,
    /// which voids them all.
    Token(u64)
}

number! {
    /// One handshake and the stream that follows it, numbered by the follower.
    SessionId(u64)
}

number! {
    /// The connections to one peer, which begin and end together. Each end numbers them itself.
    LinkId(u64)
}
