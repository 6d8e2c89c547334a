//! One call to one member of etcd.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderValue;

use super::channel::Channel;
use super::failure::Failure;
use super::grpc::{Call, Sending};
use super::wire::Request;

/// The etcd member behind one endpoint.
#[derive(Clone)]
pub(super) struct Member {
    pub channel: Arc<Channel>,
    pub index: usize,
    /// How long a call may take, or a stream to begin.
    pub timeout: Duration,
    pub token: Option<HeaderValue>,
}

impl Member {
    pub(super) fn call<R: Request>(&self, request: &R) -> Result<R::Reply, Failure> {
        let deadline = Instant::now() + self.timeout;
        let call = self.start(request, Sending::Ends, deadline)?;
        let (reply, connection) = call.finish(deadline)?;
        self.channel.give_back(connection);
        Ok(reply)
    }

    /// Starts a call whose replies have no end.
    pub(super) fn stream(&self, request: &impl Request) -> Result<Call, Failure> {
        self.start(request, Sending::StaysOpen, Instant::now() + self.timeout)
    }

    fn start(
        &self,
        request: &impl Request,
        sending: Sending,
        deadline: Instant,
    ) -> Result<Call, Failure> {
        let connection = self.channel.take(deadline).map_err(Failure::unsent)?;
        connection.start(request, self.token.as_ref(), sending, deadline)
    }
}
