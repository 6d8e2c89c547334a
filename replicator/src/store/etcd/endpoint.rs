//! Checks the addresses that a user gives.

use std::net::Ipv6Addr;

use crate::store::contract::StoreError;

/// Gives each endpoint of a comma-separated list as `http://HOST:PORT`. Never gives none.
pub(super) fn parse_list(list: &str) -> Result<Vec<String>, StoreError> {
    let parse_one = |text: &str| {
        let text = text.trim();
        parse(text).map_err(|reason| {
            // What precedes an `@` may be a password.
            let shown = text.rsplit('@').next().unwrap_or(text);
            StoreError::Refused(format!(
                "the etcd endpoint {shown:?} {reason}; expected HOST:PORT or http://HOST:PORT"
            ))
        })
    };
    list.split(',').map(parse_one).collect()
}

fn parse(text: &str) -> Result<String, &'static str> {
    if text.is_empty() {
        return Err("is empty");
    }
    let address = match text.split_once("://") {
        None => text,
        Some((scheme, address)) if scheme.eq_ignore_ascii_case("http") => address,
        Some((scheme, _)) if scheme.eq_ignore_ascii_case("https") => {
            return Err("needs TLS, which is not supported");
        }
        Some(_) => return Err("has an unknown scheme"),
    };
    let address = address.strip_suffix('/').unwrap_or(address);
    if address.contains('@') {
        return Err("has credentials, which are not supported");
    }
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
    Ok(format!("http://{host}:{port}"))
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
            parse_list("etcd-1:2379, HTTP://127.0.0.1:80/,[::1]:1").unwrap(),
            [
                "http://etcd-1:2379",
                "http://127.0.0.1:80",
                "http://[::1]:1"
            ]
        );
    }

    #[test]
    fn each_mistake_is_named() {
        for (list, reason) in [
            ("", "is empty"),
            ("a:1,,b:1", "is empty"),
            ("https://a:1", "TLS"),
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
