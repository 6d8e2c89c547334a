//! From a file and `--set` to settings, with every mistake named at once.

use std::collections::BTreeMap;
use std::path::Path;

use super::error::{Origin, SettingsError, unknown_name};
use super::ignored::{self, Verdict};
use super::listeners::{Listener, Roles};
use super::properties::Property;
use super::table::{self, COARSER, Settings, TABLE};
use super::value::{INT, number};
use super::{file, properties, secrets};

const ERRORS_MAX: usize = 20;

#[derive(Default)]
struct Loading<'a> {
    settings: Settings,
    origins: BTreeMap<&'static str, Origin<'a>>,
    warnings: Vec<String>,
    errors: Vec<String>,
}

impl Settings {
    /// The defaults, then `config_file`, then `sets` (each `NAME=VALUE`), and any warnings.
    pub fn load(
        config_file: Option<&Path>,
        sets: &[String],
    ) -> Result<(Self, Vec<String>), SettingsError> {
        let mut loading = Loading::default();
        if let Some(path) = config_file {
            let given = properties::parse(&read(path)?);
            let given = loading.refuse_strays(path, given).into_iter();
            loading.take(given.map(|p| (Origin::File { path, line: p.line }, p.name, p.value)));
        }
        let mut given = Vec::new();
        for set in sets {
            if let Some(name) = secrets::name_of_secret(set) {
                // Nor is the rest looked at, as the secret may have been split over several.
                return Err(SettingsError::new(format!(
                    "--set {name}: every user of this host can see a command line, so secrets are \
                     taken only from files"
                )));
            }
            match set.split_once('=') {
                Some((name, value)) => {
                    given.push((Origin::CommandLine, name.trim().into(), value.trim().into()));
                }
                None => (loading.errors).push(format!("--set takes NAME=VALUE, not {set:?}")),
            }
        }
        loading.take(given.into_iter());
        loading.choose_listener();
        loading.reconcile();
        match loading.errors.is_empty() {
            true => Ok((loading.settings, loading.warnings)),
            false => Err(SettingsError(loading.errors)),
        }
    }
}

fn read(path: &Path) -> Result<String, SettingsError> {
    let shown = path.display();
    let text = file::text(path).map_err(|why| SettingsError::new(format!("{shown}: {why}")))?;
    // The lines of a key would be taken for names, and repeated in errors.
    let is_key = |line: &str| secrets::holds_key(line) && !line.trim_start().starts_with('#');
    match text.lines().position(is_key) {
        None => Ok(text),
        Some(index) => Err(SettingsError::new(format!(
            "{shown}:{}: a private key goes in a file of its own, named by ssl.keystore.location",
            index + 1
        ))),
    }
}

fn is_known(name: &str, value: &str) -> bool {
    COARSER.iter().any(|&(coarse, ..)| coarse == name)
        || table::row(name).or(table::topic_row(name)).is_some()
        || ignored::judge(name, value).is_some()
}

impl<'a> Loading<'a> {
    /// Returns the lines that can be spoken of. An unknown name may be a password on a line of its
    /// own, if it has no value or follows a secret's name that has none.
    fn refuse_strays(&mut self, path: &Path, mut given: Vec<Property>) -> Vec<Property> {
        let mut is_secret_due = false;
        given.retain(|Property { line, name, value }| {
            let is_stray = (value.is_empty() || is_secret_due) && !is_known(name, value);
            is_secret_due = value.is_empty() && secrets::mentions_secret(name);
            if is_stray && self.errors.len() < ERRORS_MAX {
                let origin = Origin::File { path, line: *line };
                self.errors.push(format!(
                    "{origin}: this is no NAME=VALUE of any setting; it is not shown, as it may \
                     be a secret"
                ));
            }
            !is_stray
        });
        given
    }

    /// Applies one source, over what the earlier ones said.
    fn take(&mut self, given: impl Iterator<Item = (Origin<'a>, String, String)>) {
        let mut given: Vec<_> = given.collect();
        // As in Kafka, a finer unit wins wherever it stands.
        given.sort_by_key(|(_, name, _)| {
            let coarseness = COARSER.iter().position(|(coarse, ..)| coarse == name);
            coarseness.unwrap_or(COARSER.len())
        });
        let mut seen = BTreeMap::new();
        for (origin, name, value) in &given {
            if let Some((earlier, _)) = seen.insert(name, (origin, value)).filter(|e| e.1 != value)
            {
                let name = secrets::showable(name);
                let warning = format!("{origin}: {name} replaces the value at {earlier}");
                self.warnings.push(warning);
            }
            if let Err(problem) = self.set(*origin, name, value) {
                self.errors.push(format!("{origin}: {problem}"));
            }
            if self.errors.len() >= ERRORS_MAX {
                return self.errors.push("the rest was not looked at".into());
            }
        }
    }

    fn set(&mut self, origin: Origin<'a>, name: &str, value: &str) -> Result<(), String> {
        if let Some(&(_, finer, unit)) = COARSER.iter().find(|(coarse, ..)| *coarse == name) {
            let min = if finer == "log.retention.ms" { -1 } else { 1 };
            let count: i64 = number(value, min..=INT).map_err(|e| e.explain(name, value))?;
            return self.set(origin, finer, &(count * unit).max(-1).to_string());
        }
        if let Some(row) = table::row(name) {
            (row.apply)(&mut self.settings, value).map_err(|e| e.explain(name, value))?;
            self.settings.given.insert(row.name, value.to_owned());
            self.origins.insert(row.name, origin);
            return Ok(());
        }
        // Never the value, which may be a password.
        let verdict = ignored::judge(name, value);
        let (typed, name) = (name, secrets::showable(name));
        match verdict {
            Some(Verdict::Ignored(advice)) => {
                let advice = advice.map_or_else(String::new, |advice| format!("; {advice}"));
                (self.warnings).push(format!("{origin}: {name} has no effect here{advice}"));
                Ok(())
            }
            Some(Verdict::Refused(why)) => Err(format!("{name} cannot be honoured: {why}")),
            None if name != typed => Err(format!(
                "there is no setting that starts with {name:?} and goes on as this does; is an = missing?"
            )),
            None => Err(match table::topic_row(name) {
                Some(row) => format!("{name} is a topic's setting; did you mean {}?", row.name),
                None => {
                    let ours = TABLE.iter().map(|row| row.name);
                    let coarser = COARSER.iter().map(|&(name, ..)| name);
                    unknown_name(name, ours.chain(coarser).chain(ignored::names()))
                }
            }),
        }
    }

    fn at(&self, name: &str, message: &str) -> String {
        match self.origins.get(name) {
            Some(origin) => format!("{origin}: {message}"),
            None => message.to_owned(),
        }
    }

    fn choose_listener(&mut self) {
        const BOUND: &str = "listeners";
        const ADVERTISED: &str = "advertised.listeners";
        const BETWEEN_BROKERS: &str = "inter.broker.listener.name";
        let settings = &self.settings;
        let (bound, advertised) = (&settings.listeners, &settings.advertised_listeners);
        let roles = Roles {
            protocols: &settings.listener_protocols,
            controllers: &settings.controller_listeners,
            between_brokers: &settings.inter_broker_listeners,
        };
        for (name, listeners) in [(BOUND, bound), (ADVERTISED, advertised)] {
            if let Err(problem) = listeners.iter().try_for_each(|l| roles.check(l)) {
                return self.errors.push(self.at(name, &problem));
            }
        }
        let peers_use_tls = match roles.has_tls_between_brokers() {
            Ok(by_listener) => by_listener || settings.peers_use_tls,
            Err(problem) => return self.errors.push(self.at(BETWEEN_BROKERS, &problem)),
        };

        let served = roles.for_clients(bound);
        let told = match served {
            Some(served) => advertised.iter().find(|told| told.name == served.name),
            None => roles.for_clients(advertised),
        };
        if served.is_none() && !bound.is_empty() {
            let problem = "listeners has none for clients, only a controller's";
            self.errors.push(self.at(BOUND, problem));
        }
        if let (Some(served), None, Some(_)) = (served, told, roles.for_clients(advertised)) {
            let problem = format!("advertised.listeners lacks the listener {}", served.name);
            self.errors.push(self.at(ADVERTISED, &problem));
        }
        let is_unbound = |told: &&Listener| {
            let is_bound = bound.is_empty() || bound.iter().any(|l| l.name == told.name);
            !is_bound && roles.uses_tls(told) && !roles.is_controller(told)
        };
        if let Some(told) = advertised.iter().find(is_unbound) {
            let problem = format!("listeners lacks the listener {}", told.name);
            self.errors.push(self.at(ADVERTISED, &problem));
        }
        if told.is_some_and(|told| told.address.is_wildcard() || told.address.port == 0) {
            let problem = "advertised.listeners needs a host and a port that clients can reach";
            self.errors.push(self.at(ADVERTISED, problem));
        }
        for unused in bound.iter().filter(|&listener| Some(listener) != served) {
            let (name, address) = (&unused.name, &unused.address);
            let warning = format!("only one listener is opened, and not {name}://{address}");
            self.warnings.push(self.at(BOUND, &warning));
        }
        let clients_use_tls = served.or(told).is_some_and(|l| roles.uses_tls(l));
        let mut all = bound.iter().chain(advertised);
        let store_needs_tls = all.any(|l| roles.is_controller(l) && roles.uses_tls(l));
        let [listen, advertised] = [served, told].map(|l| l.map(|l| l.address.clone()));
        (self.settings.listen, self.settings.advertised) = (listen, advertised);
        self.settings.clients_use_tls = clients_use_tls;
        self.settings.peers_use_tls = peers_use_tls;
        self.settings.store_needs_tls = store_needs_tls;
    }

    /// The rules that span two settings.
    fn reconcile(&mut self) {
        let settings = &mut self.settings;
        // Or the largest request would wait for good.
        settings.queued_max_request_bytes =
            (settings.queued_max_request_bytes).max(settings.socket_request_max_bytes);

        let conflicts = [
            (
                settings.group_min_session_timeout > settings.group_max_session_timeout,
                "group.min.session.timeout.ms",
                "is above",
                "group.max.session.timeout.ms",
            ),
            (
                settings.has_crossed_compaction_lags(),
                "log.cleaner.min.compaction.lag.ms",
                "is above",
                "log.cleaner.max.compaction.lag.ms",
            ),
            (
                settings.broker_rack.is_some() && !settings.node_racks.is_empty(),
                "broker.rack",
                "cannot be given with",
                "node.racks",
            ),
        ];
        for (_, one, relation, other) in conflicts.into_iter().filter(|conflict| conflict.0) {
            let blamed = self.origins.contains_key(one).then_some(one);
            let problem = format!("{one} {relation} {other}");
            self.errors.push(self.at(blamed.unwrap_or(other), &problem));
        }
    }
}
