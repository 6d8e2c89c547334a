//! A row's medians and its verdict, as JSON and as text.

use std::fmt;

use anyhow::{Context, Result};
use serde::Serialize;

use super::suite::{Figures, Measured, OURS, Row, Sample, Side};

/// A ratio above 1 is in our favour. P99s and figures are those of each side's median trial.
#[derive(Serialize)]
pub struct Outcome {
    row: &'static str,
    unit: &'static str,
    ours: f64,
    peer: f64,
    peer_name: &'static str,
    ratio: f64,
    must_reach: Option<f64>,
    aim: Option<f64>,
    reached: Option<bool>,
    reached_aim: Option<bool>,
    ours_range: [f64; 2],
    peer_range: [f64; 2],
    ours_p99_us: Option<u64>,
    peer_p99_us: Option<u64>,
    ours_figures: Figures,
    peer_figures: Figures,
    figures: Figures,
    /// The best one too.
    peers: Vec<Peer>,
}

#[derive(Serialize)]
struct Peer {
    name: &'static str,
    value: f64,
    p99_us: Option<u64>,
}

struct Summary {
    name: &'static str,
    median: Sample,
    range: [f64; 2],
}

impl Summary {
    fn of(side: Side) -> Option<Self> {
        let values = || side.samples.iter().map(|sample| sample.value);
        Some(Self {
            name: side.name,
            range: [values().reduce(f64::min)?, values().reduce(f64::max)?],
            median: side.median()?.clone(),
        })
    }
}

impl Outcome {
    pub fn new(row: &Row, measured: Measured) -> Result<Self> {
        let ours = Summary::of(measured.ours).context("we had no trial")?;
        let ratio_to = |peer: &Summary| match row.lower_is_better {
            true => peer.median.value / ours.median.value,
            false => ours.median.value / peer.median.value,
        };
        let summaries = Vec::from_iter(measured.peers.into_iter().filter_map(Summary::of));
        let peers = Vec::from_iter(summaries.iter().map(|peer| Peer {
            name: peer.name,
            value: peer.median.value,
            p99_us: peer.median.p99_us,
        }));
        let peer = (summaries.into_iter())
            .min_by(|a, b| ratio_to(a).total_cmp(&ratio_to(b)))
            .context("no peer had a trial")?;
        let ratio = ratio_to(&peer);
        let p99s = (ours.median.p99_us).zip(peers.iter().filter_map(|peer| peer.p99_us).min());
        let has_lower_p99 = p99s.is_some_and(|(ours, peer)| ours < peer);
        Ok(Self {
            row: row.name,
            unit: row.unit,
            ours: ours.median.value,
            peer: peer.median.value,
            peer_name: peer.name,
            ratio,
            must_reach: row.target.map(|target| target.must),
            aim: row.target.map(|target| target.aim),
            reached: row.target.map(|target| ratio >= target.must),
            reached_aim: (row.target)
                .map(|it| ratio >= it.aim && (has_lower_p99 || !it.aim_needs_lower_p99)),
            ours_range: ours.range,
            peer_range: peer.range,
            ours_p99_us: ours.median.p99_us,
            peer_p99_us: peer.median.p99_us,
            ours_figures: ours.median.figures,
            peer_figures: peer.median.figures,
            figures: measured.figures,
            peers,
        })
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {:.2}x", self.row, self.ratio)?;
        if let Some((must, aim)) = self.must_reach.zip(self.aim) {
            let verdict = |reached| {
                if reached == Some(true) {
                    "reached"
                } else {
                    "missed"
                }
            };
            let (first, second) = (verdict(self.reached), verdict(self.reached_aim));
            write!(f, " (must reach {must}x: {first}; aim {aim}x: {second})")?;
        }
        write_figures(f, &self.figures)?;
        let ours = (self.ours, self.ours_range, self.ours_p99_us);
        let peer = (self.peer, self.peer_range, self.peer_p99_us);
        for (name, (value, [least, most], p99), figures) in [
            (OURS, ours, &self.ours_figures),
            (self.peer_name, peer, &self.peer_figures),
        ] {
            let unit = self.unit;
            write!(
                f,
                "\n  {name:<22} {value:>9.0} {unit} ({least:.0} to {most:.0})"
            )?;
            if let Some(micros) = p99 {
                write!(f, ", p99 {micros} us")?;
            }
            write_figures(f, figures)?;
        }
        for Peer {
            name,
            value,
            p99_us,
        } in &self.peers
        {
            if *name != self.peer_name {
                write!(f, "\n  {name:<22} {value:>9.0} {}", self.unit)?;
                p99_us.map_or(Ok(()), |micros| write!(f, ", p99 {micros} us"))?;
            }
        }
        Ok(())
    }
}

fn write_figures(f: &mut fmt::Formatter, figures: &Figures) -> fmt::Result {
    figures.iter().try_for_each(|(name, figure)| {
        let rounded = (figure * 100.0).round() / 100.0;
        write!(f, ", {} {rounded}", name.replace('_', " "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(row: Row, our_p99: u64) -> Outcome {
        let side = |name, values: [f64; 3], p99| Side {
            name,
            samples: values.map(|value| Sample::new(value).p99(p99)).into(),
        };
        let measured = Measured {
            ours: side(OURS, [90.0, 10.0, 40.0], our_p99),
            peers: vec![
                side("low", [10.0; 3], 5),
                side("high", [1.0, 99.0, 20.0], 9),
            ],
            figures: Figures::new(),
        };
        Outcome::new(&row, measured).expect("every side has trials")
    }

    #[test]
    fn the_best_peer_counts_whichever_way_is_better() {
        let mut row = Row::new("row", "us").target(1.0, 3.0);
        let higher = outcome(row, 1);
        assert_eq!((higher.peer_name, higher.ratio), ("high", 2.0));
        assert_eq!(
            (higher.reached, higher.reached_aim),
            (Some(true), Some(false))
        );
        assert_eq!(higher.ours_range, [10.0, 90.0]);
        row.lower_is_better = true;
        let lower = outcome(row, 1);
        assert_eq!((lower.peer_name, lower.ratio), ("low", 0.25));
        assert_eq!(lower.reached, Some(false));
    }

    #[test]
    fn an_aim_may_need_a_lower_p99_than_any_peer_has() {
        let row = Row::new("row", "MB/s")
            .target(1.0, 2.0)
            .aiming_at_lower_p99();
        assert_eq!(outcome(row, 4).reached_aim, Some(true));
        assert_eq!(outcome(row, 6).reached_aim, Some(false));
    }
}
