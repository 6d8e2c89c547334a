//! Carries a link's bytes over a non-blocking TCP socket, with or without TLS.

mod connection;
mod plain;
mod refusals;
mod socket;
mod stream;
#[cfg(feature = "tls")]
mod tls;

pub use connection::Connection;
pub use refusals::Refusals;
pub use stream::{Listener, Security, Stream};
#[cfg(feature = "tls")]
pub use tls::MutualTls;
