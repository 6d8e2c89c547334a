//! A topic's own settings, over the cluster's defaults.

use std::collections::BTreeMap;

use strandline_engine::LogConfig;

use super::defaults::{CLEANUP_POLICY, ClusterDefaults, in_full, keeps_more, majority};
use super::error::{SettingsError, unknown_name};
use super::ignored::{self, TOPIC_FIXED};
use super::table::{self, Row, Settings, TABLE};
use super::value::{choice, list};

/// No valid value is nearly this long, unless it is padded.
const VALUE_BYTES_MAX: usize = 64;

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
    /// What it means.
    pub meaning: &'static str,
}

/// Where a value comes from. The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum Source {
    /// The topic's own settings.
    Topic = 1,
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

    /// Overrides a setting. One that only tunes Kafka's workings is accepted and not kept.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), SettingsError> {
        let value = value.trim();
        let checked = match find(name)? {
            Some(_) if value.is_empty() || value.len() > VALUE_BYTES_MAX => {
                let problem = format!("{name} needs a value of 1 to {VALUE_BYTES_MAX} bytes");
                return Err(SettingsError::new(problem));
            }
            Some(row) => (row.apply)(&mut Settings::default(), value).map(|()| {
                self.own.insert(name.to_owned(), value.to_owned());
            }),
            None => match TOPIC_FIXED.iter().find(|(fixed, _)| *fixed == name) {
                Some(&(_, only)) => choice(value, &[(only, ())]),
                None => Ok(()),
            },
        };
        checked.map_err(|expected| SettingsError::new(expected.explain(name, value)))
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
        let added = list(items).filter(|&item| list(&present).all(|old| old != item));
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
        let kept = list(&present).filter(|&old| list(items).all(|item| item != old));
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
                meaning: row.meaning,
            }
        });
        let fixed = TOPIC_FIXED.map(|(name, only)| Described {
            name,
            value: Some(only.to_owned()),
            source: Source::Default,
            meaning: "This broker has no other value.",
        });
        settable.chain(fixed).collect()
    }

    fn merged(
        &self,
        defaults: &ClusterDefaults,
        replicas: usize,
    ) -> Result<Settings, SettingsError> {
        let mut merged = Settings::default();
        for (name, row) in table::topic_rows() {
            let (value, _) = self.value(name, row, defaults, replicas);
            (row.apply)(&mut merged, &value)
                .map_err(|expected| SettingsError::new(expected.explain(name, &value)))?;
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
        let row = find(name)?.filter(|_| name == CLEANUP_POLICY);
        let row = row.ok_or_else(|| SettingsError::new(format!("{name} is not a list")))?;
        Ok(self.value(name, row, defaults, 1).0)
    }
}

/// `None` for a setting of Kafka's that has no row.
fn find(name: &str) -> Result<Option<&'static Row>, SettingsError> {
    let rowless = || ignored::topic_names().chain(TOPIC_FIXED.map(|(name, _)| name));
    let row = table::topic_row(name);
    if row.is_some() || rowless().any(|known| known == name) {
        return Ok(row);
    }
    let problem = match table::row(name).and_then(|row| row.topic_name) {
        Some(meant) => format!("{name} is a broker's setting; did you mean {meant}?"),
        None => {
            let settable = TABLE.iter().filter_map(|row| row.topic_name);
            unknown_name(name, settable.chain(rowless()))
        }
    };
    Err(SettingsError::new(problem))
}
