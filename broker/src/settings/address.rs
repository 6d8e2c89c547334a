//! Hosts and ports, as settings give them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use super::error::Expected;
use super::value::{Parsed, list, number};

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

/// One item of `listeners` or `advertised.listeners`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedAddress {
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

pub fn named_addresses(text: &str) -> Parsed<Vec<NamedAddress>> {
    let listener = |item: &str| {
        let is_plain = |name: &str| {
            name.chars()
                .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        let (name, rest) = item.split_once("://").filter(|(name, _)| is_plain(name))?;
        Some(NamedAddress {
            name: name.to_uppercase(),
            address: address(rest)?,
        })
    };
    let parsed: Option<_> = list(text).map(listener).collect();
    parsed.ok_or_else(|| {
        Expected::new("a list of NAME://HOST:PORT, such as PLAINTEXT://localhost:9092")
    })
}

impl NamedAddress {
    /// Reads a list of them, as [`list`](Self::list) writes it.
    pub fn parse_list(text: &str) -> Option<Vec<Self>> {
        named_addresses(text).ok()
    }

    /// As `listeners` would give them.
    pub fn list(all: impl IntoIterator<Item = Self>) -> String {
        Vec::from_iter(
            all.into_iter()
                .map(|it| format!("{}://{}", it.name, it.address)),
        )
        .join(",")
    }
}
