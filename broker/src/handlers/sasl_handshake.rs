//! SaslHandshake: the client picks a mechanism.

use kafka_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};

use super::login::NextFrame;
use super::reply::{Reply, Responder};
use super::{Fault, Session};
use crate::broker::Broker;

pub fn handle(
    broker: &Broker,
    session: &Session,
    responder: Responder,
    request: SaslHandshakeRequest,
) -> Result<Option<Reply>, Fault> {
    let expected = if responder.version() == 0 {
        NextFrame::Token
    } else {
        NextFrame::Login
    };
    let mut login = session.login();
    let error = login
        .begin(&request.mechanism, expected, broker.access().clone())
        .err();
    let response = SaslHandshakeResponse::default()
        .with_error_code(error.map_or(0, |error| error.code()))
        .with_mechanisms(login.mechanisms().map(|it| it.name().into()).collect());
    let has_failed = error.is_some() && session.listener().protocol.has_sasl();
    broker
        .metrics()
        .traffic()
        .failed_logins
        .inc_by(has_failed.into());
    let why = "it asked for a mechanism out of turn, or for one that is not offered to it; PLAIN needs TLS beyond loopback";
    Ok(responder
        .reply(response)?
        .map(|it| it.then_closing(has_failed.then_some(Fault::LoginFailed(why)))))
}
