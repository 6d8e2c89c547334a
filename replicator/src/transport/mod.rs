//! Carries a link's bytes over a non-blocking TCP socket.

mod connection;
mod stream;

pub use connection::Connection;
pub use stream::{Listener, Stream};
