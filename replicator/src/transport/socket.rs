//! What a connection needs of a byte stream.

use std::io::{self, ErrorKind, IoSlice};
use std::net::TcpStream;

use crate::node::CertifiedHosts;
use crate::wire::{Decoder, Filled};

/// No call waits: each gives [`ErrorKind::WouldBlock`] instead. One thread may read while another writes.
pub(super) trait Socket: Send + Sync {
    fn tcp(&self) -> &TcpStream;

    /// [`Filled::Short`] promises that nothing more can be read until the next event.
    fn fill(&self, decoder: &mut Decoder) -> io::Result<Filled>;

    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize>;

    /// `None` without TLS.
    fn certified_hosts(&self) -> Option<&dyn CertifiedHosts> {
        None
    }

    /// Whether it holds bytes for [`flush`](Self::flush) to send. A read can leave some.
    fn has_unsent(&self) -> bool {
        false
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }
}

/// No system call fails with this kind.
const REFUSAL: ErrorKind = ErrorKind::InvalidData;

/// The error for two sides that do not accept each other, as opposed to a network that failed.
pub(super) fn refusal(reason: impl Into<String>) -> io::Error {
    io::Error::new(REFUSAL, reason.into())
}

pub(super) fn is_refusal(error: &io::Error) -> bool {
    error.kind() == REFUSAL
}
