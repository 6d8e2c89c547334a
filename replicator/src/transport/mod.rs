//! Carries a connection's bytes over a non-blocking TCP socket, with or without TLS.

mod plain;
mod receiver;
mod refusals;
mod sender;
mod socket;
mod stream;
#[cfg(feature = "tls")]
mod tls;

pub use receiver::Receiver;
pub use refusals::Refusals;
pub use sender::{Flushed, Sender};
pub use stream::{Listener, Security, Stream};
#[cfg(feature = "tls")]
pub use tls::MutualTls;
