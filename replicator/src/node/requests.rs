//! Requests between nodes, over the links that replication uses.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use futures_channel::mpsc::{self, UnboundedSender};
use parking_lot::Mutex;

use super::context::NodeContext;
use super::link::Link;
use super::memory_pool::MemoryPool;
use super::service::{Caller, Request, Service};
use super::ticket::{Promise, Ticket};
use crate::error::{Cause, Error, Result};
use crate::protocol::{LinkId, NodeId};
use crate::wire::{Frame, Outcome, REQUEST_BYTES_MAX};

const NAME_BYTES_MAX: usize = 255;

pub struct Requests {
    context: Arc<NodeContext>,
    services: Mutex<BTreeMap<String, Arc<Inbox>>>,
    sent: Mutex<Sent>,
}

struct Inbox {
    requests: UnboundedSender<Request>,
    memory: MemoryPool,
}

/// Those that await a reply. The peers' pools bound them.
#[derive(Default)]
struct Sent {
    promises: BTreeMap<(LinkId, u64), Promise<Bytes>>,
    count: u64,
}

impl Requests {
    pub(super) fn new(context: Arc<NodeContext>) -> Self {
        Self {
            context,
            services: Mutex::default(),
            sent: Mutex::default(),
        }
    }

    pub fn serve(&self, name: &str) -> Result<Service> {
        check_name(name)?;
        let mut services = self.services.lock();
        if self.context.storage().is_closed() {
            return Err(Cause::Closed.into());
        }
        services.retain(|_, inbox| !inbox.requests.is_closed());
        if services.contains_key(name) {
            return Err(Error::invalid(
                "the service's name",
                "is in use on this node",
            ));
        }
        let ((requests, receiver), memory) = (mpsc::unbounded(), MemoryPool::default());
        services.insert(name.to_owned(), Arc::new(Inbox { requests, memory }));
        Ok(Service::new(receiver, self.context.timers_of(0).clone()))
    }

    pub fn send(&self, to: NodeId, service: &str, body: Bytes) -> Ticket<Bytes> {
        let timers = self.context.timers_of(0);
        (self.try_send(to, service, body)).unwrap_or_else(|error| Ticket::ready(timers, Err(error)))
    }

    fn try_send(&self, to: NodeId, service: &str, body: Bytes) -> Result<Ticket<Bytes>> {
        check_name(service)?;
        if body.len() > REQUEST_BYTES_MAX {
            return Err(Error::invalid("a request", "may have at most 80 MiB"));
        }
        if self.context.storage().is_closed() {
            return Err(Cause::Closed.into());
        }
        let (promise, ticket) = Ticket::promised(self.context.timers_of(0));
        if to == self.context.id() {
            self.deliver(to, service, body, Caller::Local(to, promise));
            return Ok(ticket);
        }
        let cluster = self.context.cluster();
        let link = cluster.links().get(&to).ok_or(Cause::Unreachable(to))?;
        let connection = link.for_requests(service);
        if connection.is_backed_up() {
            return Err(Cause::Busy.into());
        }
        let mut sent = self.sent.lock();
        // Under the lock, so that the end of the link either is seen here or finds the promise.
        if link.is_closed() {
            return Err(Cause::Unreachable(to).into());
        }
        sent.count += 1;
        let (id, service) = (sent.count, service.to_owned());
        sent.promises.insert((link.id(), id), promise);
        drop(sent);
        connection.send(Frame::Request { id, service, body }, &self.context);
        Ok(ticket)
    }

    pub(super) fn handle_request(&self, link: &Link, id: u64, service: &str, body: Bytes) {
        let caller = Caller::Peer {
            id,
            connection: link.for_requests(service).clone(),
            context: self.context.clone(),
        };
        self.deliver(link.peer(), service, body, caller);
    }

    fn deliver(&self, from: NodeId, service: &str, body: Bytes, caller: Caller) {
        let inbox = self.services.lock().get(service).cloned();
        let Some(inbox) = inbox.filter(|inbox| !inbox.requests.is_closed()) else {
            return caller.answer(Outcome::NotServed, Bytes::new());
        };
        let Some(permit) = inbox.memory.take(body.len()) else {
            return caller.answer(Outcome::Busy, Bytes::new());
        };
        // If the service has just gone, dropping the request answers it.
        drop((inbox.requests).unbounded_send(Request::new(from, body, caller, permit)));
    }

    pub(super) fn handle_reply(&self, link: &Link, id: u64, outcome: Outcome, body: Bytes) {
        let promise = self.sent.lock().promises.remove(&(link.id(), id));
        if let Some(promise) = promise {
            promise.resolve(outcome.into_result(link.peer(), body));
        }
    }

    pub(super) fn handle_link_ended(&self, link: &Link) {
        let range = (link.id(), 0)..=(link.id(), u64::MAX);
        let lost = Vec::from_iter(self.sent.lock().promises.extract_if(range, |_, _| true));
        let cause = match self.context.storage().is_closed() {
            true => Cause::Closed,
            false => Cause::NoReply(link.peer()),
        };
        for (_, promise) in lost {
            promise.resolve(Err(Error::Unconfirmed(cause.clone())));
        }
    }

    pub(super) fn close(&self) {
        let _dropped_unlocked = mem::take(&mut *self.services.lock());
    }
}

fn check_name(name: &str) -> Result<()> {
    match (1..=NAME_BYTES_MAX).contains(&name.len()) {
        true => Ok(()),
        false => Err(Error::invalid(
            "a service's name",
            "must have 1 to 255 bytes",
        )),
    }
}
