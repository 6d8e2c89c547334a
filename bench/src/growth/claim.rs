//! A claim about growth, and whether a pair of figures bears it out.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

/// The ratio is the figure at 10× over that at 1×.
#[derive(Clone, Copy, Serialize)]
pub struct Claim {
    pub row: &'static str,
    pub unit: &'static str,
    pub min_ratio: Option<f64>,
    pub max_ratio: Option<f64>,
    pub max_at_10x: Option<f64>,
}

impl Claim {
    pub const fn new(row: &'static str, unit: &'static str) -> Self {
        Self {
            row,
            unit,
            min_ratio: None,
            max_ratio: None,
            max_at_10x: None,
        }
    }

    pub const fn min_ratio(mut self, ratio: f64) -> Self {
        self.min_ratio = Some(ratio);
        self
    }

    pub const fn max_ratio(mut self, ratio: f64) -> Self {
        self.max_ratio = Some(ratio);
        self
    }

    pub const fn max_at_10x(mut self, figure: f64) -> Self {
        self.max_at_10x = Some(figure);
        self
    }

    pub fn judge(self, [at_1x, at_10x]: [f64; 2], conditions: String) -> Outcome {
        let ratio = at_10x / at_1x;
        let holds = self.min_ratio.is_none_or(|least| ratio >= least)
            && self.max_ratio.is_none_or(|most| ratio <= most)
            && self.max_at_10x.is_none_or(|most| at_10x < most);
        Outcome {
            claim: self,
            at_1x,
            at_10x,
            ratio,
            holds,
            conditions,
            figures: BTreeMap::new(),
        }
    }
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub claim: Claim,
    at_1x: f64,
    at_10x: f64,
    /// Null in JSON if the figure at 1× is zero.
    ratio: f64,
    holds: bool,
    conditions: String,
    /// Each at 1× and at 10×.
    figures: BTreeMap<&'static str, [f64; 2]>,
}

impl Outcome {
    pub fn with(mut self, name: &'static str, figures: [f64; 2]) -> Self {
        self.figures.insert(name, figures);
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (claim, Claim { row, unit, .. }) = (self.claim, self.claim);
        let bounds = [
            claim.min_ratio.map(|least| format!("at least {least}x")),
            claim.max_ratio.map(|most| format!("at most {most}x")),
            claim.max_at_10x.map(|most| format!("under {most} {unit}")),
        ];
        let bounds = Vec::from_iter(bounds.into_iter().flatten()).join(" and ");
        let verdict = if self.holds { "holds" } else { "missed" };
        let (small, large, ratio) = (self.at_1x, self.at_10x, self.ratio);
        write!(f, "{row}: {small:.2} and {large:.2} {unit}")?;
        if ratio.is_finite() {
            write!(f, ", {ratio:.2}x")?;
        }
        write!(f, " ({bounds}: {verdict})\n  {}", self.conditions)?;
        self.figures.iter().try_for_each(|(name, [small, large])| {
            write!(
                f,
                "\n  {}: {small:.1} and {large:.1}",
                name.replace('_', " ")
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_bound_must_hold() {
        let claim = Claim::new("row", "ms").min_ratio(0.5).max_ratio(2.0);
        let holds = |figures| claim.max_at_10x(100.0).judge(figures, String::new()).holds;
        assert!(holds([10.0, 20.0]));
        for figures in [[10.0, 4.0], [10.0, 21.0], [100.0, 100.0], [0.0, 0.0]] {
            assert!(!holds(figures), "{figures:?}");
        }
    }
}
