//! The server's side of one SASL login. It does no I/O.

use std::sync::Arc;

use rsasl::callback::{Context, Request, SessionCallback, SessionData};
use rsasl::mechanisms::scram::properties::ScramStoredPassword;
use rsasl::prelude::{Mechname, SASLConfig, SASLServer, Session, SessionError};
use rsasl::property::{AuthId, AuthzId};
use rsasl::validate::{Validate, Validation, ValidationError};

use super::users::{Credential, Users};
use crate::settings::{Mechanism, Scram};

/// A login that is under way.
pub struct Exchange(Stage);

enum Stage {
    Plain(Arc<dyn Users>),
    Scram {
        session: Session<Proven>,
        /// `None` until the challenge has given it.
        nonce: Option<Vec<u8>>,
    },
}

/// What comes of one of the client's messages.
pub enum SaslStep {
    /// The client is sent this, and says more.
    Challenge(Vec<u8>, Exchange),
    /// The client is this user, and is sent that.
    Done(String, Vec<u8>),
    /// It is not told why.
    Refused,
    /// It has put its own nonce before ours again, which Kafka refuses too.
    RepeatedNonce,
}

/// The user whose password the client has proven that it knows.
struct Proven;

impl Validation for Proven {
    type Value = String;
}

struct Lookup(Arc<dyn Users>, Scram);

impl Exchange {
    /// Begins one.
    pub fn new(mechanism: Mechanism, users: Arc<dyn Users>) -> Self {
        let Mechanism::Scram(scram) = mechanism else {
            return Self(Stage::Plain(users));
        };
        let config = SASLConfig::builder()
            .with_defaults()
            .with_callback(Lookup(users, scram));
        let name = Mechname::parse(mechanism.name().as_bytes()).expect("the name is valid");
        let session = config.and_then(|config| SASLServer::new(config).start_suggested(name));
        let session = session.expect("both mechanisms are built in");
        Self(Stage::Scram {
            session,
            nonce: None,
        })
    }

    /// Takes the client's next message. With PLAIN, this takes milliseconds.
    pub fn step(self, message: &[u8]) -> SaslStep {
        let (mut session, nonce) = match self.0 {
            Stage::Plain(users) => {
                return check_plain(&*users, message)
                    .map_or(SaslStep::Refused, |user| SaslStep::Done(user, Vec::new()));
            }
            Stage::Scram { session, nonce } => (session, nonce),
        };
        let echoed = nonce.as_deref().zip(nonce_in(message));
        if echoed.is_some_and(|(ours, theirs)| theirs != ours && theirs.ends_with(ours)) {
            return SaslStep::RepeatedNonce;
        }
        let mut reply = Vec::new();
        let stepped = has_scram_shape(message, nonce.is_none())
            .then(|| session.step(Some(message), &mut reply));
        match stepped {
            Some(Ok(state)) if state.is_running() => {
                let nonce = Some(nonce_in(&reply).unwrap_or_default().to_vec());
                SaslStep::Challenge(reply, Self(Stage::Scram { session, nonce }))
            }
            Some(Ok(_)) => session
                .validation()
                .map_or(SaslStep::Refused, |user| SaslStep::Done(user, reply)),
            _ => SaslStep::Refused,
        }
    }
}

/// Whether each attribute is a letter and `=` before its value. `rsasl` panics at one that is not.
/// A client's first message `has_header`, which is a flag and one attribute that may be empty.
pub fn has_scram_shape(message: &[u8], has_header: bool) -> bool {
    let mut attributes = message.split(|&byte| byte == b',').enumerate();
    attributes.all(|attribute| match attribute {
        (0, _) | (1, []) if has_header => true,
        (_, attribute) => matches!(attribute, [_, b'=', ..]),
    })
}

fn nonce_in(message: &[u8]) -> Option<&[u8]> {
    message
        .split(|&byte| byte == b',')
        .find_map(|it| it.strip_prefix(b"r="))
}

/// `rsasl` would normalise the password, which would then not fit a key that Kafka's tool has made.
fn check_plain(users: &dyn Users, message: &[u8]) -> Option<String> {
    let [acting_as, name, password] = Vec::from_iter(message.split(|&byte| byte == 0))[..] else {
        return None;
    };
    let name = str::from_utf8(name)
        .ok()
        .filter(|name| acting_as.is_empty() || acting_as == name.as_bytes())?;
    let (user, model) = (users.named(name), users.first());
    let scram = user
        .iter()
        .chain(&model)
        .find_map(|it| it.credentials().keys().next_back().copied());
    let scram = scram.unwrap_or(Scram::Sha512);
    credential(users, name, scram)
        .fits(scram, password)
        .then(|| name.to_owned())
}

fn credential(users: &dyn Users, name: &str, scram: Scram) -> Credential {
    let own = users
        .named(name)
        .and_then(|user| user.credentials().get(&scram).cloned());
    own.unwrap_or_else(|| Credential::decoy(scram, name, users))
}

fn unescaped(name: &str) -> String {
    name.replace("=2C", ",").replace("=3D", "=")
}

impl SessionCallback for Lookup {
    fn callback(
        &self,
        _: &SessionData,
        context: &Context,
        request: &mut Request,
    ) -> Result<(), SessionError> {
        let name = unescaped(context.get_ref::<AuthId>().unwrap_or_default());
        let found = credential(&*self.0, &name, self.1);
        let [salt, stored_key, server_key] = found.parts();
        let stored = ScramStoredPassword::new(found.iterations(), salt, stored_key, server_key);
        request.satisfy::<ScramStoredPassword>(&stored).map(drop)
    }

    /// It is called only after a good proof.
    fn validate(
        &self,
        _: &SessionData,
        context: &Context,
        validate: &mut Validate,
    ) -> Result<(), ValidationError> {
        let (name, acting_as) = (context.get_ref::<AuthId>(), context.get_ref::<AuthzId>());
        if let Some(name) = name.filter(|&name| acting_as.is_none_or(|other| other == name)) {
            validate.with::<Proven, _>(|| Ok(unescaped(name)))?;
        }
        Ok(())
    }
}
