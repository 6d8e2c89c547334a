//! Where one connection stands with its login.

use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::ResponseError;

use super::Fault;
use crate::access::{ANONYMOUS, Exchange, Principal, Users};
use crate::quotas::{CLIENT_ID_BYTES_MAX, ConnectionPermit, Quotas};
use crate::settings::{ListenerSettings, Mechanism};

/// Who has sent a request.
pub struct Requester {
    pub principal: Principal,
    pub id: String,
}

/// What may come next on a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NextFrame {
    Any,
    /// A request that is part of a login.
    Login,
    /// A message of a login, with no header.
    Token,
}

pub struct Login {
    listener: Arc<ListenerSettings>,
    host: IpAddr,
    stage: Stage,
    /// As of its last request. The user never changes.
    client: Option<Arc<Requester>>,
    mechanism: Option<Mechanism>,
    expiry: Option<Instant>,
    user_permit: Option<ConnectionPermit>,
    client_permit: Option<ConnectionPermit>,
}

enum Stage {
    /// It has yet to begin, or a message is being checked, or that has failed.
    Out,
    Exchanging(Exchange, NextFrame),
    In,
}

impl Login {
    pub fn new(listener: Arc<ListenerSettings>, host: IpAddr) -> Self {
        Self {
            listener,
            host,
            stage: Stage::Out,
            client: None,
            mechanism: None,
            expiry: None,
            user_permit: None,
            client_permit: None,
        }
    }

    /// Those that the listener has, but none that would send a password across a network in the clear.
    pub fn mechanisms(&self) -> impl Iterator<Item = Mechanism> {
        let is_private = self.listener.protocol.has_tls() || self.host.to_canonical().is_loopback();
        (self.listener.mechanisms.iter().copied())
            .filter(move |&it| is_private || it != Mechanism::Plain)
    }

    /// A client that is in may log in again, by the same mechanism (KIP-368).
    pub fn begin(
        &mut self,
        name: &str,
        expected: NextFrame,
        users: Arc<dyn Users>,
    ) -> Result<(), ResponseError> {
        let may_begin = match self.stage {
            Stage::Out => self.mechanism.is_none(),
            Stage::Exchanging(..) => false,
            Stage::In => {
                expected == NextFrame::Login && self.mechanism.is_some_and(|it| it.name() == name)
            }
        };
        if !may_begin {
            return Err(ResponseError::IllegalSaslState);
        }
        let mechanism = self.mechanisms().find(|it| it.name() == name);
        let mechanism = *self
            .mechanism
            .insert(mechanism.ok_or(ResponseError::UnsupportedSaslMechanism)?);
        self.stage = Stage::Exchanging(Exchange::new(mechanism, users), expected);
        Ok(())
    }

    /// The client is out until it is [resumed](Self::resume) or [finished](Self::finish).
    pub fn take_exchange(&mut self) -> Option<(Exchange, NextFrame)> {
        match mem::replace(&mut self.stage, Stage::Out) {
            Stage::Exchanging(exchange, expected) => Some((exchange, expected)),
            other => {
                self.stage = other;
                None
            }
        }
    }

    pub fn resume(&mut self, exchange: Exchange, expected: NextFrame) {
        self.stage = Stage::Exchanging(exchange, expected);
    }

    /// Lets the client in, unless it was another user before.
    pub fn finish(&mut self, user: Option<String>, now: Instant) -> bool {
        let user = user.unwrap_or_else(|| ANONYMOUS.into());
        if self
            .client
            .as_ref()
            .is_some_and(|it| it.principal.user() != user)
        {
            return false;
        }
        let (principal, id) = (Principal::new(user, self.host), String::new());
        self.client = Some(Arc::new(Requester { principal, id }));
        let lifetime = self
            .listener
            .session_lifetime
            .filter(|_| self.mechanism.is_some());
        (self.stage, self.expiry) = (Stage::In, lifetime.and_then(|it| now.checked_add(it)));
        true
    }

    /// It fails if the user, once known, has too many connections.
    pub fn expects(&mut self, quotas: &Quotas) -> Result<NextFrame, Fault> {
        if let (Some(client), None) = (&self.client, &self.user_permit) {
            self.user_permit = Some(quotas.admit_user(client.principal.user())?);
        }
        Ok(match self.stage {
            Stage::Out => NextFrame::Login,
            Stage::Exchanging(_, expected) => expected,
            Stage::In => NextFrame::Any,
        })
    }

    /// Who sends a request that needs a login. `exists` says whether a user still has a credential.
    pub fn identify(
        &mut self,
        id: &str,
        quotas: &Quotas,
        exists: impl Fn(&str) -> bool,
    ) -> Result<Arc<Requester>, Fault> {
        let (Stage::In, Some(client)) = (&self.stage, &mut self.client) else {
            return Err(Fault::NotLoggedIn);
        };
        if self.expiry.is_some_and(|expiry| expiry <= Instant::now()) {
            return Err(Fault::LoginExpired);
        } else if self.mechanism.is_some() && !exists(client.principal.user()) {
            return Err(Fault::UserDeleted);
        }
        let id = &id[..id.floor_char_boundary(CLIENT_ID_BYTES_MAX)];
        if client.id != id {
            let (principal, id) = (client.principal.clone(), id.to_owned());
            *client = Arc::new(Requester { principal, id });
        }
        if self.client_permit.is_none() {
            self.client_permit = Some(quotas.admit_client(client.principal.user(), id)?);
        }
        Ok(client.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::AccessImage;
    use crate::settings::Settings;

    #[test]
    fn plain_is_offered_only_where_a_password_is_safe() {
        for (protocol, host, is_offered) in [
            ("SASL_PLAINTEXT", "127.0.0.1", true),
            ("SASL_PLAINTEXT", "::ffff:127.0.0.1", true),
            ("SASL_PLAINTEXT", "192.0.2.1", false),
            ("SASL_SSL", "192.0.2.1", true),
        ] {
            let (settings, _) =
                Settings::load(None, &[format!("listeners={protocol}://:1")]).unwrap();
            let listener = settings.listeners().for_clients().remove(0);
            let mut login = Login::new(listener.into(), host.parse().unwrap());
            assert_eq!(login.mechanisms().count(), 2 + usize::from(is_offered));
            let begun = login.begin("PLAIN", NextFrame::Login, Arc::new(AccessImage::default()));
            assert_eq!(begun.is_ok(), is_offered, "{protocol} {host}");
        }
    }
}
