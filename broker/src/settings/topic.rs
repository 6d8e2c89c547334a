//! A topic's own settings, over those that it inherited from the broker.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strandline_engine::LogConfig;

use super::error::{SettingsError, unknown_name};
use super::ignored::{self, TOPIC_FIXED};
use super::table::{self, Row, Settings, TABLE};
use super::value::{choice, list};

/// No valid value is nearly this long, unless it is padded.
const VALUE_BYTES_MAX: usize = 64;

/// All that decides how a topic's logs behave, by Kafka's names. No node's settings add to it, so
/// a node that starts with others changes no topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopicSettings {
    own: BTreeMap<String, String>,
    /// The broker's values when the topic was made.
    inherited: BTreeMap<String, String>,
}

/// What a topic's partitions are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resolved {
    /// The settings of their logs.
    pub log: LogConfig,
    /// How many replicas must be in sync.
    pub min_isr: u32,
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
    /// The topic's settings, or a default that it has kept and this broker lacks.
    Topic = 1,
    /// The broker's file or command line.
    Broker = 4,
    /// Nobody has set it.
    Default = 5,
}

impl TopicSettings {
    /// Those of a new topic that overrides nothing.
    pub fn inheriting(broker: &Settings) -> Self {
        let inherited = TABLE.iter().filter_map(|row| broker.bequest(row));
        Self {
            own: BTreeMap::new(),
            inherited: inherited.collect(),
        }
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

    /// Goes back to the broker's value, as that is now.
    pub fn remove(&mut self, name: &str, broker: &Settings) -> Result<(), SettingsError> {
        let bequest = find(name)?.and_then(|row| broker.bequest(row));
        self.inherited.extend(bequest);
        self.own.remove(name);
        Ok(())
    }

    /// Goes back to all that was inherited.
    pub fn clear(&mut self) {
        self.own.clear();
    }

    /// Adds `items` to a setting that is a list.
    pub fn append(&mut self, name: &str, items: &str) -> Result<(), SettingsError> {
        let present = self.list(name)?;
        let added = list(items).filter(|&item| list(&present).all(|old| old != item));
        let all: Vec<_> = list(&present).chain(added).collect();
        self.set(name, &all.join(","))
    }

    /// Takes `items` out of a setting that is a list.
    pub fn subtract(&mut self, name: &str, items: &str) -> Result<(), SettingsError> {
        let present = self.list(name)?;
        let kept = list(&present).filter(|&old| list(items).all(|item| item != old));
        self.set(name, &kept.collect::<Vec<_>>().join(","))
    }

    /// What is in force for a partition with so many `replicas`. Fails if two values conflict.
    pub fn resolve(&self, replicas: usize) -> Result<Resolved, SettingsError> {
        let mut merged = Settings::default();
        for (name, value) in self.inherited.iter().chain(&self.own) {
            if let Some(row) = table::topic_row(name) {
                (row.apply)(&mut merged, value)
                    .map_err(|expected| SettingsError::new(expected.explain(name, value)))?;
            }
        }
        if merged.has_crossed_compaction_lags() {
            let problem = "min.compaction.lag.ms is above max.compaction.lag.ms";
            return Err(SettingsError::new(problem));
        }
        Ok(Resolved {
            log: merged.log_config(),
            min_isr: merged.min_isr.unwrap_or(majority(replicas)),
        })
    }

    /// Every setting of a topic with so many `replicas`.
    pub fn describe(&self, broker: &Settings, replicas: usize) -> Vec<Described> {
        let settable = TABLE.iter().filter_map(|row| {
            let mut described = self.describe_one(row.topic_name?, row, broker);
            // Only the minimum ISR has no default of its own.
            (described.value).get_or_insert_with(|| majority(replicas).to_string());
            Some(described)
        });
        let fixed = TOPIC_FIXED.map(|(name, only)| Described {
            name,
            value: Some(only.to_owned()),
            source: Source::Default,
            meaning: "This broker has no other value.",
        });
        settable.chain(fixed).collect()
    }

    fn describe_one(&self, name: &'static str, row: &Row, broker: &Settings) -> Described {
        let mut described = broker.describe_one(row);
        described.name = name;
        let value = self.value(name, row);
        if self.own.contains_key(name) || value != described.value.as_deref().unwrap_or_default() {
            described.value = (!value.is_empty()).then(|| value.to_owned());
            described.source = Source::Topic;
        }
        described
    }

    fn value(&self, name: &str, row: &Row) -> &str {
        let value = self.own.get(name).or(self.inherited.get(name));
        value.map_or(row.default, String::as_str)
    }

    fn list(&self, name: &str) -> Result<String, SettingsError> {
        let row = find(name)?.filter(|_| name == "cleanup.policy");
        let row = row.ok_or_else(|| SettingsError::new(format!("{name} is not a list")))?;
        Ok(self.value(name, row).to_owned())
    }
}

impl Settings {
    /// Every setting of the broker.
    pub fn describe(&self) -> Vec<Described> {
        TABLE.iter().map(|row| self.describe_one(row)).collect()
    }

    /// The name and value that a topic inherits, if the row is for topics.
    fn bequest(&self, row: &Row) -> Option<(String, String)> {
        let name = row.topic_name?.to_owned();
        Some((name, self.describe_one(row).value.unwrap_or_default()))
    }

    fn describe_one(&self, row: &Row) -> Described {
        let (value, source) = match self.given.get(row.name) {
            Some(value) => (value.as_str(), Source::Broker),
            None => (row.default, Source::Default),
        };
        Described {
            name: row.name,
            value: (!value.is_empty()).then(|| value.to_owned()),
            source,
            meaning: row.meaning,
        }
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

fn majority(replicas: usize) -> u32 {
    u32::try_from(replicas / 2 + 1).unwrap_or(u32::MAX)
}
