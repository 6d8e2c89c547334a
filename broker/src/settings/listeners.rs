//! Kafka's named listeners, of which we serve one.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use super::error::{Expected, nearest};
use super::value::{Parsed, choice, list, number};

const PLAINTEXT: &str = "PLAINTEXT";
const PROTOCOLS: [&str; 4] = [PLAINTEXT, "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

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
    /// Even a listener that we would not open must be plain: its traffic goes over one that is.
    pub fn check_plain(&self, listener: &Listener) -> Result<(), String> {
        let name = listener.name.as_str();
        let mapped = self.protocols.iter().find(|(known, _)| known == name);
        let protocol = (mapped.map(|&(_, protocol)| protocol))
            .or(PROTOCOLS.into_iter().find(|&protocol| protocol == name))
            .or(self.is_controller(listener).then_some(PLAINTEXT));
        match protocol {
            Some(PLAINTEXT) => Ok(()),
            Some(protocol) => Err(format!(
                "the listener {name} uses {protocol}, and this broker has neither TLS nor SASL"
            )),
            None => {
                let mapped = self.protocols.iter().map(|(name, _)| name.as_str());
                let hint = nearest(name, mapped.chain([PLAINTEXT]));
                let hint = hint.map(|nearest| format!("; did you mean {nearest}?"));
                Err(format!(
                    "the listener {name:?} is not in listener.security.protocol.map{}",
                    hint.unwrap_or_default()
                ))
            }
        }
    }

    /// The first listener that is meant for clients, or failing that for brokers.
    pub fn for_clients<'l>(&self, listeners: &'l [Listener]) -> Option<&'l Listener> {
        let usable = listeners.iter().filter(|l| !self.is_controller(l));
        usable.min_by_key(|listener| self.between_brokers.contains(&listener.name))
    }

    fn is_controller(&self, listener: &Listener) -> bool {
        listener.name == "CONTROLLER" || self.controllers.contains(&listener.name)
    }
}
