//! Kafka's named listeners, of which we serve one.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use super::error::{Expected, nearest};
use super::value::{Parsed, choice, list, number};

const PLAINTEXT: &str = "PLAINTEXT";
const SSL: &str = "SSL";
const PROTOCOLS: [&str; 4] = [PLAINTEXT, SSL, "SASL_PLAINTEXT", "SASL_SSL"];

/// A host and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A name or an IP address, without brackets. Kafka's empty host is `0.0.0.0` here.
    pub host: String,
    /// The port.
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        address(text).ok_or("expected HOST:PORT")
    }
}

impl Address {
    pub(super) fn is_wildcard(&self) -> bool {
        self.host
            .parse()
            .is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub name: String,
    pub address: Address,
}

fn address(text: &str) -> Option<Address> {
    let (host, port) = text.rsplit_once(':')?;
    let is_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    let host = match host.strip_prefix('[').and_then(|h| h.strip_suffix(']')) {
        Some(inner) => inner.parse::<Ipv6Addr>().ok().map(|_| inner)?,
        None if host.is_empty() => "0.0.0.0",
        None => (host.len() <= 253 && host.chars().all(is_name)).then_some(host)?,
    };
    Some(Address {
        host: host.to_owned(),
        port: number(port, 0..=65_535).ok()?,
    })
}

pub fn any_address(text: &str) -> Parsed<Address> {
    address(text).ok_or_else(|| Expected::new("a HOST:PORT"))
}

pub fn reachable_address(text: &str) -> Parsed<Address> {
    let address = address(text).filter(|address| !address.is_wildcard() && address.port != 0);
    address.ok_or_else(|| Expected::new("a HOST:PORT that other nodes can reach"))
}

pub fn listeners(text: &str) -> Parsed<Vec<Listener>> {
    let listener = |item: &str| {
        let (name, rest) = item.split_once("://")?;
        Some(Listener {
            name: name.to_uppercase(),
            address: address(rest)?,
        })
    };
    let parsed: Option<_> = list(text).map(listener).collect();
    parsed.ok_or_else(|| {
        let named = address(text).map(|_| format!("{PLAINTEXT}://{text}"));
        Expected::new("a list of NAME://HOST:PORT").nearest(named)
    })
}

pub fn names(text: &str) -> Parsed<Vec<String>> {
    Ok(list(text).map(str::to_uppercase).collect())
}

/// Whether a security protocol that we have is the one with TLS.
pub fn is_ssl(text: &str) -> Parsed<bool> {
    choice(text, &[(PLAINTEXT, false), (SSL, true)]).map_err(|expected| {
        match text.to_uppercase().starts_with("SASL") {
            true => Expected::new("PLAINTEXT or SSL, as this broker has no SASL"),
            false => expected,
        }
    })
}

pub fn protocol_map(text: &str) -> Parsed<Vec<(String, &'static str)>> {
    let protocols = PROTOCOLS.map(|protocol| (protocol, protocol));
    let pairs = list(text).map(|pair| {
        let pair = pair.split_once(':');
        let (name, protocol) = pair.ok_or_else(|| Expected::new("a list of NAME:PROTOCOL"))?;
        let protocol = choice(protocol.trim(), &protocols)?;
        Ok((name.trim().to_uppercase(), protocol))
    });
    pairs.collect()
}

/// What the settings say about listeners' names.
pub struct Roles<'a> {
    pub protocols: &'a [(String, &'static str)],
    pub controllers: &'a [String],
    pub between_brokers: &'a [String],
}

impl Roles<'_> {
    /// Even a listener that we would not open may not use SASL: its traffic goes over one without.
    pub fn check(&self, listener: &Listener) -> Result<(), String> {
        let name = listener.name.as_str();
        match self.is_controller(listener) {
            true => self.check_without_sasl(name),
            false => self.check_mapped(name),
        }
    }

    /// A name without a protocol may be a typo for one with TLS.
    fn check_mapped(&self, name: &str) -> Result<(), String> {
        if self.protocol(name).is_some() {
            return self.check_without_sasl(name);
        }
        let mapped = self.protocols.iter().map(|(name, _)| name.as_str());
        let hint = nearest(name, mapped.chain([PLAINTEXT, SSL]));
        let hint = hint.map(|nearest| format!("; did you mean {nearest}?"));
        Err(format!(
            "the listener {name:?} is not in listener.security.protocol.map{}",
            hint.unwrap_or_default()
        ))
    }

    pub fn uses_tls(&self, listener: &Listener) -> bool {
        self.protocol(&listener.name) == Some(SSL)
    }

    pub fn has_tls_between_brokers(&self) -> Result<bool, String> {
        let mut names = self.between_brokers.iter();
        (names.clone()).try_for_each(|name| self.check_mapped(name))?;
        Ok(names.any(|name| self.protocol(name) == Some(SSL)))
    }

    /// The first listener that is meant for clients, or failing that for brokers. Of either kind,
    /// one with TLS comes before one without.
    pub fn for_clients<'l>(&self, listeners: &'l [Listener]) -> Option<&'l Listener> {
        let usable = listeners.iter().filter(|l| !self.is_controller(l));
        usable.min_by_key(|l| (self.between_brokers.contains(&l.name), !self.uses_tls(l)))
    }

    pub fn is_controller(&self, listener: &Listener) -> bool {
        listener.name == "CONTROLLER" || self.controllers.contains(&listener.name)
    }

    fn protocol(&self, name: &str) -> Option<&'static str> {
        let mapped = self.protocols.iter().find(|(known, _)| known == name);
        (mapped.map(|&(_, protocol)| protocol))
            .or(PROTOCOLS.into_iter().find(|&protocol| protocol == name))
    }

    fn check_without_sasl(&self, name: &str) -> Result<(), String> {
        match self.protocol(name) {
            None | Some(PLAINTEXT | SSL) => Ok(()),
            Some(protocol) => Err(format!(
                "the listener {name} uses {protocol}, and this broker has no SASL"
            )),
        }
    }
}
