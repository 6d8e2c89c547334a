//! A topic's own settings, over the cluster's defaults.

use std::collections::{BTreeMap, BTreeSet};

use strandline_engine::{Codec, LogConfig};

use super::defaults::{CLEANUP_POLICY, ClusterDefaults, in_full, keeps_more, majority};
use super::error::{SettingsError, unknown_name};
use super::inert::{INERT, Inert};
use super::kind::Kind;
use super::table::{self, Row, Settings, TABLE};
use super::value::{self, list};

/// No valid value is nearly this long, unless it is padded.
const VALUE_BYTES_MAX: usize = 64;
/// For a list of throttled replicas. It is also the longest string in a reply of any version.
const LIST_BYTES_MAX: usize = i16::MAX as usize;
pub(super) const COMPRESSION_TYPE: &str = "compression.type";

/// The settings that a producer's batch meets before it reaches its log.
#[derive(Clone, Copy, Default)]
pub struct BatchRules {
    /// The codec to store it in, if it is not to stay in its producer's.
    pub codec: Option<Codec>,
    pub needs_keys: bool,
}

impl BatchRules {
    pub(super) fn overridden(self, codec: Option<&str>, cleanup: Option<&str>) -> Self {
        let compacts = |policy| value::cleanup(policy).is_ok_and(|it| it.compacts());
        Self {
            codec: codec.map_or(self.codec, |it| value::codec(it).unwrap_or_default()),
            needs_keys: cleanup.map_or(self.needs_keys, compacts),
        }
    }
}

/// The settings that a topic overrides, by Kafka's names. The rest follow the [`ClusterDefaults`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TopicSettings {
    /// It may hold names of a later release, which have no effect here.
    own: BTreeMap<String, String>,
}

/// What a topic's partitions are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resolved {
    /// The settings of their logs.
    pub log: LogConfig,
    /// How many replicas must be in sync.
    pub min_isr: u32,
    /// Whether they may elect a replica that lacks committed records.
    pub unclean_elections: bool,
}

/// A setting as DescribeConfigs shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    /// Its name.
    pub name: &'static str,
    /// The value in force, if it has one.
    pub value: Option<String>,
    /// Where that comes from.
    pub source: Source,
    /// Its type.
    pub kind: Kind,
    /// Whether a client can change it.
    pub is_writable: bool,
    /// What it means.
    pub meaning: &'static str,
}

/// Where a value comes from. The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum Source {
    /// The topic's own settings.
    Topic = 1,
    /// What a client has set for one broker.
    DynamicBroker = 2,
    /// What a client has set for the whole cluster.
    DynamicDefault = 3,
    /// A broker's file or command line.
    Broker = 4,
    /// Nobody has set it.
    Default = 5,
}

impl TopicSettings {
    /// Takes the names and values as they were stored.
    pub fn new(own: BTreeMap<String, String>) -> Self {
        Self { own }
    }

    /// The names and values to store.
    pub fn own(&self) -> &BTreeMap<String, String> {
        &self.own
    }

    /// Overrides a setting.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), SettingsError> {
        let (value, setting) = (value.trim(), find(name)?);
        let (min, max) = match setting.kind() {
            Kind::List => (0, LIST_BYTES_MAX),
            _ => (1, VALUE_BYTES_MAX),
        };
        if !(min..=max).contains(&value.len()) {
            let problem = format!("{name} needs a value of {min} to {max} bytes");
            return Err(SettingsError::new(problem));
        }
        let checked = match setting {
            Setting::Row(_) if value.is_empty() => Ok(()),
            Setting::Row(row) => (row.apply)(&mut Settings::default(), value),
            Setting::Inert(inert) => (inert.check)(value),
        };
        checked.map_err(|expected| SettingsError::new(expected.explain(name, value)))?;
        self.own
            .insert(name.to_owned(), setting.kind().normalise(value));
        Ok(())
    }

    pub fn batch_rules(&self, defaults: BatchRules) -> BatchRules {
        let own = |name| self.own.get(name).map(String::as_str);
        defaults.overridden(own(COMPRESSION_TYPE), own(CLEANUP_POLICY))
    }

    /// Overrides a setting with `value`, unless the default keeps all the data that `value` would.
    pub fn keep_at_least(
        &mut self,
        (name, value): (&str, &str),
        defaults: &ClusterDefaults,
        replicas: usize,
    ) {
        let Some(row) = table::topic_row(name).filter(|_| !self.own.contains_key(name)) else {
            return;
        };
        let value = in_full(value, replicas);
        if keeps_more(name, &value, &defaults.value(row, replicas).0) {
            self.own.insert(name.to_owned(), value);
        }
    }

    /// Goes back to the cluster's default.
    pub fn remove(&mut self, name: &str) -> Result<(), SettingsError> {
        find(name).map(|_| drop(self.own.remove(name)))
    }

    /// Goes back to the cluster's defaults for all.
    pub fn clear(&mut self) {
        self.own.clear();
    }

    /// Adds `items` to a setting that is a list.
    pub fn append(
        &mut self,
        name: &str,
        items: &str,
        defaults: &ClusterDefaults,
    ) -> Result<(), SettingsError> {
        let present = self.list(name, defaults)?;
        let mut known = BTreeSet::from_iter(list(&present));
        let added = list(items).filter(|&item| known.insert(item));
        let all: Vec<_> = list(&present).chain(added).collect();
        self.set(name, &all.join(","))
    }

    /// Takes `items` out of a setting that is a list.
    pub fn subtract(
        &mut self,
        name: &str,
        items: &str,
        defaults: &ClusterDefaults,
    ) -> Result<(), SettingsError> {
        let present = self.list(name, defaults)?;
        let removed = BTreeSet::from_iter(list(items));
        let kept = list(&present).filter(|old| !removed.contains(old));
        self.set(name, &kept.collect::<Vec<_>>().join(","))
    }

    /// Fails if two values conflict.
    pub fn check(&self, defaults: &ClusterDefaults) -> Result<(), SettingsError> {
        match self.merged(defaults, 1)?.has_crossed_compaction_lags() {
            true => Err(SettingsError::new(
                "min.compaction.lag.ms is above max.compaction.lag.ms",
            )),
            false => Ok(()),
        }
    }

    /// What is in force for a partition with so many `replicas`.
    pub fn resolve(
        &self,
        defaults: &ClusterDefaults,
        replicas: usize,
    ) -> Result<Resolved, SettingsError> {
        let mut merged = self.merged(defaults, replicas)?;
        // A default can change under a value that the topic set. Compacting later keeps more.
        if merged.has_crossed_compaction_lags() {
            merged.max_compaction_lag = Some(merged.min_compaction_lag);
        }
        Ok(Resolved {
            log: merged.log_config(),
            min_isr: merged.min_isr.unwrap_or(majority(replicas)),
            unclean_elections: merged.unclean_elections,
        })
    }

    /// Every setting in force for a topic with so many `replicas`.
    pub fn describe(&self, defaults: &ClusterDefaults, replicas: usize) -> Vec<Described> {
        let settable = table::topic_rows().map(|(name, row)| {
            let (value, source) = self.value(name, row, defaults, replicas);
            Described {
                name,
                value: Some(value),
                source,
                kind: row.kind,
                is_writable: true,
                meaning: row.meaning,
            }
        });
        let inert = INERT.iter().filter_map(|inert| {
            let own = self
                .own
                .get(inert.name)
                .map(|own| (own.as_str(), Source::Topic));
            let (value, source) = own.or(inert.default.map(|it| (it, Source::Default)))?;
            Some(Described {
                name: inert.name,
                value: Some(value.to_owned()),
                source,
                kind: inert.kind,
                is_writable: true,
                meaning: "It has no effect on this broker.",
            })
        });
        settable.chain(inert).collect()
    }

    fn merged(
        &self,
        defaults: &ClusterDefaults,
        replicas: usize,
    ) -> Result<Settings, SettingsError> {
        let mut merged = Settings::default();
        for (name, row) in table::topic_rows() {
            let (value, _) = self.value(name, row, defaults, replicas);
            if !value.is_empty() {
                (row.apply)(&mut merged, &value)
                    .map_err(|expected| SettingsError::new(expected.explain(name, &value)))?;
            }
        }
        // With no policy, nothing is ever removed.
        if self.own.get(CLEANUP_POLICY).is_some_and(String::is_empty) {
            (merged.retention_time, merged.retention_bytes) = (None, None);
        }
        Ok(merged)
    }

    fn value(
        &self,
        name: &str,
        row: &Row,
        defaults: &ClusterDefaults,
        replicas: usize,
    ) -> (String, Source) {
        // One node would compact and another delete. The only policy that keeps what both would is
        // to delete with no limit.
        if matches!(name, "retention.ms" | "retention.bytes")
            && !self.own.contains_key(CLEANUP_POLICY)
            && defaults.common_cleanup().is_none()
        {
            return ("-1".into(), Source::Broker);
        }
        match self.own.get(name) {
            Some(own) => (own.clone(), Source::Topic),
            None => defaults.value(row, replicas),
        }
    }

    fn list(&self, name: &str, defaults: &ClusterDefaults) -> Result<String, SettingsError> {
        match find(name)? {
            setting if setting.kind() != Kind::List => {
                Err(SettingsError::new(format!("{name} is not a list")))
            }
            Setting::Row(row) => Ok(self.value(name, row, defaults, 1).0),
            Setting::Inert(_) => Ok(self.own.get(name).cloned().unwrap_or_default()),
        }
    }
}

#[derive(Clone, Copy)]
enum Setting {
    Row(&'static Row),
    Inert(&'static Inert),
}

impl Setting {
    fn kind(self) -> Kind {
        match self {
            Self::Row(row) => row.kind,
            Self::Inert(inert) => inert.kind,
        }
    }
}

fn find(name: &str) -> Result<Setting, SettingsError> {
    let inert = || {
        INERT
            .iter()
            .find(|inert| inert.name == name)
            .map(Setting::Inert)
    };
    if let Some(setting) = table::topic_row(name).map(Setting::Row).or_else(inert) {
        return Ok(setting);
    }
    let problem = match table::row(name).and_then(|row| row.topic_name) {
        Some(meant) => format!("{name} is a broker's setting; did you mean {meant}?"),
        None => {
            let settable = TABLE.iter().filter_map(|row| row.topic_name);
            unknown_name(name, settable.chain(INERT.iter().map(|inert| inert.name)))
        }
    };
    Err(SettingsError::new(problem))
}
