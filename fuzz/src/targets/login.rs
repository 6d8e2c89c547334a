//! The broker's side of a SASL login.

use std::sync::{Arc, LazyLock};

use rsasl::prelude::{Mechname, SASLClient, SASLConfig};
use strandline::settings::{Mechanism, Scram};
use strandline::{Exchange, SaslStep, User, Users};

use super::input::Input;

const NAME: &str = "a=n,n";
const PASSWORD: &str = "correct horse";

struct OneUser(User);

static USERS: LazyLock<Arc<OneUser>> = LazyLock::new(|| {
    Arc::new(OneUser(
        User::with_password(NAME, PASSWORD, b"salt").unwrap(),
    ))
});

impl Users for OneUser {
    fn named(&self, name: &str) -> Option<User> {
        self.first().filter(|user| user.name() == name)
    }

    fn first(&self) -> Option<User> {
        Some(self.0.clone())
    }

    fn decoy_key(&self) -> Vec<u8> {
        b"key".to_vec()
    }
}

/// A real client logs in, with the right password or a wrong one, and the input edits its messages.
/// None makes the broker panic. Only the right password lets it in, and always does if nothing is edited.
pub fn login(input: &[u8]) {
    run(input);
}

/// Whether it was let in.
fn run(input: &[u8]) -> bool {
    let mut input = Input(input);
    let [sha256, sha512] = Scram::ALL.map(Mechanism::Scram);
    let mechanism = *input.pick(&[sha256, sha512, Mechanism::Plain]);
    let (knows_password, edited_step) = (input.flag(), *input.pick(&[0, 1, 2]));
    // No edit within the input's length could make this the right one.
    let password = if knows_password {
        PASSWORD.into()
    } else {
        "x".repeat(1000)
    };
    let mut scram = (mechanism != Mechanism::Plain).then(|| {
        let config = SASLConfig::with_credentials(None, NAME.into(), password.clone()).unwrap();
        SASLClient::new(config)
            .start_suggested(&[Mechname::parse(mechanism.name().as_bytes()).unwrap()])
            .unwrap()
    });
    let (mut exchange, mut challenge, mut is_edited) = (
        Exchange::new(mechanism, USERS.clone()),
        None::<Vec<u8>>,
        false,
    );
    for step in 0..2 {
        let mut message = Vec::new();
        match &mut scram {
            None => message = format!("\0{NAME}\0{password}").into(),
            // After an edit of its nonce, the client itself gives up.
            Some(client) => match client.step(challenge.as_deref(), &mut message) {
                Ok(_) => {}
                Err(_) if is_edited => return false,
                Err(error) => panic!("{error}"),
            },
        }
        if step == edited_step {
            (message, is_edited) = (Input(input.0).edit(&message), true);
        }
        match exchange.step(&message) {
            SaslStep::Challenge(text, next) => (challenge, exchange) = (Some(text), next),
            SaslStep::Done(user, _) => {
                assert!(knows_password && user == NAME, "{user:?} was let in");
                return true;
            }
            SaslStep::Refused | SaslStep::RepeatedNonce => {
                assert!(is_edited || !knows_password, "a good login was refused");
                return false;
            }
        }
    }
    panic!("a login took a third message");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_logins_let_in_some_and_refuse_the_rest() {
        let admitted = (0..60).filter(|&seed| {
            let mut rng = fastrand::Rng::with_seed(seed);
            run(&Vec::from_iter((0..12).map(|_| rng.u8(..) >> rng.u32(..4))))
        });
        assert!((1..60).contains(&admitted.count()));
    }

    #[test]
    fn a_message_with_an_attribute_cut_short_is_refused() {
        let begin = || Exchange::new(Mechanism::Scram(Scram::Sha256), USERS.clone());
        for first in [
            "",
            "n,a,n=a,r=a",
            "n,,",
            "n,,n",
            "n,,n=a,",
            "n,,n=a,r",
            "p=a,,n=a,r=a",
        ] {
            assert!(
                matches!(begin().step(first.as_bytes()), SaslStep::Refused),
                "{first}"
            );
        }
        for last in ["", "c", "c=biws,", "c=biws,r=a,", "c=biws,r=a,p=a,"] {
            let SaslStep::Challenge(_, exchange) = begin().step(b"n,,n=nobody,r=a") else {
                panic!("an unknown user is refused sooner than a wrong password");
            };
            assert!(
                matches!(exchange.step(last.as_bytes()), SaslStep::Refused),
                "{last}"
            );
        }
    }
}
