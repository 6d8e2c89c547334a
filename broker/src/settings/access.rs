//! Reading the settings that say who may log in, and do what.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::error::Expected;
use super::value::{INT, Parsed, choice, list, number};

/// A way to log in by SASL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    /// The client sends its password.
    Plain,
    /// The client proves that it knows its password.
    Scram(Scram),
}

/// The hash of a SCRAM mechanism. The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is the hash of that name")]
pub enum Scram {
    #[serde(rename = "SCRAM-SHA-256")]
    Sha256 = 1,
    #[serde(rename = "SCRAM-SHA-512")]
    Sha512 = 2,
}

impl Mechanism {
    /// Its name on the wire.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(Scram::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Scram::Sha512) => "SCRAM-SHA-512",
        }
    }
}

impl Scram {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];
}

/// Kafka's other two may be listed. Nobody can log in by them.
pub fn mechanisms(text: &str) -> Parsed<Vec<Mechanism>> {
    let [sha256, sha512] = Scram::ALL.map(Mechanism::Scram);
    let [a, b, c] = [Mechanism::Plain, sha256, sha512].map(|it| (it.name(), Some(it)));
    let choices = [a, b, c, ("GSSAPI", None), ("OAUTHBEARER", None)];
    list(text)
        .filter_map(|name| choice(name, &choices).transpose())
        .collect()
}

/// Whether there is one.
pub fn authorizer(text: &str) -> Parsed<bool> {
    const STANDARD: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    match text {
        "" => Ok(false),
        "StandardAuthorizer" | STANDARD | "kafka.security.authorizer.AclAuthorizer" => Ok(true),
        _ => Err(Expected::new(format!(
            "{STANDARD}, as this broker loads no Java classes"
        ))),
    }
}

/// The names of users, from `User:A;User:B`. A subject has commas, so those do not separate.
pub fn users(text: &str) -> Parsed<BTreeSet<String>> {
    let principals = text.split(';').map(str::trim).filter(|it| !it.is_empty());
    let names = principals.map(|it| {
        let name = it
            .strip_prefix("User:")
            .filter(|name| !name.contains("User:") && !name.contains(" #"));
        name.map(str::to_owned)
    });
    (names.collect::<Option<_>>())
        .ok_or_else(|| Expected::new("a list of User:NAME, with ; between"))
}

/// Limits on connections, from `NAME:COUNT;NAME:COUNT`.
pub fn limits_by_name(text: &str) -> Parsed<BTreeMap<String, usize>> {
    limits(text, ';', "a list of NAME:COUNT, with ; between")
}

/// The same from `IP:COUNT,IP:COUNT`.
pub fn limits_by_ip(text: &str) -> Parsed<BTreeMap<IpAddr, usize>> {
    limits(text, ',', "a list of IP:COUNT")
}

fn limits<K: FromStr + Ord>(
    text: &str,
    separator: char,
    wanted: &str,
) -> Parsed<BTreeMap<K, usize>> {
    let items = text
        .split(separator)
        .map(str::trim)
        .filter(|it| !it.is_empty());
    let pairs = items.map(|item| {
        let (key, count) = item.rsplit_once(':')?;
        Some((
            key.trim().parse().ok()?,
            number(count.trim(), 0..=INT).ok()?,
        ))
    });
    pairs
        .collect::<Option<_>>()
        .ok_or_else(|| Expected::new(wanted))
}
