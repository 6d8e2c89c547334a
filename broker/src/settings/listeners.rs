//! Kafka's named listeners, each with its own protocol, addresses and certificates.

use std::collections::BTreeMap;
use std::time::Duration;

use super::access::Mechanism;
use super::address::{Address, NamedAddress};
use super::error::{Expected, nearest};
use super::pem::{ClientFiles, PemFile};
use super::ssl::{ClientAuth, TlsSettings};
use super::table::{self, Settings};
use super::value::{Parsed, choice, list};

pub const BOUND: &str = "listeners";
const ADVERTISED: &str = "advertised.listeners";
const BETWEEN_BROKERS: &str = "inter.broker.listener.name";
const PROTOCOLS: [(&str, Protocol); 4] = [
    ("PLAINTEXT", Protocol::Plaintext),
    ("SSL", Protocol::Ssl),
    ("SASL_PLAINTEXT", Protocol::SaslPlaintext),
    ("SASL_SSL", Protocol::SaslSsl),
];

/// The settings that `listener.name.NAME.` can come before.
pub const OF_A_LISTENER: [&str; 10] = [
    "connections.max.reauth.ms",
    "sasl.enabled.mechanisms",
    "ssl.client.auth",
    "ssl.enabled.protocols",
    "ssl.key.location",
    "ssl.keystore.location",
    "ssl.keystore.type",
    "ssl.principal.mapping.rules",
    "ssl.truststore.location",
    "ssl.truststore.type",
];

/// Their values, by the listener's name in capitals.
pub type Overrides = BTreeMap<String, BTreeMap<&'static str, String>>;

/// One of Kafka's security protocols.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is Kafka's of that name")]
pub enum Protocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

/// One listener for clients.
#[derive(Clone, Debug)]
pub struct ListenerSettings {
    pub(crate) name: String,
    pub(crate) protocol: Protocol,
    pub(crate) listen: Option<Address>,
    pub(crate) advertised: Option<Address>,
    /// Empty without SASL.
    pub(crate) mechanisms: Vec<Mechanism>,
    /// How long a login lasts.
    pub(crate) session_lifetime: Option<Duration>,
    pub(crate) tls: Option<TlsSettings>,
}

/// What the settings say about listeners, taken together.
pub struct Listeners<'a>(pub(super) &'a Settings);

impl Protocol {
    /// Whether the connection is encrypted.
    pub fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    /// Whether a client must log in.
    pub fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }
}

impl ListenerSettings {
    fn authenticates(&self) -> bool {
        self.protocol.has_sasl()
            || self
                .tls
                .as_ref()
                .is_some_and(|it| it.client_auth == ClientAuth::Required)
    }
}

pub fn names(text: &str) -> Parsed<Vec<String>> {
    Ok(list(text).map(str::to_uppercase).collect())
}

pub fn protocol(text: &str) -> Parsed<Protocol> {
    choice(text, &PROTOCOLS)
}

pub fn protocol_map(text: &str) -> Parsed<Vec<(String, Protocol)>> {
    let pairs = list(text).map(|pair| {
        let pair = pair.split_once(':');
        let (name, given) = pair.ok_or_else(|| Expected::new("a list of NAME:PROTOCOL"))?;
        Ok((name.trim().to_uppercase(), protocol(given.trim())?))
    });
    pairs.collect()
}

impl Listeners<'_> {
    /// Never empty. The first is the one that `--listen` moves: of those that are not meant for
    /// brokers, one with TLS if there is any.
    pub fn for_clients(&self) -> Vec<ListenerSettings> {
        self.open_and_closed().0
    }

    /// The names of those that would let anyone past the checks of another.
    pub(super) fn closed(&self) -> impl Iterator<Item = String> {
        self.open_and_closed().1.into_iter().map(|it| it.name)
    }

    /// Kafka's brokers need their listener, and a firewall guards it. Ours do not use it.
    fn open_and_closed(&self) -> (Vec<ListenerSettings>, Vec<ListenerSettings>) {
        let all = self.all();
        let has_bypass = !self.0.has_authorizer && all.iter().any(ListenerSettings::authenticates);
        all.into_iter().partition(|it| {
            let must_authenticate = self.is_between_brokers(&it.name)
                || self.0.client_auth == ClientAuth::Required
                    && !self.overrides(&it.name, "ssl.client.auth");
            !(has_bypass && must_authenticate) || it.authenticates()
        })
    }

    fn all(&self) -> Vec<ListenerSettings> {
        let Settings {
            listeners: bound,
            advertised_listeners: advertised,
            ..
        } = self.0;
        let address_in = |all: &[NamedAddress], name: &str| {
            all.iter()
                .find(|it| it.name == name)
                .map(|it| it.address.clone())
        };
        let given = if bound.is_empty() { advertised } else { bound };
        let mut names = Vec::from_iter(
            given
                .iter()
                .map(|it| &*it.name)
                .filter(|it| !self.is_controller(it)),
        );
        names.sort_by_key(|&name| {
            (
                self.is_between_brokers(name),
                !self.protocol(name).is_some_and(Protocol::has_tls),
            )
        });
        if bound.is_empty() {
            names = vec![names.first().copied().unwrap_or(PROTOCOLS[0].0)];
        }
        let each = names.into_iter().map(|name| {
            let (own, protocol) = (
                self.of(name),
                self.protocol(name).unwrap_or(Protocol::Plaintext),
            );
            let mut tls = self.tls_of(name);
            // As in Kafka, a listener with SASL asks for certificates only if it says so itself.
            if protocol.has_sasl() && !self.overrides(name, "ssl.client.auth") {
                tls.client_auth = ClientAuth::None;
            }
            ListenerSettings {
                name: name.to_owned(),
                protocol,
                listen: address_in(bound, name),
                advertised: address_in(advertised, name),
                mechanisms: if protocol.has_sasl() {
                    own.mechanisms
                } else {
                    Vec::new()
                },
                session_lifetime: Some(own.session_lifetime).filter(|it| !it.is_zero()),
                tls: protocol.has_tls().then_some(tls),
            }
        });
        each.collect()
    }

    /// The `ssl.*` settings of no listener in particular.
    pub fn common_tls(&self) -> TlsSettings {
        self.tls_of("")
    }

    /// The names of those with an `ssl.client.auth` of their own, other than `none`.
    pub fn that_ask_for_certificates(&self) -> impl Iterator<Item = &String> {
        let names = self
            .0
            .listener_overrides
            .keys()
            .filter(|name| self.overrides(name, "ssl.client.auth"));
        names.filter(|name| self.of(name).client_auth != ClientAuth::None)
    }

    /// The protection that Kafka's brokers would have between them.
    pub fn peer_protocols(&self) -> impl Iterator<Item = Protocol> {
        let named = self
            .0
            .inter_broker_listeners
            .iter()
            .filter_map(|name| self.protocol(name));
        named.chain([self.0.inter_broker_protocol])
    }

    /// The same for its controllers, whose traffic goes to the store here.
    pub fn controller_protocols(&self) -> impl Iterator<Item = Protocol> {
        let all = self.0.listeners.iter().chain(&self.0.advertised_listeners);
        all.filter(|it| self.is_controller(&it.name))
            .filter_map(|it| self.protocol(&it.name))
    }

    /// The files for TLS between nodes, or the setting that is missing.
    pub fn peer_files(&self) -> Result<ClientFiles, &'static str> {
        let settings = self.0;
        let named = settings.inter_broker_listeners.first().map(String::as_str);
        let by_protocol = PROTOCOLS
            .iter()
            .find(|(_, it)| *it == settings.inter_broker_protocol);
        let shared = self.tls_of(named.or(by_protocol.map(|it| it.0)).unwrap_or_default());
        let (chain, key) = match PemFile::given(
            "peer.ssl.keystore.location",
            settings.peer_keystore.as_deref(),
        ) {
            Some(own) => (
                own,
                PemFile::given("peer.ssl.key.location", settings.peer_key.as_deref()),
            ),
            None => (shared.keystore.ok_or("ssl.keystore.location")?, shared.key),
        };
        let name = "peer.ssl.truststore.location";
        let authorities =
            PemFile::given(name, settings.peer_truststore.as_deref()).or(shared.truststore);
        Ok(ClientFiles {
            authorities: authorities.ok_or(name)?,
            chain: Some(chain),
            key,
        })
    }

    /// The first mistake, with the setting that it is in.
    pub(super) fn check(&self) -> Result<(), (&'static str, String)> {
        let Settings {
            listeners: bound,
            advertised_listeners: advertised,
            ..
        } = self.0;
        for (setting, all) in [(BOUND, bound), (ADVERTISED, advertised)] {
            for (index, NamedAddress { name, .. }) in all.iter().enumerate() {
                if all[..index].iter().any(|it| it.name == *name) {
                    return Err((setting, format!("{setting} names a listener twice")));
                } else if !self.is_controller(name) {
                    self.check_mapped(setting, name)?;
                }
            }
        }
        (self.0.inter_broker_listeners.iter())
            .try_for_each(|it| self.check_mapped(BETWEEN_BROKERS, it))?;
        let served = self.all();
        if served.is_empty() {
            return Err((
                BOUND,
                "listeners has none for clients, only a controller's".into(),
            ));
        }
        for NamedAddress { name, address } in
            advertised.iter().filter(|it| !self.is_controller(&it.name))
        {
            if !bound.is_empty() && served.iter().all(|it| it.name != *name) {
                return Err((ADVERTISED, format!("listeners lacks the listener {name}")));
            } else if address.is_wildcard() || address.port == 0 {
                let problem = "advertised.listeners needs a host and a port that clients can reach";
                return Err((ADVERTISED, problem.into()));
            }
        }
        match served
            .iter()
            .find(|it| it.protocol.has_sasl() && it.mechanisms.is_empty())
        {
            Some(ListenerSettings { name, .. }) => Err((
                "sasl.enabled.mechanisms",
                format!(
                    "nobody could log in at the listener {name}; this broker has PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512"
                ),
            )),
            None => Ok(()),
        }
    }

    /// Whether any setting speaks of a listener with this name.
    pub(super) fn is_known(&self, name: &str) -> bool {
        self.protocol(name).is_some() || self.is_controller(name)
    }

    /// A name without a protocol may be a typo for one with TLS.
    fn check_mapped(
        &self,
        setting: &'static str,
        name: &str,
    ) -> Result<(), (&'static str, String)> {
        if self.protocol(name).is_some() {
            return Ok(());
        }
        let mapped = self
            .0
            .listener_protocols
            .iter()
            .map(|(name, _)| name.as_str());
        let hint = nearest(name, mapped.chain(PROTOCOLS.map(|(name, _)| name)));
        let hint = hint
            .map(|it| format!("; did you mean {it}?"))
            .unwrap_or_default();
        Err((
            setting,
            format!(
                "{setting} names a listener that is not in listener.security.protocol.map{hint}"
            ),
        ))
    }

    fn of(&self, name: &str) -> Settings {
        let mut own = self.0.clone();
        for (setting, value) in self.0.listener_overrides.get(name).into_iter().flatten() {
            // Each was checked as it was loaded.
            let _ = table::row(setting).map(|row| (row.apply)(&mut own, value));
        }
        own
    }

    fn tls_of(&self, name: &str) -> TlsSettings {
        let own = self.of(name);
        let file = |setting: &str, path: Option<_>| match self.overrides(name, setting) {
            true => PemFile::given(
                &format!("listener.name.{}.{setting}", name.to_lowercase()),
                path,
            ),
            false => PemFile::given(setting, path),
        };
        // A listener's own certificate does not go with the common key.
        let has_key = self.overrides(name, "ssl.key.location")
            || !self.overrides(name, "ssl.keystore.location");
        TlsSettings {
            keystore: file("ssl.keystore.location", own.keystore.as_deref()),
            key: file("ssl.key.location", own.key.as_deref()).filter(|_| has_key),
            truststore: file("ssl.truststore.location", own.truststore.as_deref()),
            client_auth: own.client_auth,
            versions: own.tls_versions.clone(),
            principal_rules: own.principal_rules.clone(),
        }
    }

    fn overrides(&self, name: &str, setting: &str) -> bool {
        (self.0.listener_overrides.get(name)).is_some_and(|own| own.contains_key(setting))
    }

    fn is_controller(&self, name: &str) -> bool {
        name == "CONTROLLER" || self.0.controller_listeners.iter().any(|it| it == name)
    }

    fn is_between_brokers(&self, name: &str) -> bool {
        self.0.inter_broker_listeners.iter().any(|it| it == name)
    }

    fn protocol(&self, name: &str) -> Option<Protocol> {
        let mapped = self
            .0
            .listener_protocols
            .iter()
            .map(|(name, it)| (name.as_str(), *it));
        mapped
            .chain(PROTOCOLS)
            .find(|(known, _)| *known == name)
            .map(|(_, it)| it)
    }
}
