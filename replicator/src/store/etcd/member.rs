//! One HTTP exchange with one member of etcd.

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderValue, StatusCode};
use ureq::typestate::WithBody;
use ureq::{Agent, Body, RequestBuilder};

use super::failure::{Failure, REPLY_BYTES_MAX};
use super::wire::Status;

const STATUS_BYTES_MAX: u64 = 4096;

/// The etcd member behind one endpoint.
#[derive(Clone)]
pub(super) struct Member {
    pub agent: Agent,
    pub url: String,
    pub index: usize,
    /// How long a post may take.
    pub timeout: Duration,
    pub token: Option<HeaderValue>,
}

impl Member {
    pub(super) fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        request: &Value,
    ) -> Result<T, Failure> {
        let config = self
            .prepare(path)
            .config()
            .timeout_global(Some(self.timeout));
        let body = self.send(config.build(), request)?.into_with_config();
        parse(&body.limit(REPLY_BYTES_MAX).read_to_vec()?)
    }

    /// Opens a reply with no end. A read of it gives up after `silence`, and may be repeated.
    pub(super) fn stream(
        &self,
        path: &str,
        request: &Value,
        silence: Duration,
    ) -> Result<Body, Failure> {
        let config = self.prepare(path).config();
        let config = config
            .timeout_per_write(Some(silence))
            .timeout_per_read(Some(silence))
            .timeout_recv_response(Some(silence));
        self.send(config.build(), request)
    }

    fn send(&self, builder: RequestBuilder<WithBody>, request: &Value) -> Result<Body, Failure> {
        let (head, body) = builder.send(request.to_string())?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        Err(match status_in(body) {
            Some(status) => status.into(),
            None if head.status == StatusCode::NOT_FOUND && self.serves_health() => Failure::Unsent(
                "its JSON gateway is off; set `enable-grpc-gateway: true` in etcd's config file, \
                 where it is off by default in etcd 3.4"
                    .into(),
            ),
            None => Failure::Unknown(format!("HTTP {}; is this etcd's client port?", head.status)),
        })
    }

    /// A client port does so even with the gateway off, and a peer port does not.
    fn serves_health(&self) -> bool {
        let request = self.agent.get(format!("{}/health", self.url)).config();
        let reply = request.timeout_global(Some(self.timeout)).build().call();
        reply.is_ok_and(|reply| start_of(reply.into_body()).starts_with(br#"{"health""#))
    }

    fn prepare(&self, path: &str) -> RequestBuilder<WithBody> {
        let builder = self
            .agent
            .post(format!("{}/v3/{path}", self.url))
            .content_type("application/json")
            // A member that has lost its leader then says so and ends its streams, instead of waiting.
            .header("Grpc-Metadata-Hasleader", "true");
        match &self.token {
            Some(token) => builder.header(AUTHORIZATION, token.clone()),
            None => builder,
        }
    }
}

fn start_of(body: Body) -> Vec<u8> {
    let body = body.into_with_config().limit(STATUS_BYTES_MAX);
    body.read_to_vec().unwrap_or_default()
}

/// What etcd says in the body of an error.
fn status_in(body: Body) -> Option<Status> {
    let text = start_of(body);
    if text.starts_with(b"CommonName of client") {
        let reason = "with authentication on, etcd's gateway refuses a client certificate that \
            has a common name (CN); use one without";
        return Some(Status::new(Status::PERMISSION_DENIED, reason));
    }
    let json: Value = parse(&text).unwrap_or_default();
    // A stream wraps its status; a plain reply does not.
    [&json["error"], &json]
        .into_iter()
        .find_map(|it| Status::deserialize(it).ok())
}

pub(super) fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(reply)
        .map_err(|error| Failure::Unknown(format!("the reply is not etcd's: {error}")))
}
