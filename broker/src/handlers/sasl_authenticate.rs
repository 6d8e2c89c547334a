//! SaslAuthenticate: one message of a login.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::SaslAuthenticateResponse;

use super::reply::{Reply, Responder};
use super::{Fault, Session};
use crate::access::SaslStep;
use crate::broker::Broker;

/// It slows the guessing of passwords.
const OLD_LIBRDKAFKA: &str =
    "the SCRAM nonce is wrong, as that of librdkafka before 2.6.1 is; use a later one, or PLAIN";
const REFUSAL_DELAY: Duration = Duration::from_millis(100);
const REFUSAL: &str = "wrong user name or password";
const FIRST_VERSION_WITH_LIFETIME: i16 = 1;

pub async fn handle(
    broker: &Broker,
    session: &Session,
    responder: Responder,
    message: Bytes,
) -> Result<Option<Reply>, Fault> {
    let response = SaslAuthenticateResponse::default().with_error_message(None);
    match step(broker, session, message).await {
        Ok(answer) => {
            let lifetime = session
                .listener()
                .session_lifetime
                .filter(|_| responder.version() >= FIRST_VERSION_WITH_LIFETIME);
            let millis = lifetime.map_or(0, |it| it.as_millis() as i64);
            responder.reply(
                response
                    .with_auth_bytes(answer.into())
                    .with_session_lifetime_ms(millis),
            )
        }
        Err((error, why)) => {
            let response = response
                .with_error_code(error.code())
                .with_error_message(Some(why.into()));
            let fault = session
                .listener()
                .protocol
                .has_sasl()
                .then_some(Fault::LoginFailed(why));
            Ok(responder.reply(response)?.map(|it| it.then_closing(fault)))
        }
    }
}

/// Such a message and its answer have only a length before them, and a refusal only closes the connection.
pub async fn handle_token(
    broker: &Broker,
    session: &Session,
    message: Bytes,
) -> Result<Option<Reply>, Fault> {
    let answer = step(broker, session, message)
        .await
        .map_err(|(_, why)| Fault::LoginFailed(why))?;
    let frame = [&(answer.len() as u32).to_be_bytes()[..], &answer].concat();
    let len = frame.len();
    Ok(Some(Reply::of(vec![frame.into()], len)))
}

/// The name is never logged, as people type their passwords there.
async fn step(
    broker: &Broker,
    session: &Session,
    message: Bytes,
) -> Result<Vec<u8>, (ResponseError, &'static str)> {
    let taken = session.login().take_exchange();
    let (exchange, expected) =
        taken.ok_or((ResponseError::IllegalSaslState, "no login is under way"))?;
    let mut why = REFUSAL;
    match broker
        .login_pool()
        .run(move || exchange.step(&message))
        .await
    {
        SaslStep::Challenge(answer, exchange) => {
            session.login().resume(exchange, expected);
            return Ok(answer);
        }
        SaslStep::Done(user, answer) => {
            if session.let_in(Some(user)) {
                return Ok(answer);
            }
        }
        SaslStep::Refused => {}
        SaslStep::RepeatedNonce => why = OLD_LIBRDKAFKA,
    }
    broker.metrics().traffic().failed_logins.inc();
    tokio::time::sleep(REFUSAL_DELAY).await;
    Err((ResponseError::SaslAuthenticationFailed, why))
}
