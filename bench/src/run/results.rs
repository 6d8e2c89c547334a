//! The outcomes of one command: a single run, or one for each combination in its lists.

use anyhow::Result;
use serde::Serialize;

use super::outcome::Outcome;
use super::plan::Plan;
use super::progress;
use super::verdict::Verdict;
use crate::interrupt;

pub struct Results {
    /// At least one.
    outcomes: Vec<Outcome>,
    planned: usize,
    /// Why the runs after these were not made.
    stopped_by: Option<String>,
}

/// Of a list in JSON. Without those that were not made, every run in it might seem to have passed.
#[derive(Serialize)]
#[serde(untagged)]
enum Entry<'a> {
    Made(&'a Outcome),
    NotMade { verdict: Verdict },
}

impl Results {
    /// A run that fails does not cost those before it, and one that fails its verdict does not
    /// keep the next from being made.
    pub fn gather(plans: &[Plan], mut run: impl FnMut(&Plan) -> Result<Outcome>) -> Result<Self> {
        let mut results = Self {
            outcomes: Vec::new(),
            planned: plans.len(),
            stopped_by: None,
        };
        for (index, plan) in plans.iter().enumerate() {
            let outcome = interrupt::check().and_then(|()| {
                if plans.len() > 1 {
                    let place = format!("{} of {}", index + 1, plans.len());
                    progress::say(plan, &place, &plan.label());
                }
                run(plan)
            });
            match outcome {
                Ok(outcome) => results.outcomes.push(outcome),
                Err(error) if index == 0 => return Err(error),
                Err(error) => {
                    results.stopped_by = Some(format!("{error:#}"));
                    break;
                }
            }
        }
        Ok(results)
    }

    pub fn outcomes(&self) -> &[Outcome] {
        &self.outcomes
    }

    pub fn first(&self) -> &Outcome {
        &self.outcomes[0]
    }

    /// `None` for a list, however few of its runs were made.
    pub fn only(&self) -> Option<&Outcome> {
        (self.planned == 1).then(|| self.first())
    }

    /// What `texts` gives for each run, in order and without repeats.
    pub fn distinct<T>(&self, texts: impl Fn(&Outcome) -> T) -> Vec<String>
    where
        T: IntoIterator<Item = String>,
    {
        let mut distinct = Vec::new();
        for text in self.outcomes.iter().flat_map(texts) {
            if !distinct.contains(&text) {
                distinct.push(text);
            }
        }
        distinct
    }

    pub fn has_passed(&self) -> bool {
        self.failures().is_empty()
    }

    pub fn failures(&self) -> Vec<String> {
        let mut failures = Vec::new();
        for outcome in &self.outcomes {
            let has_no_rate = (outcome.search.as_ref()).is_some_and(|it| it.highest_rate.is_none());
            if has_no_rate && outcome.cut_short.is_none() {
                failures.push((outcome, "no rate passed"));
            }
            failures
                .extend((outcome.verdict.failures().iter()).map(|it| (outcome, &it.message[..])));
        }
        let place = |(outcome, text): (&Outcome, &str)| match self.only() {
            Some(_) => text.to_owned(),
            None => format!("{}: {text}", outcome.setup.label),
        };
        let (made, planned) = (self.outcomes.len(), self.planned);
        let stop = |cause| format!("{cause}, so only {made} of {planned} runs were made");
        (failures.into_iter().map(place))
            .chain(self.stopped_by.iter().map(stop))
            .collect()
    }

    pub fn json(&self) -> Result<String> {
        let text = match self.only() {
            Some(outcome) => serde_json::to_string_pretty(outcome)?,
            None => {
                let made = self.outcomes.iter().map(Entry::Made);
                let not_made = (self.stopped_by.iter()).flat_map(|cause| {
                    (self.outcomes.len()..self.planned).map(|_| Entry::NotMade {
                        verdict: Verdict::not_made(cause),
                    })
                });
                serde_json::to_string_pretty(&Vec::from_iter(made.chain(not_made)))?
            }
        };
        Ok(text + "\n")
    }
}
