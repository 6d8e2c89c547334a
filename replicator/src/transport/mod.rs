//! Carries a connection's bytes over a non-blocking TCP socket, with or without TLS.

mod plain;
mod receiver;
mod refusals;
mod sender;
mod socket;
mod stream;
#[cfg(feature = "tls")]
mod tls;
#[cfg(feature = "tls")]
mod tls_stream;

pub use receiver::Receiver;
pub use refusals::Refusals;
pub use sender::{Flushed, Sender};
pub use stream::{Listener, Security, Stream};
#[cfg(feature = "tls")]
pub use tls::MutualTls;
#[cfg(all(feature = "etcd", feature = "tls"))]
pub use tls_stream::TlsStream;
