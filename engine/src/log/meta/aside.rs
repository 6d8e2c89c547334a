//! How long a log's aside files have been kept.
//!
//! Their age is the time that the engine has run since they appeared, and owes nothing to the time
//! of day. So neither a wrong clock nor a long outage makes them expire before anyone could look.

use std::time::Duration;

use crate::ids::Offset;
use crate::log::segment::AsideName;

pub(crate) const ASIDE_AGE_MAX: Duration = Duration::from_hours(7 * 24);
/// A crash takes at most this much off an age.
const RECORDED_EVERY_SECS: u64 = 3600;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Aside {
    /// What the truncation under way drops, from the segment of this name on, is yet to be set aside.
    pub pending_from: Option<Offset>,
    /// Each file's name and age, by name. It has no age until maintenance has first seen it.
    pub files: Vec<(String, Option<Duration>)>,
}

impl Aside {
    /// Takes `names`, which are in order, for all the files that there are.
    pub fn note_files(&mut self, names: &[String]) {
        let age = |name: &String| {
            let known = self.files.binary_search_by(|(own, _)| own.cmp(name));
            self.files[known.ok()?].1
        };
        self.files = names.iter().map(|name| (name.clone(), age(name))).collect();
    }

    /// Whether the names are in order, and none could reach a file of another kind.
    pub fn is_sound(&self) -> bool {
        let names = || self.files.iter().map(|(name, _)| name);
        names().is_sorted() && names().all(|name| AsideName::is_file_or_draft(name))
    }

    /// Lets `elapsed` pass. Returns whether that is worth recording.
    pub fn grow_older(&mut self, elapsed: Duration) -> bool {
        let step = |age: Option<Duration>| age.map(|age| age.as_secs() / RECORDED_EVERY_SECS);
        let mut is_worth_recording = false;
        for (_, age) in &mut self.files {
            let older = Some(age.map_or(Duration::ZERO, |age| age.saturating_add(elapsed)));
            is_worth_recording |= step(older) != step(*age);
            *age = older;
        }
        is_worth_recording
    }

    /// Forgets the files that are as old as `age_max`, and returns their names.
    pub fn take_expired(&mut self, age_max: Duration) -> Vec<String> {
        let expired = self.files.extract_if(.., |(_, age)| *age >= Some(age_max));
        expired.map(|(name, _)| name).collect()
    }
}
