//! From a file and `--set` to settings, with every mistake named at once.
//!
//! No message repeats a value, nor a name that we do not know: either may be a secret.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::error::{Origin, SettingsError, closest, nearest};
use super::ignored::{self, Verdict};
use super::listeners::OF_A_LISTENER;
use super::table::{self, COARSER, OLDER, Row, Settings, TABLE};
use super::value::{INT, number};
use super::{file, properties};

const ERRORS_MAX: usize = 20;
const LINES_SHOWN_MAX: usize = 100;
/// How like one of our names an unknown one must be to count as a slip. Kafka's families have many
/// names that are much like ours.
const SLIP_LIKENESS: f64 = 0.8;
const SLIP_LIKENESS_IN_A_FAMILY: f64 = 0.91;

#[derive(Default)]
struct Loading<'a> {
    settings: Settings,
    origins: BTreeMap<&'static str, Origin<'a>>,
    /// Where each listener's name first stood in a setting of its own.
    listener_origins: BTreeMap<String, Origin<'a>>,
    ignored: BTreeSet<String>,
    unknown_lines: Vec<usize>,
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
            let unreadable = |why| SettingsError::new(format!("{}: {why}", path.display()));
            let given = properties::parse(&file::decode(&file::bytes(path).map_err(unreadable)?));
            loading.take(
                given
                    .into_iter()
                    .map(|p| (Origin::File { path, line: p.line }, p.name, p.value)),
            );
        }
        loading.take((1..).zip(sets).map(|(number, set)| {
            let (name, value) = set.split_once('=').unwrap_or_default();
            (
                Origin::CommandLine(number),
                name.trim().into(),
                value.trim().into(),
            )
        }));
        loading.check_listeners();
        loading.reconcile();
        loading.sum_up_ignored();
        match loading.errors.is_empty() {
            true => Ok((loading.settings, loading.warnings)),
            false => Err(SettingsError(loading.errors)),
        }
    }
}

fn our_names() -> impl Iterator<Item = &'static str> {
    let others = COARSER
        .map(|(name, ..)| name)
        .into_iter()
        .chain(OLDER.map(|(name, _)| name));
    TABLE.iter().map(|row| row.name).chain(others)
}

/// Splits `listener.name.NAME.SETTING`. A mechanism's name may stand before the setting.
fn of_a_listener(name: &str) -> Option<(String, &str)> {
    let (listener, setting) = name.strip_prefix("listener.name.")?.split_once('.')?;
    let mechanisms = [
        "plain.",
        "scram-sha-256.",
        "scram-sha-512.",
        "gssapi.",
        "oauthbearer.",
    ];
    let bare = mechanisms.iter().find_map(|it| setting.strip_prefix(it));
    Some((listener.to_uppercase(), bare.unwrap_or(setting)))
}

impl<'a> Loading<'a> {
    /// Applies one source, over what the earlier ones said.
    fn take(&mut self, given: impl Iterator<Item = (Origin<'a>, String, String)>) {
        let mut given: Vec<_> = given.collect();
        // As in Kafka, a finer unit or a newer name wins wherever it stands.
        given.sort_by_key(|(_, name, _)| {
            let mut weaker = OLDER
                .iter()
                .map(|it| it.0)
                .chain(COARSER.iter().map(|it| it.0));
            weaker.position(|it| it == name).unwrap_or(usize::MAX)
        });
        let mut seen = BTreeMap::new();
        for (origin, name, value) in &given {
            if let Some((earlier, _)) = seen.insert(name, (origin, value)).filter(|e| e.1 != value)
                && our_names().any(|known| known == name)
            {
                self.warnings
                    .push(format!("{origin}: {name} replaces the value at {earlier}"));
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
        file::check_decoded(name)?;
        if let Some(&(_, finer, unit)) = COARSER.iter().find(|(coarse, ..)| *coarse == name) {
            let min = if finer == "log.retention.ms" { -1 } else { 1 };
            let count: i64 = number(value, min..=INT).map_err(|e| e.explain(name, value))?;
            return self.set(origin, finer, &(count * unit).max(-1).to_string());
        }
        let newer = OLDER.iter().find(|(older, _)| *older == name);
        // Kafka's default, which leaves the id to be given otherwise.
        let value = if (name, value) == ("broker.id", "-1") {
            ""
        } else {
            value
        };
        if let Some(row) = table::row(newer.map_or(name, |it| it.1)) {
            apply(row, name, &mut self.settings, value)?;
            self.settings.given.insert(row.name, value.to_owned());
            self.origins.insert(row.name, origin);
            return Ok(());
        }
        match of_a_listener(name) {
            Some((listener, setting)) => self.set_for(origin, listener, setting, value),
            None => self.pass_over(origin, name, value),
        }
    }

    fn set_for(
        &mut self,
        origin: Origin<'a>,
        listener: String,
        name: &str,
        value: &str,
    ) -> Result<(), String> {
        match table::row(name) {
            Some(row) if OF_A_LISTENER.contains(&row.name) => {
                apply(row, name, &mut Settings::default(), value)?;
                self.listener_origins
                    .entry(listener.clone())
                    .or_insert(origin);
                let own = self
                    .settings
                    .listener_overrides
                    .entry(listener)
                    .or_default();
                own.insert(row.name, value.to_owned());
            }
            Some(row) => _ = self.ignored.insert(format!("a listener's {}", row.name)),
            None => self.pass_over(origin, name, value)?,
        }
        Ok(())
    }

    /// Takes a name that is not ours. Like Kafka, we start with one that means nothing to us.
    fn pass_over(&mut self, origin: Origin<'a>, name: &str, value: &str) -> Result<(), String> {
        let is_flag = matches!(origin, Origin::CommandLine(_));
        match ignored::judge(name, value) {
            Some(Verdict::Refused(why)) => return Err(format!("{name} cannot be honoured: {why}")),
            Some(_) if is_flag && (name.ends_with(".password") || name == "sasl.jaas.config") => {
                return Err(format!(
                    "{name}: every user of this host can see a command line, so secrets are taken only from files"
                ));
            }
            Some(Verdict::Ignored(shown)) => {
                self.ignored.insert(shown);
                return Ok(());
            }
            None => {}
        }
        if let Some(row) = table::topic_row(name) {
            return Err(format!(
                "{name} is a topic's setting; did you mean {}?",
                row.name
            ));
        }
        let family = ignored::family(name);
        let meant = match family {
            Some(_) => closest(name, our_names(), SLIP_LIKENESS_IN_A_FAMILY),
            None if is_flag => nearest(name, our_names().chain(ignored::names())),
            None => closest(name, our_names().chain(ignored::names()), SLIP_LIKENESS),
        };
        match (meant, family, origin) {
            (Some(meant), ..) => {
                return Err(format!("there is no such setting; did you mean {meant}?"));
            }
            // To go on without it could leave a cluster open that its operator believes closed.
            _ if ["authori", "ssl.client."]
                .iter()
                .any(|it| name.starts_with(it)) =>
            {
                return Err(
                    "there is no such setting; see authorizer.class.name and ssl.client.auth"
                        .into(),
                );
            }
            (_, Some(family), _) => _ = self.ignored.insert(family),
            (.., Origin::File { line, .. }) => self.unknown_lines.push(line),
            _ => return Err("this is no NAME=VALUE of any setting".into()),
        }
        Ok(())
    }

    fn sum_up_ignored(&mut self) {
        let mut all = Vec::from_iter(std::mem::take(&mut self.ignored));
        self.unknown_lines.sort_unstable();
        let lines = self
            .unknown_lines
            .iter()
            .take(LINES_SHOWN_MAX)
            .map(usize::to_string);
        let lines = Vec::from_iter(lines).join(", ");
        match self.unknown_lines.len() {
            0 => {}
            1 => all.push(format!("the unknown name on line {lines}")),
            2..=LINES_SHOWN_MAX => all.push(format!("the unknown names on lines {lines}")),
            _ => all.push(format!("the unknown names on lines {lines} and more")),
        }
        if !all.is_empty() {
            self.warnings.push(format!(
                "these settings have no effect here: {}",
                all.join(", ")
            ));
        }
    }

    fn at(&self, name: &str, message: &str) -> String {
        match self.origins.get(name) {
            Some(origin) => format!("{origin}: {message}"),
            None => message.to_owned(),
        }
    }

    fn check_listeners(&mut self) {
        let listeners = self.settings.listeners();
        if let Err((setting, problem)) = listeners.check() {
            self.errors.push(self.at(setting, &problem));
        }
        for (name, origin) in self
            .listener_origins
            .iter()
            .filter(|(name, _)| !listeners.is_known(name))
        {
            // With a slip in the name, the listener that was meant would let anyone in.
            if self.settings.listener_overrides[name].contains_key("ssl.client.auth") {
                self.errors.push(format!(
                    "{origin}: there is no listener of this name, and it is given ssl.client.auth"
                ));
            }
            self.ignored
                .insert("listener.name.* for a name that no listener has".into());
        }
    }

    /// The rules that span two settings.
    fn reconcile(&mut self) {
        self.warnings.extend(self.settings.listeners().closed().map(|name| {
            format!("the listener {name} stays closed, as anyone could do everything there; to open it, set authorizer.class.name")
        }));
        let settings = &mut self.settings;
        // Or the largest request would wait for good.
        settings.queued_max_request_bytes =
            (settings.queued_max_request_bytes).max(settings.socket_request_max_bytes);

        if !settings.has_authorizer && !settings.super_users.is_empty() {
            let warning = "super.users is set and authorizer.class.name is not, so every client may do everything";
            self.warnings.push(warning.into());
        }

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

fn apply(row: &Row, name: &str, settings: &mut Settings, value: &str) -> Result<(), String> {
    file::check_decoded(value)?;
    (row.apply)(settings, value).map_err(|expected| expected.explain(name, value))
}
