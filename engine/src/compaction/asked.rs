//! Waiting for upkeep without blocking, so that the compactor can stop at any moment.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::error::Result;
use crate::log::{Edit, LogCore, Request, Shared};
use crate::ticket::{self, Ticket};

/// An edit that upkeep has been asked for. Its answer rings the compactor's bell.
pub(super) struct Asked(Ticket<()>);

impl Asked {
    pub fn new(shared: &Shared, log: &Arc<LogCore>, edit: Edit) -> Self {
        let ((reply, ticket), log) = (ticket::pair(), Arc::clone(log));
        shared.request(Request::Edit { log, edit, reply });
        Self(ticket)
    }

    pub fn poll(&mut self, shared: &Shared) -> Poll<Result<()>> {
        let waker = Waker::from(Arc::clone(&shared.agenda.compactions.bell));
        Pin::new(&mut self.0).poll(&mut Context::from_waker(&waker))
    }
}
