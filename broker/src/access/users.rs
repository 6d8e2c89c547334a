//! Users, with the salted keys by which SCRAM (RFC 5802) checks their passwords.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use ring::{digest, hmac, pbkdf2, rand};
use serde::{Deserialize, Serialize};

use crate::error::ApiError;
use crate::settings::Scram;

/// Kafka's range.
const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;
const NAME_BYTES_MAX: usize = 255;
const SALT_BYTES_MAX: usize = 256;
/// As long as those that Kafka's tool makes.
const SALT_BYTES: usize = 26;

/// Where a login looks its user up.
pub trait Users: Send + Sync + 'static {
    /// The user of this name.
    fn named(&self, name: &str) -> Option<User>;
    /// Always the same one, for an unknown name to be made to look like.
    fn first(&self) -> Option<User>;
    /// The cluster's random secret, from which an unknown name gets its salt.
    fn decoy_key(&self) -> Vec<u8>;
}

/// A name, and a credential for each mechanism that it can log in by.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct User {
    name: String,
    credentials: BTreeMap<Scram, Credential>,
}

/// It is not enough to log in with. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    iterations: NonZeroU32,
    #[serde(with = "base64_text")]
    salt: Vec<u8>,
    #[serde(with = "base64_text")]
    stored_key: Vec<u8>,
    #[serde(with = "base64_text")]
    server_key: Vec<u8>,
}

/// It owes nothing to any password, or a stranger could test guesses against a decoy's salt.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DecoyKey(#[serde(with = "base64_text")] Vec<u8>);

impl DecoyKey {
    pub fn random() -> Option<Self> {
        let bytes = rand::generate::<[u8; 32]>(&rand::SystemRandom::new()).ok()?;
        Some(Self(bytes.expose().to_vec()))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl User {
    /// One that has no credential yet.
    pub fn new(name: &str) -> Result<Self, ApiError> {
        if !(1..=NAME_BYTES_MAX).contains(&name.len()) || name.contains(char::is_control) {
            let rule =
                format!("a user's name has 1 to {NAME_BYTES_MAX} bytes, and no control characters");
            return Err(unacceptable(rule));
        }
        let (name, credentials) = (name.to_owned(), BTreeMap::new());
        Ok(Self { name, credentials })
    }

    /// One that can log in by every mechanism. `entropy` makes its salts.
    pub fn with_password(name: &str, password: &str, entropy: &[u8]) -> Result<Self, ApiError> {
        let mut user = Self::new(name)?;
        for scram in Scram::ALL {
            let (salt, iterations) = (salt(entropy, name, scram), *ITERATIONS.start());
            let salted = salt_password(scram, password.as_bytes(), &salt, iterations);
            user.set(
                scram,
                Some(Credential::new(scram, iterations, &salt, &salted)?),
            );
        }
        Ok(user)
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its credentials.
    pub fn credentials(&self) -> &BTreeMap<Scram, Credential> {
        &self.credentials
    }

    /// Sets or removes a credential, and says whether it had one.
    pub fn set(&mut self, scram: Scram, credential: Option<Credential>) -> bool {
        match credential {
            Some(credential) => self.credentials.insert(scram, credential).is_some(),
            None => self.credentials.remove(&scram).is_some(),
        }
    }
}

impl Credential {
    /// From a password that a client has salted.
    pub fn new(
        scram: Scram,
        iterations: u32,
        salt: &[u8],
        salted: &[u8],
    ) -> Result<Self, ApiError> {
        let iterations = NonZeroU32::new(iterations).filter(|it| ITERATIONS.contains(&it.get()));
        let iterations =
            iterations.ok_or_else(|| unacceptable("the iterations must be from 4096 to 16384"))?;
        let hash = algorithm(scram).digest_algorithm();
        if !(1..=SALT_BYTES_MAX).contains(&salt.len()) || salted.len() != hash.output_len() {
            return Err(unacceptable(
                "the salt or the salted password has the wrong length",
            ));
        }
        let key = hmac::Key::new(algorithm(scram), salted);
        Ok(Self {
            iterations,
            salt: salt.to_vec(),
            stored_key: digest::digest(hash, hmac::sign(&key, b"Client Key").as_ref())
                .as_ref()
                .to_vec(),
            server_key: hmac::sign(&key, b"Server Key").as_ref().to_vec(),
        })
    }

    /// One that no password fits. It is the same each time and on every node, so that a login does
    /// not show whether its user exists.
    pub fn decoy(scram: Scram, name: &str, users: &dyn Users) -> Self {
        let first = users.first();
        let all = first.as_ref().map(|user| &user.credentials);
        let model = all.and_then(|all| all.get(&scram).or(all.values().next()));
        let no_key = vec![0; algorithm(scram).digest_algorithm().output_len()];
        Self {
            iterations: model.map_or(
                NonZeroU32::MIN.saturating_add(ITERATIONS.start() - 1),
                |it| it.iterations,
            ),
            salt: salt(&users.decoy_key(), name, scram),
            stored_key: no_key.clone(),
            server_key: no_key,
        }
    }

    /// This takes milliseconds.
    pub fn fits(&self, scram: Scram, password: &[u8]) -> bool {
        let salted = salt_password(scram, password, &self.salt, self.iterations.get());
        let key = hmac::Key::new(algorithm(scram), &salted);
        hmac::verify(&key, b"Server Key", &self.server_key).is_ok()
    }

    pub fn iterations(&self) -> u32 {
        self.iterations.get()
    }

    /// The salt, the stored key and the server key.
    pub(super) fn parts(&self) -> [&[u8]; 3] {
        [&self.salt, &self.stored_key, &self.server_key]
    }
}

fn algorithm(scram: Scram) -> hmac::Algorithm {
    match scram {
        Scram::Sha256 => hmac::HMAC_SHA256,
        Scram::Sha512 => hmac::HMAC_SHA512,
    }
}

/// Like Kafka's clients, it takes the password's bytes as they are, with no SASLprep.
fn salt_password(scram: Scram, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
    let function = match scram {
        Scram::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
        Scram::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
    };
    let mut salted = vec![0; algorithm(scram).digest_algorithm().output_len()];
    pbkdf2::derive(
        function,
        NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN),
        salt,
        password,
        &mut salted,
    );
    salted
}

/// Of digits and small letters, as those of Kafka's tool are.
fn salt(secret: &[u8], name: &str, scram: Scram) -> Vec<u8> {
    let mixed = hmac::sign(&hmac::Key::new(algorithm(scram), secret), name.as_bytes());
    let letters = mixed
        .as_ref()
        .iter()
        .map(|&byte| b"0123456789abcdefghijklmnopqrstuvwxyz"[usize::from(byte) % 36]);
    letters.take(SALT_BYTES).collect()
}

fn unacceptable(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(ResponseError::UnacceptableCredential, why)
}

mod base64_text {
    use base64::prelude::{BASE64_STANDARD, Engine as _};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(text: D) -> Result<Vec<u8>, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(text)?);
        bytes.map_err(|_| D::Error::custom("a key is not in base64"))
    }
}
