//! Checks the addresses that a user gives.

use std::net::{IpAddr, Ipv6Addr};

use crate::store::contract::StoreError;

/// The members of one etcd cluster. There is at least one, and all have the same scheme.
#[derive(Clone, Debug)]
pub(super) struct Endpoints {
    /// Each is `SCHEME://HOST:PORT`.
    pub urls: Vec<String>,
    pub is_https: bool,
    pub are_loopback: bool,
}

struct Endpoint<'a> {
    is_https: bool,
    host: &'a str,
    port: u16,
}

/// Parses a comma-separated list.
pub(super) fn parse_list(list: &str) -> Result<Endpoints, StoreError> {
    // Before splitting, and with nothing quoted: a password can hold a comma.
    if list.contains('@') {
        let reason = "an etcd endpoint has credentials in it; give them separately";
        return Err(StoreError::Refused(reason.into()));
    }
    let parsed = list.split(',').map(str::trim).map(|text| {
        parse(text).map_err(|reason| {
            StoreError::Refused(format!(
                "the etcd endpoint {text:?} {reason}; \
                 expected HOST:PORT, http://HOST:PORT or https://HOST:PORT"
            ))
        })
    });
    let endpoints = parsed.collect::<Result<Vec<_>, _>>()?;
    let is_https = endpoints.iter().any(|it| it.is_https);
    if endpoints.iter().any(|it| it.is_https != is_https) {
        let reason = "either every etcd endpoint must be https:// or none";
        return Err(StoreError::Refused(reason.into()));
    }
    let scheme = if is_https { "https" } else { "http" };
    let url = |it: &Endpoint| format!("{scheme}://{}:{}", it.host, it.port);
    Ok(Endpoints {
        urls: endpoints.iter().map(url).collect(),
        is_https,
        are_loopback: endpoints.iter().all(|it| is_loopback(it.host)),
    })
}

fn parse(text: &str) -> Result<Endpoint<'_>, &'static str> {
    if text.is_empty() {
        return Err("is empty");
    }
    let (scheme, address) = text.split_once("://").unwrap_or(("http", text));
    let is_https = match scheme.to_ascii_lowercase().as_str() {
        "http" => false,
        "https" if cfg!(feature = "tls") => true,
        "https" => return Err("needs the cargo feature `tls`"),
        _ => return Err("has an unknown scheme"),
    };
    let address = address.strip_suffix('/').unwrap_or(address);
    if address.contains(['/', '?', '#']) {
        return Err("has a path or a query");
    }
    let split = address.rsplit_once(':').filter(|_| !address.ends_with(']'));
    let (host, port) = split.ok_or("has no port (etcd's is usually 2379)")?;
    let port = port.parse::<u16>().ok().filter(|&port| port != 0);
    let port = port.ok_or("has a port that is not a number from 1 to 65535")?;
    if !is_host(host) {
        return Err("has a bad host (an IPv6 address goes in brackets)");
    }
    Ok(Endpoint {
        is_https,
        host,
        port,
    })
}

/// No other name counts, since what it resolves to can change.
fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|it| it.to_canonical().is_loopback())
}

fn is_host(host: &str) -> bool {
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => (1..=255).contains(&host.len()) && host.bytes().all(in_name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_forms_are_accepted() {
        assert_eq!(
            parse_list("etcd-1:2379, HTTP://127.0.0.1:80/,[::1]:1")
                .unwrap()
                .urls,
            [
                "http://etcd-1:2379",
                "http://127.0.0.1:80",
                "http://[::1]:1"
            ]
        );
    }

    #[test]
    fn a_list_is_loopback_only_if_all_of_it_is() {
        let are_loopback = |list| parse_list(list).unwrap().are_loopback;
        assert!(are_loopback("LocalHost:1,127.0.0.2:1,[::1]:1"));
        for list in [
            "127.0.0.1:1,a:1",
            "localhost.a:1",
            "127.0.0.1.a:1",
            "0.0.0.0:1",
        ] {
            assert!(!are_loopback(list), "{list}");
        }
    }

    #[test]
    fn each_mistake_is_named() {
        for (list, reason) in [
            ("", "is empty"),
            ("a:1,,b:1", "is empty"),
            ("https://a:1,b:1", "https://"),
            ("http://user:secret,x@a:1", "credentials"),
            ("unix://a:1", "unknown scheme"),
            ("http://user:secret@a:1", "credentials"),
            ("a:1/v3", "path"),
            ("http://a", "no port"),
            ("[::1]", "no port"),
            ("a:0", "1 to 65535"),
            ("a:65536", "1 to 65535"),
            (":1", "bad host"),
            ("::1:2379", "bad host"),
            ("a:1 b:1", "bad host"),
        ] {
            let error = parse_list(list).unwrap_err().to_string();
            assert!(error.contains(reason), "{list:?}: {error}");
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
