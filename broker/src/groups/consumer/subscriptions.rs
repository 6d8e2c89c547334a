//! Which topics a group's members read, by name or by regular expression.

use std::collections::{BTreeMap, BTreeSet};

use regex::bytes::{Regex, RegexBuilder};

use super::member::MemberProfile;
use crate::groups::rules::{TopicShape, TopicSource};

const REGEX_BYTES_MAX: usize = 32 << 10;
const COMPILED_BYTES_MAX: usize = 1 << 20;
const NAME_BYTES: usize = 64;

/// The subscriptions, resolved against one version of the topics.
#[derive(Default)]
pub struct Subscriptions {
    /// `None` once a member has changed what it wants.
    version: Option<u64>,
    /// The names that each regular expression matches, and the version that they are from.
    matches: BTreeMap<Pattern, (u64, Vec<String>)>,
    topics: BTreeMap<String, TopicShape>,
}

/// A regular expression, and whose ACLs limit what it matches.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pattern {
    regex: String,
    /// `None` with no authorizer, when members on any host share their matches.
    user: Option<String>,
    client_host: String,
}

impl Pattern {
    pub fn of(profile: &MemberProfile) -> Option<Self> {
        let client_host = profile.user.as_ref().map(|_| profile.client_host.clone());
        Some(Self {
            regex: profile.regex.clone()?,
            user: profile.user.clone(),
            client_host: client_host.unwrap_or_default(),
        })
    }

    fn is_limited(&self) -> bool {
        self.user.is_some()
    }

    fn matches(&self, source: &dyn TopicSource) -> Vec<String> {
        let regex = compile(&self.regex);
        let mut names = source.names(self.user.as_deref(), &self.client_host);
        names.retain(|name| regex.as_ref().is_ok_and(|it| it.is_match(name.as_bytes())));
        names
    }
}

/// A regular expression that must match a topic's whole name, in RE2's syntax.
pub fn compile(pattern: &str) -> Result<Regex, String> {
    if pattern.len() > REGEX_BYTES_MAX {
        return Err(format!("it has over {REGEX_BYTES_MAX} bytes"));
    }
    let build = |pattern: &str| {
        // As in RE2, `\w` is ASCII. With all of Unicode, a few dozen would pass the limit.
        RegexBuilder::new(pattern)
            .unicode(false)
            .size_limit(COMPILED_BYTES_MAX)
            .build()
    };
    // It must stand alone too, or a stray parenthesis could escape the anchors.
    let anchored = build(pattern).and_then(|_| build(&format!("^(?:{pattern})$")));
    anchored.map_err(|error| error.to_string())
}

impl Subscriptions {
    pub fn invalidate(&mut self) {
        self.version = None;
    }

    /// Returns false if they were up to date.
    pub fn resolve<'a>(
        &mut self,
        profiles: impl Iterator<Item = &'a MemberProfile> + Clone,
        source: &dyn TopicSource,
    ) -> bool {
        let version = source.version();
        if self.version.replace(version) == Some(version) {
            return false;
        }
        let patterns = BTreeSet::from_iter(profiles.clone().filter_map(Pattern::of));
        (self.matches).retain(|pattern, (of, _)| *of == version && patterns.contains(pattern));
        for pattern in patterns {
            self.matches
                .entry(pattern)
                .or_insert_with_key(|pattern| (version, pattern.matches(source)));
        }
        let matched = self.matches.values().flat_map(|(_, names)| names);
        let names = BTreeSet::from_iter(profiles.flat_map(|it| &it.topics).chain(matched));
        let found = names
            .into_iter()
            .filter_map(|it| Some((it.clone(), source.shape(it)?)));
        self.topics = found.collect();
        true
    }

    pub fn of(&self, profile: &MemberProfile) -> Vec<TopicShape> {
        let matched = Pattern::of(profile).and_then(|it| self.matches.get(&it));
        let names = profile
            .topics
            .iter()
            .chain(matched.into_iter().flat_map(|(_, names)| names));
        let topics = BTreeSet::from_iter(names.filter_map(|name| self.topics.get(name)));
        topics.into_iter().copied().collect()
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.topics.keys()
    }

    pub fn partition_count(&self) -> usize {
        self.topics.values().map(|it| it.partitions as usize).sum()
    }

    /// It changes when one of the topics appears, grows or goes, or an ACL changes who may have it.
    pub fn fingerprint(&self) -> u64 {
        let mix = |hash, word: u64| fastrand::Rng::with_seed(hash ^ word).u64(..);
        let limited = self
            .matches
            .iter()
            .filter(|(pattern, _)| pattern.is_limited());
        let allowed = limited.zip(1..).flat_map(|((_, (_, names)), rank)| {
            let topics = names.iter().filter_map(|name| self.topics.get(name));
            topics.map(move |it| (it.id.as_u64_pair(), rank))
        });
        let words = self
            .topics
            .values()
            .map(|it| (it.id.as_u64_pair(), it.partitions as u64))
            .chain(allowed);
        words
            .flat_map(|((high, low), count)| [high, low, count])
            .fold(0, mix)
    }

    pub fn weight(&self) -> usize {
        let names = self
            .names()
            .chain(self.matches.values().flat_map(|(_, names)| names));
        names.map(|name| NAME_BYTES + name.len()).sum()
    }
}
