//! What is wrong with a setting, and where it was given. No message repeats a value, which may be a secret.

use std::fmt;
use std::path::Path;

/// One or more settings that cannot be used, a line for each.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct SettingsError(pub(super) Vec<String>);

impl SettingsError {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self(vec![message.into()])
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    File {
        path: &'a Path,
        line: usize,
    },
    /// Which `--set`, from 1.
    CommandLine(usize),
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{}:{line}", path.display()),
            Self::CommandLine(number) => write!(f, "--set number {number}"),
        }
    }
}

/// What a value should have been.
#[derive(Debug)]
pub struct Expected {
    pub wanted: String,
    pub nearest: Option<String>,
}

impl Expected {
    pub fn new(wanted: impl Into<String>) -> Self {
        Self {
            wanted: wanted.into(),
            nearest: None,
        }
    }

    pub fn nearest(mut self, value: Option<impl ToString>) -> Self {
        self.nearest = value.map(|value| value.to_string());
        self
    }

    pub fn explain(&self, name: &str, value: &str) -> String {
        let hint = match &self.nearest {
            _ if value.contains('#') => "; a comment needs a line of its own".to_owned(),
            _ if value.starts_with(['"', '\'']) => "; leave out the quotes".to_owned(),
            Some(nearest) => format!("; the nearest valid value is {nearest}"),
            None => String::new(),
        };
        format!("{name} must be {}{hint}", self.wanted)
    }
}

/// For a client, who is told only what it has said itself.
pub fn unknown_name<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let hint = nearest(name, known).map(|nearest| format!("; did you mean {nearest}?"));
    let (name, hint) = (shortened(name), hint.unwrap_or_default());
    format!("there is no setting {name:?}{hint}")
}

/// The first of the candidates most like `typed`, unless none is like it at all.
pub fn nearest<'a>(typed: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    closest(typed, candidates, 0.4)
}

/// The same, if its `likeness` from 0 to 1 is at least `least`.
pub fn closest<'a>(
    typed: &str,
    candidates: impl Iterator<Item = &'a str>,
    least: f64,
) -> Option<&'a str> {
    let typed = shortened(typed).to_lowercase().replace('_', ".");
    let likeness = |to: &str| strsim::normalized_damerau_levenshtein(&typed, &to.to_lowercase());
    let scored = candidates.map(|candidate| (likeness(candidate), candidate));
    let best = scored.min_by(|a, b| b.0.total_cmp(&a.0));
    best.filter(|&(likeness, _)| likeness >= least).map(|b| b.1)
}

/// Bounds both a message and the cost of comparing.
fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(120)]
}
