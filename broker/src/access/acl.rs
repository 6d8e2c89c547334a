//! One access control entry, and the filters that select some. The numbers are Kafka's.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::error::ApiError;

pub const CLUSTER_NAME: &str = "kafka-cluster";
/// As a literal name, a user or a host, it stands for all.
pub const WILDCARD: &str = "*";
const TEXT_BYTES_MAX: usize = 1024;
/// In a filter, each code can be this.
const ANY: i8 = 1;
/// The pattern type of a filter for all the ACLs that bear on a name.
const MATCH: i8 = 2;

macro_rules! codes {
    ($($name:ident $what:literal { $($variant:ident = $code:literal),+ })+) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $($variant = $code),+ }

        impl TryFrom<i8> for $name {
            type Error = ApiError;

            fn try_from(code: i8) -> Result<Self, ApiError> {
                match code {
                    $($code => Ok(Self::$variant),)+
                    _ => Err(ApiError::invalid_request(format!("{code} is no {} of an ACL", $what))),
                }
            }
        }
    )+};
}

codes! {
    ResourceType "resource type" {
        Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7
    }
    PatternType "pattern type" { Literal = 3, Prefixed = 4 }
    Permission "permission" { Deny = 2, Allow = 3 }
    Operation "operation" {
        All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8,
        ClusterAction = 9, DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12,
        CreateTokens = 13, DescribeTokens = 14, TwoPhaseCommit = 15
    }
}

/// A principal may, or may not, do an operation from a host on the resources that a pattern names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub resource_type: ResourceType,
    pub pattern_type: PatternType,
    pub name: String,
    /// Such as `User:alice`.
    pub principal: String,
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

/// What is `None` matches all.
pub struct AclFilter {
    resource_type: Option<ResourceType>,
    pattern_type: Option<PatternType>,
    /// Whether `name` is that of a resource, and not of a pattern.
    is_match: bool,
    name: Option<String>,
    principal: Option<String>,
    host: Option<String>,
    operation: Option<Operation>,
    permission: Option<Permission>,
}

/// The addresses that an ACL's host stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hosts {
    All,
    /// An address, and how many of its bits count.
    Network(IpAddr, u32),
}

impl Operation {
    /// Whether to be allowed this is to be allowed `other`.
    pub fn implies(self, other: Self) -> bool {
        match (self, other) {
            (Self::All, _) | (Self::AlterConfigs, Self::DescribeConfigs) => true,
            (Self::Read | Self::Write | Self::Delete | Self::Alter, Self::Describe) => true,
            _ => self == other,
        }
    }
}

impl ResourceType {
    /// Those that a client is told whether it may do (KIP-430).
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic => &[
                Read,
                Write,
                Create,
                Delete,
                Alter,
                Describe,
                DescribeConfigs,
                AlterConfigs,
            ],
            Self::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
            _ => &[],
        }
    }
}

impl Acl {
    /// Refuses one that could never apply, as its maker would think that it does.
    pub fn check(&self) -> Result<(), ApiError> {
        let texts = [&self.name, &self.principal, &self.host];
        let problem = if texts
            .iter()
            .any(|text| !(1..=TEXT_BYTES_MAX).contains(&text.len()))
        {
            format!("an ACL's name, principal and host must each have 1 to {TEXT_BYTES_MAX} bytes")
        } else if self.resource_type == ResourceType::Cluster && self.name != CLUSTER_NAME {
            format!("the cluster's name in an ACL is {CLUSTER_NAME}")
        } else if !self.principal.contains(':') {
            "a principal is written as User:NAME".into()
        } else if Hosts::parse(&self.host).is_none() {
            "an ACL's host is *, an IP address, or a network such as 10.0.0.0/8".into()
        } else {
            return Ok(());
        };
        Err(ApiError::invalid_request(problem))
    }

    fn covers(&self, name: &str) -> bool {
        match self.pattern_type {
            PatternType::Literal => self.name == name || self.name == WILDCARD,
            PatternType::Prefixed => name.starts_with(&self.name),
        }
    }
}

impl AclFilter {
    /// From the fields of a request, in the order of an [`Acl`]'s.
    pub fn new(
        (resource_type, pattern_type): (i8, i8),
        [name, principal, host]: [Option<&str>; 3],
        (operation, permission): (i8, i8),
    ) -> Result<Self, ApiError> {
        fn code<T: TryFrom<i8, Error = ApiError>>(code: i8) -> Result<Option<T>, ApiError> {
            (code != ANY).then(|| code.try_into()).transpose()
        }
        let is_match = pattern_type == MATCH;
        Ok(Self {
            resource_type: code(resource_type)?,
            pattern_type: code(if is_match { ANY } else { pattern_type })?,
            is_match,
            name: name.map(str::to_owned),
            principal: principal.map(str::to_owned),
            host: host.map(str::to_owned),
            operation: code(operation)?,
            permission: code(permission)?,
        })
    }

    pub fn matches(&self, acl: &Acl) -> bool {
        fn is<T: PartialEq>(wanted: &Option<T>, found: &T) -> bool {
            wanted.as_ref().is_none_or(|wanted| wanted == found)
        }
        let has_name = match &self.name {
            Some(name) if self.is_match => acl.covers(name),
            name => is(name, &acl.name),
        };
        has_name
            && is(&self.resource_type, &acl.resource_type)
            && is(&self.pattern_type, &acl.pattern_type)
            && is(&self.principal, &acl.principal)
            && is(&self.host, &acl.host)
            && is(&self.operation, &acl.operation)
            && is(&self.permission, &acl.permission)
    }
}

impl Hosts {
    pub fn parse(text: &str) -> Option<Self> {
        if text == WILDCARD {
            return Some(Self::All);
        }
        let (address, bits) = text
            .split_once('/')
            .map_or((text, None), |(it, bits)| (it, Some(bits)));
        let address = address.parse::<IpAddr>().ok()?.to_canonical();
        let all = bits_of(address).1;
        let bits = bits.map_or(Some(all), |bits| {
            bits.parse().ok().filter(|&bits| bits <= all)
        })?;
        Some(Self::Network(address, bits))
    }

    pub fn include(self, host: IpAddr) -> bool {
        let Self::Network(network, counted) = self else {
            return true;
        };
        let ((network, width), (host, host_width)) = (bits_of(network), bits_of(host));
        width == host_width && (network ^ host).unbounded_shr(width - counted) == 0
    }
}

/// With how many they are.
fn bits_of(address: IpAddr) -> (u128, u32) {
    match address {
        IpAddr::V4(address) => (address.to_bits().into(), 32),
        IpAddr::V6(address) => (address.to_bits(), 128),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_all_an_address_or_a_network() {
        for (hosts, host, expected) in [
            ("*", "::1", true),
            ("10.1.2.3", "10.1.2.3", true),
            ("10.1.2.3", "10.1.2.4", false),
            ("10.1.0.0/16", "10.1.255.9", true),
            ("10.1.0.0/16", "10.2.0.0", false),
            ("0.0.0.0/0", "::1", false),
            ("::/0", "fe80::1", true),
            ("0:0:0:0:0:0:0:1", "::1", true),
        ] {
            let found = Hosts::parse(hosts).unwrap().include(host.parse().unwrap());
            assert_eq!(found, expected, "{hosts} {host}");
        }
        assert_eq!(
            ["localhost", "10.0.0.0/33", ""].map(Hosts::parse),
            [None; 3]
        );
    }
}
